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
    pub fn pause(&mut self) -> Option<Duration> {
        if self.is_behind() {
            return Some(PAUSE);
        }
        (self.was_busy || self.messages >= BUSY_MESSAGES).then_some(PAUSE)
    }
}
