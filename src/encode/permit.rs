//! Tracks whether each subject in use may still be written to, since a subject can gain a write
//! rule at any time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tracing::warn;

use super::registry::{Registry, RuleVerdict};
use crate::model::{Fault, lock};

const POLL_EVERY: Duration = Duration::from_secs(10);
const POLL_BLOCKED_EVERY: Duration = Duration::from_secs(2);
/// Limit on the subjects polled per round, since all of a registry's clients may share one quota.
const MAX_DUE: usize = 5;

/// The result of checking the rules of a subject's latest version, shared by the subject's writers.
pub struct Permit {
    subject: String,
    /// Mirrors `state`, so that the check for each event takes no lock.
    is_blocked: AtomicBool,
    state: Mutex<State>,
}

struct State {
    verdict: RuleVerdict,
    poll_at: Instant,
}

impl Permit {
    pub fn check(&self) -> Result<(), Fault> {
        match self.is_blocked.load(Ordering::Acquire) {
            true => lock(&self.state).verdict.clone().map(drop),
            false => Ok(()),
        }
    }

    /// Checks the subject's rules again. If the registry fails, the last result is kept.
    pub async fn poll(&self, registry: &Registry) {
        let verdict = match registry.latest_rules(&self.subject).await {
            Ok((_, rules)) => registry.judge_rules(&self.subject, &rules),
            Err(_) => lock(&self.state).verdict.clone(),
        };
        self.update(verdict);
    }

    fn update(&self, verdict: RuleVerdict) {
        let mut state = lock(&self.state);
        if let Ok(Some(fault)) | Err(fault) = &verdict
            && state.verdict != verdict
        {
            warn!("{fault}");
        }
        self.is_blocked.store(verdict.is_err(), Ordering::Release);
        *state = State::new(verdict);
    }
}

impl State {
    fn new(verdict: RuleVerdict) -> State {
        let interval = if verdict.is_ok() { POLL_EVERY } else { POLL_BLOCKED_EVERY };
        State { verdict, poll_at: Instant::now() + interval }
    }
}

/// Each subject's `Permit`, for as long as a writer uses it.
#[derive(Default)]
pub struct Permits(Mutex<HashMap<String, Weak<Permit>>>);

impl Permits {
    /// Updates the subject's `Permit`, or creates it, and returns it for use by a new writer.
    pub fn renew(&self, subject: &str, verdict: RuleVerdict) -> Arc<Permit> {
        let mut permits = lock(&self.0);
        if let Some(permit) = permits.get(subject).and_then(Weak::upgrade) {
            permit.update(verdict);
            return permit;
        }
        let permit = Arc::new(Permit {
            subject: subject.to_owned(),
            is_blocked: verdict.is_err().into(),
            state: Mutex::new(State::new(verdict)),
        });
        permits.insert(subject.to_owned(), Arc::downgrade(&permit));
        permit
    }

    /// Up to `MAX_DUE` subjects that are due for a poll, most overdue first.
    pub fn due(&self) -> Vec<Arc<Permit>> {
        let now = Instant::now();
        let mut permits = lock(&self.0);
        permits.retain(|_, permit| permit.strong_count() > 0);
        let held = permits.values().filter_map(Weak::upgrade);
        let mut due: Vec<_> = held.filter(|it| lock(&it.state).poll_at <= now).collect();
        due.sort_by_cached_key(|it| lock(&it.state).poll_at);
        due.truncate(MAX_DUE);
        due
    }
}
