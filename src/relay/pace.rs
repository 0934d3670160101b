//! When to read the stream: at once while it is quiet, and in gulps under load. No I/O.
//!
//! The walsender writes each message by itself, and pays for a wake-up whenever the reader is
//! waiting for it. All times here are the server's own, so clocks need not agree.

use std::time::Duration;

/// Messages in a window of this length tell the rate.
const WINDOW_US: i64 = 20_000;
/// About 3,000 one-row transactions a second.
const BUSY_MESSAGES: u32 = 180;
/// A change that is sent this long after its commit is part of a backlog.
const BEHIND_US: i64 = 250_000;
/// Longer ones are no faster, and would leave a small socket buffer full.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pace {
    window_start_us: i64,
    messages: u32,
    was_busy: bool,
    lag_us: i64,
}

impl Pace {
    pub fn note(&mut self, sent_at_us: i64, commit_time_ms: i64) {
        self.lag_us = sent_at_us.saturating_sub(commit_time_ms.saturating_mul(1000));
        if !(0..WINDOW_US).contains(&sent_at_us.saturating_sub(self.window_start_us)) {
            self.was_busy = self.messages >= BUSY_MESSAGES;
            (self.window_start_us, self.messages) = (sent_at_us, 0);
        }
        self.messages = self.messages.saturating_add(1);
    }

    /// Behind, full batches matter and a few milliseconds do not.
    pub fn is_behind(&self) -> bool {
        self.lag_us >= BEHIND_US
    }

    /// How long to leave a drained socket alone. `None` is to wait on it.
    pub fn pause(&self) -> Option<Duration> {
        (self.is_behind() || self.was_busy || self.messages >= BUSY_MESSAGES).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes a second of messages from `start_ms` on, each sent `lag_ms` after its commit.
    fn after_a_second(pace: &mut Pace, start_ms: i64, messages: i64, lag_ms: i64) -> (bool, bool) {
        for number in 0..messages {
            let sent_at_us = start_ms * 1000 + number * 1_000_000 / messages;
            pace.note(sent_at_us, sent_at_us / 1000 - lag_ms);
        }
        (pace.pause().is_some(), pace.is_behind())
    }

    #[test]
    fn it_pauses_under_load_or_behind_and_stops_when_that_is_over() {
        let pace = &mut Pace::default();
        assert_eq!(after_a_second(pace, 10_000, 1500, 1), (false, false));
        assert_eq!(after_a_second(pace, 11_000, 30_000, 1), (true, false));
        assert_eq!(after_a_second(pace, 12_000, 1500, 5000), (true, true));
        // The server's clock has been set back, too.
        assert_eq!(after_a_second(pace, 1000, 1500, 1), (false, false));
    }
}
