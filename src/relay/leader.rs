//! The leader's loop during one term. It is the only place that waits while this process leads.
//!
//! Each turn publishes items until one has to wait, stores what the Committer says is due, and then
//! waits for the next event. Any failure ends the term, and the next one starts from the checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::watch::Receiver;

use super::leadership::{Leadership, Stream};
use super::lookups::Lookups;
use super::pipeline::{Pipeline, RetainedState, Stepped};
use super::recovery;
use super::replica_watch::ReplicaWatch;
use super::requests::Requests;
use super::snapshot_reader::SnapshotReader;
use super::stream_reader::StreamReader;
use super::ticks::{Polls, TICK, Ticks};
use crate::commit::{Input, Step};
use crate::config::Config;
use crate::item::{Answer, AutomaticReplay, LetterQuery, Need, Request};
use crate::model::checkpoint_topic::{PARTITION_COUNTS_KEY, partition_counts_json};
use crate::model::{Fault, FaultKind, Side, Time};
use crate::ports::{
    Catalog, ChangeStream, DeadLetterStore, Env, Producer, Retention, StreamError, within,
};
use crate::telemetry::{State, Status};

/// A mark takes less time than reading the clock, so up to this many share one reading.
const MARKS_PER_CLOCK_READ: u32 = 64;
/// The partition counts are stored again this often, since a start reads the topic back to them.
const CHECKPOINTS_PER_COUNTS: u32 = 256;
/// Kafka is reported as down when a record has been unacknowledged this long, or when a poll of the
/// topics fails this long after the last ack.
const STALL: Duration = Duration::from_secs(3);
/// The stall that ends the term. It is long because the producer retries without duplicates.
const MAX_STALL: Duration = Duration::from_secs(120);
/// After a failure in PostgreSQL, how long records in flight get to reach a checkpoint.
const WIND_DOWN_DEADLINE: Duration = Duration::from_secs(3);
/// How long to wait for a failed producer's remaining delivery reports.
const LAST_REPORTS_DEADLINE: Duration = Duration::from_secs(1);
const LAST_REPORTS_POLL: Duration = Duration::from_millis(5);

/// What is fixed for the life of the process.
pub struct Process<'a, E> {
    pub config: &'a Config,
    pub env: &'a E,
    pub status: Arc<Status>,
    pub stop: Receiver<bool>,
    pub exit_on_blocked: bool,
}

/// How a term ended, if not with a fault.
pub enum LeaderOutcome {
    Stopped,
    /// The relay is paused, the checkpoint has new stream options, or a topic has an open transaction
    /// that the next start must check.
    Restarting,
}

enum Exit {
    Stop,
    Pause,
    Restart,
    Fault(Fault),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Self {
        Exit::Fault(fault)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// This term's first checkpoint is being stored. Readers then ignore older terms.
    Starting,
    Leading,
    /// A last checkpoint is being stored, so that the next term repeats nothing.
    Ending,
}

/// What the next item waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    Nothing,
    Answer,
    Wal,
    /// The end of a backoff, or a chunk.
    TimerOrAnswer,
    Room,
    Drain,
    Checkpoint,
}

struct Leader<'a, E: Env> {
    process: &'a Process<'a, E>,
    lookups: &'a Lookups<'a, E>,
    pipeline: Pipeline<'a, E::Producer>,
    reader: StreamReader<Stream<E>>,
    requests: Requests<'a, E>,
    retention: Option<<E::Database as Catalog>::Retention>,
    stop: Receiver<bool>,
    timer: LocalBoxFuture<'a, ()>,
    ticks: Ticks,
    checkpoints_since_counts: u32,
    phase: Phase,
    wait: Wait,
    last_ack: Instant,
    kafka_unreachable: Option<Fault>,
    replica_watch: ReplicaWatch,
}

/// Leads until asked to stop, or until the fault that it returns. Unless it `is_relaying`, it stops
/// after the term's first checkpoint.
pub async fn lead<E: Env>(
    process: &Process<'_, E>,
    retained: &mut RetainedState,
    leadership: Leadership<E>,
    is_relaying: bool,
) -> Result<LeaderOutcome, Fault> {
    let Process { config, env, ref status, .. } = *process;
    let Leadership { database, pids, cluster, letters, outboxes, start, .. } = leadership;
    let retention = database.start_retention(pids.walsender, &start.checkpoint);
    let snapshot_reader = leadership.snapshot_reader.into();
    let exclusions = start.checkpoint.exclusions.clone().into();
    let lookups = &Lookups {
        config,
        env,
        database,
        cluster,
        letters,
        snapshot_reader,
        pids,
        outboxes,
        exclusions,
        second_producer: None.into(),
    };
    let (state, now) = ((retained, &lookups.exclusions), env.now());
    let mut leader = Leader {
        process,
        lookups,
        pipeline: Pipeline::new(
            (config, status),
            state,
            (start, leadership.producer),
            env.injected_bug(),
            now,
        ),
        reader: StreamReader::new(leadership.stream, now.instant),
        requests: Requests::new(lookups),
        retention,
        stop: process.stop.clone(),
        timer: env.sleep(TICK).boxed_local(),
        ticks: Ticks::new(now.instant),
        checkpoints_since_counts: CHECKPOINTS_PER_COUNTS,
        phase: Phase::Starting,
        wait: Wait::Checkpoint,
        last_ack: now.instant,
        kafka_unreachable: None,
        replica_watch: ReplicaWatch::new(config.postgres.timeout),
    };
    let exit = leader.start_and_run(&leadership.earlier_keys, is_relaying).await.err();
    leader.end(exit.unwrap_or(Exit::Stop)).await
}

impl<E: Env> Leader<'_, E> {
    async fn start_and_run(
        &mut self,
        earlier_keys: &[String],
        is_relaying: bool,
    ) -> Result<(), Exit> {
        self.run().await?;
        for key in earlier_keys {
            self.pipeline.send_key(key, None, self.process.env.now())?;
        }
        if is_relaying {
            let checkpoint = self.pipeline.committer.checkpoint();
            tracing::info!("leading in term {}, from {}", checkpoint.term, checkpoint.position.lsn);
            (self.phase, self.wait) = (Phase::Leading, Wait::Nothing);
            self.publish()?;
            self.report(self.process.env.now());
            self.run().await?;
        }
        Ok(())
    }

    /// The loop. It returns once the first or the last checkpoint is stored, or the term has to end.
    async fn run(&mut self) -> Result<(), Exit> {
        loop {
            if self.phase == Phase::Leading {
                self.publish()?;
            }
            // A leader that has been replaced must not wait for its records to be delivered.
            if self.phase == Phase::Ending && !self.pipeline.sink.has_lease(self.process.env.now())
            {
                self.requests.start(Request::Lease);
            }
            self.commit()?;
            if self.phase != Phase::Leading && self.is_ready() {
                // Asking for the lease tells whether a freeze has let another process take over.
                if !self.pipeline.sink.may_have_sent_late() {
                    return Ok(());
                }
                self.requests.start(Request::Lease);
            }
            self.wait().await?;
        }
    }

    /// Whether the next step may be tried.
    fn is_ready(&self) -> bool {
        let Pipeline { sink, committer, .. } = &self.pipeline;
        !self.requests.blocks_items()
            && match self.wait {
                Wait::Room => sink.has_room(),
                Wait::Drain => sink.is_drained(),
                Wait::Checkpoint => committer.is_checkpointed(),
                Wait::Nothing | Wait::Answer | Wait::Wal | Wait::TimerOrAnswer => true,
            }
    }

    /// Publishes items until one has to wait, a checkpoint is due, or a tick has passed.
    fn publish(&mut self) -> Result<(), Exit> {
        if !self.is_ready() {
            return Ok(());
        }
        let mut now = self.process.env.now();
        let had_obstacle = self.pipeline.sources.obstacle().is_some();
        let wait = self.run_steps(&mut now);
        self.pipeline.end_steps(now);
        self.wait = wait?;
        if had_obstacle != self.pipeline.sources.obstacle().is_some() {
            self.report(now);
        }
        Ok(())
    }

    fn run_steps(&mut self, now: &mut Time) -> Result<Wait, Exit> {
        let deadline = now.instant + TICK;
        let mut marks = 0;
        loop {
            match self.pipeline.step(*now)? {
                Stepped::Mark
                    if marks < MARKS_PER_CLOCK_READ
                        && !self
                            .pipeline
                            .committer
                            .checkpoint_is_due(self.busy_input(), now.instant) =>
                {
                    marks += 1
                }
                Stepped::Mark | Stepped::Item => {
                    (*now, marks) = (self.process.env.now(), 0);
                    let is_due =
                        self.pipeline.committer.checkpoint_is_due(self.busy_input(), now.instant);
                    if is_due || now.instant >= deadline {
                        return Ok(Wait::Nothing);
                    }
                }
                Stepped::Wait(Need::Wal) => {
                    let Pipeline { sources, committer, .. } = &mut self.pipeline;
                    match self.reader.next_frame(sources.wal.commit_time_ms(), now.instant) {
                        Ok(Some(frame)) => sources.push_frame(frame),
                        Ok(None) => return Ok(Wait::Wal),
                        Err(StreamError::Fault(fault)) => return Err(fault.into()),
                        Err(StreamError::Unreadable(reason)) => {
                            let fault = recovery::unreadable(&reason);
                            committer.note_unreadable(reason, now.instant);
                            return Err(fault.into());
                        }
                    }
                }
                Stepped::Wait(Need::StatusUpdate) => self.reader.stream.send_status_update(),
                Stepped::Wait(Need::Retry(obstacle)) => {
                    if obstacle.fault.kind != FaultKind::Wait && self.process.exit_on_blocked {
                        return Err(Fault { kind: FaultKind::Block, ..obstacle.fault }.into());
                    }
                    self.pipeline.sources.pause(*obstacle, now.instant);
                }
                Stepped::Wait(Need::Request(request)) => {
                    self.request(*request);
                    return Ok(Wait::Answer);
                }
                Stepped::Wait(Need::Restart) => return Err(Exit::Restart),
                Stepped::Wait(Need::ChunkRequest(query)) => {
                    self.requests.start(Request::Chunk(*query));
                    // The query is sent when the request is first polled.
                    return Ok(Wait::Nothing);
                }
                Stepped::Wait(Need::PauseEnd | Need::Chunk) => return Ok(Wait::TimerOrAnswer),
                Stepped::Wait(Need::Room) => return Ok(Wait::Room),
                Stepped::Wait(Need::Drain) => return Ok(Wait::Drain),
                Stepped::Wait(Need::Checkpoint) => return Ok(Wait::Checkpoint),
            }
        }
    }

    /// Starts a request. One on the dead-letter table must find all letters there, so any unwritten
    /// ones are stored first, and it is then asked for again.
    fn request(&mut self, request: Request) {
        let unwritten = self.pipeline.publisher.letters.unwritten();
        self.requests.start(match request {
            Request::Letters(_) if !unwritten.is_empty() => {
                Request::Letters(LetterQuery::Insert(unwritten))
            }
            request => request,
        });
    }

    fn busy_input(&self) -> Input {
        if self.pipeline.sources.snapshots.is_reading_whole_table() {
            Input::WholeTable
        } else {
            Input::Busy
        }
    }

    /// Carries out the Committer's steps, up to the first that needs a request.
    fn commit(&mut self) -> Result<(), Fault> {
        let now = self.process.env.now();
        let input = match self.wait {
            Wait::Checkpoint => Input::AwaitingCheckpoint,
            Wait::TimerOrAnswer => Input::Idle,
            Wait::Wal if self.reader.is_idle() => Input::Idle,
            _ => self.busy_input(),
        };
        let Pipeline { publisher, sink, committer, .. } = &mut self.pipeline;
        sink.check()?;
        let request = loop {
            match committer.poll(input, now.instant) {
                None => return Ok(()),
                Some(Step::ConfirmSlot(durable)) => self.reader.stream.confirm(durable),
                Some(Step::WriteLetters) => {
                    break Request::Letters(LetterQuery::Insert(publisher.letters.unwritten()));
                }
                Some(Step::CloseLetters(letters)) => {
                    break Request::Letters(LetterQuery::Close(letters));
                }
                Some(Step::WriteCheckpoint) if !sink.has_lease(now) => break Request::Lease,
                Some(Step::WriteCheckpoint) => {
                    let letter_writes =
                        self.lookups.letters.as_ref().map_or(0, DeadLetterStore::writes);
                    if let Some((key, value)) = committer.base_record(sink.next_ticket()) {
                        sink.send_key(&key, value.as_deref(), now)?;
                    }
                    sink.send_checkpoint(committer.propose(letter_writes, now.instant), now)?;
                    self.checkpoints_since_counts += 1;
                }
            }
        };
        self.request(request);
        Ok(())
    }

    /// Waits for the stop signal, an answer, the timer, the stream or an ack.
    async fn wait(&mut self) -> Result<(), Exit> {
        let env = self.process.env;
        let now = env.now().instant;
        if self.ticks.note(self.is_idle(), self.pipeline.sources.read().lsn, now) {
            self.timer = env.sleep(self.ticks.set_timer(now)).boxed_local();
        }
        let (wait, pause) = match self.wait {
            _ if self.requests.blocks_items() => (Wait::Answer, None),
            Wait::Wal => (Wait::Wal, self.reader.take_pause()),
            Wait::TimerOrAnswer => (Wait::TimerOrAnswer, None),
            // Under load nothing else lets the other tasks run.
            _ if self.is_ready() => (Wait::Nothing, Some(Duration::ZERO)),
            wait => (wait, None),
        };
        match wait {
            Wait::Nothing | Wait::Answer => {}
            Wait::Wal if !self.reader.wants_flush() => {}
            _ => self.pipeline.sink.producers.start_flush(),
        }
        if let Some(pause) = pause {
            env.block(pause).await;
        }
        // The stream comes late, since under load it is always ready and would starve the rest.
        tokio::select! {
            biased;
            _ = self.stop.wait_for(|stop| *stop).map(drop), if self.phase != Phase::Ending => {
                return Err(Exit::Stop);
            }
            answer = self.requests.answer() => self.take_answer(answer?)?,
            () = &mut self.timer => self.tick()?,
            read = self.reader.read(env.now().instant), if wait == Wait::Wal => read?,
            () = std::future::ready(()), if wait == Wait::Nothing => {}
            () = self.pipeline.sink.producers.oldest().reports_arrived() => {}
        }
        let now = env.now();
        if let Some(ack) = self.pipeline.sink.poll(now)? {
            (self.last_ack, self.kafka_unreachable) = (now.instant, None);
            self.pipeline.committer.ack(ack, now.instant);
            if self.phase == Phase::Leading && self.pipeline.sink.producers.take_request() {
                self.requests.start(Request::SecondProducer);
            }
        }
        Ok(())
    }

    fn take_answer(&mut self, answer: Answer) -> Result<(), Exit> {
        let now = self.process.env.now();
        match &answer {
            // This process may have been the one that was frozen, so the socket is read once more.
            Answer::WalsenderIsBusy(is_busy) if !self.reader.end_silence()? && !is_busy => {
                let what = "the replication connection to PostgreSQL has gone silent";
                return Err(Fault::wait(Side::Postgres, what).into());
            }
            Answer::Lease { slot: Some(slot), .. } => {
                self.process.status.set_slot(Some(slot));
                self.replica_watch.note(slot, now.instant);
                self.process.status.set_replica_delay(self.replica_watch.delay(now.instant));
            }
            Answer::TopicPoll(found) => {
                let is_quiet = now.instant - self.last_ack > STALL;
                self.kafka_unreachable = found.as_ref().err().filter(|_| is_quiet).cloned();
            }
            // The first read of an outbox cannot resume, so a pause waits for its end.
            Answer::IsPaused(true)
                if self.phase == Phase::Leading
                    && self.pipeline.committer.checkpoint().pending_tables.is_empty() =>
            {
                return Err(Exit::Pause);
            }
            Answer::SecondProducer => {
                if let Some(producer) = self.lookups.second_producer.take() {
                    let id = self.process.config.kafka.second_transactional_id();
                    self.pipeline.sink.producers.add_second(producer);
                    self.pipeline.committer.name_second_id(Some(id), now.instant);
                }
            }
            _ => {}
        }
        if !self.pipeline.answer(answer, now) {
            return Err(Exit::Restart);
        }
        let are_due =
            self.checkpoints_since_counts >= CHECKPOINTS_PER_COUNTS && self.phase == Phase::Leading;
        if let Some(counts) = self.pipeline.publisher.topics.unstored_counts(are_due) {
            self.checkpoints_since_counts = 0;
            let json = partition_counts_json(counts);
            self.pipeline.send_key(PARTITION_COUNTS_KEY, Some(&json), now)?;
        }
        Ok(())
    }

    /// Whether nothing but the polls is waiting for the timer.
    fn is_idle(&self) -> bool {
        let Pipeline { sources, publisher, sink, committer, .. } = &self.pipeline;
        (self.phase, self.wait) == (Phase::Leading, Wait::Wal)
            && !committer.has_work()
            && sink.is_drained()
            && publisher.letters.holds.is_empty()
            && sources.snapshots.is_idle()
            && sources.snapshots.reason().is_none()
            && sources.switch.is_none()
            && self.kafka_unreachable.is_none()
    }

    fn tick(&mut self) -> Result<(), Fault> {
        let Process { config, env, .. } = *self.process;
        let now = env.now();
        let tables = self.pipeline.committer.checkpoint().tables.len();
        let polls = self.ticks.take_polls(tables, now.instant);
        self.timer = env.sleep(self.ticks.set_timer(now.instant)).boxed_local();
        if let Some(fault) =
            self.stall(MAX_STALL, now).filter(|_| now.instant - self.last_ack > MAX_STALL)
        {
            return Err(fault);
        }
        self.report(now);
        if self.phase == Phase::Ending {
            return Ok(());
        }
        let Pipeline { sources, publisher, sink, committer, .. } = &mut self.pipeline;
        sink.producers.close_unused(now.instant);
        if let Some(Polls { checks_shutdown, polls_topics, scans_catalog }) = polls {
            self.requests.start(Request::Slot { checks_shutdown });
            // The end of a snapshot is in the checkpoint before it is stored, and frees its rows.
            if let Some(retention) =
                self.retention.as_ref().filter(|_| !sources.snapshots.is_publishing())
            {
                retention.note(committer.checkpoint());
            }
            if scans_catalog {
                self.requests.start(Request::CatalogScan(committer.checkpoint().published()));
            }
            if polls_topics {
                self.requests.start(Request::Pause);
                self.requests.start(Request::TopicPoll(publisher.topics.next_poll()));
            }
        }
        if self.wait == Wait::Wal && self.reader.is_silent_for(config.postgres.timeout, now.instant)
        {
            self.requests.start(Request::WalsenderIsBusy);
        }
        if publisher.encoder.take_schema_change() {
            sources.replays.request(AutomaticReplay::NEW_SCHEMA);
        }
        if publisher.letters.holds.is_empty() {
            self.lookups.letters.iter().for_each(DeadLetterStore::disconnect);
        }
        if let Ok(mut reader) = self.lookups.snapshot_reader.try_lock()
            && sources.snapshots.is_idle()
        {
            *reader = SnapshotReader::Closed;
        }
        Ok(())
    }

    /// The fault to report if a record or a commit has been unconfirmed for this long.
    fn stall(&self, duration: Duration, now: Time) -> Option<Fault> {
        let sink = &self.pipeline.sink;
        sink.unconfirmed_since().filter(|since| now.instant - *since > duration)?;
        Some(
            sink.producers
                .oldest()
                .explain(Fault::wait(Side::Kafka, "Kafka is not confirming records")),
        )
    }

    /// Brings the status up to date.
    fn report(&mut self, now: Time) {
        let outage = self.stall(STALL, now).or_else(|| self.kafka_unreachable.clone());
        let outage = outage.or_else(|| self.replica_watch.stall());
        let (status, Pipeline { sources, publisher, sink, committer, .. }) =
            (&self.process.status, &mut self.pipeline);
        let checkpoint = committer.checkpoint();
        status.set_dead_letters(publisher.letters.holds.open());
        status.set_tables(checkpoint, sources.snapshots.holds_stream());
        status.set_gaps(checkpoint.unpublished.reported_gaps(now.unix_ms()));
        sink.fit_window(publisher.topics.partitions_in_use());
        sink.update_status(committer.durable(), now);
        match (sources.obstacle(), outage, &sources.switch) {
            _ if self.phase == Phase::Ending => {}
            (Some(obstacle), ..) => status.enter(obstacle.state, Some(&obstacle.fault)),
            (None, Some(fault), _) => status.enter(State::Waiting, Some(&fault)),
            _ if self.phase == Phase::Starting => {}
            (.., Some(switch)) => status.enter(State::Snapshotting, switch.reason().as_ref()),
            _ if checkpoint.is_snapshotting() => {
                let held = sources.snapshots.holds_stream().then(|| {
                    Fault::wait(
                        Side::Other,
                        "new events wait in the WAL until the existing rows are published",
                    )
                });
                status.enter(State::Snapshotting, sources.snapshots.reason().or(held.as_ref()))
            }
            _ => status.enter(State::Streaming, None),
        }
    }

    /// Ends the term, with a last checkpoint if the producer still works.
    async fn end(mut self, exit: Exit) -> Result<LeaderOutcome, Fault> {
        let Process { config, env, .. } = *self.process;
        (self.phase, self.wait) = (Phase::Ending, Wait::Checkpoint);
        self.requests.wind_down();
        // After a clean stop, the next leader needs no right on the second id.
        if let Exit::Stop | Exit::Pause = exit {
            self.pipeline.sink.producers.close_second();
            self.pipeline.committer.name_second_id(None, env.now().instant);
        }
        let (deadline, exit) = match exit {
            Exit::Stop => (config.shutdown_timeout, Ok(LeaderOutcome::Stopped)),
            Exit::Pause => (config.shutdown_timeout, Ok(LeaderOutcome::Restarting)),
            Exit::Restart => (WIND_DOWN_DEADLINE, Ok(LeaderOutcome::Restarting)),
            Exit::Fault(fault) => (WIND_DOWN_DEADLINE, Err(fault)),
        };
        if exit.as_ref().is_err_and(|fault| fault.kind == FaultKind::Wait) {
            self.reader.stream.disconnect();
        }
        let is_checkpointed = matches!(within(env, deadline, self.run()).await, Some(Ok(())));
        let Pipeline { mut sink, publisher, committer, .. } = self.pipeline;
        if sink.may_have_sent_late() && config.tables.is_some() {
            tracing::error!(
                "this process was frozen with records on their way, and then lost its leadership. \
                 They may have landed behind newer ones: run `postrider audit --repair` for the \
                 tables. delivery = \"exactly-once\" rules this out"
            );
        }
        if exit.is_ok() && !is_checkpointed {
            tracing::warn!(
                "stopped with events unconfirmed; they are still in the WAL, and the next start sends them"
            );
        }
        // Each record of a refused batch has a report, and the next term retries those alone.
        let deadline = env.now().instant + LAST_REPORTS_DEADLINE;
        while sink.check().is_err()
            && sink.producers.has_unreported_records()
            && env.now().instant < deadline
        {
            env.sleep(LAST_REPORTS_POLL).await;
        }
        let _ = sink.poll(env.now());
        sink.update_status(committer.durable(), env.now());
        // Drops the producer first: it must not send its queued records while the stream closes.
        publisher.refused_records.add_refusals(sink.into_refusals(), env.now().instant);
        self.reader.stream.close().await;
        exit
    }
}
