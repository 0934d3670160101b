//! The plan for one definition of an outbox or a captured table: what each of its rows becomes.

use std::borrow::Cow;

use super::changes::ChangeRules;
use super::exclusions::has_exclusion;
use super::layout::Layout;
use super::message::MessageRow;
use super::planned_row::{Content, PlannedRow, ReservedTopics};
use super::table::{ExpectedRecords, UNENCODABLE};
use crate::codec::WriterSpec;
use crate::config::{Config, Outbox, Tables};
use crate::model::{
    BadEvent, Cell, Change, ColumnDefinition, Converted, Exclusions, Fault, Operation, Relation,
    SourceInfo, TableName, TableSchema,
};

pub struct TablePlan {
    /// The outbox or the captured table. A partition's or a child's rows count as its own.
    table: TableName,
    pub(super) rules: Rules,
    stream: StreamColumns,
}

pub(super) enum Rules {
    Outbox(Box<Layout>),
    Table(Box<ChangeRules>),
}

/// How the rows in the stream differ from those that the rules expect.
#[derive(Clone, Default)]
struct StreamColumns {
    width: usize,
    /// The index in those rows of each of the plan's columns. `None` if the columns are the same.
    indexes: Option<Vec<usize>>,
    /// Whether the old row of an update or a delete has every column.
    has_whole_old_rows: bool,
}

impl TablePlan {
    /// Checks that an outbox's table has every column that the configuration requires.
    pub fn check_outbox(outbox: &Outbox, relation: &Relation) -> Result<(), Fault> {
        Layout::check(outbox, relation)
    }

    /// Fails if `relation` lacks a column that every event of `config.outboxes[index]` needs.
    pub fn for_outbox(
        index: usize,
        outbox: &Outbox,
        relation: Relation,
        definitions: &[ColumnDefinition],
    ) -> Result<TablePlan, Fault> {
        Ok(TablePlan::of_layout(outbox, Layout::new(index, outbox, relation, definitions)?))
    }

    pub fn for_messages(index: usize, outbox: &Outbox) -> TablePlan {
        TablePlan::of_layout(outbox, Layout::for_messages(index, outbox))
    }

    pub(super) fn of_layout(outbox: &Outbox, layout: Layout) -> TablePlan {
        let stream = StreamColumns { width: layout.own_columns().len(), ..Default::default() };
        let table =
            if outbox.table_pattern.is_some() { &layout.relation.table } else { &outbox.table }
                .clone();
        TablePlan { table, rules: Rules::Outbox(Box::new(layout)), stream }
    }

    /// If the table schema cannot be encoded, each change becomes a bad event.
    pub fn for_table(tables: &Tables, table_schema: TableSchema) -> TablePlan {
        TablePlan {
            table: table_schema.table.clone(),
            stream: StreamColumns { width: table_schema.columns.len(), ..Default::default() },
            rules: Rules::Table(Box::new(ChangeRules::new(tables, table_schema))),
        }
    }

    /// Adapts the plan to a `relation` in the stream, which has the plan's columns at `indexes`.
    pub fn in_stream(self, relation: &Relation, indexes: Vec<usize>) -> TablePlan {
        let width = relation.columns.len();
        let stream = StreamColumns {
            width,
            indexes: Some(indexes).filter(|indexes| !indexes.iter().copied().eq(0..width)),
            has_whole_old_rows: relation.columns.iter().all(|column| column.is_identity),
        };
        TablePlan { stream, ..self }
    }

    pub fn table(&self) -> &TableName {
        &self.table
    }

    pub(super) fn change_rules(&self) -> Option<&ChangeRules> {
        match &self.rules {
            Rules::Outbox(_) => None,
            Rules::Table(rules) => Some(rules),
        }
    }

    /// `None` for an outbox.
    pub fn table_schema(&self) -> Option<&TableSchema> {
        self.change_rules().map(|rules| rules.format.table_schema())
    }

    /// Whether a column's values may leave the database. Those of the key do in any case.
    pub fn publishes(&self, column: &str) -> bool {
        self.change_rules().is_none_or(|rules| rules.publishes(column))
    }

    /// Whether deleting a row gives a record.
    pub fn publishes_deletes(&self) -> bool {
        self.change_rules().is_some_and(ChangeRules::publishes_deletes)
    }

    /// Whether a column's values leave the database only under a mask.
    pub fn masks(&self, column: &str) -> bool {
        self.change_rules().is_some_and(|rules| rules.masks(column))
    }

    pub fn has_masked_key(&self) -> bool {
        self.table_schema().is_some_and(|it| it.key_names().any(|name| self.masks(name)))
    }

    /// A table's key as a dead letter stores it, under its masks.
    pub fn key_text<'a>(&self, row: &[Cell<'a>]) -> Cow<'a, str> {
        self.change_rules().map(|rules| rules.key_text(row)).unwrap_or_default()
    }

    pub fn publishes_truncates(&self) -> bool {
        self.change_rules().is_some_and(|rules| rules.publishes_truncates)
    }

    /// The published columns of a projected change that are to be read from the table. A row filter
    /// turns an update into an insert, whose consumer has no earlier value to keep.
    pub fn columns_to_reread(&self, change: &Change<'_>) -> Vec<String> {
        let Some(rules) = self.change_rules().filter(|it| it.rereads || change.is_insert) else {
            return Vec::new();
        };
        let cells = change.after.iter().flatten().zip(&rules.format.table_schema().columns);
        let unchanged = cells
            .filter(|(cell, column)| **cell == Cell::Unchanged && rules.publishes(&column.name));
        unchanged.map(|(_, column)| column.name.clone()).collect()
    }

    /// Whether a table's column at this index can have that value in a record.
    pub fn can_write(&self, column: usize, cell: Cell<'_>) -> bool {
        self.change_rules().is_some_and(|rules| rules.format.can_write(column, cell))
    }

    /// How to compare a table's rows with its records. The error follows the table's name.
    pub fn expected_records(&self, tables: &Tables) -> Result<ExpectedRecords, &'static str> {
        ExpectedRecords::of(tables, self.table_schema().ok_or("is an outbox")?)
    }

    /// Whether the table has no key, or rules that leave its records without their rows' keys or values.
    pub fn is_beyond_audit(&self, tables: &Tables) -> bool {
        self.expected_records(tables).is_err_and(|obstacle| obstacle != UNENCODABLE)
    }

    /// The schemas to register for a table, the key's first. Each error is why no change can be
    /// encoded.
    pub fn generated_schemas(&self) -> Result<Vec<&Result<WriterSpec, BadEvent>>, &BadEvent> {
        self.change_rules().map_or(Ok(Vec::new()), |rules| rules.format.generated_schemas())
    }

    /// A row's key in its record. `schema_id` is used if the format has one.
    pub fn key_bytes(&self, row: &[Cell<'_>], schema_id: u32) -> Option<Vec<u8>> {
        self.change_rules()?.format.key_bytes(row, schema_id)
    }

    /// Whether a projected change has a label that its enum did not have when the plan was made.
    pub fn has_new_label(&self, change: &Change<'_>) -> bool {
        self.change_rules().is_some_and(|rules| rules.has_new_label(change))
    }

    /// The id and key of an outbox row's record, if they differ from these texts of its columns.
    pub fn id_and_key(&self, id: Option<&str>, key: Option<&str>) -> Option<Converted> {
        let Rules::Outbox(layout) = &self.rules else { return None };
        layout.id_and_key(id, key)
    }

    /// Whether an outbox row with a NULL payload gives a tombstone.
    pub fn null_is_tombstone(&self) -> bool {
        matches!(&self.rules, Rules::Outbox(layout) if layout.null_is_tombstone())
    }

    /// Whether the plan would publish rows or columns that are excluded from a partition.
    pub fn misses_exclusion_of(
        &self,
        tables: &Tables,
        known: &Exclusions,
        Relation { oid, table, .. }: &Relation,
    ) -> bool {
        let Some(table_schema) = self.table_schema() else { return false };
        let mut names = table_schema.columns.iter().map(|column| &column.name);
        let is_exposed = |name: &str| self.publishes(name) && !self.masks(name);
        has_exclusion(tables, known, *oid, table, is_exposed)
            || names.any(|name| is_exposed(name) && tables.hides_column(table, name))
    }

    /// Reduces a change from the stream to the plan's columns. `None` if it has other columns than
    /// the stream described.
    pub fn project<'a>(&self, change: Change<'a>) -> Option<Change<'a>> {
        change.has_width(self.stream.width).then(|| match &self.stream.indexes {
            Some(indexes) => change.select(indexes),
            None => change,
        })
    }

    /// If the change predates a NOT NULL constraint and has NULL in that column, returns a plan in
    /// which the column is nullable. Call again on the result, until it is `None`.
    pub fn allowing_nulls_of(&self, config: &Config, change: &Change<'_>) -> Option<TablePlan> {
        let rules = self.change_rules()?;
        let old_row = change.before.iter().filter(|_| self.stream.has_whole_old_rows);
        let nullable = old_row.chain(&change.after).find_map(|row| rules.schema_allowing(row))?;
        let plan = TablePlan::for_table(config.tables.as_ref()?, nullable);
        Some(TablePlan { stream: self.stream.clone(), ..plan })
    }

    /// The record, if any, at each of the change's positions.
    pub fn operations(&self, change: &Change<'_>) -> [Option<Operation>; Change::MAX_POSITIONS] {
        match &self.rules {
            Rules::Outbox(_) => [change.is_insert.then_some(Operation::Create), None, None],
            Rules::Table(rules) => rules.operations(change),
        }
    }

    /// The row for one of the change's `operations`, for a truncate, or for a snapshot's read.
    pub fn row<'a>(
        &'a self,
        operation: Operation,
        Change { before, after, .. }: Change<'a>,
        source_info: SourceInfo,
    ) -> PlannedRow<'a> {
        self.planned(match &self.rules {
            Rules::Outbox(layout) => {
                let row = after.unwrap_or_default().iter().map(|cell| cell.text()).collect();
                Content::of_row(layout, row, None)
            }
            Rules::Table(rules) => {
                // When the key changes, the row under the other key is the counterpart.
                let rows = match operation {
                    Operation::Delete | Operation::Tombstone => [before, None, after],
                    Operation::Create => [None, after, before],
                    _ => [before, after, None],
                };
                Content::Change { rules, operation, rows, source_info }
            }
        })
    }

    /// The row for a logical message. `None` unless the plan is for messages with this prefix.
    pub fn message<'a>(
        &'a self,
        prefix: &str,
        content: &'a [u8],
        reserved: ReservedTopics<'a>,
    ) -> Option<PlannedRow<'a>> {
        let Rules::Outbox(layout) = &self.rules else { return None };
        reserved.config.outboxes[layout.outbox].matches_message_prefix(prefix).then(|| {
            self.planned(Content::of_message(
                layout,
                MessageRow::read(layout.own_columns(), content),
                reserved,
            ))
        })
    }

    pub(super) fn planned<'a>(&'a self, content: Content<'a>) -> PlannedRow<'a> {
        PlannedRow { table: &self.table, content, stored_id: None }
    }
}
