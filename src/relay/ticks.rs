//! Times the leader's timer and its polls. No I/O.
//!
//! The stream is not read while Kafka is slow, and does not tell that a table left the publication.
//! So the slot, the catalog and the topics are polled.

use std::time::{Duration, Instant};

use crate::model::Lsn;

/// The timer's interval while the leader has work, and for `PATIENCE` after that.
pub const TICK: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
const SLOT_INTERVAL: Duration = Duration::from_secs(1);
/// The slot's poll also checks this often whether PostgreSQL is shutting down.
const SHUTDOWN_INTERVAL: Duration = Duration::from_secs(15);
/// Polls are this much rarer while the server writes no WAL, without which no catalog can change.
const QUIET_FACTOR: u32 = 4;
/// The catalog's poll costs more with each table, so it waits one more turn for so many.
const TABLES_PER_TURN: usize = 1_000;

/// What is due at one tick.
pub struct Polls {
    pub checks_shutdown: bool,
    /// The topics and the pause are polled every second time.
    pub polls_topics: bool,
    pub scans_catalog: bool,
}

pub struct Ticks {
    busy_at: Instant,
    /// The stream's position, and since when it has been there.
    position: (Lsn, Instant),
    polled_at: Instant,
    checked_shutdown_at: Instant,
    polls: usize,
    /// How the running timer was set: whether it goes up to the next poll, and that interval.
    timer: (bool, Duration),
}

impl Ticks {
    pub fn new(now: Instant) -> Self {
        Ticks {
            busy_at: now,
            position: (Lsn(0), now),
            polled_at: now,
            checked_shutdown_at: now,
            polls: 0,
            timer: (false, SLOT_INTERVAL),
        }
    }

    /// Call before each wait. Returns whether the running timer is now too long.
    pub fn note(&mut self, is_idle: bool, position: Lsn, now: Instant) -> bool {
        if position != self.position.0 {
            self.position = (position, now);
        }
        if !is_idle {
            self.busy_at = now;
        }
        let (wanted, running) = (self.wanted_timer(now), self.timer);
        running.0 && wanted < running
    }

    fn wanted_timer(&self, now: Instant) -> (bool, Duration) {
        let is_idle = now - self.busy_at >= PATIENCE;
        let is_quiet = is_idle && now - self.position.1 >= PATIENCE;
        (is_idle, SLOT_INTERVAL * if is_quiet { QUIET_FACTOR } else { 1 })
    }

    /// Returns the time to the next tick.
    pub fn set_timer(&mut self, now: Instant) -> Duration {
        self.timer = self.wanted_timer(now);
        match self.timer {
            (true, interval) => (self.polled_at + interval).saturating_duration_since(now),
            (false, _) => TICK,
        }
    }

    /// Call at each tick, before `set_timer`.
    pub fn take_polls(&mut self, tables: usize, now: Instant) -> Option<Polls> {
        if now < self.polled_at + self.timer.1 {
            return None;
        }
        let checks_shutdown = now >= self.checked_shutdown_at + SHUTDOWN_INTERVAL;
        if checks_shutdown {
            self.checked_shutdown_at = now;
        }
        (self.polled_at, self.polls) = (now, self.polls + 1);
        Some(Polls {
            checks_shutdown,
            polls_topics: self.polls.is_multiple_of(2),
            scans_catalog: self.polls.is_multiple_of(2 + tables / TABLES_PER_TURN),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_leader_sleeps_up_to_its_polls_and_wal_or_work_ends_that() {
        let mut now = Instant::now();
        let mut ticks = Ticks::new(now);
        // Counts the ticks and the polls of the minute after the first, in which the WAL may grow.
        let mut run = |is_idle, wal_step: u64| {
            let was_too_long = ticks.note(is_idle, Lsn(ticks.position.0.0 + wal_step), now);
            let (from, mut counts) = (now + Duration::from_secs(60), (0, 0));
            while now < from + Duration::from_secs(60) {
                now += ticks.set_timer(now);
                let polls = ticks.take_polls(0, now);
                ticks.note(is_idle, Lsn(ticks.position.0.0 + wal_step), now);
                if now > from && now <= from + Duration::from_secs(60) {
                    counts = (counts.0 + 1, counts.1 + u32::from(polls.is_some()));
                }
            }
            (was_too_long, counts)
        };
        assert_eq!(run(true, 0), (false, (15, 15)));
        assert_eq!(run(true, 8), (true, (60, 60)));
        assert_eq!(run(false, 0), (true, (600, 60)));
    }
}
