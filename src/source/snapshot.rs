//! The source of existing rows. It makes one pass over one outbox or table at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::chunks::Chunks;
use super::context::{Context, Downstream};
use super::pass::{Mode, NextChunk, Pass, Stage};
use super::postponed::Postponed;
use crate::config::Tables;
use crate::item::{Mark, Need, Next, Request, RowAnswer, RowQuery, StateChange};
use crate::model::{
    BadEvent, BadKind, CapturedTable, Change, Fault, InjectedBug, Lsn, Position, Relation, Side,
    SourceInfo, TableName, TableSchema, Time, lock,
};
use crate::plan::exclusions::has_new_exclusion;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A wait for a table is reported once it has lasted this long.
const LONG_WAIT: Duration = Duration::from_secs(3);
/// The pause before a snapshot that needs a fix is tried again.
const POSTPONEMENT: Duration = Duration::from_secs(3);
/// The same for a missing topic. The poll of the topics ends this pause early.
const TOPIC_POSTPONEMENT: Duration = Duration::from_secs(600);
/// Of a position's 48-bit ordinal, this many bits count the leader's rows. The rest are its term.
const ROW_BITS: u32 = 36;
const TERM_BITS: u32 = 12;

/// What is read in the snapshot that the leader begins with, ahead of the whole stream.
#[derive(Default)]
pub struct FirstSnapshot {
    /// Each with its index in the configuration.
    pub outboxes: Vec<(usize, Relation)>,
    pub tables: Vec<CapturedTable>,
}

pub struct SnapshotSource {
    first: VecDeque<Mode>,
    pass: Option<Pass>,
    postponed: Postponed,
    /// When to look for work next. `None` when no table is pending.
    next_attempt: Option<Instant>,
    /// Whether a chunk is being read, perhaps for a pass that has since been dropped.
    is_reading_chunk: bool,
    /// How many rows this leader has published. They are numbered for their positions.
    outbox_rows: u64,
    table_rows: u64,
}

impl SnapshotSource {
    pub fn new(FirstSnapshot { outboxes, tables }: FirstSnapshot, now: Instant) -> Self {
        let count = tables.len();
        let outboxes =
            outboxes.into_iter().map(|(index, relation)| Mode::Outbox { index, relation });
        let tables = (1..).zip(tables).map(|(number, table)| Mode::First {
            table,
            is_first: number == 1,
            is_last: number == count,
        });
        let first = outboxes.chain(tables).collect();
        SnapshotSource {
            first,
            pass: None,
            postponed: Postponed::default(),
            next_attempt: Some(now),
            is_reading_chunk: false,
            outbox_rows: 0,
            table_rows: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pass.is_none() && self.first.is_empty() && !self.is_reading_chunk
    }

    pub fn is_reading_whole_table(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.stage == Stage::InQuery)
    }

    /// Whether the stream must wait for this source.
    pub fn is_publishing(&self) -> bool {
        !self.first.is_empty()
            || self
                .pass
                .as_ref()
                .is_some_and(|it| it.stage != Stage::Waiting || it.overtaken.is_some())
    }

    /// Whether there is work, given that the stream is between two transactions at `read`.
    pub fn is_due(&self, read: Lsn, now: Instant, bug: Option<InjectedBug>) -> bool {
        let is_reached =
            |chunks: &Chunks| read >= chunks.awaited_lsn || InjectedBug::ChunkBeforeStream.is(bug);
        self.next_attempt.is_some_and(|at| now >= at)
            && !self.is_reading_chunk
            && self.pass.as_ref().and_then(Pass::chunks).is_none_or(is_reached)
    }

    /// The table whose changes `note_change` must hear of.
    pub fn chunked_table(&self) -> Option<&TableName> {
        self.pass.as_ref().filter(|pass| pass.chunks().is_some())?.table().map(|table| &table.name)
    }

    /// Whether a change of that table has to wait for a chunk.
    pub fn awaits_chunk(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| matches!(pass.next_chunk, NextChunk::Asked))
    }

    /// Drops the pass if its table was restarted or is now read in another way, and looks for work.
    pub fn note_tables(&mut self, restarted: &[String], captured: &[CapturedTable], now: Instant) {
        let is_same = |table: &CapturedTable| captured.iter().any(|now| now.is_read_like(table));
        self.pass
            .take_if(|pass| restarted.contains(&pass.name) || !pass.table().is_some_and(is_same));
        restarted.iter().for_each(|table| self.postponed.retry(table, now));
        self.look_for_work(now);
    }

    /// Ends the table's pass, if that is the one under way.
    pub fn abandon(&mut self, table: &str, now: Instant) {
        self.pass.take_if(|pass| pass.name == table);
        self.look_for_work(now);
    }

    pub fn retry(&mut self, table: &str, now: Instant) {
        self.postponed.retry(table, now);
        self.look_for_work(now);
    }

    fn look_for_work(&mut self, now: Instant) {
        if self.pass.is_none() {
            self.next_attempt = Some(now);
        }
    }

    /// Whether the stream waits until a whole outbox or table is published.
    pub fn holds_stream(&self) -> bool {
        !self.first.is_empty() || self.is_reading_whole_table()
    }

    /// What a snapshot is waiting for.
    pub fn reason(&self) -> Option<&Fault> {
        self.pass.as_ref().and_then(|pass| pass.obstacle.as_ref()).or(self.postponed.reason())
    }

    /// Ends the pass, whose rows would all become dead letters.
    pub fn postpone_for(&mut self, BadEvent { kind, reason }: BadEvent, now: Instant) {
        let (side, fix, pause) = match kind {
            BadKind::MissingTopic => {
                (Side::Kafka, "create it, or set kafka.topics.create = true", TOPIC_POSTPONEMENT)
            }
            _ => (
                Side::Registry,
                "`postrider doctor` says how to fix the table's schema",
                POSTPONEMENT,
            ),
        };
        self.postpone(Fault::wait(side, reason).fix(fix), pause, now);
    }

    fn postpone(&mut self, cause: Fault, pause: Duration, now: Instant) {
        if let Some(pass) = self.pass.take() {
            self.postponed.add(pass.name, cause, pause, now);
        }
        self.next_attempt = Some(now);
    }

    /// The first table whose snapshot is pending and not postponed.
    fn next_table(&mut self, context: &Context<'_>, downstream: &Downstream<'_>) -> Option<Mode> {
        let (states, now) = (&downstream.checkpoint.tables, downstream.now.instant);
        let is_pending = |name: &str| {
            states.get(name).is_some_and(|it| it.snapshot.is_some())
                && !downstream.checkpoint.suspended.contains_key(name)
        };
        self.postponed.retain(is_pending);
        for table in context.selection.captured.iter() {
            let name = table.name.to_string();
            if !is_pending(&name) || self.postponed.is_waiting(&name, now) {
                continue;
            }
            match &table.snapshot_obstacle {
                Some(obstacle) => self.postponed.add(name, obstacle.clone(), POSTPONEMENT, now),
                None => return Some(Mode::Incremental { table: table.clone(), chunks: None }),
            }
        }
        None
    }

    /// Call before publishing a change of the chunked table, or with `None` before a truncate.
    pub fn note_change(
        &mut self,
        change_schema: &TableSchema,
        change: Option<&Change<'_>>,
        (xid, commit): (u32, Lsn),
    ) {
        let Some(Pass {
            mode: Mode::Incremental { table, chunks: Some(chunks) },
            rows,
            plan,
            overtaken,
            ..
        }) = &mut self.pass
        else {
            return;
        };
        let is_in_chunk = chunks.note_change(xid, commit);
        if is_in_chunk == Some(true) {
            return;
        }
        let change = change.filter(|_| change_schema.key_names().eq(&table.key_info.key));
        match (change, rows.as_ref().zip(plan.as_ref().and_then(|plan| plan.table_schema()))) {
            _ if chunks.awaits_too_many() => self.pass = None,
            (Some(change), Some(chunk)) => {
                *overtaken = chunks.take_overtaken(chunk, (change, change_schema));
                // The row may belong before the change or after it, so it is read again.
                if overtaken.take_if(|_| is_in_chunk.is_none()).is_some() {
                    (*rows, chunks.limit) = (None, chunks.limit.div_ceil(16));
                }
            }
            // The rows that this makes stale are unknown, so the chunk is read again.
            _ => *rows = None,
        }
    }

    pub fn peek<'s>(
        &'s mut self,
        context: &'s Context<'_>,
        downstream: &Downstream<'_>,
        read: Lsn,
    ) -> Next<'s> {
        if let Some(next) = self.prepare(context, downstream) {
            return next;
        }
        let pass = self.pass.as_mut().expect("`prepare` has found a row");
        let term = downstream.checkpoint.term;
        let position = match pass.mode {
            // An outbox's rows have no LSN, so the term is used. It is below any real LSN and
            // differs in each attempt, so two rows never share a position or an id derived from it.
            Mode::Outbox { .. } => Position { lsn: Lsn(term), ordinal: self.outbox_rows },
            // One byte before the current or next transaction. Commit LSNs are even, so none
            // collides. The term separates it from an earlier leader's rows.
            _ => Position {
                lsn: Lsn(read.0.saturating_sub(1)),
                ordinal: (term % (1 << TERM_BITS)) << ROW_BITS
                    | ((self.table_rows + 1) % (1 << ROW_BITS)),
            },
        };
        Next::Item(pass.item(context, position))
    }

    /// Returns what comes next, unless that is a row.
    fn prepare(
        &mut self,
        context: &Context<'_>,
        downstream: &Downstream<'_>,
    ) -> Option<Next<'static>> {
        let now = downstream.now.instant;
        let Some(pass) = &mut self.pass else {
            let mode = self.first.pop_front().or_else(|| self.next_table(context, downstream));
            self.next_attempt = mode.as_ref().map(|_| now).or_else(|| self.postponed.next_retry());
            self.pass = mode.map(|mode| Pass::new(mode, context, downstream));
            if let Some(pass) = self
                .pass
                .as_ref()
                .filter(|it| it.table().is_some() && !self.postponed.has(&it.name))
            {
                tracing::info!(
                    "publishing the existing rows of {}; {} are done",
                    pass.name,
                    pass.cursor.rows
                );
            }
            return Some(Next::Mark(Mark::NoRecord));
        };
        if pass.stage == Stage::Finished {
            if !downstream.is_checkpointed {
                return Some(Next::Wait(Need::Checkpoint));
            }
            tracing::info!("published the {} existing rows of {}", pass.cursor.rows, pass.name);
            self.postponed.remove(&pass.name);
            self.pass = None;
            return Some(Next::Mark(Mark::NoRecord));
        }
        let has_row = pass.has_row();
        // The stream waits while a chunk is published, so the next one can be read meanwhile.
        let reads_ahead = pass.stage == Stage::InChunk
            && pass.next_row == 0
            && pass.rows.as_ref().is_some_and(|rows| !rows.is_last)
            && matches!(pass.next_chunk, NextChunk::NotAsked);
        if has_row && !reads_ahead {
            return None;
        }
        if let Some(rows) = pass.rows.take_if(|_| !has_row) {
            let next = pass.end_rows(rows.is_last, now);
            match std::mem::replace(&mut pass.next_chunk, NextChunk::NotAsked) {
                NextChunk::Ready(answer) => self.note_rows(*answer, downstream.now),
                unanswered => pass.next_chunk = unanswered,
            }
            return Some(next);
        }
        let has_new_exclusion = |tables: &Tables| {
            pass.table().is_some_and(|it| has_new_exclusion(tables, &lock(context.exclusions), it))
        };
        if pass.stage != Stage::InQuery
            && pass.chunks().is_some()
            && context.config.tables.as_ref().is_some_and(has_new_exclusion)
        {
            if has_row {
                return None;
            }
            self.defer("the next scan of the catalog, which applies an exclusion", now);
            return Some(Next::Mark(Mark::NoRecord));
        }
        Some(Next::Wait(match pass.query() {
            RowQuery::Chunk(query) if query.limit.is_some() => {
                (pass.next_chunk, self.is_reading_chunk) = (NextChunk::Asked, true);
                Need::ChunkRequest(Box::new(query))
            }
            query => Request::Rows(query).into(),
        }))
    }

    pub fn note_chunk(&mut self, answer: RowAnswer, now: Time) {
        self.is_reading_chunk = false;
        let is_asked = |pass: &&mut Pass| matches!(pass.next_chunk, NextChunk::Asked);
        let Some(pass) = self.pass.as_mut().filter(is_asked) else { return };
        if pass.rows.is_some() {
            pass.next_chunk = NextChunk::Ready(Box::new(answer));
        } else {
            pass.next_chunk = NextChunk::NotAsked;
            self.note_rows(answer, now);
        }
    }

    fn defer(&mut self, cause: &str, now: Instant) {
        self.next_attempt = Some(now + RETRY_INTERVAL);
        // A table that has changed since the leader's first snapshot is read later, in chunks.
        self.pass.take_if(|pass| matches!(pass.mode, Mode::First { .. }));
        let Some(pass) = &mut self.pass else { return };
        if now >= *pass.deferred_since.get_or_insert(now) + LONG_WAIT {
            let fault = Fault::wait(
                Side::Other,
                format!("the snapshot of {} waits for {cause}", pass.name),
            )
            .fix("if this lasts, `postrider doctor` names the long transactions");
            if pass.obstacle.replace(fault.clone()).is_none() {
                tracing::warn!("{fault}");
            }
        }
    }

    pub fn note_rows(&mut self, answer: RowAnswer, now: Time) {
        let Some(pass) = &mut self.pass else { return };
        let rows = match answer {
            RowAnswer::Deferred(cause, seen) => {
                if let (Mode::Incremental { chunks: Some(chunks), .. }, Some(seen)) =
                    (&mut pass.mode, seen)
                {
                    chunks.published.retain(|xid| !seen.sees(*xid));
                }
                return self.defer(cause, now.instant);
            }
            RowAnswer::Writers(writers, xid_snapshot, awaited_lsn) => {
                if let Mode::Incremental { chunks, .. } = &mut pass.mode {
                    *chunks = Some(Box::new(Chunks::new(writers, xid_snapshot, awaited_lsn)));
                }
                return;
            }
            RowAnswer::Blocked(fault) => return self.postpone(fault, POSTPONEMENT, now.instant),
            RowAnswer::More(rows) => rows,
            RowAnswer::Opened { plan, xid_snapshot, mut rows } => {
                let (xid, lsn) = (xid_snapshot.next_xid as u32, xid_snapshot.lsn);
                (pass.plan, pass.source_info) =
                    (Some(plan), SourceInfo { xid, lsn, ..Default::default() });
                match &mut pass.mode {
                    Mode::Incremental { table, chunks: Some(chunks) }
                        if !table.key_info.key.is_empty() =>
                    {
                        chunks.note_chunk(&mut rows, xid_snapshot)
                    }
                    _ => pass.stage = Stage::InQuery,
                }
                rows
            }
        };
        pass.source_info.commit_time_us = now.unix_ns.div_euclid(1000);
        (pass.rows, pass.next_row) = (Some(rows), 0);
        (pass.deferred_since, pass.obstacle) = (None, None);
    }

    /// Passes the row that was peeked.
    pub fn advance(&mut self) {
        let Some(pass) = &mut self.pass else { return };
        self.postponed.remove(&pass.name);
        match pass.table() {
            Some(_) => self.table_rows += 1,
            None => self.outbox_rows += 1,
        }
        if pass.overtaken.take().is_none() {
            pass.move_cursor();
        }
    }

    /// The cursor, if it has moved since it was last taken.
    pub fn take_cursor(&mut self) -> Option<StateChange> {
        self.pass.as_mut()?.take_cursor()
    }
}
