//! Queries about replication slots.

use postgres_protocol::escape::escape_literal;
use tokio_postgres::Row;

use super::Database;
use super::replica::{self, WAL_END};
use crate::model::{FAILOVER_SINCE_VERSION, Fault, Invalidation, Lsn, Slot};

/// Selects a slot's row by the name `$1`, with the columns that `of_row` reads and then `more`.
pub(super) fn select(more: &str) -> String {
    // Version 16 says only whether a slot was invalidated by a conflict.
    format!(
        "SELECT (coalesce(confirmed_flush_lsn, '0/0') - '0/0')::int8,
                (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                      ELSE pg_current_wal_insert_lsn() END - '0/0')::int8,
                (CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END - '0/0')::int8,
                ({WAL_END} - restart_lsn)::int8, safe_wal_size, wal_status IS NOT DISTINCT FROM 'lost',
                coalesce(to_jsonb(slot) ->> 'invalidation_reason',
                    CASE WHEN to_jsonb(slot) ->> 'conflicting' = 'true' AND restart_lsn IS NOT NULL THEN 'conflict' END),
                active_pid, {more}
         FROM pg_replication_slots slot WHERE slot_name = $1::text"
    )
}

pub(super) async fn of_row(
    primary: &Database,
    is_on_replica: bool,
    row: &Row,
) -> Result<Slot, Fault> {
    let lsn = |column| Lsn(row.get::<_, i64>(column).cast_unsigned());
    let (wal_end, flushed) = match row.get::<_, Option<i64>>(2) {
        Some(_) => (lsn(1), lsn(2)),
        None => replica::primary_wal(primary).await?,
    };
    Ok(Slot {
        confirmed: lsn(0),
        wal_end,
        flushed,
        replayed: is_on_replica.then(|| lsn(1)),
        retained_bytes: row.get::<_, Option<i64>>(3).map(|bytes| bytes.max(0).cast_unsigned()),
        safe_bytes: row.get(4),
        invalidated: Invalidation::of(row.get(5), row.get(6)),
        holder: row.get(7),
    })
}

/// Looks the slot up on the server that has it. So do the other functions here.
pub async fn find(primary: &Database, name: &str) -> Result<Option<Slot>, Fault> {
    let standby = replica::with_slot(primary).await?;
    let statement = select(
        "coalesce(plugin::text, 'physical') AS plugin, database::text, two_phase,
         database IS NOT DISTINCT FROM current_database() AS is_here",
    );
    let rows = standby.unwrap_or(primary).poll("look up the slot", &statement, &[&name]).await?;
    let Some(row) = rows.first() else { return Ok(None) };
    let plugin: &str = row.get("plugin");
    let problem = if plugin != "pgoutput" {
        Some(format!("is a {plugin} slot, not a pgoutput one"))
    } else if !row.get::<_, bool>("is_here") {
        Some(format!(
            "belongs to database {}",
            row.get::<_, Option<&str>>("database").unwrap_or("?")
        ))
    } else {
        row.get::<_, bool>("two_phase")
            .then(|| "sends transactions before they commit (two_phase)".to_owned())
    };
    if let Some(problem) = problem {
        return Err(Fault::block(format!("replication slot {name} {problem}"))
            .fix("check the database in postgres.url. If another relay has this name, choose another; otherwise set postgres.slot"));
    }
    of_row(primary, standby.is_some(), row).await.map(Some)
}

/// SQL for the key of the leader's advisory lock.
fn lock_key(slot: &str) -> String {
    format!("hashtextextended({}, 0)", escape_literal(&format!("postrider slot {slot}")))
}

/// SQL that tries to take the leader's lock for the session.
pub(super) fn try_lock_sql(slot: &str) -> String {
    format!("SELECT pg_try_advisory_lock({})", lock_key(slot))
}

/// Whether any session has the leader's lock.
pub async fn is_locked(database: &Database, slot: &str) -> Result<bool, Fault> {
    let statement = format!(
        "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database ON oid = database
         WHERE locktype = 'advisory' AND datname = current_database() AND (classid::int8 << 32 | objid::int8) = {})",
        lock_key(slot)
    );
    database.query_value("check the slot's lock", &statement, &[]).await
}

/// Whether the primary's session with this backend PID still holds the leader's lock.
pub async fn is_locked_by(database: &Database, process_id: i32) -> Result<bool, Fault> {
    let statement = "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = $1)";
    Ok(database.query_one("check the slot's lock", statement, &[&process_id]).await?.get(0))
}

/// Whether the slot has decoded any transaction, according to statistics that a crash resets.
pub async fn has_been_read(database: &Database, name: &str) -> Result<bool, Fault> {
    let statement = "SELECT EXISTS (SELECT FROM pg_stat_replication_slots
                     WHERE slot_name = $1::text AND total_txns > 0)";
    replica::slot_server(database).await?.query_value("look up the slot", statement, &[&name]).await
}

/// The logical slots of this database, on the primary and on the replica.
pub async fn names(database: &Database) -> Result<Vec<String>, Fault> {
    let statement = "SELECT slot_name::text FROM pg_replication_slots
                     WHERE database = current_database() ORDER BY 1";
    let mut rows = Vec::new();
    for server in replica::servers(database).await? {
        rows.extend(server.query("list the slots", statement, &[]).await?);
    }
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Whether the walsender is busy rather than waiting on the client. It sends nothing while it
/// decodes a large transaction on other tables.
pub async fn walsender_is_busy(database: &Database, process_id: i32) -> Result<bool, Fault> {
    let statement = "SELECT EXISTS (SELECT FROM pg_stat_activity
                     WHERE pid = $1 AND wait_event_type IS DISTINCT FROM 'Client')";
    let server = replica::slot_server(database).await?;
    server.query_value("look at the walsender", statement, &[&process_id]).await
}

/// Whether a new slot is made for failover, which a replica's cannot be.
pub async fn is_for_failover(primary: &Database) -> Result<bool, Fault> {
    Ok(super::catalog::check_server(primary).await? >= FAILOVER_SINCE_VERSION
        && replica::with_slot(primary).await?.is_none())
}

/// The SQL that creates the slot, for an administrator to run.
pub fn create_sql(name: &str, failover: bool) -> String {
    let options = if failover { ", failover => true" } else { "" };
    format!(
        "SELECT pg_create_logical_replication_slot({}, 'pgoutput'{options});",
        escape_literal(name)
    )
}
