//! Collects the metrics of one term. It reads no clock, and takes no lock per event; the leader
//! merges the counts into the status on each tick.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::counters::{Counters, TopicLabel, Volume};
use super::span::Tracer;
use super::status::EndedSnapshot;
use super::{Buffer, Status};
use crate::model::{BadKind, Durable, Event, Time};

/// What the meter needs to know about an event between its send and its confirmation.
#[derive(Clone, Copy)]
pub struct MeteredEvent {
    /// `None` for an existing row or a replayed dead letter, whose age is not the relay's latency.
    commit_time_ms: Option<i64>,
    bytes: u32,
    topic: TopicLabel,
    has_span: bool,
}

/// Consecutive events with the same topic and commit time. Grouping them keeps a huge transaction
/// small in memory.
struct Run {
    commit_time_ms: Option<i64>,
    topic: TopicLabel,
    volume: Volume,
}

/// The leader's progress, as reported on each tick.
pub struct ProgressReport {
    /// The oldest event that the broker has not acknowledged, and when it was queued.
    pub oldest: Option<(MeteredEvent, Instant)>,
    pub durable: Durable,
    pub buffer: Buffer,
}

pub struct Meter {
    status: Arc<Status>,
    counters: Counters,
    /// The commit time of the transaction being read.
    reading_ms: Option<i64>,
    /// Events that the broker has acknowledged, in a Kafka transaction that may still abort.
    delivered: Vec<Run>,
    tracer: Option<Tracer>,
    /// How far PostgreSQL's clock is ahead of ours.
    clock_lead_ms: i64,
    has_confirmed: bool,
    durable: Option<Durable>,
}

impl Meter {
    pub fn new(status: &Arc<Status>, term: u64) -> Self {
        let mut facts = status.lock();
        facts.term = Some(term);
        facts.leaderships += 1;
        facts.flow.begin_term();
        Meter {
            status: status.clone(),
            counters: Counters::default(),
            reading_ms: None,
            delivered: Vec::new(),
            tracer: status.spans.clone().map(Tracer::new),
            clock_lead_ms: facts.clock_lead_ms,
            has_confirmed: false,
            durable: None,
        }
    }

    /// The most bytes of unconfirmed records that the process grants this relay.
    pub fn buffer_share(&self) -> usize {
        self.status.lock().buffer_share
    }

    pub fn begin_transaction(&mut self, commit_time_ms: i64) {
        self.reading_ms = Some(commit_time_ms);
    }

    pub fn end_transaction(&mut self) {
        self.reading_ms = None;
    }

    /// Starts tracking an event that is about to be queued under `ticket`. `is_live` is true if it
    /// comes from the transaction being read.
    pub fn metered_event(
        &mut self,
        ticket: usize,
        event: &Event<'_>,
        topic: TopicLabel,
        bytes: usize,
        is_live: bool,
    ) -> MeteredEvent {
        let commit_time_ms = self.reading_ms.filter(|_| is_live);
        let start_ms = commit_time_ms.map(|time| time - self.clock_lead_ms);
        let has_span =
            self.tracer.as_mut().is_some_and(|tracer| tracer.open(ticket, event, start_ms));
        MeteredEvent { commit_time_ms, bytes: bytes as u32, topic, has_span }
    }

    /// Records that the broker has acknowledged the event's record.
    pub fn delivered(&mut self, ticket: usize, metered_event: MeteredEvent) {
        let MeteredEvent { commit_time_ms, bytes, topic, has_span } = metered_event;
        if has_span && let Some(tracer) = &mut self.tracer {
            tracer.delivered(ticket);
        }
        match self.delivered.last_mut() {
            Some(run) if (run.commit_time_ms, run.topic) == (commit_time_ms, topic) => {
                run.volume.events += 1;
                run.volume.bytes += u64::from(bytes);
            }
            _ => {
                let volume = Volume { events: 1, bytes: bytes.into() };
                self.delivered.push(Run { commit_time_ms, topic, volume });
            }
        }
    }

    /// Counts all delivered events as published. Call once consumers can see them.
    pub fn confirm_delivered(&mut self, now_ms: i64) {
        if self.delivered.is_empty() {
            return;
        }
        for Run { commit_time_ms, topic, volume } in self.delivered.drain(..) {
            self.counters.count_published(topic, volume);
            if let Some(time) = commit_time_ms {
                let latency_ms = age_ms(time, now_ms + self.clock_lead_ms);
                self.counters.latencies.observe(latency_ms, volume.events);
            }
        }
        if let Some(tracer) = &mut self.tracer {
            tracer.close_delivered(now_ms);
        }
        self.has_confirmed = true;
    }

    pub fn end_snapshot(&self, table: &str, rows: u64, now: Time) {
        self.status.end_snapshot(EndedSnapshot {
            table: table.into(),
            rows,
            time_ms: now.unix_ms(),
        });
    }

    pub fn count_bad(&mut self, kind: BadKind) {
        self.counters.count_bad(kind);
    }

    pub fn update_status(&mut self, progress: ProgressReport, now: Time) {
        let oldest = self.oldest(progress.oldest, now);
        let before = self.durable.replace(progress.durable);
        let has_progressed = std::mem::take(&mut self.has_confirmed)
            || before.is_some_and(|before| before != progress.durable);
        self.counters.spans_dropped += self.tracer.as_mut().map_or(0, Tracer::take_dropped);

        let facts = &mut *self.status.lock();
        // Being caught up counts as progress: there is no WAL to read, and no event is left from an
        // earlier term.
        let is_caught_up = oldest.is_none() && facts.slot.is_some_and(|slot| slot.lag_bytes == 0);
        facts.ticked_at = now.instant;
        facts.flow.report(facts.state, oldest, has_progressed || is_caught_up, facts.ticked_at);
        facts.counters.merge_from(&mut self.counters);
        facts.buffer = progress.buffer;
        self.clock_lead_ms = facts.clock_lead_ms;
    }

    /// Returns when the oldest unconfirmed event was committed or queued. It may be in the
    /// producer's queue, in an open Kafka transaction, or read and not yet sent.
    fn oldest(&self, queued: Option<(MeteredEvent, Instant)>, now: Time) -> Option<Instant> {
        let delivered = self.delivered.iter().filter_map(|run| run.commit_time_ms);
        let queued_ms = queued.and_then(|(metered_event, _)| metered_event.commit_time_ms);
        let committed = delivered.chain(queued_ms).chain(self.reading_ms).min().and_then(|time| {
            let age = Duration::from_millis(age_ms(time, now.unix_ms() + self.clock_lead_ms));
            now.instant.checked_sub(age)
        });
        committed.into_iter().chain(queued.map(|(_, queued_at)| queued_at)).min()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut facts = self.status.lock();
        (facts.term, facts.buffer.bytes) = (None, 0);
    }
}

fn age_ms(then_ms: i64, now_ms: i64) -> u64 {
    (now_ms - then_ms).max(0).cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Position;
    use crate::telemetry::now_ms;

    const HOUR_MS: i64 = 3_600_000;

    /// Returns the events published, the sum of latencies and the oldest event's age. The last two
    /// are in units of 100 s.
    fn readings(meter: &mut Meter) -> (u64, u64, u64) {
        let durable = Durable::checkpointed(Position::default());
        let now = Time { instant: Instant::now(), unix_ns: now_ms() * 1_000_000 };
        meter.update_status(
            ProgressReport { oldest: None, durable, buffer: Buffer::default() },
            now,
        );
        let facts = meter.status.facts();
        let events = facts.topics().map(|(_, volume)| volume.events).sum();
        let oldest = facts.flow.oldest_unconfirmed(Instant::now());
        (events, facts.counters.latencies.sum_seconds() as u64 / 100, oldest.as_secs() / 100)
    }

    #[test]
    fn an_event_counts_once_confirmed_and_its_age_is_by_the_databases_clock() {
        let status = Arc::new(Status::default());
        status.set_clock_lead(HOUR_MS);
        let (topic, mut meter) = (status.topic_label("orders"), Meter::new(&status, 1));
        meter.begin_transaction(now_ms() + HOUR_MS - 501_000);
        assert_eq!(readings(&mut meter), (0, 0, 5));
        for (ticket, is_live) in [true, false, true].into_iter().enumerate() {
            let metered_event = meter.metered_event(ticket, &Event::default(), topic, 10, is_live);
            meter.delivered(ticket, metered_event);
        }
        meter.end_transaction();
        assert_eq!(readings(&mut meter), (0, 0, 5));
        meter.confirm_delivered(now_ms());
        assert_eq!(readings(&mut meter), (3, 10, 0));
    }
}
