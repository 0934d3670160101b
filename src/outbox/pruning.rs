//! Removes outbox rows without blocking inserts. The caller decides which rows are removable.

use std::time::Instant;

use postgres_protocol::escape::escape_literal;

use super::{ROW, Table, TimeColumn};
use crate::model::Fault;
use crate::postgres::Database;

const BATCH_ROWS: usize = 1000;
/// Limits the rows found in one scan of the table, since their ctids are kept in memory.
pub const MAX_ROWS_PER_PASS: usize = 100_000;

pub struct Pruner<'a> {
    pub database: &'a Database,
    pub table: &'a Table<'a>,
    /// A SQL condition that is true for the rows that may be removed.
    pub removable: &'a str,
}

/// A partition whose range has ended, or one that an earlier attempt left half removed.
struct ExpiredPartition {
    name: String,
    is_attached: bool,
    is_detaching: bool,
}

impl Pruner<'_> {
    /// Deletes removable rows, and returns how many were found and how many deleted. Each batch is
    /// one transaction, followed by a pause as long as it took.
    pub async fn delete_rows(&self) -> Result<(usize, i64), Fault> {
        let Pruner { database, removable, .. } = self;
        let (doing, source) =
            (format!("remove old rows of {}", self.table.name()), self.table.source());
        let statement = format!(
            "SELECT tableoid, array_agg(ctid)::text, count(*) FROM (
                 SELECT *, row_number() OVER () / {BATCH_ROWS} AS batch FROM (
                     SELECT {ROW}.tableoid, {ROW}.ctid FROM {source} WHERE {removable}
                     LIMIT {MAX_ROWS_PER_PASS}) found) numbered
             GROUP BY batch, tableoid ORDER BY batch"
        );
        let (mut found, mut deleted) = (0, 0);
        for batch in database.query(&doing, &statement, &[]).await? {
            // A ctid may belong to another row by now, so the condition is checked again.
            let statement = format!(
                "WITH gone AS (DELETE FROM {source} WHERE {ROW}.tableoid = {} AND {ROW}.ctid = ANY({}::tid[])
                                 AND {removable} RETURNING 1)
                 SELECT count(*) FROM gone",
                batch.get::<_, u32>(0),
                escape_literal(batch.get(1))
            );
            let start = Instant::now();
            found += batch.get::<_, i64>(2) as usize;
            deleted += database.query_one(&doing, &statement, &[]).await?.get::<_, i64>(0);
            tokio::time::sleep(start.elapsed()).await;
        }
        Ok((found, deleted))
    }

    /// Drops the partitions that end by `cutoff_ms` and hold only removable rows. Returns their
    /// names.
    ///
    /// Dropping an attached partition would lock the whole table, so each is detached first. A
    /// comment on the partition lets a later call finish the work after a crash.
    pub async fn drop_partitions(
        &self,
        time_column: &TimeColumn,
        cutoff_ms: i64,
    ) -> Result<Vec<String>, Fault> {
        let (parent, mut dropped) = (self.table.outbox.table.quoted(), Vec::new());
        let mark = format!("postrider: past the retention of {parent}");
        for ExpiredPartition { name, is_attached, is_detaching } in
            self.expired(time_column, cutoff_ms, &mark).await?
        {
            let doing = format!("drop partition {name}");
            let detach = format!("ALTER TABLE {parent} DETACH PARTITION {name}");
            if is_detaching {
                self.database.run(&doing, &format!("{detach} FINALIZE")).await?;
            } else if is_attached && self.is_removable(&name).await? {
                let comment = format!("COMMENT ON TABLE {name} IS {}", escape_literal(&mark));
                self.database.run(&doing, &comment).await?;
                self.database.run(&doing, &format!("{detach} CONCURRENTLY")).await?;
            } else if is_attached {
                continue;
            }
            // A row may have been inserted before the detach. If so, the drop waits until that row
            // is removable too.
            if self.is_removable(&name).await? {
                self.database.run(&doing, &format!("DROP TABLE {name}")).await?;
                dropped.push(name);
            }
        }
        Ok(dropped)
    }

    async fn expired(
        &self,
        time_column: &TimeColumn,
        cutoff_ms: i64,
        mark: &str,
    ) -> Result<Vec<ExpiredPartition>, Fault> {
        let statement = r"
            SELECT format('%I.%I', n.nspname, c.relname), i.inhrelid IS NOT NULL, i.inhdetachpending IS TRUE,
                   substring(pg_get_expr(c.relpartbound, c.oid) FROM ' TO \(''?([^'')]*)''?\)$'),
                   d.objoid IS NOT NULL
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            LEFT JOIN pg_inherits i ON i.inhrelid = c.oid
            LEFT JOIN pg_description d
                ON (d.objoid, d.classoid, d.objsubid, d.description) = (c.oid, 'pg_class'::regclass, 0, $2)
            WHERE i.inhparent = $1 OR i.inhrelid IS NULL AND d.objoid IS NOT NULL
            ORDER BY 3 DESC, 1";
        let rows = self
            .database
            .query("list the partitions", statement, &[&self.table.relation.oid, &mark])
            .await?;
        let expired = rows.iter().filter_map(|row| {
            let expired = ExpiredPartition {
                name: row.get(0),
                is_attached: row.get(1),
                is_detaching: row.get(2),
            };
            let end_ms = row.get::<_, Option<&str>>(3).and_then(|end| time_column.read(end));
            // Only finish a detach that the relay began, which the table's comment shows.
            let is_ours = if expired.is_attached && !expired.is_detaching {
                end_ms? <= cutoff_ms
            } else {
                row.get(4)
            };
            is_ours.then_some(expired)
        });
        Ok(expired.collect())
    }

    async fn is_removable(&self, partition: &str) -> Result<bool, Fault> {
        let statement = format!(
            "SELECT NOT EXISTS (SELECT FROM {partition} {ROW} WHERE ({}) IS NOT TRUE)",
            self.removable
        );
        Ok(self
            .database
            .query_one(&format!("check partition {partition}"), &statement, &[])
            .await?
            .get(0))
    }
}

/// Whether retention can drop whole partitions. The role must own the table, which must be
/// range-partitioned by `time_column`. A default partition would rule out a concurrent detach. With
/// a foreign key, a drop would lock the key's other table, which every insert reads.
pub async fn can_drop_partitions(
    database: &Database,
    table: &Table<'_>,
    time_column: &TimeColumn,
) -> Result<bool, Fault> {
    let statement = "
        SELECT EXISTS (
            SELECT FROM pg_partitioned_table p JOIN pg_class c ON c.oid = partrelid
            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (partrelid, partattrs[0])
            WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1 AND partdefid = 0
              AND attname = $2::text AND pg_has_role(c.relowner, 'USAGE')
              AND NOT EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND partrelid IN (conrelid, confrelid)))";
    let row = database
        .query_one(
            "look at the table's partitions",
            statement,
            &[&table.relation.oid, &time_column.name],
        )
        .await?;
    Ok(row.get(0))
}
