//! Rebuilds a row that was stored as text, in a dead letter or a resend request. It is planned
//! again, so that corrections and the current configuration apply.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Map, Value};
use tokio_postgres::types::Type;

use super::exclusions::withheld_from_stored;
use super::layout::Message;
use super::letter_payload::OutboxColumns;
use super::planned_row::{Content, PlannedRow, ReservedTopics};
use super::resent::{Removal, ResendRequest, Tombstone};
use super::stored_change::StoredChange;
use super::table_plan::{Rules, TablePlan};
use crate::config::{Config, Outbox, Tables};
use crate::model::{
    BadEvent, BadKind, CapturedTable, Change, ColumnDefinition, Exclusions, Fault, Relation,
    RelationColumn, RowChange, SourceInfo, StoredLetter, TableName, TableSchema,
};

pub struct StoredRow {
    plan: Rc<TablePlan>,
    values: Values,
    id: Option<String>,
}

enum Values {
    /// The row lacks its payload if that was stored apart.
    Row {
        row: Vec<Option<String>>,
        payload: Option<Option<Vec<u8>>>,
    },
    Message {
        content: Vec<u8>,
        corrections: Map<String, Value>,
    },
    Change(Box<StoredChange>),
    Tombstone(Tombstone),
}

fn invalid(reason: impl Into<String>) -> BadEvent {
    BadEvent::new(BadKind::InvalidRow, reason)
}

/// Makes a row of the outbox from named values, which are text unless they are in column `binary`.
fn outbox_row<'a>(
    outbox: &Outbox,
    values: impl Iterator<Item = (&'a String, &'a Value)>,
    binary: Option<&str>,
) -> (Relation, Vec<Option<String>>) {
    let column = |(name, value): (&String, &Value)| {
        let data_type = if binary == Some(name) { Type::BYTEA } else { Type::TEXT };
        (RelationColumn::new(name, data_type.oid()), value.as_str().map(String::from))
    };
    let (columns, row) = values.map(column).unzip();
    (Relation::new(0, outbox.table.clone(), columns), row)
}

impl StoredRow {
    pub fn of_resend(
        (index, outbox): (usize, &Outbox),
        request: &ResendRequest<'_>,
        definitions: &[ColumnDefinition],
    ) -> Result<StoredRow, Fault> {
        let binary = outbox.columns.payload.as_ref().filter(|_| request.has_binary_payload);
        let (relation, row) =
            outbox_row(outbox, request.columns.iter(), binary.map(|it| &*it.name));
        let plan = Rc::new(TablePlan::for_outbox(index, outbox, relation, definitions)?);
        Ok(StoredRow { plan, values: Values::Row { row, payload: None }, id: None })
    }

    /// The delete or the tombstone for a key. `None` if the plan publishes no such record.
    pub fn of_removal(
        plan: Rc<TablePlan>,
        removal: &Removal,
        source: SourceInfo,
    ) -> Option<StoredRow> {
        let table_schema = plan.table_schema()?;
        let change =
            Change { is_insert: false, before: Some(removal.cells(table_schema)), after: None };
        let operation = plan.operations(&change)[usize::from(removal.is_tombstone)]?;
        let rows = [change.before, None, None];
        let stored =
            StoredChange::new(table_schema, &RowChange::of(operation, &rows, source), |_| true);
        Some(StoredRow { plan, values: Values::Change(Box::new(stored)), id: None })
    }

    pub fn of_tombstone(tables: &Tables, table: &TableName, tombstone: Tombstone) -> StoredRow {
        // The record needs only the table's topic.
        let table_schema = TableSchema {
            database: String::new(),
            table: table.clone(),
            columns: Vec::new(),
            key: Vec::new(),
        };
        let plan = Rc::new(TablePlan::for_table(tables, table_schema));
        StoredRow { plan, values: Values::Tombstone(tombstone), id: None }
    }

    pub fn of_message_letter(
        (index, outbox): (usize, &Outbox),
        letter: &StoredLetter,
    ) -> StoredRow {
        let content = letter.payload.clone().unwrap_or_default();
        StoredRow {
            plan: Rc::new(TablePlan::for_messages(index, outbox)),
            values: Values::Message { content, corrections: letter.columns.clone() },
            // An id that is a member of the message may have been corrected.
            id: outbox.columns.id.is_none().then(|| letter.event_id.clone()),
        }
    }

    pub fn of_outbox_letter(
        (index, outbox): (usize, &Outbox),
        letter: &StoredLetter,
        (columns, definitions): &(OutboxColumns, Vec<ColumnDefinition>),
    ) -> Result<StoredRow, BadEvent> {
        let payload = columns.payload_of(letter, outbox).map_err(invalid)?.map(Cow::into_owned);
        let payload_column = outbox.columns.payload.as_ref().map(|it| (&it.name, &Value::Null));
        let (relation, row) = outbox_row(outbox, letter.columns.iter().chain(payload_column), None);
        let plan =
            TablePlan::for_outbox(index, outbox, relation, definitions).map_err(|fault| {
                invalid(format!("when the row was written, {}; give it with --set", fault.what))
            })?;
        let values = Values::Row { row, payload: Some(payload) };
        Ok(StoredRow { plan: Rc::new(plan), values, id: Some(letter.event_id.clone()) })
    }

    /// Uses the table schema that was stored. Reuses the plan of an `earlier` row if it has that too.
    pub fn of_change_letter(
        config: &Config,
        exclusions: &Exclusions,
        captured: &[CapturedTable],
        letter: &StoredLetter,
        earlier: Option<StoredRow>,
    ) -> Result<StoredRow, BadEvent> {
        let name = &letter.outbox;
        let stored = StoredChange::read(&letter.columns).transpose().map_err(invalid)?;
        let (stored, tables) = (stored.zip(config.tables.as_ref()))
            .filter(|(it, _)| it.table_schema.table.to_string() == *name)
            .filter(|(it, tables)| !tables.excludes(&it.table_schema.table))
            .ok_or_else(|| {
                invalid(format!("{name} is no longer among the outboxes or the tables"))
            })?;
        let Some(withheld) =
            withheld_from_stored(tables, exclusions, captured, &stored.table_schema)
        else {
            return Err(invalid(format!(
                "{name} is no longer among the tables, and may have been renamed to one with exclusions"
            )));
        };
        let mut stored = stored.without(&withheld);
        let mut plan = (earlier.map(|earlier| earlier.plan))
            .filter(|plan| plan.table_schema() == Some(&stored.table_schema))
            .unwrap_or_else(|| Rc::new(TablePlan::for_table(tables, stored.table_schema.clone())));
        if let Some(column) = stored.left_out_columns().find(|column| plan.publishes(column)) {
            return Err(invalid(format!(
                "column {column} was left out when the change was stored; give it with --set"
            )));
        }
        if let Some(rules) = plan.change_rules() {
            stored.correct_old_row(&letter.corrected_columns, |at, cell| {
                rules.format.can_write(at, cell)
            });
        }
        let [_, after, _] = stored.rows();
        if let Some(nullable) =
            after.and_then(|it| plan.allowing_nulls_of(config, &Change::insert(it)))
        {
            plan = Rc::new(nullable);
        }
        Ok(StoredRow { plan, values: Values::Change(Box::new(stored)), id: None })
    }

    pub fn planned<'a>(&'a self, reserved: ReservedTopics<'a>) -> PlannedRow<'a> {
        let content = match (&self.plan.rules, &self.values) {
            (Rules::Outbox(layout), Values::Row { row, payload }) => Content::Row {
                layout,
                row: row.iter().map(Option::as_deref).collect(),
                stored_payload: payload.as_ref().map(Option::as_deref),
            },
            (Rules::Outbox(layout), Values::Message { content, corrections }) => {
                let message = Message::read(layout, content).corrected(layout, corrections);
                Content::Message { layout, message, reserved }
            }
            (Rules::Table(rules), Values::Change(stored)) => {
                let StoredChange { operation, source_info, .. } = **stored;
                Content::Change { rules, operation, rows: stored.rows(), source_info }
            }
            (Rules::Table(rules), Values::Tombstone(tombstone)) => {
                Content::Tombstone { rules, tombstone }
            }
            _ => unreachable!("each constructor makes the plan for its values"),
        };
        PlannedRow { stored_id: self.id.as_deref(), ..self.plan.planned(content) }
    }
}
