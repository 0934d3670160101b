//! Decides which source goes next.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::backoff::Backoff;
use super::context::{Context, Downstream};
use super::replay::ReplaySource;
use super::snapshot::SnapshotSource;
use super::suspensions::for_letters;
use super::switch::Switch;
use super::table_states::{CaptureStart, table_update};
use super::wal::{WalNext, WalSource};
use crate::item::{Mark, Need, Next, Obstacle, StateChange};
use crate::model::{
    BadEvent, CapturedTable, Checkpoint, Divergence, Failure, Fault, InjectedBug, Position,
    Selection, Side, StreamOptions,
};
use crate::telemetry::State;

const MAX_PAUSE: Duration = Duration::from_secs(5);
const MAX_OPEN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Replay,
    Snapshot,
    Wal,
    Switch,
    NewTables,
    /// An obstacle's pause has not ended.
    Paused,
    TooManyLetters,
}

pub struct Sources<'a> {
    pub context: Context<'a>,
    pub wal: WalSource,
    pub snapshots: SnapshotSource,
    pub replays: ReplaySource<'a>,
    pub switch: Option<Switch>,
    /// The stream's current frame.
    frame: Bytes,
    /// A newer catalog scan. It is applied only between transactions.
    new_tables: Option<Selection>,
    /// Whether the scan that is under way may be older than a divergence.
    is_scan_outdated: bool,
    /// Whether the frame has a change of a table whose chunk is being read.
    has_waiting_change: bool,
    /// The source of the item that was peeked and has not been passed.
    peeked: Option<Turn>,
    /// What holds back everything but replays, and the end of its pause.
    obstacle: Option<(Obstacle, Instant)>,
    backoff: Backoff,
}

impl<'a> Sources<'a> {
    /// `wanted` are the stream options that the configuration asks for.
    pub fn new(
        context: Context<'a>,
        checkpoint: &Checkpoint,
        wanted: StreamOptions,
        snapshots: SnapshotSource,
        replays: ReplaySource<'a>,
    ) -> Self {
        Sources {
            wal: WalSource::new(context.config, checkpoint.position),
            context,
            snapshots,
            replays,
            switch: Switch::between(&checkpoint.source.stream_options, wanted),
            frame: Bytes::new(),
            new_tables: None,
            is_scan_outdated: false,
            has_waiting_change: false,
            peeked: None,
            obstacle: None,
            backoff: Backoff::up_to(MAX_PAUSE),
        }
    }

    /// Everything before this position is processed.
    pub fn read(&self) -> Position {
        self.wal.read()
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_ref().map(|(obstacle, _)| obstacle)
    }

    /// Call in answer to [`Need::Wal`].
    pub fn push_frame(&mut self, frame: Bytes) {
        self.frame = frame;
        self.wal.begin_message();
    }

    pub fn note_tables(&mut self, selection: Selection, checkpoint: &Checkpoint) {
        let known = &self.context.selection;
        let is_news = (&selection.captured, &selection.suspended)
            != (&known.captured, &known.suspended)
            || checkpoint.diverged.keys().any(|table| !checkpoint.suspended.contains_key(table))
            || checkpoint.former.has_expired(checkpoint.position.lsn);
        let is_outdated = std::mem::take(&mut self.is_scan_outdated);
        self.new_tables = (is_news && !is_outdated).then_some(selection);
    }

    /// Call when a missing topic has appeared.
    pub fn note_topic(&mut self, topic: &str, now: Instant) {
        for table in self.context.selection.captured.iter().filter(|it| it.topic == topic) {
            self.snapshots.retry(&table.name.to_string(), now);
        }
    }

    fn choose(&mut self, downstream: &Downstream<'_>) -> Turn {
        let (read, now) = (self.wal.read(), downstream.now.instant);
        let is_paused = self.obstacle.as_ref().is_some_and(|(_, until)| now < *until);
        let is_full = downstream.holds.open() >= self.context.config.bad_events.max_open;
        // A replay ends the Kafka transaction, so it avoids splitting a database transaction.
        let may_replay = is_paused
            || !is_full
                && (read.is_between_transactions() || self.snapshots.is_reading_whole_table());
        let is_replay_due = self.replays.is_due(downstream.holds, now) && may_replay;
        if self.replays.is_serving() || is_replay_due {
            Turn::Replay
        } else if is_paused {
            Turn::Paused
        } else if is_full {
            Turn::TooManyLetters
        } else if self.snapshots.is_publishing() {
            Turn::Snapshot
        } else if self.wal.is_in_message() || !read.is_between_transactions() {
            Turn::Wal
        } else if let Some(switch) = &self.switch {
            if switch.is_due(read.lsn, downstream) { Turn::Switch } else { Turn::Wal }
        } else if self.new_tables.is_some() {
            Turn::NewTables
        } else if self.snapshots.is_due(read.lsn, now, self.context.injected_bug) {
            Turn::Snapshot
        } else {
            Turn::Wal
        }
    }

    /// Returns the same item until `advance`, `fail` or `pause` is called. A mark is returned once.
    pub fn peek(&mut self, downstream: &Downstream<'_>) -> Result<Next<'_>, Fault> {
        let turn = self.peeked.unwrap_or_else(|| self.choose(downstream));
        let (read, now) = (self.wal.read(), downstream.now);
        let next = match turn {
            Turn::Replay => self.replays.peek(&self.context, downstream, read),
            Turn::Snapshot => self.snapshots.peek(&self.context, downstream, read.lsn),
            Turn::Wal if !self.wal.is_in_message() => {
                // Frees the read buffer for reuse.
                self.frame = Bytes::new();
                Next::Wait(Need::Wal)
            }
            Turn::Wal => {
                if self.has_waiting_change {
                    if self.snapshots.awaits_chunk() {
                        return Ok(Next::Wait(Need::Chunk));
                    }
                    self.has_waiting_change = false;
                    self.wal.announce_change_again();
                }
                let (context, chunked) = (&self.context, self.snapshots.chunked_table());
                match self.wal.peek(&self.frame, context, downstream, chunked)? {
                    WalNext::Next(next) => {
                        if let Next::Mark(Mark::State(StateChange::Diverged { .. })) = next {
                            (self.new_tables, self.is_scan_outdated) = (None, true);
                        }
                        next
                    }
                    WalNext::Changing { .. }
                        if InjectedBug::StaleSnapshotRow.is(context.injected_bug) =>
                    {
                        Next::Mark(Mark::NoRecord)
                    }
                    WalNext::Changing { .. } if self.snapshots.awaits_chunk() => {
                        self.has_waiting_change = true;
                        Next::Wait(Need::Chunk)
                    }
                    WalNext::Changing { table_schema, change, commit } => {
                        self.snapshots.note_change(table_schema, change.as_ref(), commit);
                        Next::Mark(Mark::NoRecord)
                    }
                    WalNext::SnapshotRequested(table) => {
                        self.snapshots.note_tables(
                            std::slice::from_ref(&table),
                            &context.selection.captured,
                            now.instant,
                        );
                        let fresh =
                            context.captured_table(&table).map(CapturedTable::fresh_snapshot);
                        StateChange::SnapshotRestarted { table, fresh: fresh.unwrap_or_default() }
                            .into()
                    }
                }
            }
            Turn::Switch => match &mut self.switch {
                Some(switch) => switch.next(&self.context, downstream),
                None => Next::Mark(Mark::NoRecord),
            },
            Turn::NewTables => {
                match self.new_tables.take().zip(self.context.config.tables.as_ref()) {
                    Some((selection, tables)) => {
                        let earlier =
                            std::mem::replace(&mut self.context.selection, selection.into());
                        let (selection, start) = (&*self.context.selection, CaptureStart::Later);
                        let scans = (selection, Some(&*earlier));
                        let update = table_update(
                            downstream.checkpoint,
                            scans,
                            tables,
                            start,
                            now.unix_ms(),
                        );
                        self.snapshots.note_tables(
                            &update.restarted,
                            &selection.captured,
                            now.instant,
                        );
                        self.wal.tables.note_scan(&earlier, selection);
                        self.wal.resends.forget_removal_plan();
                        StateChange::Tables(Box::new(update)).into()
                    }
                    None => Next::Mark(Mark::NoRecord),
                }
            }
            Turn::Paused => Next::Wait(Need::PauseEnd),
            Turn::TooManyLetters => {
                let fault = too_many_letters(self.context.config.bad_events.max_open);
                Next::Wait(Need::retry(State::Paused, fault, MAX_OPEN_CHECK_INTERVAL))
            }
        };
        match next {
            Next::Item(_) => self.peeked = Some(turn),
            Next::Mark(_) | Next::Wait(Need::Wal) if turn != Turn::Replay => self.obstacle = None,
            _ => {}
        }
        Ok(next)
    }

    /// Passes the item that was peeked, which has been sent or dead-lettered. Returns what that
    /// changes in the checkpoint, apart from its position and a snapshot's cursor.
    pub fn advance(&mut self) -> Option<StateChange> {
        match self.peeked.take() {
            Some(Turn::Replay) => return self.replays.advance(),
            Some(Turn::Snapshot) => self.snapshots.advance(),
            Some(Turn::Wal) => self.wal.advance(),
            Some(Turn::Switch | Turn::NewTables | Turn::Paused | Turn::TooManyLetters) | None => {
                unreachable!("no item was peeked")
            }
        }
        self.obstacle = None;
        self.backoff.reset();
        None
    }

    /// Passes the change that was peeked, and returns the note that calls for a snapshot.
    pub fn skip_change_of(&mut self, table: String) -> StateChange {
        self.advance();
        (self.new_tables, self.is_scan_outdated) = (None, true);
        StateChange::Diverged { table, divergence: Divergence::SkippedChanges }
    }

    /// Passes the change that was peeked, or leaves its snapshot for later.
    pub fn suspend(&mut self, table: String, bad: BadEvent, now: Instant) -> StateChange {
        let (suspension, has_skipped) =
            (for_letters(&bad, self.read().lsn), self.peeked == Some(Turn::Wal));
        if has_skipped {
            self.advance();
        }
        self.peeked = None;
        self.snapshots.abandon(&table, now);
        StateChange::Suspended { table, suspension, has_skipped }
    }

    /// Passes the dead letter that was peeked, which stays open.
    pub fn fail(&mut self, failure: Failure, now: Instant) {
        self.peeked = None;
        self.replays.fail(failure, now);
    }

    /// Leaves the snapshot whose row was peeked for later.
    pub fn postpone(&mut self, bad: BadEvent, now: Instant) {
        self.peeked = None;
        self.snapshots.postpone_for(bad, now);
    }

    /// Call in answer to [`Need::Retry`]. Replays continue meanwhile, since they may be the fix.
    pub fn pause(&mut self, obstacle: Obstacle, now: Instant) {
        let pause = obstacle.pause.unwrap_or_else(|| self.backoff.pause());
        (self.peeked, self.obstacle) = (None, Some((obstacle, now + pause)));
    }
}

fn too_many_letters(max_open: u64) -> Fault {
    let what = format!("the open dead letters have reached bad_events.max_open, {max_open}");
    Fault::wait(Side::Other, what)
        .why("All events wait, so that a bad deploy cannot copy the whole stream into the table.")
        .fix("fix the cause and run `postrider dlq replay --all`, or discard some")
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::config;
    use crate::item::Request;
    use crate::model::{Delivery, Holds, Lsn, OrderingKey, Time};
    use crate::source::FirstSnapshot;

    #[test]
    fn a_replay_waits_for_the_end_of_the_database_transaction() {
        let config = config::example("outbox.table = 'public.outbox'");
        let (checkpoint, exclusions) =
            (Checkpoint::example(Delivery::ExactlyOnce), Mutex::default());
        let (now, mut automatic) = (Time { instant: Instant::now(), unix_ns: 0 }, Vec::new());
        let context = Context {
            config: &config,
            exclusions: &exclusions,
            selection: Default::default(),
            lineage: String::new(),
            former_names: Vec::new(),
            injected_bug: None,
        };
        let mut sources = Sources::new(
            context,
            &checkpoint,
            checkpoint.source.stream_options.clone(),
            SnapshotSource::new(FirstSnapshot::default(), now.instant),
            ReplaySource::new(&mut automatic, now.instant),
        );
        let (no_holds, mut holds) = (Holds::default(), Holds::default());
        holds.add(OrderingKey::unique());
        let with =
            |holds| Downstream { checkpoint: &checkpoint, is_checkpointed: true, holds, now };
        let frame = |parts: &[&[u8]]| [b"w", &[0; 24][..], &parts.concat()].concat().into();
        let (commit, end) = (0x1000u64.to_be_bytes(), 0x1008u64.to_be_bytes());

        while !matches!(sources.peek(&with(&no_holds)), Ok(Next::Wait(Need::Wal))) {}
        sources.push_frame(frame(&[b"B", &commit, &[0; 12]]));
        assert!(matches!(sources.peek(&with(&no_holds)), Ok(Next::Mark(Mark::Begin { .. }))));
        sources.push_frame(frame(&[b"M\x01", &commit, b"other\0", &[0; 4]]));
        assert!(matches!(sources.peek(&with(&no_holds)), Ok(Next::Mark(Mark::NoRecord))));

        assert!(matches!(sources.peek(&with(&holds)), Ok(Next::Wait(Need::Wal))));
        sources.push_frame(frame(&[b"C\0", &commit, &end, &[0; 8]]));
        assert!(matches!(sources.peek(&with(&holds)), Ok(Next::Mark(Mark::Commit))));
        assert_eq!(sources.read(), Position::at(Lsn(0x1008)));
        let Ok(Next::Wait(Need::Request(request))) = sources.peek(&with(&holds)) else {
            panic!("the dead letters were not asked for");
        };
        assert!(matches!(*request, Request::Letters(_)));
    }
}
