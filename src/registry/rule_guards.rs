//! Tracks whether each subject in use may still be written to, since a subject can gain a write
//! rule at any time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tracing::warn;

use super::client::Registry;
use super::due::{Due, STALE_AFTER};
use super::subject_rules;
use crate::codec::{RuleCheck, RuleGuard};
use crate::model::lock;

const POLL_EVERY: Duration = Duration::from_secs(10);
const POLL_BLOCKED_EVERY: Duration = Duration::from_secs(2);

/// Each subject's state, for as long as a writer uses it.
#[derive(Default)]
pub struct RuleGuards(Mutex<HashMap<String, Polled>>);

struct Polled {
    rule_guard: Weak<RuleGuard>,
    next_at: Instant,
    /// `RuleGuard::uses` at the last poll.
    uses: u64,
}

impl Polled {
    fn now(rule_guard: &Arc<RuleGuard>) -> Polled {
        let pause = if rule_guard.check().is_ok() { POLL_EVERY } else { POLL_BLOCKED_EVERY };
        Polled {
            rule_guard: Arc::downgrade(rule_guard),
            next_at: Instant::now() + pause,
            uses: rule_guard.uses(),
        }
    }
}

impl RuleGuards {
    /// Updates the subject's `RuleGuard`, or creates it, and returns it for use by a new writer.
    pub fn update_or_create(&self, subject: &str, rule_check: RuleCheck) -> Arc<RuleGuard> {
        let mut rule_guards = lock(&self.0);
        let known = rule_guards.get(subject).and_then(|it| it.rule_guard.upgrade());
        let rule_guard = known.unwrap_or_else(|| Arc::new(RuleGuard::new(rule_check.clone())));
        if rule_guard.update(&rule_check)
            && let Ok(Some(fault)) | Err(fault) = &rule_check
        {
            warn!("{fault}");
        }
        rule_guard.set_stale(false);
        rule_guards.insert(subject.to_owned(), Polled::now(&rule_guard));
        rule_guard
    }

    /// Checks a subject's rules. If the registry fails, the last result stays.
    pub async fn poll(&self, registry: &Registry, subject: &str) {
        if let Ok((_, rules)) = subject_rules::latest(registry, subject).await {
            self.update_or_create(subject, subject_rules::evaluate(registry, subject, &rules));
        } else if let Some(polled) = lock(&self.0).get_mut(subject)
            && let Some(rule_guard) = polled.rule_guard.upgrade()
        {
            *polled = Polled::now(&rule_guard);
        }
    }

    /// The subjects that are due for a poll. Marks the idle ones that are late as stale.
    pub fn due(&self) -> Due<String> {
        let (now, mut due) = (Instant::now(), Due::default());
        lock(&self.0).retain(|subject, polled| {
            let Some(rule_guard) = polled.rule_guard.upgrade() else { return false };
            if polled.next_at <= now {
                let is_used = rule_guard.uses() != polled.uses;
                if !is_used && now - polled.next_at > STALE_AFTER {
                    rule_guard.set_stale(true);
                }
                let list = if is_used { &mut due.used } else { &mut due.idle };
                list.push((polled.next_at, subject.clone()));
            }
            true
        });
        due
    }
}
