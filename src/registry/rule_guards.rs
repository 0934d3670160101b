//! Tracks whether each subject in use may still be written to, since a subject can gain a write
//! rule at any time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tracing::warn;

use super::client::Registry;
use crate::codec::{RuleCheck, RuleGuard};
use crate::model::lock;

const POLL_EVERY: Duration = Duration::from_secs(10);
const POLL_BLOCKED_EVERY: Duration = Duration::from_secs(2);
/// Limit on the subjects polled per round, since all of a registry's clients may share one quota.
const MAX_DUE: usize = 5;

/// Each subject's `RuleGuard` and the time of its next poll, for as long as a writer uses it.
#[derive(Default)]
pub struct RuleGuards(Mutex<HashMap<String, (Weak<RuleGuard>, Instant)>>);

impl RuleGuards {
    /// Updates the subject's `RuleGuard`, or creates it, and returns it for use by a new writer.
    pub fn update_or_create(&self, subject: &str, rule_check: RuleCheck) -> Arc<RuleGuard> {
        let mut rule_guards = lock(&self.0);
        let known = rule_guards.get(subject).and_then(|(rule_guard, _)| rule_guard.upgrade());
        let rule_guard = known.unwrap_or_else(|| Arc::new(RuleGuard::new(rule_check.clone())));
        if rule_guard.update(&rule_check)
            && let Ok(Some(fault)) | Err(fault) = &rule_check
        {
            warn!("{fault}");
        }
        rule_guards
            .insert(subject.to_owned(), (Arc::downgrade(&rule_guard), next_poll(&rule_guard)));
        rule_guard
    }

    /// Checks the rules of the subjects that are due. If the registry fails, the last result stays.
    pub async fn poll(&self, registry: &Registry) {
        let polls = self.due().into_iter().map(|(subject, rule_guard)| async move {
            if let Ok((_, rules)) = registry.latest_rules(&subject).await {
                self.update_or_create(&subject, registry.evaluate_rules(&subject, &rules));
            } else if let Some((_, poll_at)) = lock(&self.0).get_mut(&subject) {
                *poll_at = next_poll(&rule_guard);
            }
        });
        join_all(polls).await;
    }

    /// Up to `MAX_DUE` subjects that are due for a poll, most overdue first.
    fn due(&self) -> Vec<(String, Arc<RuleGuard>)> {
        let now = Instant::now();
        let mut rule_guards = lock(&self.0);
        rule_guards.retain(|_, (rule_guard, _)| rule_guard.strong_count() > 0);
        let mut due: Vec<_> = rule_guards.iter().filter(|(_, (_, at))| *at <= now).collect();
        due.sort_by_key(|(_, (_, at))| *at);
        let held =
            due.into_iter().filter_map(|(it, (guard, _))| Some((it.clone(), guard.upgrade()?)));
        held.take(MAX_DUE).collect()
    }
}

fn next_poll(rule_guard: &RuleGuard) -> Instant {
    Instant::now() + if rule_guard.check().is_ok() { POLL_EVERY } else { POLL_BLOCKED_EVERY }
}
