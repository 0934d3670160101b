//! When to read the stream: at once while it is quiet, and in gulps under load. No I/O.
//!
//! The walsender writes each message by itself. For a reader that keeps up, each becomes a packet
//! and a wake-up, which cost the server as much as the decoding. While the reader stays away, the
//! messages join up in the server's socket buffer.

use std::time::Duration;

/// Messages in a window of this length tell the rate.
const WINDOW_US: i64 = 20_000;
/// About 3,000 one-row transactions a second.
const BUSY_MESSAGES: u32 = 180;
/// A change that is sent this long after its commit is part of a backlog.
const BEHIND_US: i64 = 250_000;

const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// A Unix socket holds less than a millisecond's worth of messages.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(30);
/// A message that was on its way for longer has others queued behind it.
const FRESH_US: i64 = 3_000;
/// A walsender that was silent for the last so manieth of a pause had filled its buffer.
const STALL_SHARE: u32 = 8;
/// The two clocks may drift apart by one part in so many.
const DRIFT: i64 = 1_000;

#[derive(Default)]
pub struct Pace {
    window_start_us: i64,
    messages: u32,
    was_busy: bool,
    lag_us: i64,
    last_sent_us: i64,
    backlog: Option<Backlog>,
}

/// The search for the longest pause that does not hold the walsender up.
struct Backlog {
    pause: Duration,
    /// Our clock less the server's, judged by the message that came quickest.
    offset_us: i64,
    offset_taken_us: i64,
    /// By the server's clock: the end of the last pause, and the last message sent before it.
    resumed_us: i64,
    sent_before_us: i64,
}

impl Pace {
    /// Both times are the server's.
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

    /// Behind, full batches matter and a few milliseconds do not.
    pub fn is_behind(&self) -> bool {
        self.lag_us >= BEHIND_US
    }

    /// Further pauses to try when one has brought nothing. In a backlog the next bytes may be a
    /// round trip away, and the input should not count as idle for that.
    pub fn second_tries(&self) -> &'static [Duration] {
        if self.is_behind() { &[SHORTEST_PAUSE, BUSY_PAUSE] } else { &[] }
    }

    /// How long to leave a drained socket alone. `None` is to wait on it. `now` is by any clock.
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
        let drift_us = (now_us - backlog.offset_taken_us) / DRIFT;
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
        let pause = if stall > self.pause / STALL_SHARE {
            self.pause.saturating_sub(stall).max(self.pause / 2) * 3 / 4
        } else {
            self.pause * 5 / 4
        };
        self.pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Notes a second of messages from `start_ms` on, each sent `lag_ms` after its commit.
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

    /// A walsender with a backlog writes a message each 10 µs while its buffer has room, and a read
    /// takes 100 of them. Gives the percentage of the time that it worked, and the longest pause.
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
        assert_eq!(drain_through_buffer_of(100_000), (100, LONGEST_PAUSE));
        for buffer_ms in [1, 5, 20] {
            let (percent, longest) = drain_through_buffer_of(buffer_ms * 100);
            assert!(percent >= 90, "{percent}% with {buffer_ms} ms of buffer");
            assert!(longest.as_millis() as usize >= buffer_ms / 2, "{longest:?}");
        }
    }
}
