//! The source of the changes in the replication stream.

use std::time::Duration;

use super::captured_relation::{
    BLOCKED_CHECK_INTERVAL, CapturedRelation, ChangeAt, Reading, Verdict, diverged,
};
use super::context::{Context, Downstream};
use super::excluded_partitions::ExcludedPartitions;
use super::numbering::Numbering;
use super::pgoutput::{self, Message};
use super::reread::Reread;
use super::resends::{Resend, Resends};
use super::stream_tables::{StreamTables, Table, note_other_name, route_request, undescribed};
use super::transaction::{TransactionMetadata, events};
use crate::config::Config;
use crate::item::{Item, ItemId, Mark, Need, Next, Request, StateChange};
use crate::model::{
    Cell, Change, Checkpoint, Cutoff, Divergence, Fault, Gap, Lsn, Operation, Position, Relation,
    Route, Rows, Side, SourceInfo, TableName, TableSchema, XidSnapshot, lock,
};
use crate::plan::{PlannedRow, RESENDS_TABLE, StoredRow, TablePlan};
use crate::telemetry::State;

const VISIBILITY_POLL: Duration = Duration::from_millis(100);

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each row")]
pub enum WalNext<'a> {
    Next(Next<'a>),
    /// The table that is being snapshotted has a change, whose items follow. `None` is a truncate.
    Changing {
        table_schema: &'a TableSchema,
        change: Option<Change<'a>>,
        xid: u32,
    },
    SnapshotRequested(String),
}

const NO_RECORD: WalNext<'_> = WalNext::Next(Next::Mark(Mark::NoRecord));

fn wait<'a>(need: impl Into<Need>) -> WalNext<'a> {
    WalNext::Next(Next::Wait(need.into()))
}

/// How far the current message has been handled. A message can take several positions.
#[derive(Default)]
struct Cursor {
    is_open: bool,
    passed: usize,
    /// The positions to pass with the item that was peeked, and whether they end the message.
    on_advance: (usize, bool),
    has_announced_change: bool,
    /// Whether the catalog has just said that it cannot describe the message's table yet.
    awaits_definition: bool,
    /// Set if a change has asked for its table's route again, with whether it chose the key.
    routes_again: Option<bool>,
    stored_row: Option<StoredRow>,
    reread: Reread,
    /// The last of the message's changes that the transaction's counts include. A truncate has several.
    counted: Option<usize>,
    /// Set if the item that was peeked is a BEGIN record, or with its end LSN an END record.
    boundary: Option<Option<Lsn>>,
}

pub struct WalSource {
    numbering: Numbering,
    cursor: Cursor,
    pub tables: StreamTables,
    message_plans: Vec<TablePlan>,
    source_info: SourceInfo,
    /// The timestamp for the records of the transaction that is being read.
    commit_time_ms: i64,
    pub resends: Resends,
    pub transaction: Option<TransactionMetadata>,
    excluded_partitions: ExcludedPartitions,
    /// Set while waiting for the LSN up to which a root table's changes are left out: the root's
    /// OID and name, and the excluded partition's name.
    leaving_out: Option<(u32, TableName, TableName)>,
    /// What the checkpoint is to take before the stream goes on.
    notes: Vec<StateChange>,
}

impl WalSource {
    pub fn new(config: &Config, checkpoint: Position) -> Self {
        let outboxes = config.outboxes.iter().enumerate();
        let of_messages = outboxes.filter(|(_, outbox)| outbox.message_prefix.is_some());
        WalSource {
            numbering: Numbering::new(checkpoint),
            cursor: Cursor::default(),
            tables: StreamTables::default(),
            message_plans: of_messages.map(|(at, it)| TablePlan::for_messages(at, it)).collect(),
            source_info: SourceInfo::default(),
            commit_time_ms: 0,
            resends: Resends::default(),
            transaction: config.tables.as_ref().and_then(TransactionMetadata::new),
            excluded_partitions: ExcludedPartitions::default(),
            leaving_out: None,
            notes: Vec::new(),
        }
    }

    pub fn read(&self) -> Position {
        self.numbering.read()
    }

    pub fn commit_time_ms(&self) -> i64 {
        self.commit_time_ms
    }

    /// Whether `peek` still needs the last frame.
    pub fn is_in_message(&self) -> bool {
        self.cursor.is_open || !self.notes.is_empty()
    }

    pub fn begin_message(&mut self) {
        self.cursor = Cursor { is_open: true, ..Cursor::default() };
    }

    pub fn note_reread(&mut self, row: Result<Rows, Fault>) {
        self.cursor.reread.note_row(row);
    }

    /// Passes the item that was peeked.
    pub fn advance(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            let boundary = self.cursor.boundary.take();
            transaction.is_ahead = boundary == Some(None);
            if let Some(end_lsn) = boundary {
                transaction.is_open = end_lsn.is_none();
                // Passes the commit at once, so that no checkpoint falls between it and the END record.
                return end_lsn.into_iter().for_each(|it| self.numbering.commit(it));
            }
        }
        let (positions, is_last) = self.cursor.on_advance;
        self.advance_by(positions, is_last);
    }

    fn advance_by(&mut self, positions: usize, is_last: bool) {
        self.numbering.advance_by(positions);
        self.cursor.passed += positions;
        self.cursor.is_open = !is_last;
        self.cursor.has_announced_change = false;
    }

    /// `frame` is the current message's. `snapshotting` is the table whose changes are announced.
    pub fn peek<'s>(
        &'s mut self,
        frame: &'s [u8],
        context: &'s Context<'_>,
        downstream: &Downstream<'_>,
        snapshotting: Option<&TableName>,
    ) -> Result<WalNext<'s>, Fault> {
        if let Some(note) = self.notes.pop() {
            self.notes.extend(repair_of(&note, self.numbering.read().lsn, context, downstream));
            return Ok(WalNext::Next(note.into()));
        }
        self.cursor.boundary = None;
        let message = pgoutput::parse(frame).map_err(|malformed| {
            Fault::block(format!("PostgreSQL sent {malformed}"))
                .fix("report this, with the versions of PostgreSQL and Postrider")
        })?;
        self.source_info.lsn = pgoutput::record_lsn(frame).unwrap_or_default();
        let mark = match message {
            Message::Change { relation, change } => {
                return self.change(relation, change, context, downstream, snapshotting);
            }
            Message::Truncate { relations } => {
                return self.truncate(&relations, context, downstream, snapshotting);
            }
            Message::Logical { is_transactional: true, prefix, content } => {
                return Ok(self.message(prefix, content, context));
            }
            Message::Relation(relation) => return Ok(self.describe(relation, context, downstream)),
            Message::Begin { commit_lsn, commit_time_us, xid } => {
                self.numbering.begin(commit_lsn);
                self.resends.begin_transaction();
                if let Some(transaction) = &mut self.transaction {
                    transaction.begin(commit_lsn, downstream.checkpoint.begun_transaction);
                }
                self.source_info = SourceInfo { commit_time_us, xid, ..self.source_info };
                self.commit_time_ms = commit_time_us.div_euclid(1000);
                Mark::Begin { commit_time_ms: self.commit_time_ms }
            }
            // With a replication origin, the commit time is the year 2000 unless the writer set it.
            Message::Origin => {
                self.commit_time_ms = downstream.now.unix_ms();
                Mark::Begin { commit_time_ms: self.commit_time_ms }
            }
            Message::Commit { end_lsn } => {
                if let Some((transaction, position)) = self
                    .transaction
                    .as_ref()
                    .filter(|it| it.is_open)
                    .zip(self.numbering.position(0))
                {
                    self.cursor.boundary = Some(Some(end_lsn));
                    return Ok(WalNext::Next(Next::Item(transaction.boundary(
                        context,
                        position,
                        self.source_info,
                        self.commit_time_ms,
                    ))));
                }
                self.numbering.commit(end_lsn);
                self.source_info.last_commit_lsn = Some(end_lsn);
                Mark::Commit
            }
            Message::Keepalive { wal_end, wants_reply } => {
                self.numbering.keepalive(wal_end);
                Mark::Keepalive { wal_end, wants_reply }
            }
            // A message outside a transaction has no position, and may have been rolled back.
            Message::Logical { .. } | Message::Type => Mark::NoRecord,
        };
        self.cursor.is_open = false;
        Ok(WalNext::Next(Next::Mark(mark)))
    }

    fn describe(
        &mut self,
        relation: Relation,
        context: &Context<'_>,
        downstream: &Downstream<'_>,
    ) -> WalNext<'static> {
        let TableName { schema, name } = &relation.table;
        if *schema == context.config.postgres.schema && name == RESENDS_TABLE {
            self.tables.insert(relation.oid, Table::Resends(relation.clone()));
            self.end_description(relation);
            return NO_RECORD;
        }
        self.ask_route(relation, None, context, downstream)
    }

    fn ask_route(
        &mut self,
        relation: Relation,
        chosen_key: Option<Vec<usize>>,
        context: &Context<'_>,
        downstream: &Downstream<'_>,
    ) -> WalNext<'static> {
        if std::mem::take(&mut self.cursor.awaits_definition) {
            let what =
                format!("the commit that created or altered {} is not visible yet", relation.table);
            let fault = Fault::wait(Side::Postgres, what)
                .why("It waits for a synchronous standby, and the table's rows wait for its definition.")
                .fix("check the standbys in synchronous_standby_names, which must not name the relay");
            return wait(Need::retry(State::Waiting, fault, VISIBILITY_POLL));
        }
        let transaction = (self.source_info.xid, self.numbering.read().lsn);
        wait(route_request(relation, transaction, chosen_key, context, downstream.checkpoint))
    }

    pub fn note_route(
        &mut self,
        relation: Relation,
        (route, gaps): (Route, Vec<Gap>),
        context: &Context<'_>,
        checkpoint: &Checkpoint,
    ) {
        if let Route::NotVisible = route {
            return self.cursor.awaits_definition = true;
        }
        let routes_again = self.cursor.routes_again.take();
        if routes_again.is_none() {
            self.end_description(relation.clone());
        }
        let (oid, commit_lsn) = (relation.oid, self.numbering.read().lsn);
        self.notes.extend(note_other_name(&relation, commit_lsn, context, checkpoint));
        self.tables.note_route(context.config, relation, route, routes_again == Some(true));
        if let Ok(table) = self.tables.get(oid)
            && commit_lsn < context.selection.lsn
        {
            table.follow_rename(&context.selection);
        }
        self.notes.extend(gaps.into_iter().map(StateChange::Gap));
    }

    fn end_description(&mut self, relation: Relation) {
        self.excluded_partitions.note_described(Some(relation));
        self.cursor.is_open = false;
    }

    /// Whether a change, or with `None` a truncate, may be published as far as its table goes. The
    /// inner error is what has to come first.
    fn admits(
        &mut self,
        (oid, change): (u32, Option<&Change<'_>>),
        context: &Context<'_>,
        downstream: &Downstream<'_>,
    ) -> Result<Result<bool, WalNext<'static>>, Fault> {
        let Table::Captured(captured) = self.tables.get(oid)? else { return Ok(Ok(true)) };
        let (commit_lsn, xid) = (self.numbering.read().lsn, self.source_info.xid);
        let verdict = match self.cursor.routes_again {
            Some(_) => Verdict::Route,
            None => {
                captured.judge(ChangeAt { change, commit_lsn, xid }, context, downstream.checkpoint)
            }
        };
        Ok(match verdict {
            Verdict::Publish => Ok(true),
            Verdict::Skip => Ok(false),
            Verdict::Note(note) => Err(WalNext::Next(note.into())),
            Verdict::Wait(need) => Err(wait(need)),
            Verdict::Route => {
                let (relation, chosen_key) =
                    (captured.relation.clone(), captured.chosen_key(commit_lsn));
                self.cursor.routes_again = Some(chosen_key.is_some());
                Err(self.ask_route(relation, chosen_key, context, downstream))
            }
        })
    }

    fn change<'s>(
        &'s mut self,
        oid: u32,
        change: Change<'s>,
        context: &'s Context<'_>,
        downstream: &Downstream<'_>,
        snapshotting: Option<&TableName>,
    ) -> Result<WalNext<'s>, Fault> {
        if let Some(partition) = self.excluded_partitions.take_partition_of(oid) {
            self.check_partition(oid, partition, context, downstream)?;
            return Ok(NO_RECORD);
        }
        if self.leaving_out.is_some() {
            return Ok(wait(Request::XidSnapshot));
        }
        let has_tables = downstream.checkpoint.source.stream_options.tables;
        let (passed, positions) =
            (self.cursor.passed, if has_tables { change.positions() } else { 1 });
        let left = positions - passed;
        let mut is_wanted = self.numbering.position(left - 1).is_some()
            && !self.excluded_partitions.is_left_out(oid, self.numbering.read().lsn);
        if is_wanted && passed == 0 {
            match self.admits((oid, Some(&change)), context, downstream)? {
                Ok(is_admitted) => is_wanted = is_admitted,
                Err(first) => return Ok(first),
            }
        }
        if self.transaction.is_some() && self.numbering.position(left - 1).is_none() {
            self.count_again(oid, Some(&change), downstream)?;
        }
        let Cursor {
            is_open,
            on_advance,
            has_announced_change,
            stored_row,
            reread,
            counted,
            boundary,
            ..
        } = &mut self.cursor;
        let mut skip = |numbering: &mut Numbering| {
            numbering.advance_by(left);
            *is_open = false;
            Ok(NO_RECORD)
        };
        let commit_lsn = self.numbering.read().lsn;
        let (plan, expires_at) = match self.tables.get(oid)? {
            Table::Outbox(plan) if is_wanted && change.is_insert => {
                if change.after.as_ref().is_some_and(|row| row.contains(&Cell::Unchanged)) {
                    self.notes.push(incomplete_row(plan.table(), downstream));
                    return skip(&mut self.numbering);
                }
                (&mut **plan, None)
            }
            Table::Captured(captured) if is_wanted => match &mut **captured {
                CapturedRelation { reading: Reading::Planned(planned), expires_at, .. } => (
                    &mut planned.plan,
                    (commit_lsn >= planned.lsn && passed == 0).then_some(expires_at),
                ),
                _ => return skip(&mut self.numbering),
            },
            Table::UnusableOutbox(fault) if is_wanted && change.is_insert => {
                return Ok(wait(Need::retry(
                    State::Blocked,
                    fault.clone(),
                    BLOCKED_CHECK_INTERVAL,
                )));
            }
            Table::Resends(resends) if is_wanted && change.is_insert => {
                let origin = context.origin(self.numbering.read(), self.commit_time_ms);
                let row = match stored_row.take() {
                    Some(row) => row,
                    None => match self.resends.serve(
                        context,
                        resends,
                        &change.after.unwrap_or_default(),
                        origin,
                    ) {
                        Resend::Row(row) => row,
                        Resend::Wait(need) => return Ok(wait(need)),
                        Resend::Nothing => return skip(&mut self.numbering),
                        Resend::Note(note) => {
                            return skip(&mut self.numbering).map(|_| WalNext::Next(note.into()));
                        }
                        Resend::Snapshot(table) => {
                            return skip(&mut self.numbering)
                                .map(|_| WalNext::SnapshotRequested(table));
                        }
                    },
                };
                *on_advance = (1, true);
                let row = stored_row.insert(row).planned(context.reserved_topics());
                return Ok(item(context, origin.position, self.commit_time_ms, row));
            }
            _ => return skip(&mut self.numbering),
        };
        let mut change = plan.project(change).ok_or_else(undescribed)?;
        // The stream does not describe a table again for a new label.
        if let Some(expires_at) = expires_at.filter(|_| plan.has_new_label(&change)) {
            *expires_at = Lsn(0);
            return Ok(NO_RECORD);
        }
        while let Some(nullable) = plan.allowing_nulls_of(context.config, &change) {
            *plan = nullable;
        }
        let (plan, mut source_info) = (&*plan, self.source_info);
        if let Some(table_schema) = plan.table_schema().filter(|it| Some(&it.table) == snapshotting)
            && passed == 0
            && !std::mem::replace(has_announced_change, true)
        {
            return Ok(WalNext::Changing {
                table_schema,
                change: Some(change),
                xid: source_info.xid,
            });
        }
        let operations = plan.operations(&change);
        if operations[2].is_some() && needs_second_pass(plan.table(), &change, downstream) {
            return Ok(WalNext::Next(
                StateChange::SecondPassDue { table: plan.table().to_string() }.into(),
            ));
        }
        let mut records = (0..left).filter_map(|ahead| {
            Some((ahead, operations[passed + ahead]?, self.numbering.position(ahead)?))
        });
        let Some((ahead, operation, position)) = records.next() else {
            return skip(&mut self.numbering);
        };
        *on_advance = if records.next().is_some() { (ahead + 1, false) } else { (left, true) };
        if let Err(need) = reread.fill(plan, &mut change, source_info.xid, context) {
            return Ok(wait(need));
        }
        if let Some(transaction) =
            self.transaction.as_mut().filter(|_| plan.table_schema().is_some())
        {
            // A change that is resumed halfway has had its BEGIN record.
            if !transaction.is_open && self.numbering.position(0).is_some() {
                *boundary = Some(None);
                return Ok(WalNext::Next(Next::Item(transaction.boundary(
                    context,
                    position,
                    source_info,
                    self.commit_time_ms,
                ))));
            }
            if counted.replace(0).is_none() {
                transaction.count(plan.table(), events(operations));
            }
            let precedes_create = operations[2].is_some() && operation != Operation::Create;
            source_info.transaction = Some(transaction.place(plan.table(), precedes_create.into()));
        }
        Ok(item(context, position, self.commit_time_ms, plan.row(operation, change, source_info)))
    }

    /// Counts a change, or with `None` a truncate, that an earlier leader has published.
    fn count_again(
        &mut self,
        oid: u32,
        change: Option<&Change<'_>>,
        downstream: &Downstream<'_>,
    ) -> Result<(), Fault> {
        let commit_lsn = self.numbering.read().lsn;
        if let (Some(transaction), Table::Captured(captured)) =
            (&mut self.transaction, self.tables.get(oid)?)
            && downstream
                .checkpoint
                .suspended
                .get(&captured.table.to_string())
                .is_none_or(|it| commit_lsn < it.since)
        {
            let count = match (&captured.reading, change) {
                (Reading::Planned(it), Some(change)) => it
                    .plan
                    .project(change.clone())
                    .map_or(0, |change| events(it.plan.operations(&change))),
                (Reading::Planned(it), None) => {
                    (it.plan.publishes_truncates() && !it.is_child).into()
                }
                (Reading::NeedsKey, _) => 1,
                (Reading::Ignored | Reading::Unreadable(_), _) => 0,
            };
            transaction.count(&captured.table, count);
        }
        Ok(())
    }

    /// Leaves out the root's changes if they include those of an excluded table. The catalog lookup
    /// has checked that the `partition` is no longer attached in that case.
    fn check_partition(
        &mut self,
        root: u32,
        partition: Relation,
        context: &Context<'_>,
        downstream: &Downstream<'_>,
    ) -> Result<(), Fault> {
        let Table::Captured(captured) = self.tables.get(root)? else { return Ok(()) };
        let first_change = (partition.oid, self.numbering.read().lsn);
        self.notes.extend(captured.note_partition(first_change, context, downstream.checkpoint));
        let misses_exclusion =
            context.config.tables.as_ref().is_some_and(|tables| match &captured.reading {
                Reading::Planned(it) => {
                    it.plan.misses_exclusion_of(tables, &lock(context.exclusions), &partition)
                }
                // There is no plan to compare yet.
                Reading::NeedsKey => tables.has_exclusions(),
                Reading::Unreadable(_) | Reading::Ignored => false,
            });
        if misses_exclusion {
            self.leaving_out = Some((root, captured.table.clone(), partition.table));
        }
        Ok(())
    }

    pub fn note_xid_snapshot(&mut self, now: &XidSnapshot) {
        let Some((root, table, name)) = self.leaving_out.take() else { return };
        self.excluded_partitions.leave_out(root, now.lsn);
        let reason = format!(
            "{name} has exclusions and was its partition, so its changes up to now are left out"
        );
        // A snapshot alone would not make up for the deletes among them.
        self.notes.push(StateChange::Gap(Gap::closed(&table, reason, now.cutoff())));
    }

    /// Handles the next of the truncated tables. Each takes a position.
    fn truncate<'s>(
        &'s mut self,
        oids: &[u32],
        context: &'s Context<'_>,
        downstream: &Downstream<'_>,
        snapshotting: Option<&TableName>,
    ) -> Result<WalNext<'s>, Fault> {
        self.excluded_partitions.note_described(None);
        let has_tables = downstream.checkpoint.source.stream_options.tables;
        let Some(oid) = oids.get(self.cursor.passed).filter(|_| has_tables) else {
            self.advance_by(usize::from(!has_tables), true);
            return Ok(NO_RECORD);
        };
        let is_wanted = self.numbering.position(0).is_some();
        if !is_wanted {
            self.count_again(*oid, None, downstream)?;
        }
        let is_admitted = is_wanted
            && match self.admits((*oid, None), context, downstream)? {
                Ok(is_admitted) => is_admitted,
                Err(first) => return Ok(first),
            };
        if let Table::Captured(captured) = self.tables.get(*oid)?
            && let Reading::Planned(planned) = &captured.reading
            && let Some(table_schema) = planned.plan.table_schema().filter(|_| is_admitted)
        {
            let (plan, is_child) = (&planned.plan, planned.is_child);
            // A truncate's record empties the whole topic. So it is sent once, and only if all
            // children are truncated too.
            let name = plan.table();
            let captured = context.selection.table(name);
            let is_whole = match captured.filter(|it| it.has_had_children && !it.is_partitioned) {
                Some(it) => it.children.iter().chain([&it.oid]).all(|oid| oids.contains(oid)),
                None => !is_child,
            };
            if !is_whole {
                let reason =
                    "a part of it was truncated, and its topic still has those rows".into();
                let now = Cutoff { xid: None, time_ms: downstream.now.unix_ms() };
                self.notes.push(StateChange::Gap(Gap::closed(name, reason, now)));
            } else if let Some(position) = self.numbering.position(0).filter(|_| !is_child) {
                if snapshotting == Some(name)
                    && !std::mem::replace(&mut self.cursor.has_announced_change, true)
                {
                    return Ok(WalNext::Changing {
                        table_schema,
                        change: None,
                        xid: self.source_info.xid,
                    });
                }
                if plan.publishes_truncates() {
                    let mut source_info = self.source_info;
                    if let Some(transaction) = &mut self.transaction {
                        if !transaction.is_open {
                            self.cursor.boundary = Some(None);
                            return Ok(WalNext::Next(Next::Item(transaction.boundary(
                                context,
                                position,
                                source_info,
                                self.commit_time_ms,
                            ))));
                        }
                        if self.cursor.counted.replace(self.cursor.passed)
                            != Some(self.cursor.passed)
                        {
                            transaction.count(name, 1);
                        }
                        source_info.transaction = Some(transaction.place(name, 0));
                    }
                    self.cursor.on_advance = (1, false);
                    let no_rows = Change { is_insert: false, before: None, after: None };
                    let row = plan.row(Operation::Truncate, no_rows, source_info);
                    return Ok(item(context, position, self.commit_time_ms, row));
                }
                tracing::warn!(
                    "{name} was truncated, and its topic does not say so: tables.truncates is false, or its records have no envelope"
                );
                let (name, checkpoint) = (name.to_string(), downstream.checkpoint);
                self.notes.extend(diverged(
                    &name,
                    Divergence::Truncate,
                    position.lsn,
                    context,
                    checkpoint,
                ));
            }
        }
        self.numbering.advance_by(1);
        (self.cursor.passed, self.cursor.has_announced_change) = (self.cursor.passed + 1, false);
        Ok(NO_RECORD)
    }

    fn message<'s>(
        &'s mut self,
        prefix: &[u8],
        content: &'s [u8],
        context: &'s Context<'_>,
    ) -> WalNext<'s> {
        let (prefix, reserved) = (String::from_utf8_lossy(prefix), context.reserved_topics());
        if let Some(position) = self.numbering.position(0)
            && let Some(row) =
                self.message_plans.iter().find_map(|it| it.message(&prefix, content, reserved))
        {
            self.cursor.on_advance = (1, true);
            return item(context, position, self.commit_time_ms, row);
        }
        self.numbering.advance_by(1);
        self.cursor.is_open = false;
        NO_RECORD
    }
}

fn item<'a>(
    context: &'a Context<'_>,
    position: Position,
    commit_time_ms: i64,
    row: PlannedRow<'a>,
) -> WalNext<'a> {
    let origin = context.origin(position, commit_time_ms);
    WalNext::Next(Next::Item(Item { id: ItemId::Change(position), origin, row }))
}

/// Whether a row has moved to another key without its TOASTed values, during a snapshot that may
/// have passed that key.
fn needs_second_pass(table: &TableName, change: &Change<'_>, downstream: &Downstream<'_>) -> bool {
    let state = || downstream.checkpoint.tables.get(&table.to_string());
    change.after.as_ref().is_some_and(|row| row.contains(&Cell::Unchanged))
        && state().is_some_and(|state| state.snapshot.is_some() && state.second_pass.is_none())
}

/// A relay that removes stale keys also repairs a table's gaps, as it does skipped changes.
fn repair_of(
    note: &StateChange,
    commit_lsn: Lsn,
    context: &Context<'_>,
    downstream: &Downstream<'_>,
) -> Option<StateChange> {
    let StateChange::Gap(Gap { table, .. }) = note else { return None };
    context.captured_table(table)?;
    context.config.tables.as_ref().filter(|tables| tables.removes_stale_keys)?;
    diverged(table, Divergence::SkippedChanges, commit_lsn, context, downstream.checkpoint)
}

/// A row filter turns an update into an insert, which lacks the large values that it left unchanged.
fn incomplete_row(outbox: &TableName, downstream: &Downstream<'_>) -> StateChange {
    let reason = "a row passed a row filter by an update, and came without its large values".into();
    let now = Cutoff { xid: None, time_ms: downstream.now.unix_ms() };
    StateChange::Gap(Gap::closed(outbox, reason, now))
}
