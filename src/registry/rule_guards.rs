//! Tracks whether each subject in use may still be written to, since a subject can gain a write
//! rule at any time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tracing::warn;

use super::registry::{Registry, RuleCheck};
use crate::model::{Fault, lock};

const POLL_EVERY: Duration = Duration::from_secs(10);
const POLL_BLOCKED_EVERY: Duration = Duration::from_secs(2);
/// Limit on the subjects polled per round, since all of a registry's clients may share one quota.
const MAX_DUE: usize = 5;

/// The result of checking the rules of a subject's latest version, shared by the subject's writers.
pub struct RuleGuard {
    subject: String,
    /// Mirrors `state`, so that the check for each event takes no lock.
    is_blocked: AtomicBool,
    state: Mutex<State>,
}

struct State {
    rule_check: RuleCheck,
    poll_at: Instant,
}

impl RuleGuard {
    pub fn check(&self) -> Result<(), Fault> {
        match self.is_blocked.load(Ordering::Acquire) {
            true => lock(&self.state).rule_check.clone().map(drop),
            false => Ok(()),
        }
    }

    /// Checks the subject's rules again. If the registry fails, the last result is kept.
    pub async fn poll(&self, registry: &Registry) {
        let rule_check = match registry.latest_rules(&self.subject).await {
            Ok((_, rules)) => registry.evaluate_rules(&self.subject, &rules),
            Err(_) => lock(&self.state).rule_check.clone(),
        };
        self.update(rule_check);
    }

    fn update(&self, rule_check: RuleCheck) {
        let mut state = lock(&self.state);
        if let Ok(Some(fault)) | Err(fault) = &rule_check
            && state.rule_check != rule_check
        {
            warn!("{fault}");
        }
        self.is_blocked.store(rule_check.is_err(), Ordering::Release);
        *state = State::new(rule_check);
    }
}

impl State {
    fn new(rule_check: RuleCheck) -> State {
        let interval = if rule_check.is_ok() { POLL_EVERY } else { POLL_BLOCKED_EVERY };
        State { rule_check, poll_at: Instant::now() + interval }
    }
}

/// Each subject's `RuleGuard`, for as long as a writer uses it.
#[derive(Default)]
pub struct RuleGuards(Mutex<HashMap<String, Weak<RuleGuard>>>);

impl RuleGuards {
    /// Updates the subject's `RuleGuard`, or creates it, and returns it for use by a new writer.
    pub fn update_or_create(&self, subject: &str, rule_check: RuleCheck) -> Arc<RuleGuard> {
        let mut rule_guards = lock(&self.0);
        if let Some(rule_guard) = rule_guards.get(subject).and_then(Weak::upgrade) {
            rule_guard.update(rule_check);
            return rule_guard;
        }
        let rule_guard = Arc::new(RuleGuard {
            subject: subject.to_owned(),
            is_blocked: rule_check.is_err().into(),
            state: Mutex::new(State::new(rule_check)),
        });
        rule_guards.insert(subject.to_owned(), Arc::downgrade(&rule_guard));
        rule_guard
    }

    /// Up to `MAX_DUE` subjects that are due for a poll, most overdue first.
    pub fn due(&self) -> Vec<Arc<RuleGuard>> {
        let now = Instant::now();
        let mut rule_guards = lock(&self.0);
        rule_guards.retain(|_, rule_guard| rule_guard.strong_count() > 0);
        let held = rule_guards.values().filter_map(Weak::upgrade);
        let mut due: Vec<_> = held.filter(|it| lock(&it.state).poll_at <= now).collect();
        due.sort_by_cached_key(|it| lock(&it.state).poll_at);
        due.truncate(MAX_DUE);
        due
    }
}
