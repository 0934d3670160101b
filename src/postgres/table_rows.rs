//! Reads a table's rows in key order, in pgoutput's text form.

use futures_util::Stream;
use futures_util::future::try_join;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::SimpleQueryRow;

use super::{Database, KeyOrder, Params, TextRows, row_filter};
use crate::model::{CapturedTable, Fault, KeyRange, Member, RowFilter, Side, TableSchema};

/// The rows that go to a table's topic, or only those stored in one partition or child.
pub struct TableRows<'a> {
    database: &'a Database,
    table: &'a CapturedTable,
    only: Option<&'a Member>,
    /// Otherwise `find` fails at once on a locked table.
    pub waits_for_locks: bool,
}

impl<'a> TableRows<'a> {
    pub fn of(database: &'a Database, table: &'a CapturedTable) -> Self {
        TableRows { database, table, only: None, waits_for_locks: true }
    }

    /// Narrows the rows to those of one `member`, unless that is `None`.
    pub fn of_member(self, member: Option<u32>) -> Self {
        TableRows { only: self.table.members.iter().find(|it| Some(it.oid) == member), ..self }
    }

    /// Returns the SQL that follows FROM, up to and including a WHERE clause.
    pub async fn source(&self) -> Result<String, Fault> {
        let filter = match &self.table.filter {
            None => return Ok(self.unfiltered()),
            Some(RowFilter::Configured(filter)) => Some(filter.clone()),
            Some(RowFilter::OfListing(listing)) => {
                row_filter::of_listing(self.database, *listing).await?
            }
        };
        let changed = || {
            Fault::wait(
                Side::Other,
                format!("the row filter of {} has just changed", self.table.name),
            )
        };
        Ok(format!(
            "{} AND {}",
            self.unfiltered(),
            row_filter::condition(&filter.ok_or_else(changed)?)
        ))
    }

    fn unfiltered(&self) -> String {
        let among = |oids: &[u32]| {
            let oids: Vec<_> = oids.iter().map(u32::to_string).collect();
            format!("{} t WHERE t.tableoid IN ({})", self.table.name.quoted(), oids.join(", "))
        };
        match self.only {
            // Read it directly. A query on the parent would scan the other members too.
            Some(member) if member.is_readable => {
                format!("ONLY {} t WHERE true", member.name.quoted())
            }
            Some(member) => among(&[member.oid]),
            None if self.table.is_partitioned => {
                format!("{} t WHERE true", self.table.name.quoted())
            }
            None if self.table.children.is_empty() => {
                format!("ONLY {} t WHERE true", self.table.name.quoted())
            }
            None => among(&[&[self.table.oid], &self.table.children[..]].concat()),
        }
    }

    /// Locks the table against rewrites until the transaction ends, and returns whether it has
    /// rows. Returns `None` if it was rewritten or replaced after the snapshot, which then sees no
    /// rows.
    pub async fn pin(&self) -> Result<Option<bool>, Fault> {
        self.pin_source(&self.source().await?).await
    }

    /// Like `pin`. Once the connection has run it, both queries are sent at the first poll.
    pub async fn pin_source(&self, source: &str) -> Result<Option<bool>, Fault> {
        let doing = format!("read the rows of {}", self.table.name);
        let exists = format!("SELECT EXISTS (SELECT FROM {source})");
        // `pg_class` is read as of the snapshot, while the functions see the current catalog.
        let statement = "
            WITH RECURSIVE family (oid) AS (
                SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid WHERE $3)
            SELECT bool_and(relkind <> 'r' OR relfilenode IS NOT DISTINCT FROM pg_relation_filenode(oid))
                   AND to_regclass($2)::oid = $1
            FROM family JOIN pg_class USING (oid)";
        let name = self.table.name.quoted();
        let has_members = self.table.is_partitioned || !self.table.children.is_empty();
        let params: &Params<'_> = &[&self.table.oid, &name, &has_members];
        let (locking, check) = (
            self.database.query(&doing, &exists, &[]),
            self.database.poll(&doing, statement, params),
        );
        let (has_rows, is_same) = try_join(locking, check).await?;
        Ok((is_same[0].get::<_, Option<bool>>(0) == Some(true)).then(|| has_rows[0].get(0)))
    }

    /// Streams the rows in the `range`. A column that is neither `wanted` nor in the key is
    /// returned as NULL, so that it needs no grant.
    pub async fn read(
        &self,
        table_schema: &TableSchema,
        wanted: impl Fn(&str) -> bool,
        range: (KeyRange<'_>, &KeyOrder),
    ) -> Result<TextRows, Fault> {
        self.read_source(&self.source().await?, table_schema, wanted, range).await
    }

    /// Like `read`. The query is sent at the first poll.
    pub async fn read_source(
        &self,
        source: &str,
        table_schema: &TableSchema,
        wanted: impl Fn(&str) -> bool,
        (KeyRange { after, through, limit }, order): (KeyRange<'_>, &KeyOrder),
    ) -> Result<TextRows, Fault> {
        let (columns, key) = columns(table_schema, wanted);
        let mut statement = order.settings.clone();
        // Each reader's range must come from the key's index, however large the planner thinks it is.
        if !through.is_empty() {
            statement += "SET LOCAL enable_sort = off;";
        }
        statement += &format!("SELECT {columns} FROM {source}");
        statement += &order.condition(">", after.iter());
        statement += &order.condition("<=", through.iter());
        if !key.is_empty() {
            statement += &format!(" ORDER BY {key}");
        }
        statement.extend(limit.map(|limit| format!(" LIMIT {limit}")));
        self.stream(&statement).await.map(TextRows::new)
    }

    /// Streams the key of each `nth` row, in order.
    pub async fn every_nth_key(
        &self,
        table_schema: &TableSchema,
        nth: usize,
    ) -> Result<TextRows, Fault> {
        let (source, (_, key)) = (self.source().await?, columns(table_schema, |_| false));
        let names =
            Vec::from_iter((0..table_schema.key.len()).map(|at| format!("k{at}"))).join(", ");
        let statement = format!(
            "SELECT {names} FROM (
                 SELECT row_number() OVER (ORDER BY {key} ROWS CURRENT ROW), {key} FROM {source}
             ) numbered (place, {names}) WHERE place % {nth} = 0 ORDER BY {names}"
        );
        self.stream(&statement).await.map(TextRows::new)
    }

    async fn stream(
        &self,
        statement: &str,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<>, Fault> {
        self.database.stream(format!("read the rows of {}", self.table.name), statement).await
    }

    /// Like [`Self::read`], for the row whose key has these `values`. With no values, streams every
    /// row, unordered.
    pub async fn find<F: Fn(&str) -> bool>(
        &self,
        table_schema: &TableSchema,
        wanted: F,
        values: &[String],
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<F>, Fault> {
        let order = match values.is_empty() {
            true => KeyOrder::default(),
            false => KeyOrder::of(self.database, self.table.oid, table_schema).await?,
        };
        let ((columns, _), source) = (columns(table_schema, wanted), self.source().await?);
        let (settings, condition) = (&order.settings, order.condition("=", values.iter()));
        let statement = format!("{settings} SELECT {columns} FROM {source}{condition}");
        // A row hidden by a policy must cause an error, not look absent, even outside a snapshot.
        let lock_timeout =
            if self.waits_for_locks { "" } else { "SET LOCAL lock_timeout = '1ms';" };
        let statement = format!("SET LOCAL row_security = off; {lock_timeout} {statement}");
        self.stream(&statement).await
    }

    pub async fn count(&self) -> Result<i64, Fault> {
        let statement = format!("SELECT count(*) FROM {}", self.source().await?);
        let doing = format!("count the rows of {}", self.table.name);
        Ok(self.database.query_one(&doing, &statement, &[]).await?.get(0))
    }
}

/// Returns the select list, and the list of key columns.
fn columns(table_schema: &TableSchema, wanted: impl Fn(&str) -> bool) -> (String, String) {
    let column = |at: usize| format!("t.{}", escape_identifier(&table_schema.columns[at].name));
    let is_read =
        |at: &usize| table_schema.key.contains(at) || wanted(&table_schema.columns[*at].name);
    let columns: Vec<_> = (0..table_schema.columns.len())
        .map(|at| if is_read(&at) { column(at) } else { "NULL".into() })
        .collect();
    (columns.join(", "), Vec::from_iter(table_schema.key.iter().copied().map(column)).join(", "))
}
