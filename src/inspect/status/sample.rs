//! Each server's counters at one moment. Two samples give rates.

use std::time::Instant;

use serde::Serialize;

use crate::catalog::is_wanted;
use crate::config::Config;
use crate::dead_letters::DeadLetterQuery;
use crate::kafka::{Observer, OffsetRanges, PartitionsByTopic};
use crate::model::{Fault, Pause};
use crate::postgres::presence::{self, Process};
use crate::postgres::{Database, Pauses, SlotHealth, holder, table_catalog};

/// All rates are per second.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Rates {
    pub wal_bytes_in: Option<f64>,
    pub wal_bytes_out: Option<f64>,
    pub rows_in: Option<f64>,
    pub records_out: Option<f64>,
}

pub struct PostgresSample {
    at: Instant,
    /// An error if the slot is on a replica that cannot be reached.
    pub slot: Result<Option<SlotHealth>, Fault>,
    pub foreign_reader: Option<Fault>,
    pub pause: Option<Pause>,
    pub processes: Vec<Process>,
    /// The number of open dead letters, and how many of them are held.
    pub letters: Result<(i64, i64), Fault>,
    written_rows: i64,
}

impl PostgresSample {
    pub async fn take(config: &Config, database: &Database) -> Result<Self, Fault> {
        let tables: Vec<_> = config.table_outboxes().map(|outbox| outbox.table.quoted()).collect();
        let statement = "
            WITH RECURSIVE family AS (
                SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE ARRAY[n.nspname::text, c.relname::text] IN (SELECT parse_ident(unnest($1::text[])))
                UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
            SELECT coalesce(sum(pg_stat_get_tuples_inserted(oid)), 0)::int8 FROM family";
        let inserted: i64 =
            database.query_value("read the tables' statistics", statement, &[&tables]).await?;
        let slot = SlotHealth::find(database, &config.postgres.slot).await;
        Ok(PostgresSample {
            at: Instant::now(),
            foreign_reader: match &slot {
                Ok(Some(SlotHealth { holder: Some(it), .. })) => {
                    holder::foreign(database, &config.postgres.slot, it).await?
                }
                _ => None,
            },
            slot,
            pause: Pauses::of(config, database).find().await?,
            processes: presence::list(database, &config.name).await?,
            letters: DeadLetterQuery::count_open(database, config).await,
            written_rows: inserted + changed_rows(config, database).await?,
        })
    }

    pub fn found_slot(&self) -> Option<&SlotHealth> {
        self.slot.as_ref().ok()?.as_ref()
    }

    pub fn rates_since(&self, then: &PostgresSample) -> Rates {
        let rate = |count: u64| per_second(count, then.at, self.at);
        let slots = self.found_slot().zip(then.found_slot());
        Rates {
            wal_bytes_in: slots
                .and_then(|(now, then)| rate(now.flushed.0.checked_sub(then.flushed.0)?)),
            wal_bytes_out: slots
                .and_then(|(now, then)| rate(now.confirmed.0.checked_sub(then.confirmed.0)?)),
            rows_in: (self.written_rows - then.written_rows).try_into().ok().and_then(rate),
            records_out: None,
        }
    }
}

/// Returns the total of inserts, updates and deletes on the captured tables.
async fn changed_rows(config: &Config, database: &Database) -> Result<i64, Fault> {
    if config.tables.is_none() {
        return Ok(0);
    }
    let entries = table_catalog::entries(database, None).await?;
    let oids: Vec<_> =
        entries.iter().filter(|it| is_wanted(config, &it.name)).map(|it| it.oid).collect();
    let statement = "
        WITH RECURSIVE family (oid) AS (
            SELECT unnest($1::oid[])
            UNION SELECT c.oid FROM pg_inherits JOIN family ON inhparent = family.oid
                  JOIN pg_class c ON c.oid = inhrelid AND relispartition)
        SELECT coalesce(sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid)
                            + pg_stat_get_tuples_deleted(oid)), 0)::int8 FROM family";
    database.query_value("read the tables' statistics", statement, &[&oids]).await
}

pub struct KafkaSample {
    pub at: Instant,
    offset_ranges: OffsetRanges,
}

impl KafkaSample {
    pub async fn take(observer: &Observer, topics: &PartitionsByTopic) -> Result<Self, Fault> {
        Ok(KafkaSample { offset_ranges: observer.offset_ranges(topics).await?, at: Instant::now() })
    }

    pub fn records_per_second_since(&self, then: &KafkaSample) -> Option<f64> {
        let end = |sample: &KafkaSample| {
            sample.offset_ranges.values().flatten().map(|it| it.end).sum::<i64>()
        };
        per_second((end(self) - end(then)).try_into().ok()?, then.at, self.at)
    }
}

fn per_second(count: u64, from: Instant, to: Instant) -> Option<f64> {
    let seconds = to.duration_since(from).as_secs_f64();
    (seconds > 0.0).then(|| (count as f64 / seconds * 10.0).round() / 10.0)
}
