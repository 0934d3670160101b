//! One pass over the existing rows of an outbox or a table.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::chunks::Chunks;
use super::context::{Context, Downstream};
use crate::config::MaskKey;
use crate::item::{ChunkQuery, Item, ItemId, Mark, Next, RowAnswer, RowQuery, StateChange};
use crate::model::{
    CapturedTable, Change, Fault, Operation, Position, Relation, Rows, SnapshotMarker,
    SnapshotProgress, SourceInfo,
};
use crate::plan::mask::{decrypt_cursor, encrypt_cursor};
use crate::plan::{Shape, TablePlan};

/// How often a pass logs its progress.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub enum Mode {
    Outbox {
        index: usize,
        relation: Relation,
    },
    First {
        table: CapturedTable,
        is_first: bool,
        is_last: bool,
    },
    /// In chunks beside the stream. A table without a key has no chunks, and is read in one query.
    Incremental {
        table: CapturedTable,
        chunks: Option<Box<Chunks>>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// No row is being published, so the stream may be read.
    Waiting,
    InChunk,
    /// One query returns all rows.
    InQuery,
    /// The checkpoint is still to say that the pass is over.
    Finished,
}

pub enum NextChunk {
    NotAsked,
    /// No change of the table may be published until it arrives, as it could be newer than a row.
    Asked,
    /// It has arrived while the previous one is being published.
    Ready(Box<RowAnswer>),
}

pub struct Pass {
    pub name: String,
    pub mode: Mode,
    pub stage: Stage,
    /// The partition or child that is read. `None` is the whole table.
    member: Option<u32>,
    /// Up to the last row that was published in key order.
    pub cursor: SnapshotProgress,
    has_cursor_moved: bool,
    /// Set if the key is masked, so that the checkpoint must not have the cursor in the clear.
    cursor_key: Option<MaskKey>,
    pub plan: Option<Rc<TablePlan>>,
    pub source_info: SourceInfo,
    pub rows: Option<Rows>,
    pub next_row: usize,
    /// A chunk's row that goes out of turn, ahead of a newer change.
    pub overtaken: Option<usize>,
    pub next_chunk: NextChunk,
    logged_at: Instant,
    /// The start of an unbroken wait for the table.
    pub deferred_since: Option<Instant>,
    /// What it waits for, once that has lasted.
    pub obstacle: Option<Fault>,
}

impl Pass {
    pub fn new(mode: Mode, context: &Context<'_>, downstream: &Downstream<'_>) -> Pass {
        let (name, mut cursor, member);
        let mut cursor_key = None;
        match &mode {
            Mode::Outbox { index, .. } => {
                name = context.config.outboxes[*index].table.to_string();
                cursor =
                    downstream.checkpoint.outbox_progress.get(&name).cloned().unwrap_or_default();
                member = None;
            }
            Mode::First { table, .. } | Mode::Incremental { table, .. } => {
                name = table.name.to_string();
                let state = downstream.checkpoint.tables.get(&name);
                cursor = state.and_then(|state| state.snapshot.clone()).unwrap_or_default();
                member = state.and_then(|state| state.snapshot_of);
                if let Some(tables) = &context.config.tables {
                    let shape = Shape::new(tables, &table.database, &table.name, &table.relatives);
                    if table.key_info.key.iter().any(|column| shape.mask(column).is_some()) {
                        cursor.last_key =
                            decrypt_cursor(&tables.mask_key, &cursor.last_key).unwrap_or_default();
                        cursor_key = Some(tables.mask_key.clone());
                    }
                }

                let (columns, key) =
                    (cursor.last_key.iter().map(|(column, _)| column), &table.key_info.key);
                if key.is_empty() || !columns.eq(key) {
                    cursor = table.fresh_snapshot();
                }
            }
        }
        Pass {
            name,
            // The stream waits for the first snapshot from the start.
            stage: if matches!(mode, Mode::Incremental { .. }) {
                Stage::Waiting
            } else {
                Stage::InQuery
            },
            mode,
            member,
            cursor,
            has_cursor_moved: false,
            cursor_key,
            plan: None,
            source_info: SourceInfo::default(),
            rows: None,
            next_row: 0,
            overtaken: None,
            next_chunk: NextChunk::NotAsked,
            logged_at: downstream.now.instant,
            deferred_since: None,
            obstacle: None,
        }
    }

    pub fn table(&self) -> Option<&CapturedTable> {
        match &self.mode {
            Mode::Outbox { .. } => None,
            Mode::First { table, .. } | Mode::Incremental { table, .. } => Some(table),
        }
    }

    pub fn chunks(&self) -> Option<&Chunks> {
        match &self.mode {
            Mode::Incremental { chunks, .. } => chunks.as_deref(),
            Mode::Outbox { .. } | Mode::First { .. } => None,
        }
    }

    pub fn query(&self) -> RowQuery {
        let member = self.member;
        match &self.mode {
            _ if self.stage == Stage::InQuery && self.plan.is_some() => RowQuery::More,
            Mode::Outbox { index, relation } => {
                RowQuery::Outbox { index: *index, relation: relation.clone() }
            }
            Mode::First { table, .. } => RowQuery::Table { table: table.clone(), member },
            Mode::Incremental { table, chunks: None } => RowQuery::Writers(table.oid),
            Mode::Incremental { table, chunks: Some(chunks) } => RowQuery::Chunk(ChunkQuery {
                table: table.clone(),
                member,
                plan: self.plan.clone(),
                after: self.last_key_read(),
                limit: (!table.key_info.key.is_empty()).then_some(chunks.limit),
                writers: chunks.writers.clone(),
                published: chunks.published.clone(),
            }),
        }
    }

    /// The key of the last row that is published, or is about to be.
    fn last_key_read(&self) -> Vec<String> {
        match self.rows.as_ref().zip(self.plan.as_ref().and_then(|plan| plan.table_schema())) {
            Some((rows, it)) if rows.count() > 0 => {
                rows.values(rows.count() - 1, it.key.iter().copied())
            }
            _ => self.cursor.last_key.iter().map(|(_, value)| value.clone()).collect(),
        }
    }

    /// Moves past the rows that went out of turn, and returns whether there is one to publish.
    pub fn has_row(&mut self) -> bool {
        while self.overtaken.is_none() {
            let Some(rows) = self.rows.as_ref().filter(|rows| self.next_row < rows.count()) else {
                return false;
            };
            if self.stage == Stage::Waiting {
                self.stage = Stage::InChunk;
            }
            let table_schema = self.plan.as_ref().and_then(|plan| plan.table_schema());
            match self.chunks().zip(table_schema) {
                Some((chunks, it)) if chunks.is_published(rows, it, self.next_row) => {
                    self.move_cursor()
                }
                _ => break,
            }
        }
        true
    }

    pub fn item<'s>(&'s mut self, context: &'s Context<'_>, position: Position) -> Item<'s> {
        let (Some(rows), Some(plan)) = (&self.rows, &mut self.plan) else {
            unreachable!("rows come with their plan")
        };
        let row = self.overtaken.unwrap_or(self.next_row);
        let (cells, mut identity) = (rows.cells(row), DefaultHasher::new());
        match plan.table_schema().map_or(&[][..], |it| &it.key) {
            [] => self.cursor.rows.hash(&mut identity),
            key => key.iter().for_each(|at| cells[*at].hash(&mut identity)),
        }
        let change = Change::insert(cells);
        if let Some(nullable) = plan.allowing_nulls_of(context.config, &change) {
            *plan = Rc::new(nullable);
        }
        let id_in = |table: &CapturedTable| ItemId::TableRow {
            table_oid: table.oid,
            row: identity.finish(),
        };
        let (id, marker) = match &self.mode {
            Mode::Outbox { index, .. } => (
                ItemId::ExistingRow { outbox: *index, row: self.cursor.rows },
                SnapshotMarker::Within,
            ),
            Mode::Incremental { table, .. } => (id_in(table), SnapshotMarker::Incremental),
            Mode::First { table, is_first, is_last } => {
                let marker = match (self.cursor.rows == 0, rows.is_last && row + 1 == rows.count())
                {
                    (_, true) if *is_last => SnapshotMarker::Last,
                    (true, _) if *is_first => SnapshotMarker::First,
                    (_, true) => SnapshotMarker::LastOfTable,
                    (true, _) => SnapshotMarker::FirstOfTable,
                    _ => SnapshotMarker::Within,
                };
                (id_in(table), marker)
            }
        };
        let origin = context.origin(position, self.source_info.commit_time_us.div_euclid(1000));
        Item { id, origin, row: plan.row(Operation::Read(marker), change, self.source_info) }
    }

    pub fn move_cursor(&mut self) {
        let table_schema = self.plan.as_ref().and_then(|plan| plan.table_schema());
        if let Some((rows, table_schema)) = self.rows.as_ref().zip(table_schema) {
            let last_key = &mut self.cursor.last_key;
            if last_key.is_empty() {
                last_key.extend(table_schema.key_names().map(|name| (name.clone(), String::new())));
            }
            for ((_, value), at) in last_key.iter_mut().zip(&table_schema.key) {
                rows.value(self.next_row, *at).unwrap_or_default().clone_into(value);
            }
        }
        self.has_cursor_moved = true;
        self.cursor.rows += 1;
        self.next_row += 1;
    }

    pub fn take_cursor(&mut self) -> Option<StateChange> {
        std::mem::take(&mut self.has_cursor_moved).then(|| StateChange::CursorMoved {
            table: self.name.clone(),
            progress: match &self.cursor_key {
                Some(key) => SnapshotProgress {
                    last_key: encrypt_cursor(key, &self.cursor.last_key),
                    ..self.cursor
                },
                None => self.cursor.clone(),
            },
        })
    }

    /// Call once a chunk's or a batch's rows are all published.
    pub fn end_rows(&mut self, is_last: bool, now: Instant) -> Next<'static> {
        if is_last {
            (self.stage, self.has_cursor_moved) = (Stage::Finished, false);
            let (table, rows) = (self.name.clone(), self.cursor.rows);
            return match self.mode {
                Mode::Outbox { .. } => StateChange::OutboxRead { table, rows }.into(),
                _ => StateChange::SnapshotFinished { table, rows }.into(),
            };
        }
        if self.stage == Stage::InChunk {
            self.stage = Stage::Waiting;
        }
        if now >= self.logged_at + LOG_INTERVAL {
            self.logged_at = now;
            tracing::info!("published {} of {}", self.cursor, self.name);
        }
        self.take_cursor().map_or(Next::Mark(Mark::NoRecord), Next::from)
    }
}
