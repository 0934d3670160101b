//! Read-only queries that find an existing outbox table and its columns.

use tokio_postgres::Row;

use crate::model::{Fault, TableName, printable};
use crate::postgres::{Database, Params};

pub struct Survey {
    pub database: String,
    pub has_logical_wal: bool,
    pub table: Option<Table>,
}

pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    /// The name in `pg_type`. For a domain, that of its base type.
    pub type_name: String,
    pub is_primary_key: bool,
}

/// Looks for `wanted`, or else for the only table with "outbox" in its name.
pub async fn take(database: &Database, wanted: Option<&TableName>) -> Result<Survey, Fault> {
    let about = "SELECT current_database()::text, current_setting('wal_level') = 'logical'";
    let about = query(database, about, &[]).await?;
    let tables = "SELECT c.oid, n.nspname::text, c.relname::text
                  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                  WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
                    AND CASE WHEN $1::text IS NULL
                             THEN c.relname ILIKE '%outbox%' AND NOT c.relispartition
                             ELSE n.nspname = $1 AND c.relname = $2::text END
                  ORDER BY 2, 3 LIMIT 20";
    let (schema, name) = (wanted.map(|table| &table.schema), wanted.map(|table| &table.name));
    let mut found: Vec<(u32, TableName)> = query(database, tables, &[&schema, &name])
        .await?
        .iter()
        .map(|row| (row.get(0), TableName { schema: row.get(1), name: row.get(2) }))
        .collect();
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(|(_, table)| table.to_string()).collect();
        let names = printable(&names.join(", "));
        return Err(Fault::config(format!("several tables could be the outbox: {names}"))
            .fix("choose one with --table"));
    }
    let table = match found.pop() {
        Some((oid, name)) => Some(Table { name, columns: columns(database, oid).await? }),
        None => None,
    };
    Ok(Survey { database: about[0].get(0), has_logical_wal: about[0].get(1), table })
}

/// Generated columns are left out, because the WAL's rows do not have them.
async fn columns(database: &Database, table: u32) -> Result<Vec<Column>, Fault> {
    let columns = "SELECT a.attname::text, coalesce(base.typname, t.typname)::text,
                          EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid
                                  AND contype = 'p' AND conkey = ARRAY[a.attnum])
                   FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
                   LEFT JOIN pg_type base ON base.oid = t.typbasetype
                   WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
                     AND a.attgenerated = ''
                   ORDER BY a.attnum";
    let column =
        |row: &Row| Column { name: row.get(0), type_name: row.get(1), is_primary_key: row.get(2) };
    Ok(query(database, columns, &[&table]).await?.iter().map(column).collect())
}

pub async fn has_rows(database: &Database, table: &TableName) -> Result<bool, Fault> {
    Ok(!query(database, &format!("SELECT FROM {} LIMIT 1", table.quoted()), &[]).await?.is_empty())
}

async fn query(database: &Database, text: &str, values: &Params<'_>) -> Result<Vec<Row>, Fault> {
    database.query("look at the database", text, values).await.map_err(|fault| {
        fault.fix("use a role that may read the outbox table, or leave --database out")
    })
}
