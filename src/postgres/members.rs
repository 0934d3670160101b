//! Reads the catalog state of partitions and children, to detect rows that a publication missed.

use std::collections::HashMap;

use super::Database;
use crate::model::{Fault, Member, MemberMark, TableName};

// `links` sums the xids that attached each table on the path from the root. `is_born` is true for a
// table created as a partition or child: an inherited column's `pg_attribute` row is then as old as
// that of `ctid`, whereas ATTACH and INHERIT update every inherited column's row. A table that the
// publication lists directly cannot be made unlogged, so its `relfilenode` is ignored. Only
// `pg_relation_size` takes a lock, and it is skipped when it would have to wait.
const MEMBERS: &str = "
    WITH RECURSIVE family (root, oid, links, is_born) AS (
        SELECT root, root, 0::int8, true FROM unnest($1::oid[]) root
        UNION
        SELECT root, inhrelid, (links + i.xmin::text::int8) % 4294967296, is_born AND EXISTS (
                   SELECT FROM pg_attribute a JOIN pg_attribute first USING (attrelid)
                   WHERE attrelid = inhrelid AND first.attnum = -1 AND a.attinhcount > 0
                     AND a.xmin = first.xmin AND a.cmin = first.cmin)
        FROM family JOIN pg_inherits i ON inhparent = family.oid WHERE NOT inhdetachpending),
    locked AS MATERIALIZED (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock')
    SELECT DISTINCT ON (root, c.oid) root, c.oid, nspname::text, relname::text, coalesce(r.oid, 0), links,
           CASE WHEN r.oid IS NULL THEN relfilenode ELSE 0 END,
           CASE WHEN r.oid IS NULL THEN reltoastrelid ELSE 0 END,
           CASE WHEN c.oid = root THEN true
                WHEN is_born AND relfilenode = c.oid AND (relispartition OR r.oid IS NULL) THEN true
                WHEN EXISTS (SELECT FROM locked WHERE relation = c.oid) THEN false
                ELSE coalesce(pg_relation_size(c.oid), 0) = 0 END,
           coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
                    AND NOT row_security_active(c.oid), false)
    FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_publication_rel r
        ON prrelid = c.oid AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = $2::text)
    WHERE relkind = 'r' AND relpersistence <> 't' AND (c.oid <> root OR r.oid IS NULL)
    ORDER BY root, c.oid, links";

/// For each of `tables`, returns the tables that store its rows, with their state in `publication`.
pub async fn of(
    database: &Database,
    tables: &[u32],
    publication: &str,
) -> Result<HashMap<u32, Vec<Member>>, Fault> {
    let mut members: HashMap<_, Vec<_>> = HashMap::new();
    for row in
        database.query("look up partitions and children", MEMBERS, &[&tables, &publication]).await?
    {
        members.entry(row.get(0)).or_default().push(Member {
            oid: row.get(1),
            name: TableName { schema: row.get(2), name: row.get(3) },
            mark: MemberMark(row.get(4), row.get::<_, i64>(5) as u32, row.get(6), row.get(7)),
            has_no_earlier_rows: row.get(8),
            is_readable: row.get(9),
        });
    }
    Ok(members)
}
