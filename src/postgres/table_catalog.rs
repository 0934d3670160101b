//! Catalog queries about tables that could be captured. None of them locks a table, so a long ALTER
//! TABLE does not block them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Database;
use super::publication::SETTINGS;
use crate::model::{CurrentKey, Fault, Identity, KeyColumn, KeyInfo, TableName};

pub struct Entry {
    pub oid: u32,
    pub name: TableName,
    pub schema_oid: u32,
    pub is_partitioned: bool,
    pub is_partition: bool,
    pub writes_wal: bool,
    /// Whether it is partitioned or has child tables. Stays true for a while after the last child
    /// is dropped.
    pub has_had_children: bool,
    /// Whether our role owns it, and so may put it into a publication.
    pub is_ours: bool,
    /// The table that it is a partition of, or those that it inherits from.
    pub parents: Vec<u32>,
}

/// Lists all tables except system and temporary ones, or only `one` and its ancestors.
pub async fn entries(database: &Database, one: Option<u32>) -> Result<Vec<Entry>, Fault> {
    let scope = match one {
        Some(oid) => format!(
            "c.oid = ANY(ARRAY(WITH RECURSIVE line (oid) AS (
                 SELECT {oid}::oid UNION SELECT inhparent FROM pg_inherits JOIN line ON inhrelid = oid)
             SELECT oid FROM line))"
        ),
        None => "true".into(),
    };
    let statement = format!(
        "SELECT c.oid, n.nspname::text, c.relname::text, n.oid, c.relkind = 'p', c.relispartition,
                c.relkind <> 'f' AND c.relpersistence = 'p', c.relhassubclass OR c.relkind = 'p',
                pg_has_role(c.relowner, 'USAGE'),
                ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno)
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.oid IN (SELECT inhrelid FROM pg_inherits))
           AND c.relpersistence <> 't' AND n.nspname NOT IN ('pg_catalog', 'information_schema')
           AND {scope}"
    );
    let rows = database.query("list the tables", &statement, &[]).await?;
    let entry = |row: &tokio_postgres::Row| Entry {
        oid: row.get(0),
        name: TableName { schema: row.get(1), name: row.get(2) },
        schema_oid: row.get(3),
        is_partitioned: row.get(4),
        is_partition: row.get(5),
        writes_wal: row.get(6),
        has_had_children: row.get(7),
        is_ours: row.get(8),
        parents: row.get(9),
    };
    Ok(rows.iter().map(entry).collect())
}

#[derive(Default)]
pub struct Columns {
    /// By `attnum`.
    pub names: BTreeMap<i16, String>,
    /// Whether every column was altered after the table's creation, as DETACH and NO INHERIT do.
    pub may_have_been_child: bool,
}

/// Returns each table's columns. Omits tables that no longer exist.
pub async fn columns(database: &Database, oids: &[u32]) -> Result<HashMap<u32, Columns>, Fault> {
    let statement = "
        SELECT attrelid, array_agg(a.attnum ORDER BY a.attnum), array_agg(a.attname::text ORDER BY a.attnum),
               bool_and(a.attinhcount = 0 AND NOT a.xmin = first.xmin)
        FROM pg_attribute a JOIN pg_attribute first USING (attrelid)
        WHERE attrelid = ANY($1) AND first.attnum = -1 AND a.attnum > 0 AND NOT a.attisdropped
        GROUP BY attrelid";
    let rows = database.query("look up the tables' columns", statement, &[&oids]).await?;
    let columns = |row: &tokio_postgres::Row| {
        let (numbers, names): (Vec<i16>, Vec<String>) = (row.get(1), row.get(2));
        Columns { names: numbers.into_iter().zip(names).collect(), may_have_been_child: row.get(3) }
    };
    Ok(rows.iter().map(|row| (row.get(0), columns(row))).collect())
}

pub struct TableDetails {
    pub key_info: KeyInfo,
    pub primary_key: Vec<String>,
    pub current_key: CurrentKey,
    pub has_deferrable_key: bool,
    /// The number of each of the columns in `key_info`.
    pub numbers: Vec<i16>,
    pub last_column: i16,
    pub last_dropped_column: i16,
    /// The columns that gave the existing rows a value when they were added.
    pub filled_columns: Vec<String>,
    pub file: u32,
    /// The generated columns that the publication does not send.
    pub generated_columns: Vec<String>,
    /// The columns that our role may not SELECT.
    pub forbidden_columns: Vec<String>,
    /// Whether a policy could hide rows from our role.
    pub has_row_security: bool,
    /// A fingerprint of the key's columns, their types and their collations.
    pub key_mark: String,
    pub estimated_rows: u64,
}

// From PostgreSQL 18 a publication can send stored generated columns: those in a table's column
// list if it has one, or else all. `to_jsonb` reads what earlier versions lack.
const FACTS: &str = "
    WITH publication AS MATERIALIZED (
        SELECT oid, to_jsonb(p) ->> 'pubgencols' AS generated FROM pg_publication p WHERE pubname = $2::text),
    columns AS NOT MATERIALIZED (
        SELECT attrelid, attnum, attname::text AS name, attnotnull, atthasmissing,
               CASE attgenerated WHEN '' THEN false WHEN 's' THEN NOT coalesce(
                   (SELECT coalesce((SELECT nullif(to_jsonb(r) -> 'prattrs', 'null') @> to_jsonb(attnum)
                                     FROM pg_publication_rel r WHERE (prpubid, prrelid) = (p.oid, attrelid)),
                                    generated = 's')
                    FROM publication p WHERE generated IS NOT NULL), false) ELSE true END AS generated,
               concat_ws(':', attnum, atttypid, attcollation) AS mark
        FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped),
    keys AS NOT MATERIALIZED (
        SELECT i.*, i.xmin AS xid, k.names, k.not_null FROM pg_index i, LATERAL (
            SELECT array_agg(name ORDER BY place) AS names, bool_and(attnotnull) AS not_null
            FROM unnest(i.indkey::int2[]) WITH ORDINALITY AS parts (attnum, place)
            JOIN columns USING (attnum) WHERE attrelid = i.indrelid AND place <= i.indnkeyatts) k
        WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL)
    SELECT c.oid, c.relreplident = 'f', greatest(c.reltuples, 0)::int8,
           ARRAY(SELECT name FROM columns WHERE attrelid = c.oid AND NOT generated ORDER BY attnum),
           ARRAY(SELECT name FROM columns WHERE attrelid = c.oid AND generated),
           ARRAY(SELECT name FROM columns WHERE attrelid = c.oid AND NOT (
               has_column_privilege(c.oid, attnum, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE'))),
           (SELECT names FROM keys WHERE indrelid = c.oid AND indisprimary),
           (SELECT names FROM keys WHERE indrelid = c.oid AND indimmediate AND
               CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
           (SELECT names FROM keys WHERE indrelid = c.oid AND indimmediate AND not_null
               ORDER BY (SELECT relname FROM pg_class WHERE oid = indexrelid) LIMIT 1),
           ARRAY(SELECT mark FROM columns WHERE attrelid = c.oid AND NOT generated ORDER BY attnum),
           row_security_active(c.oid), c.relnatts, c.relfilenode,
           ARRAY(SELECT attnum FROM columns WHERE attrelid = c.oid AND NOT generated ORDER BY attnum),
           ARRAY(SELECT name FROM columns WHERE attrelid = c.oid AND atthasmissing),
           coalesce((SELECT max(attnum) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped), 0::int2),
           coalesce((SELECT xmin FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
                    (SELECT xid FROM keys WHERE indrelid = c.oid AND indimmediate AND not_null
                     ORDER BY (SELECT relname FROM pg_class WHERE oid = indexrelid) LIMIT 1), '0')::text::int8,
           EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate)
    FROM pg_class c WHERE c.oid = ANY($1)";

/// Returns each table's keys, columns and access restrictions. Omits tables that no longer exist.
pub async fn facts(
    database: &Database,
    oids: &[u32],
    publication: &str,
) -> Result<HashMap<u32, TableDetails>, Fault> {
    let rows = database.query("look up the tables' keys", FACTS, &[&oids, &publication]).await?;
    let facts = |row: &tokio_postgres::Row| {
        let [primary_key, index, unique] =
            [6, 7, 8].map(|at| row.get::<_, Option<Vec<String>>>(at));
        let (identity, key) = match index {
            // A delete carries only the replica identity, so the key must lie within it.
            Some(index) => {
                let carried = |key: &Vec<String>| key.iter().all(|column| index.contains(column));
                let key = primary_key.clone().filter(carried).unwrap_or_else(|| index.clone());
                (Identity::Columns(index), key)
            }
            None => {
                let identity = if row.get(1) { Identity::Full } else { Identity::Nothing };
                (identity, primary_key.clone().or(unique).unwrap_or_default())
            }
        };
        let (columns, marks): (Vec<String>, Vec<&str>) = (row.get(3), row.get(9));
        let mark = |name| Some(marks[columns.iter().position(|column| column == name)?]);
        let numbers: Vec<i16> = row.get(13);
        let key_column = |name: &String| {
            let index = columns.iter().position(|column| column == name)?;
            Some(KeyColumn(numbers[index], index, name.clone()))
        };
        let current_key = CurrentKey {
            columns: key.iter().filter_map(key_column).collect(),
            is_primary: primary_key.as_ref() == Some(&key),
            xid: row.get::<_, i64>(16) as u32,
        };
        TableDetails {
            key_mark: key.iter().filter_map(mark).collect::<Vec<_>>().join("."),
            has_row_security: row.get::<_, Option<bool>>(10) == Some(true),
            key_info: KeyInfo { columns, identity, key },
            primary_key: primary_key.unwrap_or_default(),
            current_key,
            has_deferrable_key: row.get(17),
            numbers,
            last_column: row.get(11),
            last_dropped_column: row.get(15),
            filled_columns: row.get(14),
            file: row.get(12),
            generated_columns: row.get(4),
            forbidden_columns: row.get(5),
            estimated_rows: row.get::<_, i64>(2).cast_unsigned(),
        }
    };
    Ok(rows.iter().map(|row| (row.get(0), facts(row))).collect())
}

#[derive(Default)]
pub struct Publication {
    /// A fingerprint that changes when the publication is recreated or its options are altered.
    pub mark: String,
    /// Its owner and its options, as they end a table's mark.
    pub settings: String,
    pub is_ours: bool,
    pub is_for_all_tables: bool,
    /// The values of the `publish` option.
    pub operations: Vec<String>,
    pub sends_by_root: bool,
    /// The `pg_publication_rel` entries, by table OID.
    pub listings: HashMap<u32, Listing>,
    /// The tables of its `EXCEPT` clause, from PostgreSQL 19.
    pub exceptions: HashSet<u32>,
    /// The OID of each schema published as a whole, mapped to its `pg_publication_namespace` OID.
    pub schemas: HashMap<u32, u32>,
}

pub struct Listing {
    pub oid: u32,
    pub is_filtered: bool,
    /// The columns that its row filter reads.
    pub filter_columns: Vec<String>,
    pub columns: Option<Vec<String>>,
}

/// Returns the publication, if it exists. `version` is the server's major version.
pub async fn publication(
    database: &Database,
    name: &str,
    version: i32,
) -> Result<Option<Publication>, Fault> {
    let doing = "look up the tables' publication";
    let statement = format!("
        SELECT oid, concat_ws('.', oid, xmin), puballtables, pubviaroot,
               array_remove(ARRAY[CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
                   CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END], NULL),
               {SETTINGS}, pg_has_role(pubowner, 'USAGE')
        FROM pg_publication p WHERE pubname = $1::text");
    let Some(row) = database.query(doing, &statement, &[&name]).await?.pop() else {
        return Ok(None);
    };
    let oid: u32 = row.get(0);
    // `to_jsonb` lets one query read columns that exist only in later versions.
    let statement = "
        SELECT prrelid, oid, to_jsonb(r) ->> 'prqual' IS NOT NULL,
               (SELECT array_agg(attname::text) FROM pg_attribute
                WHERE attrelid = prrelid AND to_jsonb(r) -> 'prattrs' @> to_jsonb(attnum)),
               to_jsonb(r) @> '{\"prexcept\": true}',
            ARRAY(SELECT attname::text FROM pg_attribute
                WHERE attrelid = prrelid AND to_jsonb(r) ->> 'prqual' ~ format(':varattno %s ', attnum))
        FROM pg_publication_rel r WHERE prpubid = $1";
    let rows = database.query(doing, statement, &[&oid]).await?;
    let (exceptions, listings): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.get(4));
    let listing = |row: &tokio_postgres::Row| {
        (
            row.get(0),
            Listing {
                oid: row.get(1),
                is_filtered: row.get(2),
                filter_columns: row.get(5),
                columns: row.get(3),
            },
        )
    };
    let statement = "SELECT pnnspid, oid FROM pg_publication_namespace WHERE pnpubid = $1";
    let schemas =
        if version >= 15 { database.query(doing, statement, &[&oid]).await? } else { Vec::new() };
    Ok(Some(Publication {
        mark: row.get(1),
        settings: row.get(5),
        is_ours: row.get(6),
        is_for_all_tables: row.get(2),
        sends_by_root: row.get(3),
        operations: row.get(4),
        listings: listings.into_iter().map(listing).collect(),
        exceptions: exceptions.iter().map(|row| row.get(0)).collect(),
        schemas: schemas.iter().map(|row| (row.get(0), row.get(1))).collect(),
    }))
}
