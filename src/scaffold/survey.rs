//! Read-only queries about a database and its tables.

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Row;

use crate::model::{Fault, TableName};
use crate::postgres::Database;

pub struct Survey {
    pub database: String,
    pub has_logical_wal: bool,
    /// PostgreSQL's major version.
    pub version: i32,
    pub tables: Vec<Table>,
}

pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub is_partition: bool,
    /// The start of one row's `payload`. Only read where it tells two kinds of table apart.
    pub sample: Option<String>,
    pub has_rows: bool,
}

pub struct Column {
    pub name: String,
    /// The name in `pg_type`. For a domain, that of its base type.
    pub type_name: String,
    pub is_primary_key: bool,
}

impl Table {
    pub fn new(name: TableName, columns: Vec<Column>) -> Table {
        Table { name, columns, is_partition: false, sample: None, has_rows: false }
    }

    /// The column with this name under any naming convention, as `MessageId` or `message_id`.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let wanted = plain(name);
        self.columns.iter().find(|column| plain(&column.name) == wanted)
    }
}

/// A name in lower case, without separators.
pub fn plain(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

pub async fn take(database: &Database) -> Result<Survey, Fault> {
    let about = "SELECT current_database()::text, current_setting('wal_level') = 'logical',
                        current_setting('server_version_num')::int / 10000";
    let about = query(database, about).await?;
    // Generated columns are left out, because the WAL's rows do not have them.
    let tables = "SELECT n.nspname::text, c.relname::text, c.relispartition, columns.*
                  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
                      SELECT array_agg(a.attname::text ORDER BY a.attnum),
                          array_agg(coalesce(base.typname, t.typname)::text ORDER BY a.attnum),
                          array_agg(EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid
                              AND contype = 'p' AND conkey = ARRAY[a.attnum]) ORDER BY a.attnum)
                      FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
                      LEFT JOIN pg_type base ON base.oid = t.typbasetype
                      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                        AND a.attgenerated = '') columns
                  WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
                    AND n.nspname NOT IN ('pg_catalog', 'information_schema')
                  ORDER BY 1, 2";
    Ok(Survey {
        database: about[0].get(0),
        has_logical_wal: about[0].get(1),
        version: about[0].get(2),
        tables: query(database, tables).await?.iter().map(table).collect(),
    })
}

fn table(row: &Row) -> Table {
    let texts = |index| row.get::<_, Option<Vec<String>>>(index).unwrap_or_default();
    let keys = row.get::<_, Option<Vec<bool>>>(5).unwrap_or_default();
    let columns = (texts(3).into_iter().zip(texts(4)).zip(keys))
        .map(|((name, type_name), is_primary_key)| Column { name, type_name, is_primary_key });
    let name = TableName { schema: row.get(0), name: row.get(1) };
    Table { is_partition: row.get(2), ..Table::new(name, columns.collect()) }
}

/// Sets the table's `has_rows`, and its `sample` if that is wanted.
pub async fn read_first_row(
    database: &Database,
    table: &mut Table,
    wants_sample: bool,
) -> Result<(), Fault> {
    let sample = match table.column("payload").filter(|_| wants_sample) {
        Some(it) if it.type_name == "bytea" => {
            format!("encode({}, 'escape')", escape_identifier(&it.name))
        }
        Some(it) => escape_identifier(&it.name),
        None => "NULL".into(),
    };
    let statement =
        format!("SELECT left({sample}::text, 65536) FROM {} LIMIT 1", table.name.quoted());
    let row = query(database, &statement).await?.pop();
    (table.has_rows, table.sample) = (row.is_some(), row.and_then(|row| row.get(0)));
    Ok(())
}

async fn query(database: &Database, text: &str) -> Result<Vec<Row>, Fault> {
    database.query("look at the database", text, &[]).await.map_err(|fault| {
        fault.fix("use a role that may read the outbox table, or leave --database out")
    })
}
