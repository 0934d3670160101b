//! Serves the rows of the resends table: requests to publish an outbox's row or a table again, or to
//! remove a key from a table's topic.
//!
//! A request that cannot be served is skipped with a warning. Its row is still in the outbox, and
//! the next audit finds its key again.

use std::collections::HashMap;
use std::rc::Rc;

use super::context::Context;
use crate::item::{Need, Request, StateChange};
use crate::model::{Cell, ColumnDefinition, Relation, SourceInfo};
use crate::plan::{Origin, Removal, ResendRequest, StoredRow, TablePlan, TableRequest};

pub enum Resend {
    Row(StoredRow),
    /// A new snapshot of the table with this name.
    Snapshot(String),
    Note(StateChange),
    Wait(Need),
    Nothing,
}

#[derive(Default)]
pub struct Resends {
    /// By outbox. They are kept for one transaction, since tables change.
    definitions: HashMap<usize, Vec<ColumnDefinition>>,
    /// The last removal's plan, which is kept until the snapshot that follows the removals.
    removal_plan: Option<Rc<TablePlan>>,
    /// Whether the current removal's key was looked up. It has a row unless there is a plan.
    is_looked_up: bool,
}

impl Resends {
    pub fn begin_transaction(&mut self) {
        self.definitions.clear();
    }

    pub fn forget_removal_plan(&mut self) {
        self.removal_plan = None;
    }

    pub fn note_definitions(&mut self, outbox: usize, definitions: Vec<ColumnDefinition>) {
        self.definitions.insert(outbox, definitions);
    }

    pub fn note_removal(&mut self, plan: Option<Rc<TablePlan>>) {
        (self.is_looked_up, self.removal_plan) = (true, plan);
    }

    pub fn serve(
        &mut self,
        context: &Context<'_>,
        resends: &Relation,
        row: &[Cell<'_>],
        origin: Origin<'_>,
    ) -> Resend {
        let Some(request) = ResendRequest::read(resends, row) else {
            tracing::warn!("ignoring a row of {} that is no request to resend", resends.table);
            return Resend::Nothing;
        };
        let name = request.outbox;
        if !context.was_called(request.relay, origin.position.lsn) {
            return Resend::Nothing;
        } else if let Some(request) = request.table_request() {
            return match request {
                TableRequest::Removal(removal) => self.remove(context, name, removal, origin),
                TableRequest::Tombstone(tombstone) => {
                    let table = context.config.tables.as_ref().zip(context.captured_table(name));
                    table.map_or(Resend::Nothing, |(tables, table)| {
                        Resend::Row(StoredRow::of_tombstone(tables, table, tombstone))
                    })
                }
                TableRequest::StaleKeysRemoved(since) => {
                    Resend::Note(StateChange::StaleKeysRemoved { table: name.to_owned(), since })
                }
            };
        } else if context.captured_table(name).is_some() {
            self.removal_plan = None;
            return Resend::Snapshot(name.to_owned());
        }
        let mut outboxes = context.config.table_outboxes().enumerate();
        let Some((index, outbox)) = outboxes.find(|(_, it)| it.table.to_string() == name) else {
            tracing::warn!("cannot resend a row of {name}, which is not among the outboxes");
            return Resend::Nothing;
        };
        let Some(definitions) = self.definitions.get(&index) else {
            return Resend::Wait(Request::Definitions(index).into());
        };
        (StoredRow::of_resend((index, outbox), &request, definitions))
            .inspect_err(|fault| tracing::warn!("cannot resend a row: {fault}"))
            .map_or(Resend::Nothing, Resend::Row)
    }

    /// Gives the delete or the tombstone, unless the key has a row, which may be newer than the
    /// request. A row that the lookup misses follows the request in the stream, or is waiting for a
    /// synchronous standby and will be in the snapshot that follows.
    fn remove(
        &mut self,
        context: &Context<'_>,
        name: &str,
        removal: Removal,
        origin: Origin<'_>,
    ) -> Resend {
        let Some(table) = context.captured_table(name) else { return Resend::Nothing };
        let plan = self.removal_plan.clone().filter(|plan| *plan.table() == table.name);
        if !std::mem::take(&mut self.is_looked_up) {
            return Resend::Wait(Request::Removal { table: table.clone(), plan, removal }.into());
        }
        let (commit_time_us, lsn) = (origin.commit_time_ms * 1000, origin.position.lsn);
        let source_info = SourceInfo { commit_time_us, lsn, ..SourceInfo::default() };
        plan.and_then(|plan| StoredRow::of_removal(plan, &removal, source_info))
            .map_or(Resend::Nothing, Resend::Row)
    }
}
