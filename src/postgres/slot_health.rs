//! A slot's lag, its retained WAL, and the process that holds it.

use super::Database;
use crate::model::{Fault, Lsn};

#[derive(Clone, Debug)]
pub struct SlotHealth {
    pub confirmed: Lsn,
    /// The WAL flush position, which is as far as a slot can be read.
    pub flushed: Lsn,
    /// `None` once the slot is lost.
    pub retained_bytes: Option<u64>,
    /// How much more WAL can be written before the slot is lost. `None` if there is no limit.
    pub safe_bytes: Option<i64>,
    /// `reserved`, `extended`, `unreserved` or `lost`.
    pub wal_status: String,
    /// The slot has passed every transaction older than this one.
    pub oldest_needed_xid: Option<u32>,
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub process_id: i32,
    pub application_name: String,
    /// Hidden from other roles, and absent on a Unix socket.
    pub address: Option<String>,
}

impl SlotHealth {
    pub async fn find(database: &Database, name: &str) -> Result<Option<SlotHealth>, Fault> {
        let statement = "
            SELECT (coalesce(confirmed_flush_lsn, '0/0') - '0/0')::int8,
                   (pg_current_wal_flush_lsn() - '0/0')::int8,
                   (pg_current_wal_lsn() - restart_lsn)::int8, safe_wal_size,
                   coalesce(wal_status, 'reserved'), catalog_xmin::text::int8,
                   active_pid, coalesce(application_name, ''), host(client_addr)
            FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
            WHERE slot_name = $1::text AND database = current_database()";
        let rows = database.query("look up the slot", statement, &[&name]).await?;
        Ok(rows.first().map(|row| SlotHealth {
            confirmed: Lsn(row.get::<_, i64>(0).cast_unsigned()),
            flushed: Lsn(row.get::<_, i64>(1).cast_unsigned()),
            retained_bytes: row.get::<_, Option<i64>>(2).map(|bytes| bytes.max(0).cast_unsigned()),
            safe_bytes: row.get(3),
            wal_status: row.get(4),
            oldest_needed_xid: row.get::<_, Option<i64>>(5).map(|xid| xid as u32),
            holder: row.get::<_, Option<i32>>(6).map(|process_id| Holder {
                process_id,
                application_name: row.get(7),
                address: row.get(8),
            }),
        }))
    }

    pub fn is_lost(&self) -> bool {
        self.wal_status == "lost"
    }

    pub fn lag_bytes(&self) -> u64 {
        self.flushed.0.saturating_sub(self.confirmed.0)
    }
}
