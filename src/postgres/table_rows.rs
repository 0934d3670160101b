//! Reads a table's rows in key order, in pgoutput's text form.

use futures_util::Stream;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::SimpleQueryRow;

use super::{Database, TextRows, row_filter};
use crate::model::{CapturedTable, Fault, Member, RowFilter, Side, TableSchema};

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
    async fn source(&self) -> Result<String, Fault> {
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
        let doing = format!("read the rows of {}", self.table.name);
        let statement = format!("SELECT EXISTS (SELECT FROM {})", self.source().await?);
        let has_rows: bool = self.database.query_one(&doing, &statement, &[]).await?.get(0);
        // `pg_class` is read as of the snapshot, while the functions see the current catalog.
        let statement = "
            WITH RECURSIVE family (oid) AS (
                SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid WHERE $3)
            SELECT bool_and(relkind <> 'r' OR relfilenode IS NOT DISTINCT FROM pg_relation_filenode(oid))
                   AND to_regclass($2)::oid = $1
            FROM family JOIN pg_class USING (oid)";
        let name = self.table.name.quoted();
        let has_members = self.table.is_partitioned || !self.table.children.is_empty();
        let row = self
            .database
            .query_one(&doing, statement, &[&self.table.oid, &name, &has_members])
            .await?;
        Ok((row.get::<_, Option<bool>>(0) == Some(true)).then_some(has_rows))
    }

    /// Streams the rows whose keys follow `after`. A column that is neither `wanted` nor in the key
    /// is returned as NULL, so that it needs no grant.
    pub async fn read(
        &self,
        table_schema: &TableSchema,
        wanted: impl Fn(&str) -> bool,
        after: &[(String, String)],
        limit: Option<usize>,
    ) -> Result<TextRows, Fault> {
        let (mut statement, key) = self.select(table_schema, wanted).await?;
        if !after.is_empty() {
            statement = self.with_key_condition(&statement, '>', after).await?;
        }
        if !key.is_empty() {
            statement += &format!(" ORDER BY {key}");
        }
        statement.extend(limit.map(|limit| format!(" LIMIT {limit}")));
        let doing = format!("read the rows of {}", self.table.name);
        self.database.stream(doing, &statement).await.map(TextRows::new)
    }

    /// Like [`Self::read`], for the row whose key has these `values`. With no values, streams every
    /// row, unordered.
    pub async fn find<F: Fn(&str) -> bool>(
        &self,
        table_schema: &TableSchema,
        wanted: F,
        values: &[String],
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<F>, Fault> {
        let (mut statement, _) = self.select(table_schema, wanted).await?;
        if !values.is_empty() {
            let key: Vec<_> =
                table_schema.key_names().cloned().zip(values.iter().cloned()).collect();
            statement = self.with_key_condition(&statement, '=', &key).await?;
        }
        // A row hidden by a policy must cause an error, not look absent, even outside a snapshot.
        let lock_timeout =
            if self.waits_for_locks { "" } else { "SET LOCAL lock_timeout = '1ms';" };
        let statement = format!("SET LOCAL row_security = off; {lock_timeout} {statement}");
        self.database.stream(format!("read the rows of {}", self.table.name), &statement).await
    }

    pub async fn count(&self) -> Result<i64, Fault> {
        let statement = format!("SELECT count(*) FROM {}", self.source().await?);
        let doing = format!("count the rows of {}", self.table.name);
        Ok(self.database.query_one(&doing, &statement, &[]).await?.get(0))
    }

    /// Returns a SELECT of all rows, and the list of key columns.
    async fn select(
        &self,
        table_schema: &TableSchema,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(String, String), Fault> {
        let column = |at: usize| format!("t.{}", escape_identifier(&table_schema.columns[at].name));
        let is_read =
            |at: &usize| table_schema.key.contains(at) || wanted(&table_schema.columns[*at].name);
        let columns: Vec<_> = (0..table_schema.columns.len())
            .map(|at| if is_read(&at) { column(at) } else { "NULL".into() })
            .collect();
        let key = table_schema.key.iter().copied().map(column).collect::<Vec<_>>().join(", ");
        Ok((format!("SELECT {} FROM {}", columns.join(", "), self.source().await?), key))
    }

    /// Adds a condition to `select` that compares each row's key with `key` by `operator`. It must
    /// agree with ORDER BY, so each type's schema is put on the search path: otherwise a `citext`
    /// compares as text. The path is set in the same message, because there may be no open
    /// transaction.
    async fn with_key_condition(
        &self,
        select: &str,
        operator: char,
        key: &[(String, String)],
    ) -> Result<String, Fault> {
        let statement = "
            WITH RECURSIVE chain AS (
                SELECT place, atttypid AS oid FROM unnest($2::text[]) WITH ORDINALITY AS key (name, place)
                JOIN pg_attribute ON attrelid = $1 AND attname = name
                UNION ALL
                SELECT place, typbasetype FROM chain JOIN pg_type USING (oid) WHERE typbasetype <> 0)
            SELECT format('%I.%I', nspname, typname), current_schemas(false)::text[],
                   CASE WHEN nspname <> ALL(current_schemas(true)) THEN nspname::text END,
                   has_schema_privilege(n.oid, 'USAGE')
            FROM chain JOIN pg_type USING (oid) JOIN pg_namespace n ON n.oid = typnamespace
            WHERE typbasetype = 0 ORDER BY place";
        let names: Vec<_> = key.iter().map(|(name, _)| name).collect();
        let types = self
            .database
            .query("look up a key's types", statement, &[&self.table.oid, &names])
            .await?;
        if types.iter().any(|row| !row.get::<_, bool>(3)) {
            return Ok(format!("{select} AND {}", compared_as_arrays(operator, key)));
        }
        let (columns, values): (Vec<_>, Vec<_>) = (key.iter().zip(&types))
            .map(|((name, value), row)| {
                let cast = |text: String| format!("{text}::{}", row.get::<_, &str>(0));
                (cast(format!("t.{}", escape_identifier(name))), cast(escape_literal(value)))
            })
            .unzip();
        let (columns, values) = (columns.join(", "), values.join(", "));
        let narrowed = format!("{select} AND ({columns}) {operator} ({values})");
        let off_path: Vec<&str> =
            types.iter().filter_map(|row| row.get::<_, Option<&str>>(2)).collect();
        if off_path.is_empty() {
            return Ok(narrowed);
        }
        let on_path: Vec<&str> = types[0].get(1);
        let path: Vec<_> = on_path.into_iter().chain(off_path).map(escape_identifier).collect();
        Ok(format!("SET LOCAL search_path = {}; {narrowed}", path.join(", ")))
    }
}

/// A condition on the key that names no type and none of its operators, for a role that may not use
/// their schema. Arrays compare as ORDER BY does, but no index finds the first match.
fn compared_as_arrays(operator: char, key: &[(String, String)]) -> String {
    let side = |value: &dyn Fn(&str) -> String| {
        let array = |(name, text): &(String, String)| {
            format!("ARRAY[coalesce({}, t.{})]", value(text), escape_identifier(name))
        };
        Vec::from_iter(key.iter().map(array)).join(", ")
    };
    format!("({}) {operator} ({})", side(&|_| "NULL".into()), side(&escape_literal))
}
