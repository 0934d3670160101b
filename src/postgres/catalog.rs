//! Catalog queries about the server and its tables.

use super::Database;
use crate::config::Outbox;
use crate::model::{FIRST_USER_OID, Fault, Relation, RelationColumn, TableName};

const OLDEST_VERSION: i32 = 14;
const NEWEST_VERSION: i32 = 18;

/// Returns a warning for a PostgreSQL version newer than those tested. Its publications may omit
/// rows in a way that the relay does not check for.
pub fn untested_version_warning(version: i32) -> Option<Fault> {
    (version > NEWEST_VERSION).then(|| {
        Fault::failed(format!("PostgreSQL {version} is newer than this release was tested with"))
            .why("A new feature of publications could leave rows out unnoticed.")
            .fix("upgrade the relay, and run `postrider audit` regularly until then")
    })
}

/// Checks the server's version, `wal_level` and encoding, and returns its major version.
pub async fn check_server(database: &Database) -> Result<i32, Fault> {
    let row = database
        .query_one(
            "read the server's settings",
            "SELECT current_setting('server_version_num')::int / 10000,
                    current_setting('wal_level'), current_setting('server_encoding')",
            &[],
        )
        .await?;
    let (version, wal_level, encoding): (i32, &str, &str) = (row.get(0), row.get(1), row.get(2));
    if version < OLDEST_VERSION {
        return Err(Fault::config(format!("the server is PostgreSQL {version}"))
            .fix(format!("upgrade it to {OLDEST_VERSION} or later")));
    }
    if wal_level != "logical" {
        return Err(Fault::block(format!("PostgreSQL's wal_level is {wal_level}"))
            .why("The WAL does not hold enough to read rows from.")
            .fix("ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL"));
    }
    if encoding == "SQL_ASCII" {
        return Err(Fault::config("the database's encoding is SQL_ASCII")
            .why("It takes any bytes as text, and one that is not UTF-8 would stop the stream.")
            .fix("use a database with a real encoding, such as UTF8"));
    }
    Ok(version)
}

/// The table as the stream would describe it now, without its generated columns.
pub async fn describe(database: &Database, table: &TableName) -> Result<Option<Relation>, Fault> {
    describe_with(database, table, &[]).await
}

/// Like `describe`, with those of the generated columns that are among the `published` ones.
pub async fn describe_with(
    database: &Database,
    table: &TableName,
    published: &[String],
) -> Result<Option<Relation>, Fault> {
    let rows = database
        .query(
            "look up a table",
            "SELECT c.oid, a.attname::text, a.atttypid, a.atttypmod
             FROM pg_class c
             JOIN pg_namespace n ON n.oid = c.relnamespace
             LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                 AND (a.attgenerated = '' OR a.attname = ANY($3::text[]))
             WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p')
             ORDER BY a.attnum",
            &[&table.schema, &table.name, &published],
        )
        .await?;
    let column = |row: &tokio_postgres::Row| {
        let column = RelationColumn::new(row.get::<_, Option<&str>>(1)?, row.get(2));
        Some(RelationColumn { type_modifier: row.get(3), ..column })
    };
    let columns = rows.iter().filter_map(column).collect();
    Ok(rows.first().map(|row| Relation::new(row.get(0), table.clone(), columns)))
}

/// What the relation with this name is, if it exists and is no table.
pub async fn other_kind(database: &Database, name: &TableName) -> Result<Option<String>, Fault> {
    let statement = "
        SELECT CASE relkind WHEN 'v' THEN 'a view' WHEN 'm' THEN 'a materialized view' WHEN 'f' THEN 'a foreign table'
                            WHEN 'S' THEN 'a sequence' WHEN 'c' THEN 'a type' ELSE 'an index' END
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1::text AND relname = $2::text AND relkind NOT IN ('r', 'p')";
    let rows = database.query("look up a table", statement, &[&name.schema, &name.name]).await?;
    Ok(rows.first().map(|row| row.get(0)))
}

/// Replaces each domain by its base type, which determines the text form of its values.
pub async fn resolve_domains(database: &Database, relation: &mut Relation) -> Result<(), Fault> {
    for column in relation.columns.iter_mut().filter(|column| column.type_oid >= FIRST_USER_OID) {
        let bases = database
            .query(
                "look up a column's type",
                "WITH RECURSIVE chain AS (
                     SELECT oid, typbasetype FROM pg_type WHERE oid = $1
                     UNION ALL
                     SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
                 SELECT oid FROM chain WHERE typbasetype = 0",
                &[&column.type_oid],
            )
            .await?;
        column.type_oid = bases.first().map_or(column.type_oid, |row| row.get(0));
    }
    Ok(())
}

/// Returns the table's current name, then its ancestors' names, by partitioning or inheritance.
pub async fn names_with_ancestors(database: &Database, oid: u32) -> Result<Vec<TableName>, Fault> {
    let rows = database
        .query(
            "look up a table's parents",
            "WITH RECURSIVE family AS (
                 SELECT $1::oid AS oid, 0 AS depth
                 UNION
                 SELECT inhparent, depth + 1 FROM pg_inherits JOIN family ON inhrelid = family.oid)
             SELECT n.nspname::text, c.relname::text
             FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
             ORDER BY depth",
            &[&oid],
        )
        .await?;
    Ok(rows.iter().map(|row| TableName { schema: row.get(0), name: row.get(1) }).collect())
}

/// Lists the database's user tables, for suggestions in error messages.
pub async fn table_names(database: &Database) -> Result<Vec<String>, Fault> {
    let rows = database
        .query(
            "list the tables",
            "SELECT schemaname || '.' || tablename FROM pg_tables
             WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 10000",
            &[],
        )
        .await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Counts rows up to `limit`, because the table may be huge.
pub async fn count_rows(database: &Database, outbox: &Outbox, limit: i64) -> Result<i64, Fault> {
    let (table, filter) = (&outbox.table, super::row_filter::clause(outbox.filter.as_ref()));
    let doing = format!("count the rows of {table}");
    let statement =
        format!("SELECT count(*) FROM (SELECT FROM {}{filter} LIMIT $1) rows", table.quoted());
    Ok(database.query_one(&doing, &statement, &[&limit]).await?.get(0))
}

pub async fn estimated_rows(database: &Database, oid: u32) -> Result<u64, Fault> {
    let statement = "
        SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), 0)::int8 FROM pg_class
        WHERE relkind = 'r' AND (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass)))";
    let rows: i64 = database.query_value("read a table's statistics", statement, &[&oid]).await?;
    Ok(rows.max(0).cast_unsigned())
}

pub async fn current_user(database: &Database) -> Result<String, Fault> {
    Ok(database.query_one("read the role's name", "SELECT current_user::text", &[]).await?.get(0))
}
