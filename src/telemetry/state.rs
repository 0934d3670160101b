//! The relay's states, and which state changes are logged.

use std::time::{Duration, Instant};

use strum::{IntoStaticStr, VariantArray};

use super::logs::STATE_TARGET;
use super::rate_limiter::RateLimiter;
use crate::model::Fault;

/// An outage is logged again this often, or sooner if its reason changes.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const NEW_REASON_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Starting,
    Snapshotting,
    Streaming,
    Standby,
    Waiting,
    Paused,
    Blocked,
}

impl State {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_healthy(self) -> bool {
        matches!(self, State::Snapshotting | State::Streaming | State::Standby)
    }

    /// What the state means for events.
    pub fn effect(self) -> &'static str {
        match self {
            State::Starting => "Events stay in the WAL until the relay has started.",
            State::Snapshotting => "The rows that were there before are being published.",
            State::Streaming => "Events go from PostgreSQL to Kafka as they commit.",
            State::Standby => "This process takes over once the slot is free.",
            State::Waiting => "Events stay in the WAL, and flow again once that is fixed.",
            State::Paused => "Nothing is published, and PostgreSQL keeps all new WAL.",
            State::Blocked => {
                "Nothing is published until a person decides, and PostgreSQL keeps all new WAL."
            }
        }
    }

    pub(super) fn log(self, reason: Option<&Fault>) {
        let state = self.name();
        let line = reason.map_or_else(|| state.to_owned(), |fault| format!("{state}: {fault}"));
        match self {
            State::Blocked => tracing::error!(target: STATE_TARGET, state, "{line}"),
            State::Waiting | State::Paused => tracing::warn!(target: STATE_TARGET, state, "{line}"),
            State::Standby if reason.is_some_and(|it| it.fix.is_some()) => {
                tracing::warn!(target: STATE_TARGET, state, "{line}")
            }
            _ => tracing::info!(target: STATE_TARGET, state, "{line}"),
        }
    }
}

/// Decides which state changes to log. It compares with the last logged state, so a change that the
/// rate limit suppressed is logged by a later call.
pub(super) struct StateLogFilter {
    state: State,
    /// The last logged fault's summary and fix. A fix can come late, once a timeout's cause is
    /// known.
    summary: Option<(String, Option<String>)>,
    at: Instant,
    rate_limiter: RateLimiter,
}

impl StateLogFilter {
    pub fn new(now: Instant) -> Self {
        StateLogFilter {
            state: State::Starting,
            summary: None,
            at: now,
            rate_limiter: RateLimiter::new(now),
        }
    }

    pub fn admits(&mut self, state: State, reason: Option<&Fault>, now: Instant) -> bool {
        let summary = reason.map(|fault| (fault.what.clone(), fault.fix.clone()));
        let since_last_line = now - self.at;
        let should_log = self.state != state
            || self.summary != summary && since_last_line >= NEW_REASON_INTERVAL
            || !state.is_healthy() && since_last_line >= REMINDER_INTERVAL;
        let is_admitted = should_log && self.rate_limiter.take(now);
        if is_admitted {
            (self.state, self.summary, self.at) = (state, summary, now);
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Side;

    /// The states logged in an hour, when `state_at` is entered each second.
    fn logged(state_at: impl Fn(u64) -> State) -> Vec<State> {
        let (start, fault) = (Instant::now(), Fault::wait(Side::Other, "down"));
        let mut log_filter = StateLogFilter::new(start);
        let mut admitted = |second| {
            let (state, now) = (state_at(second), start + Duration::from_secs(second));
            log_filter.admits(state, (!state.is_healthy()).then_some(&fault), now).then_some(state)
        };
        (0..3600).filter_map(&mut admitted).collect()
    }

    #[test]
    fn states_keep_their_spelling() {
        let names: Vec<_> = State::VARIANTS.iter().map(|state| state.name()).collect();
        assert_eq!(
            names.join(" "),
            "starting snapshotting streaming standby waiting paused blocked"
        );
    }

    #[test]
    fn an_outage_is_logged_every_minute_and_a_healthy_state_once() {
        assert_eq!(logged(|_| State::Waiting).len(), 60);
        assert_eq!(logged(|_| State::Streaming).len(), 1);
    }

    #[test]
    fn a_cause_that_is_found_late_gets_a_line() {
        let (start, fault) = (Instant::now(), Fault::wait(Side::Other, "cannot reach Kafka"));
        let mut log_filter = StateLogFilter::new(start);
        let mut admits = |fault: Fault, step| {
            log_filter.admits(State::Waiting, Some(&fault), start + NEW_REASON_INTERVAL * step)
        };
        assert!(admits(fault.clone(), 0) && !admits(fault.clone().why("after 7 ms"), 1));
        assert!(admits(fault.fix("check the login"), 2));
    }

    #[test]
    fn a_flapping_state_is_rate_limited_and_the_final_state_is_logged() {
        for last in [State::Streaming, State::Standby] {
            let flapping = |second| [State::Streaming, State::Waiting][second as usize % 2];
            let lines = logged(|second| if second < 3500 { flapping(second) } else { last });
            assert!(lines.len() <= 160, "{}", lines.len());
            assert_eq!(lines.last(), Some(&last));
        }
    }
}
