//! The source of the changes in the replication stream.

use std::time::Duration;

use super::captured_relation::{
    BLOCKED_CHECK_INTERVAL, CapturedRelation, ChangeAt, Reading, Verdict, diverged,
};
use super::context::{Context, Downstream};
use super::excluded_partitions::ExcludedPartitions;
use super::missed::{incomplete_row, needs_second_pass, partial_truncate, repair_of};
use super::numbering::Numbering;
use super::pgoutput::{self, Message};
use super::reread::Reread;
use super::resends::{Resend, Resends};
use super::stream_tables::{StreamTables, Table, note_other_name, route_request, undescribed};
use super::transaction::{Offered, TransactionMetadata, events};
use crate::config::Config;
use crate::item::{Item, ItemId, Mark, Need, Next, Request, StateChange};
use crate::model::{
    Cell, Change, Checkpoint, Divergence, Fault, Gap, Lsn, Operation, Position, Relation, Route,
    Rows, Side, SourceInfo, TableName, TableSchema, XidSnapshot,
};
use crate::plan::{PlannedRow, RESENDS_TABLE, StoredRow, TablePlan};
use crate::telemetry::State;

const VISIBILITY_POLL: Duration = Duration::from_millis(100);

pub enum WalNext<'a> {
    Next(Next<'a>),
    /// The table that is being snapshotted has a change, whose items follow. `None` is a truncate.
    Changing {
        table_schema: &'a TableSchema,
        change: Option<Change<'a>>,
        /// The transaction's id and its commit LSN.
        commit: (u32, Lsn),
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
    /// What the checkpoint is to take before the stream continues.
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

    /// Has `peek` return the current change as `Changing` once more.
    pub fn announce_change_again(&mut self) {
        self.cursor.has_announced_change = false;
    }

    pub fn begin_message(&mut self) {
        self.cursor = Cursor { is_open: true, ..Cursor::default() };
        self.transaction.iter_mut().for_each(TransactionMetadata::begin_message);
    }

    pub fn note_reread(&mut self, row: Result<Rows, Fault>) {
        self.cursor.reread.note_row(row);
    }

    /// Passes the item that was peeked.
    pub fn advance(&mut self) {
        match self.transaction.as_mut().and_then(TransactionMetadata::advance) {
            Some(Offered::Begin) => {}
            // Passes the commit at once, so that no checkpoint falls between it and the END record.
            Some(Offered::End(end_lsn)) => self.numbering.commit(end_lsn),
            None => self.advance_by(self.cursor.on_advance.0, self.cursor.on_advance.1),
        }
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
        self.transaction.iter_mut().for_each(TransactionMetadata::withdraw_offer);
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
                if let Some(position) = self.numbering.position(0)
                    && let Some(transaction) = &mut self.transaction
                    && transaction.offer_end(end_lsn)
                {
                    let end = transaction.boundary(
                        context,
                        position,
                        self.source_info.xid,
                        self.commit_time_ms,
                    );
                    return Ok(WalNext::Next(Next::Item(end)));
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
            if let Table::Captured(root) = self.tables.get(oid)? {
                let first_change = (partition.oid, self.numbering.read().lsn);
                self.notes.extend(root.note_partition(
                    first_change,
                    context,
                    downstream.checkpoint,
                ));
                self.excluded_partitions.check(root, partition, context);
            }
            return Ok(NO_RECORD);
        }
        if self.excluded_partitions.needs_xid_snapshot() {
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
            self.count_published(oid, Some(&change), downstream)?;
        }
        let Cursor { is_open, on_advance, has_announced_change, stored_row, reread, .. } =
            &mut self.cursor;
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
                commit: (source_info.xid, commit_lsn),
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
            if self.numbering.position(0).is_some() && transaction.offer_begin() {
                let begin =
                    transaction.boundary(context, position, source_info.xid, self.commit_time_ms);
                return Ok(WalNext::Next(Next::Item(begin)));
            }
            transaction.count_once(0, plan.table(), events(operations));
            let precedes_create = operations[2].is_some() && operation != Operation::Create;
            source_info.transaction = Some(transaction.place(plan.table(), precedes_create.into()));
        }
        Ok(item(context, position, self.commit_time_ms, plan.row(operation, change, source_info)))
    }

    fn count_published(
        &mut self,
        oid: u32,
        change: Option<&Change<'_>>,
        downstream: &Downstream<'_>,
    ) -> Result<(), Fault> {
        if let (Some(transaction), Table::Captured(captured)) =
            (&mut self.transaction, self.tables.get(oid)?)
        {
            transaction.count_published(captured, change, downstream.checkpoint);
        }
        Ok(())
    }

    pub fn note_xid_snapshot(&mut self, now: &XidSnapshot) {
        self.notes.extend(self.excluded_partitions.note_xid_snapshot(now).map(StateChange::Gap));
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
            self.count_published(*oid, None, downstream)?;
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
            let name = plan.table();
            if let Some(gap) = partial_truncate((name, is_child), oids, context, downstream) {
                self.notes.push(gap);
            } else if let Some(position) = self.numbering.position(0).filter(|_| !is_child) {
                if snapshotting == Some(name)
                    && !std::mem::replace(&mut self.cursor.has_announced_change, true)
                {
                    return Ok(WalNext::Changing {
                        table_schema,
                        change: None,
                        commit: (self.source_info.xid, position.lsn),
                    });
                }
                if plan.publishes_truncates() {
                    let mut source_info = self.source_info;
                    if let Some(transaction) = &mut self.transaction {
                        if transaction.offer_begin() {
                            let begin = transaction.boundary(
                                context,
                                position,
                                source_info.xid,
                                self.commit_time_ms,
                            );
                            return Ok(WalNext::Next(Next::Item(begin)));
                        }
                        transaction.count_once(self.cursor.passed, name, 1);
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
