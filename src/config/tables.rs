//! The `[tables]` section: which tables are captured.

use regex::{Regex, RegexBuilder};

use super::names;
use super::services::Postgres;
use super::table_records::{self, TableRecords};
use super::values::{InvalidValue, Values, invalid, missing};
use crate::model::{Fault, TableName};

/// Bounds the compiled size of one pattern.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Tables {
    pub include: Vec<Selector<TableName>>,
    pub exclude: Vec<Selector<TableName>>,
    /// `None` is every column.
    pub include_columns: Option<Vec<Selector<(TableName, String)>>>,
    pub exclude_columns: Vec<Selector<(TableName, String)>>,
    pub publication: String,
    /// Whether the publication is named after the relay, which may then add and drop its tables.
    pub owns_publication: bool,
    pub topic_prefix: String,
    /// Whether to publish the rows that a table already has when capture starts.
    pub snapshots: bool,
    /// Whether existing rows are skipped at a first start on a slot that another reader has used.
    pub takes_over: bool,
    /// Whether a record contains only the row, without the envelope.
    pub bare_rows: bool,
    pub tombstones: bool,
    pub truncates: bool,
    /// Whether a table that cannot be captured is suspended, instead of blocking the relay.
    pub suspends: bool,
    /// Whether the relay removes the keys that a migration leaves in a topic.
    pub removes_stale_keys: bool,
    pub records: TableRecords,
}

#[derive(Clone, Debug)]
pub enum Selector<Name> {
    Name(Name),
    /// Matches the whole of a dotted name, ignoring case.
    Pattern(Regex),
}

impl Selector<TableName> {
    fn matches(&self, table: &TableName) -> bool {
        match self {
            Selector::Name(name) => name == table,
            Selector::Pattern(pattern) => pattern.is_match(&table.to_string()),
        }
    }
}

impl Selector<(TableName, String)> {
    fn matches(&self, table: &TableName, column: &str) -> bool {
        match self {
            Selector::Name(name) => (&name.0, name.1.as_str()) == (table, column),
            Selector::Pattern(pattern) => pattern.is_match(&format!("{table}.{column}")),
        }
    }
}

impl Tables {
    pub fn has_exclusions(&self) -> bool {
        !self.exclude.is_empty() || !self.exclude_columns.is_empty()
    }

    /// The default name of the tables' publication. "tables_" is a prefix, so that the name cannot
    /// equal that of another relay's outbox publication.
    pub fn own_publication(postgres: &Postgres) -> String {
        format!("tables_{}", postgres.slot)
    }

    /// The index in `include` of the first item that matches the table, unless it is excluded.
    pub fn rank(&self, table: &TableName) -> Option<usize> {
        self.include
            .iter()
            .position(|selector| selector.matches(table))
            .filter(|_| !self.excludes(table))
    }

    pub fn excludes(&self, table: &TableName) -> bool {
        self.exclude.iter().any(|selector| selector.matches(table))
    }

    /// The tables that are included by name, and so must exist.
    pub fn named(&self) -> impl Iterator<Item = &TableName> {
        self.include.iter().filter_map(|selector| match selector {
            Selector::Name(name) if !self.excludes(name) => Some(name),
            _ => None,
        })
    }

    pub fn is_named(&self, table: &TableName) -> bool {
        self.named().any(|name| name == table)
    }

    /// The columns that are included or excluded by name, each with its table.
    pub fn named_columns(&self) -> impl Iterator<Item = &(TableName, String)> {
        let selectors = self.include_columns.iter().flatten().chain(&self.exclude_columns);
        selectors.filter_map(|selector| match selector {
            Selector::Name(name) => Some(name),
            Selector::Pattern(_) => None,
        })
    }

    pub fn includes_column(&self, table: &TableName, column: &str) -> bool {
        let matches = |selector: &Selector<(TableName, String)>| selector.matches(table, column);
        self.include_columns.as_ref().is_none_or(|selectors| selectors.iter().any(matches))
    }

    pub fn excludes_column(&self, table: &TableName, column: &str) -> bool {
        self.exclude_columns.iter().any(|selector| selector.matches(table, column))
    }
}

pub fn read(values: Values, name: &str, postgres: &Postgres) -> Result<Option<Tables>, Fault> {
    if values.below("tables").next().is_none() {
        return Ok(None);
    }
    let include = selectors(values, "tables.include", names::table)?
        .filter(|include| !include.is_empty())
        .ok_or_else(|| missing("tables.include", "public.customers"))?;
    let bare_rows = values.is_second("tables.record", ["envelope", "row"])?;
    let truncates = values.boolean("tables.truncates")?.unwrap_or(false);
    if truncates && bare_rows {
        let fix = "remove it, or set tables.record = \"envelope\"";
        return Err(values.fault("tables.truncates", "needs the envelope: it has no row", fix));
    }
    let ways = [("publish", (true, false)), ("skip", (false, true)), ("takeover", (true, true))];
    let (snapshots, takes_over) =
        values.choice("tables.existing_rows", &ways)?.unwrap_or(ways[0].1);
    let publication = values.parsed("tables.publication", names::identifier)?;
    let own_publication = || {
        names::identifier(&Tables::own_publication(postgres))
            .map_err(|_| missing("tables.publication", "shop_tables"))
    };
    let exclude_columns = excluded_columns(values, &include)?;
    Ok(Some(Tables {
        include,
        exclude: selectors(values, "tables.exclude", names::table)?.unwrap_or_default(),
        include_columns: selectors(values, "tables.include_columns", column)?,
        exclude_columns,
        owns_publication: publication.is_none(),
        publication: publication.map_or_else(own_publication, Ok)?,
        topic_prefix: values.parsed("tables.topic_prefix", names::topic)?.unwrap_or(name.into()),
        snapshots,
        takes_over,
        bare_rows,
        tombstones: values.boolean("tables.tombstones")?.unwrap_or(true),
        truncates,
        suspends: values.is_second("tables.on_trouble", ["block", "suspend"])?,
        removes_stale_keys: values.is_second("tables.stale_keys", ["report", "remove"])?,
        records: table_records::read(values)?,
    }))
}

/// Reads `tables.exclude_columns`, and rejects a column whose table is not included. Otherwise a
/// misspelt table name would publish a column that was meant to stay private.
fn excluded_columns(
    values: Values,
    include: &[Selector<TableName>],
) -> Result<Vec<Selector<(TableName, String)>>, Fault> {
    let key = "tables.exclude_columns";
    let columns = selectors(values, key, column)?.unwrap_or_default();
    let is_stray = |selector: &Selector<(TableName, String)>| match selector {
        Selector::Name((table, _)) => !include.iter().any(|selector| selector.matches(table)),
        Selector::Pattern(_) => false,
    };
    let Some(index) = columns.iter().position(is_stray) else { return Ok(columns) };
    let invalid = InvalidValue {
        problem: "is of a table that tables.include does not choose".into(),
        fix: "write schema.table.column, with the table as tables.include has it; remove it \
              only if no published table has that column"
            .into(),
    };
    Err(values.item_fault(key, index, invalid))
}

fn selectors<Name>(
    values: Values,
    key: &str,
    name: fn(&str) -> Result<Name, InvalidValue>,
) -> Result<Option<Vec<Selector<Name>>>, Fault> {
    values.parsed_list(key, |item, _| match between_slashes(item) {
        Some(inner) => pattern(inner).map(Selector::Pattern),
        None if item.contains('*') && !item.contains('"') => {
            invalid("has a '*'", "write a pattern between slashes, as in '/public\\..*/'")
        }
        None => name(item).map(Selector::Name),
    })
}

pub fn between_slashes(text: &str) -> Option<&str> {
    text.strip_prefix('/')?.strip_suffix('/')
}

pub fn pattern(text: &str) -> Result<Regex, InvalidValue> {
    let compile = |text: &str| {
        RegexBuilder::new(text).case_insensitive(true).size_limit(MAX_PATTERN_BYTES).build()
    };
    // Compile it unanchored first, or "a)|(b" would escape the anchors.
    compile(text).and_then(|_| compile(&format!("^(?:{text})$"))).or_else(|_| {
        invalid(
            "is not a regular expression that the relay reads",
            "check its brackets; look-around and back-references are not supported",
        )
    })
}

fn column(text: &str) -> Result<(TableName, String), InvalidValue> {
    let parts = names::split_unquoted(text, '.');
    match parts.split_last() {
        Some((column, table)) if !table.is_empty() => {
            Ok((names::table(&table.join("."))?, names::identifier(column)?))
        }
        _ => invalid("names no table", "write table.column or schema.table.column"),
    }
}
