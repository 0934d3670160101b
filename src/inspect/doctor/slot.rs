//! Checks the replication slot, and what makes it retain WAL.

use std::time::Duration;

use postgres_protocol::escape::escape_identifier;

use super::hosting::Hosting;
use super::postgres::Server;
use super::report::{Report, problem};
use crate::inspect::{size, wal_cost};
use crate::model::Fault;
use crate::postgres::replica::WAL_END;
use crate::postgres::{Pauses, SlotHealth, holder, slot};

/// A warning is given when the slot's safe WAL size falls below the limit divided by this.
const LOW_ROOM_DIVISOR: i64 = 4;
const USUAL_LIMIT_MEGABYTES: i64 = 51_200;

pub async fn check(
    server: &Server<'_>,
    long_transaction: Duration,
    report: &mut Report,
) -> Result<(), Fault> {
    let name = &server.config.postgres.slot;
    // Fails on a slot of another database or of another kind.
    report.require("slot", slot::find(server.database, name).await);
    let statement = format!(
        "SELECT setting::int8 * 1024 * 1024,
                (SELECT coalesce(max({WAL_END} - restart_lsn), 0)::int8 FROM pg_replication_slots)
         FROM pg_settings WHERE name = 'max_slot_wal_keep_size'"
    );
    let row = server.slot_server.query_one("read the server's settings", &statement, &[]).await?;
    let (limit, max_retained): (i64, i64) = (row.get(0), row.get(1));
    let set_limit = |megabytes: i64| match server.hosting {
        Hosting::Own => server.hosting.set("max_slot_wal_keep_size", &format!("{megabytes}MB")),
        managed => managed.set("max_slot_wal_keep_size", &format!("{megabytes} (megabytes)")),
    };
    let unlimited = (limit < 0).then(|| {
        problem("max_slot_wal_keep_size is not set, so a slot that nobody reads fills the disk")
            .why("With a limit the slot is lost instead, and so is any other slot of this server that falls as far behind, a standby's too. Allow for the WAL of your longest outage.")
            .fix(set_limit(safe_limit_megabytes(max_retained)))
    });
    report.warn("wal-limit", unlimited);
    if let Some(slot) = &server.slot {
        check_health(server, slot, report).await?;
        let low = slot.safe_bytes.filter(|room| *room < limit / LOW_ROOM_DIVISOR).map(|room| {
            problem(format!("slot {name} is lost after {} more of WAL", size(room))).fix(format!(
                "get the relay going, or raise the limit: {}",
                set_limit(2 * limit / (1 << 20))
            ))
        });
        report.warn("wal-limit", low);
    }
    check_idle_timeout(server, report).await?;
    check_transactions(server, long_transaction, report).await
}

/// Returns the `max_slot_wal_keep_size` to recommend. A limit below what a slot already retains
/// would invalidate that slot at PostgreSQL's next checkpoint.
fn safe_limit_megabytes(max_retained_bytes: i64) -> i64 {
    USUAL_LIMIT_MEGABYTES.max(2 * (max_retained_bytes >> 20))
}

/// From version 18, PostgreSQL can give up a slot that nobody reads for some time.
async fn check_idle_timeout(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    const SETTING: &str = "idle_replication_slot_timeout";
    let timeout = Some(server.setting(SETTING).await?).filter(|it| !["", "0"].contains(&&**it));
    let fault = timeout.map(|timeout| {
        problem(format!(
            "{SETTING} is {timeout}, so the slot is lost if the relay stops or blocks for longer"
        ))
        .fix(format!("unless no outage can last that long: {}", server.hosting.set(SETTING, "0")))
    });
    report.warn("wal-limit", fault);
    let neon = problem("Neon removes a slot that nobody has read for about 40 hours")
        .fix("alert on a relay that is stopped or blocked");
    report.warn("wal-limit", (server.hosting == Hosting::Neon).then_some(neon));
    Ok(())
}

async fn check_health(
    server: &Server<'_>,
    slot: &SlotHealth,
    report: &mut Report,
) -> Result<(), Fault> {
    let (name, database) = (&server.config.postgres.slot, server.database);
    if let Some(cause) = slot.invalidated {
        let fix = "run `postrider accept-gap`, then `postrider audit --repair`";
        report.error("slot", cause.fault(name).fix(fix));
        return Ok(());
    }
    if let Some(pause) = Pauses::of(server.config, database).find().await? {
        let cost = wal_cost(slot.retained_bytes.unwrap_or(0), slot.safe_bytes, None);
        report.warn("slot", pause.as_fault().why(cost));
        return Ok(());
    }
    if let Some(holder) = &slot.holder {
        report.warn("slot", holder::foreign(database, name, holder).await?);
    }
    let idle = slot.holder.is_none().then(|| {
        let retained = size(slot.retained_bytes.unwrap_or(0));
        problem(format!("nobody reads slot {name}, which keeps {retained} of WAL"))
            .fix("start the relay. If it is retired, `postrider teardown` removes it, with its unpublished events and dead letters")
    });
    report.warn("slot", idle);
    Ok(())
}

async fn check_transactions(
    server: &Server<'_>,
    long: Duration,
    report: &mut Report,
) -> Result<(), Fault> {
    // The start time of another role's transaction can be hidden. Its XID age is used then.
    let statement = "
        SELECT * FROM (
            SELECT 'server process ' || pid, format('SELECT pg_terminate_backend(%s);', pid),
                   extract(epoch FROM now() - xact_start)::int8 AS seconds, age(backend_xid) AS age, false
            FROM pg_stat_activity WHERE backend_xid IS NOT NULL
            UNION ALL
            SELECT format('prepared transaction %L', gid), format('ROLLBACK PREPARED %L;', gid),
                   extract(epoch FROM now() - prepared)::int8, age(transaction), true
            FROM pg_prepared_xacts) open
        WHERE coalesce(seconds >= $1, age > 1000000) ORDER BY age DESC LIMIT 5";
    let rows = server
        .database
        .query("look for long transactions", statement, &[&(long.as_secs() as i64)])
        .await?;
    report.warn("long-transactions", None);
    for row in rows {
        let (who, end): (&str, &str) = (row.get(0), row.get(1));
        let age = match row.get::<_, Option<i64>>(2) {
            Some(seconds) => {
                humantime::format_duration(Duration::from_secs(seconds.max(0).cast_unsigned()))
                    .to_string()
            }
            None => format!("{} other transactions", row.get::<_, i32>(3)),
        };
        let unless = match row.get(4) {
            true => {
                "Its coordinator may have committed it elsewhere, so ask that first. A rollback"
            }
            false => "Ending it",
        };
        let fault = problem(format!("{who} has had a writing transaction open for {age}"))
            .why("The slot keeps all WAL since its start, and a new slot waits for its end.")
            .fix(format!("have its owner finish it. {unless} loses its writes: {end}"));
        report.warn("long-transactions", fault);
    }
    check_hidden_transactions(server, report).await
}

async fn check_hidden_transactions(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    let statement = "SELECT EXISTS (SELECT FROM pg_stat_activity
                     WHERE backend_xid IS NOT NULL AND query = '<insufficient privilege>')";
    let row = server.database.query_one("look for long transactions", statement, &[]).await?;
    let role = &server.role;
    let hidden = problem(format!("role {role} cannot see how old other roles' transactions are"))
        .why("One of them is writing, and may have been open for long.")
        .fix(format!(
            "run doctor as a role that may; or, if this one may read all sessions' statements: \
             GRANT pg_read_all_stats TO {};",
            escape_identifier(role)
        ));
    report.warn("long-transactions", row.get::<_, bool>(0).then_some(hidden));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_limit_is_above_what_any_slot_retains() {
        assert_eq!(safe_limit_megabytes(1 << 30), 50 << 10);
        assert_eq!(safe_limit_megabytes(80 << 30), 160 << 10);
    }
}
