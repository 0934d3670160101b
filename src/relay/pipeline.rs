//! Connects Sources, Publisher, Sink and Committer: it moves one item at a time through them, and
//! hands each answer to the one that asked. No I/O.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::leadership::StartState;
use crate::codec::{Encoder, Schemas};
use crate::commit::Committer;
use crate::config::Config;
use crate::item::{
    Answer, AutomaticReplay, ItemId, Mark, Need, Next, Outcome, StateChange, TopicAnswer,
};
use crate::model::{Coverage, Exclusions, Fault, InjectedBug, Selection, Time, counted, lock};
use crate::ports::Producer;
use crate::publish::{LetterLog, Letters, Publisher, RefusedRecords, Sink, Topics};
use crate::source::{Context, Downstream, ReplaySource, SnapshotSource, Sources};
use crate::telemetry::{Meter, Status};

/// State that this process keeps from one term to the next.
pub struct RetainedState {
    encoder: Encoder,
    pub refused_records: RefusedRecords,
    letter_log: LetterLog,
    automatic_replays: Vec<AutomaticReplay>,
    /// Topics on which an open transaction was found. Every later recovery checks them.
    pub topics_to_check: BTreeSet<String>,
}

impl RetainedState {
    pub fn new(config: &Config, schemas: Option<Arc<dyn Schemas>>, now: Time) -> Self {
        RetainedState {
            encoder: Encoder::new(config, schemas),
            refused_records: RefusedRecords::default(),
            letter_log: LetterLog::new(now.instant),
            // Schemas may have changed while the relay was down.
            automatic_replays: vec![AutomaticReplay::NEW_SCHEMA],
            topics_to_check: BTreeSet::new(),
        }
    }
}

/// What one step has handled.
pub enum Stepped {
    Item,
    Mark,
    Wait(Need),
}

pub struct Pipeline<'a, P> {
    pub sources: Sources<'a>,
    pub publisher: Publisher<'a>,
    pub sink: Sink<'a, P>,
    pub committer: Committer,
    topics_to_check: &'a mut BTreeSet<String>,
}

impl<'a, P: Producer> Pipeline<'a, P> {
    pub fn new(
        (config, status): (&'a Config, &'a Arc<Status>),
        (retained, exclusions): (&'a mut RetainedState, &'a Mutex<Exclusions>),
        (start, producer): (StartState, P),
        injected_bug: Option<InjectedBug>,
        now: Time,
    ) -> Self {
        let RetainedState {
            encoder,
            refused_records,
            letter_log,
            automatic_replays,
            topics_to_check,
        } = retained;
        let StartState { checkpoint, selection, .. } = start;
        let context = Context {
            config,
            exclusions,
            selection: selection.clone().into(),
            lineage: checkpoint.lineage.clone(),
            former_names: checkpoint.former_names.clone(),
            injected_bug,
        };
        let topics = Topics::new(
            config,
            status,
            start.partition_counts,
            start.checked_topics,
            start.awaited_topics,
        );
        let meter = Meter::new(status, checkpoint.term);
        let mut pipeline = Pipeline {
            sources: Sources::new(
                context,
                &checkpoint,
                start.wanted_options,
                SnapshotSource::new(start.first_snapshot, now.instant),
                ReplaySource::new(automatic_replays, now.instant),
            ),
            publisher: Publisher::new(
                config,
                (encoder, refused_records, letter_log),
                topics,
                Letters::new(start.holds),
            ),
            sink: Sink::new(producer, &checkpoint, &config.kafka, meter),
            committer: Committer::new(checkpoint, injected_bug, now.instant),
            topics_to_check,
        };
        pipeline.note_catalog(&start.coverage, selection, now);
        pipeline
    }

    /// Handles the next item or mark, or returns what that has to wait for.
    pub fn step(&mut self, now: Time) -> Result<Stepped, Fault> {
        let Pipeline { sources, publisher, sink, committer, .. } = self;
        let (checkpoint, is_checkpointed) = (committer.checkpoint(), committer.is_checkpointed());
        let downstream =
            Downstream { checkpoint, is_checkpointed, holds: &publisher.letters.holds, now };
        let mut stepped = Stepped::Mark;
        let outcome = match sources.peek(&downstream)? {
            Next::Wait(need) => return Ok(Stepped::Wait(need)),
            Next::Item(item) => Some(publisher.offer(&item, sink, is_checkpointed, now)),
            Next::Mark(mark) => {
                match mark {
                    Mark::Begin { commit_time_ms } => sink.meter.begin_transaction(commit_time_ms),
                    Mark::Commit => sink.meter.end_transaction(),
                    Mark::Keepalive { wal_end, wants_reply } => {
                        committer.keepalive(wal_end);
                        if wants_reply {
                            stepped = Stepped::Wait(Need::StatusUpdate);
                        }
                    }
                    Mark::ReplayRound(started) => publisher.begin_replay_round(started),
                    Mark::State(change) => {
                        if let StateChange::SnapshotFinished { table, rows }
                        | StateChange::OutboxRead { table, rows } = &change
                        {
                            sink.meter.end_snapshot(table, *rows, now);
                        }
                        committer.change(change, now.instant)
                    }
                    Mark::NoRecord => {}
                }
                None
            }
        };
        if let Some(outcome) = outcome {
            stepped = Stepped::Item;
            let change = match outcome {
                Outcome::Wait(need) => return Ok(Stepped::Wait(need)),
                Outcome::Failed(failure) => {
                    sources.fail(failure, now.instant);
                    None
                }
                Outcome::Postponed(bad) => {
                    let cursor = sources.snapshots.take_cursor();
                    sources.postpone(bad, now.instant);
                    cursor
                }
                Outcome::Suspended(table, bad) => {
                    sources
                        .snapshots
                        .take_cursor()
                        .into_iter()
                        .for_each(|it| committer.change(it, now.instant));
                    Some(sources.suspend(table, bad, now.instant))
                }
                Outcome::Skipped => sources.advance(),
                Outcome::SkippedTruncate(table) => Some(sources.skip_change_of(table)),
                Outcome::Sent(receipt) => {
                    committer.record(receipt, now.instant);
                    sources.advance()
                }
                Outcome::DeadLettered(notice) => {
                    notice.into_iter().for_each(|receipt| committer.record(receipt, now.instant));
                    committer.record_letter(now.instant);
                    sources.advance()
                }
            };
            change.into_iter().for_each(|change| committer.change(change, now.instant));
        }
        committer.read_to(sources.read());
        publisher.letters.holds.advance_to(sources.read());
        Ok(stepped)
    }

    /// Call after the last of a run of steps, so that no checkpoint lacks a snapshot's cursor, or
    /// repeats a transaction's BEGIN record.
    pub fn end_steps(&mut self, now: Time) {
        let begun = self.sources.wal.transaction.as_mut().and_then(|it| it.take_note());
        for change in self.sources.snapshots.take_cursor().into_iter().chain(begun) {
            self.committer.change(change, now.instant);
        }
    }

    /// Writes or removes a key of the checkpoint topic other than our checkpoint's.
    pub fn send_key(&mut self, key: &str, value: Option<&[u8]>, now: Time) -> Result<(), Fault> {
        self.committer.record(self.sink.send_key(key, value, now)?, now.instant);
        Ok(())
    }

    /// Returns whether the term can continue. If not, a recovery has to end a transaction first.
    pub fn answer(&mut self, answer: Answer, now: Time) -> bool {
        let Pipeline { sources, publisher, sink, committer, .. } = self;
        let answers = &mut publisher.answers;
        match answer {
            Answer::Route(relation, route, gaps) => sources.wal.note_route(
                relation,
                (route, gaps),
                &sources.context,
                committer.checkpoint(),
            ),
            Answer::XidSnapshot(xid_snapshot) => sources.wal.note_xid_snapshot(&xid_snapshot),
            Answer::Definitions(outbox, definitions) => {
                sources.wal.resends.note_definitions(outbox, definitions)
            }
            Answer::Removal(plan) => sources.wal.resends.note_removal(plan),
            Answer::Reread(row) => sources.wal.note_reread(row),
            Answer::LastRecord(Ok(last)) => answers.last_record = Some(last),
            Answer::LastRecord(Err(fault)) => answers.failure = Some(fault.into()),
            Answer::Writers(writers, ended_before) => {
                if let Some(switch) = &mut sources.switch {
                    switch.note_writers(writers, ended_before, now.instant);
                }
            }
            Answer::Rows(rows) => sources.snapshots.note_rows(rows, now),
            Answer::Chunk(rows) => sources.snapshots.note_chunk(rows, now),
            Answer::OutboxColumns(outbox, columns) => sources.replays.note_columns(outbox, columns),
            Answer::ReplaysRequested(replay) => {
                replay.topic.iter().for_each(|topic| publisher.topics.release(topic));
                sources.replays.note_requested(&replay, now.instant);
            }
            Answer::LetterWork(work) => sources.replays.note_work(work, now.instant),
            // A refusal is forgotten only once the failure is stored. Otherwise two refused dead
            // letters could be retried in turn forever, each ending the term.
            Answer::FailuresRecorded(numbers) => {
                numbers
                    .into_iter()
                    .for_each(|it| publisher.refused_records.forget(ItemId::Letter(it)));
                sources.replays.note_failures_recorded();
            }
            Answer::Recounted(holds) => {
                sources.replays.note_recount(now.instant);
                if let Some(holds) = holds {
                    publisher.letters.holds = holds;
                    sources.replays.request(AutomaticReplay::NO_LONGER_HELD);
                }
            }
            Answer::Topic(topic, Ok(TopicAnswer::Found { partitions, limits })) => {
                publisher.topics.note_found(topic, partitions, limits, now.instant);
            }
            Answer::Topic(topic, Ok(TopicAnswer::Missing(listing))) => {
                listing.into_iter().for_each(|it| publisher.topics.note_listing(it, now.instant));
                answers.failure = Some(publisher.topics.note_missing(&topic, now.instant));
            }
            // If its abort marker was lost, our next commit would publish its records.
            Answer::Topic(topic, Ok(TopicAnswer::HasOpenTransaction)) => {
                self.topics_to_check.insert(topic);
                return false;
            }
            Answer::Topic(_, Err(failure)) => answers.failure = Some(failure),
            Answer::Schema(outcome) => answers.failure = outcome.err(),
            Answer::Upload(Ok(reference)) => answers.reference = Some(reference),
            Answer::Upload(Err(fault)) => answers.failure = Some(fault.into()),
            Answer::ReasonAt(reason) => answers.stored_reason = Some(reason),
            Answer::HasOpenLetters(has_open) => answers.topic_has_open_letters = Some(has_open),
            Answer::LettersInserted => {
                publisher.letters.note_written();
                committer.letters_written();
            }
            Answer::LettersClosed(letters) => {
                let holds = &mut publisher.letters.holds;
                letters.iter().for_each(|letter| holds.remove(letter.ordering_key));
                committer.letters_closed(&letters, now.instant);
                let (how, count) = (letters[0].how.name(), letters.len());
                tracing::info!(
                    "{how} {}; {} still open",
                    counted(count as u64, "dead letter"),
                    holds.open()
                );
            }
            Answer::Lease { asked_ms, .. } => sink.renew_lease(asked_ms),
            Answer::CatalogScan(coverage, selection) => {
                self.note_catalog(&coverage, selection, now)
            }
            Answer::TopicPoll(found) => {
                for topic in publisher.topics.note_poll(found.unwrap_or_default()) {
                    sources.note_topic(&topic, now.instant);
                    match publisher.letters.holds.is_empty() {
                        true => publisher.topics.release(&topic),
                        false => sources.replays.request(AutomaticReplay::new_topic(topic)),
                    }
                }
            }
            Answer::WalsenderIsBusy(_) | Answer::IsPaused(_) | Answer::SecondProducer => {}
        }
        // The second producer has its own metadata, and would put a key into another partition.
        if self.publisher.topics.take_count_change() {
            self.sink.producers.close_second();
        }
        true
    }

    fn note_catalog(&mut self, coverage: &Coverage, selection: Selection, now: Time) {
        let Context { config, exclusions, .. } = self.sources.context;
        let coverage = (coverage, config.postgres.publication.as_str());
        self.committer.note_catalog(coverage, &selection.open_gaps, &lock(exclusions), now.instant);
        // Half the limit, so that the next dead letter does not suspend them again.
        if self.publisher.letters.holds.open() <= config.bad_events.max_open_for_tables() / 2 {
            let suspended = self.committer.checkpoint().suspended.iter();
            for table in Vec::from_iter(
                suspended.filter(|(_, it)| it.awaits_letters).map(|(it, _)| it.clone()),
            ) {
                self.sources.snapshots.retry(&table, now.instant);
                self.committer.change(StateChange::Resumed { table }, now.instant);
            }
        }
        self.sources.note_tables(selection, self.committer.checkpoint());
    }
}
