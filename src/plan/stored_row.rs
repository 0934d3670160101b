//! Rebuilds a row that was stored as text, in a dead letter or a resend request. It is planned
//! again, so that corrections and the current configuration apply.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::{Map, Value};
use tokio_postgres::types::Type;

use super::exclusions::withheld_from_stored;
use super::layout::Layout;
use super::letter_payload::OutboxColumns;
use super::message::MessageRow;
use super::planned_row::{Content, PlannedRow, ReservedTopics};
use super::resent::{Removal, ResendRequest, Tombstone};
use super::stored_change::StoredChange;
use super::table_plan::{Rules, TablePlan};
use crate::config::{Config, Outbox, Tables};
use crate::model::{
    BadEvent, BadKind, CapturedTable, Change, ColumnDefinition, ERASED_COLUMN, Exclusions, Fault,
    Relation, RelationColumn, RowChange, SourceInfo, StoredLetter, TableSchema,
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
        let binary = binary.map(|it| outbox.columns.source_of(&it.name));
        let (relation, row) = outbox_row(outbox, request.columns.iter(), binary);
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

    pub fn of_tombstone(tables: &Tables, table: &CapturedTable, tombstone: Tombstone) -> StoredRow {
        // The record needs only the table's topic.
        let table_schema =
            TableSchema::new(table.database.clone(), table.name.clone(), Vec::new(), Vec::new());
        let table_schema = TableSchema { relatives: table.relatives.clone(), ..table_schema };
        let plan = Rc::new(TablePlan::for_table(tables, table_schema));
        StoredRow { plan, values: Values::Tombstone(tombstone), id: None }
    }

    /// The index of the letter's outbox, if that is a table. `of_letter` then needs its columns.
    pub fn table_outbox_of(config: &Config, letter: &StoredLetter) -> Option<usize> {
        config.table_outboxes().position(|outbox| outbox.table.to_string() == letter.outbox)
    }

    /// `earlier` is the row of the letter before, whose plan may serve again.
    pub fn of_letter(
        reserved: ReservedTopics<'_>,
        exclusions: &Exclusions,
        letter: &StoredLetter,
        columns: Option<&(OutboxColumns, Vec<ColumnDefinition>)>,
        earlier: Option<StoredRow>,
    ) -> Result<StoredRow, BadEvent> {
        let ReservedTopics { config, captured } = reserved;
        if letter.columns.contains_key(ERASED_COLUMN) {
            return Err(invalid("its content was erased, so it can only be discarded"));
        }
        let mut outboxes = config.outboxes.iter().enumerate();
        match (outboxes.find(|(_, outbox)| outbox.table.to_string() == letter.outbox), columns) {
            (Some(outbox), Some(columns)) => StoredRow::of_outbox_letter(outbox, letter, columns),
            (Some(outbox), None) => Ok(StoredRow::of_message_letter(outbox, letter)),
            (None, _) => StoredRow::of_change_letter(config, exclusions, captured, letter, earlier),
        }
    }

    fn of_message_letter((index, outbox): (usize, &Outbox), letter: &StoredLetter) -> StoredRow {
        let content = letter.payload.clone().unwrap_or_default();
        let layout =
            Layout::for_corrected_message(index, outbox, |it| letter.columns.contains_key(it));
        StoredRow {
            plan: Rc::new(TablePlan::of_layout(outbox, layout)),
            values: Values::Message { content, corrections: letter.columns.clone() },
            // An id that is a member of the message may have been corrected.
            id: outbox.columns.id.is_none().then(|| letter.event_id.clone()),
        }
    }

    fn of_outbox_letter(
        (index, outbox): (usize, &Outbox),
        letter: &StoredLetter,
        (columns, definitions): &(OutboxColumns, Vec<ColumnDefinition>),
    ) -> Result<StoredRow, BadEvent> {
        let (payload, payload_column) = match &outbox.columns.payload {
            Some(column) if outbox.columns.derived(&column.name).is_some() => {
                (letter.has_corrected_payload.then(|| letter.payload.clone()), None)
            }
            column => {
                let payload =
                    columns.payload_of(letter, outbox).map_err(invalid)?.map(Cow::into_owned);
                (Some(payload), column.as_ref().map(|it| (&it.name, &Value::Null)))
            }
        };
        let (mut relation, row) =
            outbox_row(outbox, letter.columns.iter().chain(payload_column), None);
        relation.columns.iter_mut().for_each(|column| columns.restore_binary_type(column));
        let plan =
            TablePlan::for_outbox(index, outbox, relation, definitions).map_err(|fault| {
                invalid(format!("when the row was written, {}; give it with --set", fault.what))
            })?;
        let values = Values::Row { row, payload };
        Ok(StoredRow { plan: Rc::new(plan), values, id: Some(letter.event_id.clone()) })
    }

    /// Uses the table schema that was stored. Reuses the plan of an `earlier` row if it has that too.
    fn of_change_letter(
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
        let mut stored = stored;
        if let Some(table) = captured.iter().find(|it| it.name == stored.table_schema.table) {
            stored.table_schema.relatives.clone_from(&table.relatives);
        }
        let Some(withheld) =
            withheld_from_stored(tables, exclusions, captured, &stored.table_schema)
        else {
            return Err(invalid(format!(
                "{name} is no longer among the tables, or has a masked key under another name, and may expose what a rule hides"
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
            (Rules::Outbox(layout), Values::Row { row, payload }) => Content::of_row(
                layout,
                row.iter().map(Option::as_deref).collect(),
                payload.as_ref().map(Option::as_deref),
            ),
            (Rules::Outbox(layout), Values::Message { content, corrections }) => {
                let columns = layout.own_columns();
                Content::of_message(
                    layout,
                    MessageRow::read(columns, content).corrected(columns, corrections),
                    reserved,
                )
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
