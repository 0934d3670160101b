//! An outbox table's current schema, and SQL expressions for the parts of its events.

use jiff::tz::TimeZone;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::types::Type;

use super::TimeColumn;
use crate::catalog::resolve_types;
use crate::config::{Column, Decode, DerivedFrom, Outbox, TopicPart};
use crate::model::{Cutoff, Fault, Relation, RelationColumn};
use crate::plan::TablePlan;
use crate::postgres::xid_snapshot::{COMPARABLE_XIDS, written_before};
use crate::postgres::{Database, catalog, row_filter};

/// The table's alias in every statement.
pub const ROW: &str = "o";
const IS_JSON_SINCE_VERSION: i32 = 16;

pub struct Table<'a> {
    pub outbox: &'a Outbox,
    pub relation: Relation,
    pub plan: TablePlan,
    pub created_at: Option<TimeColumn>,
    /// The column that gives records their timestamps.
    pub timestamp: Option<TimeColumn>,
    /// The values that the outbox uses like columns, each with its SQL.
    derived: Vec<(RelationColumn, String)>,
}

impl<'a> Table<'a> {
    pub async fn describe(database: &Database, outbox: &'a Outbox) -> Result<Table<'a>, Fault> {
        let Some(mut relation) = catalog::describe(database, &outbox.table).await? else {
            return Err(Fault::failed(format!("table {} does not exist", outbox.table))
                .fix("check outbox.table, and the database in postgres.url"));
        };
        TablePlan::check_outbox(outbox, &relation)?;
        let definitions = resolve_types(database, outbox, &mut relation).await?;
        let plan = TablePlan::for_outbox(0, outbox, relation.clone(), &definitions)?;
        let version = if outbox.columns.derived.is_empty() {
            0
        } else {
            catalog::check_server(database).await?
        };
        let derived = outbox.columns.derived.iter().filter_map(|it| {
            Some((
                RelationColumn::new(&it.name, Type::TEXT.oid()),
                derived_sql(&it.from, &relation, version)?,
            ))
        });
        let mut table = Table {
            derived: derived.collect(),
            outbox,
            relation,
            plan,
            created_at: None,
            timestamp: None,
        };
        table.created_at = table.time_column(&outbox.columns.created_at);
        table.timestamp = table.time_column(&outbox.columns.timestamp);
        Ok(table)
    }

    fn time_column(&self, column: &Option<Column>) -> Option<TimeColumn> {
        let RelationColumn { name, type_oid, .. } = self.find(column)?;
        let zone = self.outbox.encoding.assume_timezone.clone().unwrap_or(TimeZone::UTC);
        TimeColumn::new(name, self.sql(name), *type_oid, zone)
    }

    pub fn name(&self) -> String {
        self.outbox.table.to_string()
    }

    /// The table and its alias, for a FROM clause.
    pub fn source(&self) -> String {
        format!("{} {ROW}", self.outbox.table.quoted())
    }

    /// The configured column, if the table has it.
    pub fn find(&self, column: &Option<Column>) -> Option<&RelationColumn> {
        self.named(&column.as_ref()?.name)
    }

    pub fn named(&self, name: &str) -> Option<&RelationColumn> {
        self.relation
            .columns
            .iter()
            .chain(self.derived.iter().map(|(column, _)| column))
            .find(|column| column.name == name)
    }

    pub fn sql(&self, column: &str) -> String {
        let derived = self.derived.iter().find(|(it, _)| it.name == column);
        derived
            .map_or_else(|| format!("{ROW}.{}", escape_identifier(column)), |(_, sql)| sql.clone())
    }

    /// A SQL condition that is true for the rows that are events.
    pub fn filter(&self) -> String {
        self.outbox
            .filter
            .as_ref()
            .map_or("true".into(), |filter| format!("{} IS TRUE", row_filter::condition(filter)))
    }

    /// SQL for the column's text as the WAL gives it. A cast to text formats some types
    /// differently.
    pub fn text(&self, column: &str) -> String {
        let column = self.sql(column);
        format!("CASE WHEN num_nulls({column}) = 0 THEN format('%s', {column}) END")
    }

    /// Like [`Table::text`], for a configured column. It is NULL if the table lacks the column.
    pub fn text_of(&self, column: &Option<Column>) -> String {
        self.find(column).map_or_else(|| "NULL::text".into(), |column| self.text(&column.name))
    }

    /// SQL for a row's topic before `template::rewritten` is applied. It is NULL if any of its
    /// columns is NULL.
    pub fn topic(&self) -> String {
        let parts = self.outbox.topic.iter().map(|part| match part {
            TopicPart::Text(text) => format!("{}::text", escape_literal(text)),
            TopicPart::Column(name) => self.text(name),
        });
        format!("({})", parts.collect::<Vec<_>>().join(" || "))
    }

    /// A SQL condition that is true for the rows that become tombstones.
    pub fn is_tombstone(&self) -> String {
        let Some(payload) = self.find(&self.outbox.columns.payload) else { return "true".into() };
        let column = self.sql(&payload.name);
        let is_blank = match self.outbox.tombstone_on_empty {
            true => format!(r"{column}::text ~ E'^[\\x01-\\x20]*$'"),
            false => "false".into(),
        };
        format!(
            "CASE WHEN {column} IS NULL THEN {} ELSE {is_blank} END",
            self.plan.null_is_tombstone()
        )
    }

    /// An ORDER BY list that puts the oldest rows first, as far as the table's columns show.
    pub fn order(&self) -> String {
        let columns = self.relation.ordering(
            self.outbox.columns.created_at.as_ref().map(|column| column.name.as_str()),
            self.outbox.columns.id.as_ref().map(|column| column.name.as_str()),
        );
        let columns: String = columns.map(|name| self.sql(name) + ", ").collect();
        format!("{columns}{ROW}.tableoid, {ROW}.ctid")
    }

    /// A SQL condition that is true for the rows that existed at `cutoff`. `next_xid` is the
    /// server's next transaction id.
    pub fn precedes(&self, cutoff: Option<Cutoff>, next_xid: u64) -> String {
        let Some(Cutoff { xid, time_ms }) = cutoff else { return "false".into() };
        let is_comparable =
            |xid: &u64| next_xid.checked_sub(*xid).is_some_and(|age| age < COMPARABLE_XIDS);
        match (xid.filter(is_comparable), &self.created_at) {
            (Some(xid), _) => format!("({})", written_before(ROW, xid as u32)),
            (None, Some(time_column)) => {
                format!("({} < {}) IS TRUE", time_column.sql, time_column.literal(time_ms))
            }
            (None, None) => "false".into(),
        }
    }

    /// Adds the likely cause to a query's failure, if the query had to find members in JSON.
    pub fn explain(&self, fault: Fault) -> Fault {
        let columns = &self.outbox.columns;
        let member =
            columns.derived.iter().find(|it| matches!(it.from, DerivedFrom::Member { .. }));
        let Some(member) = member.filter(|_| fault.is_data_exception()) else { return fault };
        let (table, column) = (self.name(), columns.source_of(&member.name));
        fault
            .why(format!("A row of {table} has JSON that PostgreSQL cannot read, in {column} or another column with members."))
            .fix("correct or delete that row; `postrider dlq list --kind invalid-json` may show which it is")
    }

    /// Fails unless an id column is configured. Without one, a row cannot be matched to its record.
    pub fn require_id(&self, command: &str) -> Result<(), Fault> {
        if self.outbox.columns.id.is_some() {
            return Ok(());
        }
        Err(Fault::config(format!("{command} needs an id column, and {} has none", self.name()))
            .why("With outbox.columns.id = false, an id comes from the WAL, and cannot be derived from a row.")
            .fix("name a column in outbox.columns.id"))
    }

    pub fn require_created_at(&self, user: &str) -> Result<&TimeColumn, Fault> {
        self.created_at.as_ref().ok_or_else(|| {
            Fault::config(format!("{user} needs to know when the rows of {} were written", self.name()))
                .fix("name a timestamptz, timestamp, date or bigint (milliseconds) column in outbox.columns.created_at")
        })
    }
}

/// SQL for a derived value's text. Base64 is not decoded. `None` if the table lacks its column.
fn derived_sql(from: &DerivedFrom, relation: &Relation, version: i32) -> Option<String> {
    let (column, paths, decode) = match from {
        DerivedFrom::Schema => {
            return Some(format!("{}::text", escape_literal(&relation.table.schema)));
        }
        DerivedFrom::Table => {
            return Some(format!("{}::text", escape_literal(&relation.table.name)));
        }
        DerivedFrom::Member { column, paths, decode } => (column, paths, decode),
    };
    let column = relation.columns.iter().find(|it| it.name == *column)?;
    let document = document_sql(column, version);
    let member = |path: &Vec<String>| {
        let path = format!(
            "ARRAY[{}]",
            Vec::from_iter(path.iter().map(|name| escape_literal(name))).join(", ")
        );
        match decode {
            Decode::Json => format!("nullif(({document} #> {path})::text, 'null')"),
            Decode::Text | Decode::Base64 => format!("{document} #>> {path}"),
        }
    };
    Some(format!("coalesce({})", Vec::from_iter(paths.iter().map(member)).join(", ")))
}

/// SQL for a column as JSON. It is NULL where the column is not JSON, as far as SQL can tell that
/// without an error: before version 16, only by its outer brackets.
fn document_sql(column: &RelationColumn, version: i32) -> String {
    let own = format!("{ROW}.{}", escape_identifier(&column.name));
    let (text, outline) = match Type::from_oid(column.type_oid) {
        Some(Type::JSONB) => return own,
        Some(Type::BYTEA) => {
            (format!("convert_from({own}, 'UTF8')"), format!("encode({own}, 'escape')"))
        }
        _ => (format!("{own}::text"), format!("{own}::text")),
    };
    // The operators of `json` fail on a zero character anywhere in the document.
    let [zero, unescaped_zero, replacement] =
        [r"\u0000", r"(?<!\\)((?:\\\\)*)\\u0000", r"\1\\ufffd"].map(escape_literal);
    let json = format!(
        "(CASE WHEN strpos({text}, {zero}) = 0 THEN {text}
          ELSE regexp_replace({text}, {unescaped_zero}, {replacement}, 'g') END)::json"
    );
    let trimmed = format!(r"btrim({outline}, E' \t\r\n')");
    let has_brackets = format!("left({trimmed}, 1) || right({trimmed}, 1) IN ('{{}}', '[]')");
    match version {
        _ if column.is_json() => json,
        IS_JSON_SINCE_VERSION.. => {
            format!("CASE WHEN {has_brackets} THEN CASE WHEN {text} IS JSON THEN {json} END END")
        }
        _ => format!("CASE WHEN {has_brackets} THEN {json} END"),
    }
}
