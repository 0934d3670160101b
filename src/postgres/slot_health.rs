//! A slot's lag, its retained WAL, and the process that holds it.

use super::{Database, replica, slot};
use crate::model::{Fault, Invalidation, Lsn, Slot};

#[derive(Clone, Debug)]
pub struct SlotHealth {
    pub confirmed: Lsn,
    /// The primary's flush position, which is as far as a slot can be read.
    pub flushed: Lsn,
    pub is_on_replica: bool,
    pub invalidated: Option<Invalidation>,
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
    pub async fn find(primary: &Database, name: &str) -> Result<Option<SlotHealth>, Fault> {
        let standby = replica::with_slot(primary).await?;
        let statement = slot::select(
            "coalesce(wal_status, 'reserved') AS wal_status, catalog_xmin::text::int8 AS oldest_xid,
             (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid) AS application,
             (SELECT host(client_addr) FROM pg_stat_activity WHERE pid = active_pid) AS address",
        ) + " AND database = current_database()";
        let rows =
            standby.unwrap_or(primary).query("look up the slot", &statement, &[&name]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let Slot { confirmed, flushed, invalidated, retained_bytes, safe_bytes, holder, .. } =
            slot::of_row(primary, standby.is_some(), row).await?;
        Ok(Some(SlotHealth {
            confirmed,
            flushed,
            is_on_replica: standby.is_some(),
            invalidated,
            retained_bytes,
            safe_bytes,
            wal_status: row.get("wal_status"),
            oldest_needed_xid: row.get::<_, Option<i64>>("oldest_xid").map(|xid| xid as u32),
            holder: holder.map(|process_id| Holder {
                process_id,
                application_name: row.get::<_, Option<String>>("application").unwrap_or_default(),
                address: row.get("address"),
            }),
        }))
    }

    pub fn is_lost(&self) -> bool {
        self.invalidated.is_some()
    }

    pub fn lag_bytes(&self) -> u64 {
        self.flushed.0.saturating_sub(self.confirmed.0)
    }
}
