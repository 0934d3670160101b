//! Decides when to read the stream: at once while it is quiet, and in batches under load. No I/O.
//!
//! The walsender writes each message separately. If the reader keeps up, each costs a packet and a
//! wake-up, which load the server as much as the decoding. While the reader pauses, the messages
//! accumulate in the server's socket buffer.

use std::time::Duration;

/// The message rate is measured over windows of this length.
const WINDOW_US: i64 = 20_000;
/// Messages per window that count as load: about 3,000 one-row transactions a second.
const BUSY_MESSAGES: u32 = 180;
/// A change that is sent this long after its commit is part of a backlog.
const BEHIND_US: i64 = 250_000;

const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// The minimum is low because a Unix socket buffers less than a millisecond of messages.
const MIN_PAUSE: Duration = Duration::from_micros(200);
const MAX_PAUSE: Duration = Duration::from_millis(30);
/// A message that took longer than this to arrive has others queued behind it.
const FRESH_US: i64 = 3_000;
/// A walsender that sent nothing in the last 1/N of a pause had filled its buffer.
const STALL_DIVISOR: u32 = 8;
/// Our clock and the server's may drift apart by one part in this many.
const DRIFT_DIVISOR: i64 = 1_000;

#[derive(Default)]
pub struct Pace {
    window_start_us: i64,
    messages: u32,
    was_busy: bool,
    lag_us: i64,
    last_sent_us: i64,
    backlog: Option<Backlog>,
}

/// The state of the search for the longest pause that does not stall the walsender.
struct Backlog {
    pause: Duration,
    /// Our clock minus the server's, estimated from the message that arrived fastest.
    offset_us: i64,
    offset_taken_us: i64,
    /// By the server's clock: the end of the last pause, and the last message sent before it.
    resumed_us: i64,
    sent_before_us: i64,
}

impl Pace {
    /// Records a message from the stream. Both times are by the server's clock.
    pub fn note(&mut self, sent_us: i64, commit_time_ms: i64) {
        self.lag_us = sent_us.saturating_sub(commit_time_ms.saturating_mul(1000));
        self.last_sent_us = sent_us;
        if !(0..WINDOW_US).contains(&sent_us.saturating_sub(self.window_start_us)) {
            self.was_busy = self.messages >= BUSY_MESSAGES;
            (self.window_start_us, self.messages) = (sent_us, 0);
        }
        self.messages = self.messages.saturating_add(1);
        if let Some(backlog) = self.backlog.as_mut().filter(|it| sent_us <= it.resumed_us) {
            backlog.sent_before_us = sent_us;
        }
    }

    /// Whether there is a backlog. Then full batches matter more than a few milliseconds.
    pub fn is_behind(&self) -> bool {
        self.lag_us >= BEHIND_US
    }

    /// Further pauses to try when a read returned nothing. In a backlog the next bytes may be a
    /// round trip away, and that should not make the input count as idle.
    pub fn retry_pauses(&self) -> &'static [Duration] {
        if self.is_behind() { &[MIN_PAUSE, BUSY_PAUSE] } else { &[] }
    }

    /// How long to pause before reading an empty socket again. `None` means to wait until it is
    /// readable. `now` may come from any clock.
    pub fn pause(&mut self, now: Duration) -> Option<Duration> {
        if !self.is_behind() {
            self.backlog = None;
            return (self.was_busy || self.messages >= BUSY_MESSAGES).then_some(BUSY_PAUSE);
        }
        let now_us = now.as_micros() as i64;
        let offset_us = now_us.saturating_sub(self.last_sent_us);
        let backlog = self.backlog.get_or_insert(Backlog {
            pause: BUSY_PAUSE,
            offset_us,
            offset_taken_us: now_us,
            resumed_us: 0,
            sent_before_us: 0,
        });
        let drift_us = (now_us - backlog.offset_taken_us) / DRIFT_DIVISOR;
        let least_us = backlog.offset_us.saturating_add(drift_us);
        if self.last_sent_us < backlog.resumed_us || offset_us.saturating_sub(least_us) > FRESH_US {
            return Some(Duration::ZERO);
        }
        (backlog.offset_us, backlog.offset_taken_us) = (least_us.min(offset_us), now_us);
        backlog.adjust_pause();
        let pause_end_us = now_us + backlog.pause.as_micros() as i64;
        backlog.resumed_us = pause_end_us.saturating_sub(backlog.offset_us);
        backlog.sent_before_us = self.last_sent_us;
        Some(backlog.pause)
    }
}

impl Backlog {
    fn adjust_pause(&mut self) {
        let stall_us = self.resumed_us.saturating_sub(self.sent_before_us);
        let stall = Duration::from_micros(stall_us.max(0).unsigned_abs());
        let pause = if stall > self.pause / STALL_DIVISOR {
            self.pause.saturating_sub(stall).max(self.pause / 2) * 3 / 4
        } else {
            self.pause * 5 / 4
        };
        self.pause = pause.clamp(MIN_PAUSE, MAX_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Feeds in one second of messages from `start_ms` on, each sent `lag_ms` after its commit.
    fn after_a_second(pace: &mut Pace, start_ms: i64, messages: i64, lag_ms: i64) -> (bool, bool) {
        for number in 0..messages {
            let sent_us = start_ms * 1000 + number * 1_000_000 / messages;
            pace.note(sent_us, sent_us / 1000 - lag_ms);
        }
        (pace.pause(Duration::ZERO).is_some(), pace.is_behind())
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

    /// Simulates a walsender that writes a message every 10 µs while its buffer has room. A read
    /// takes 100. Returns the percentage of time that the walsender worked, and the longest pause.
    fn drain_through_buffer_of(messages: usize) -> (i64, Duration) {
        const STEPS: i64 = 300_000;
        const SERVER_AHEAD_US: i64 = 1_700_000_000_000_000;
        let (mut pace, mut buffer) = (Pace::default(), VecDeque::new());
        let (mut sent, mut next_read_us, mut longest) = (0, 0, Duration::ZERO);
        for now_us in (0..STEPS).map(|step| step * 10) {
            if buffer.len() < messages {
                buffer.push_back(SERVER_AHEAD_US + now_us);
                sent += 1;
            }
            if now_us >= next_read_us {
                buffer.drain(..buffer.len().min(100)).for_each(|sent_us| pace.note(sent_us, 0));
                let pause = pace.pause(Duration::from_micros(now_us.unsigned_abs())).unwrap();
                next_read_us = now_us + 20 + pause.as_micros() as i64;
                longest = longest.max(pause);
            }
        }
        (sent * 100 / STEPS, longest)
    }

    #[test]
    fn pauses_grow_as_far_as_the_servers_buffer_allows_and_no_further() {
        assert_eq!(drain_through_buffer_of(100_000), (100, MAX_PAUSE));
        for buffer_ms in [1, 5, 20] {
            let (percent, longest) = drain_through_buffer_of(buffer_ms * 100);
            assert!(percent >= 90, "{percent}% with {buffer_ms} ms of buffer");
            assert!(longest.as_millis() as usize >= buffer_ms / 2, "{longest:?}");
        }
    }
}
