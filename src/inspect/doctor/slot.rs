//! The slot, and what makes it keep WAL.

use std::time::Duration;

use super::hosting::Hosting;
use super::postgres::Server;
use super::{Report, problem, size};
use crate::model::Fault;
use crate::postgres::{SlotHealth, slot};

/// Less room than this part of the limit is a warning.
const LOW_ROOM_DIVISOR: i64 = 4;

pub async fn check(
    server: &Server<'_>,
    long_transaction: Duration,
    report: &mut Report,
) -> Result<(), Fault> {
    let name = &server.config.postgres.slot;
    report.require("slot", slot::find(server.database, name).await);
    let statement =
        "SELECT setting::int8 * 1024 * 1024 FROM pg_settings WHERE name = 'max_slot_wal_keep_size'";
    let limit: i64 =
        server.database.query_one("read the server's settings", statement, &[]).await?.get(0);
    let set_limit = |megabytes: i64| match server.hosting {
        Hosting::Own => server.hosting.set("max_slot_wal_keep_size", &format!("{megabytes}MB")),
        managed => managed.set("max_slot_wal_keep_size", &format!("{megabytes} (megabytes)")),
    };
    let unlimited = (limit < 0).then(|| {
        problem("max_slot_wal_keep_size is not set, so a slot that nobody reads fills the disk")
            .why("With a limit the slot is lost instead, so allow for the WAL of your longest outage.")
            .fix(set_limit(51_200))
    });
    report.warn("wal-limit", unlimited);
    if let Some(slot) = &server.slot {
        check_health(name, slot, report);
        let low = slot.safe_bytes.filter(|room| *room < limit / LOW_ROOM_DIVISOR).map(|room| {
            problem(format!("slot {name} is lost after {} more of WAL", size(room))).fix(format!(
                "get the relay going, or raise the limit: {}",
                set_limit(2 * limit / (1 << 20))
            ))
        });
        report.warn("wal-limit", low);
    }
    check_transactions(server, long_transaction, report).await
}

fn check_health(name: &str, slot: &SlotHealth, report: &mut Report) {
    if slot.is_lost() {
        let fault = problem(format!("replication slot {name} was invalidated"))
            .why(
                "PostgreSQL removed WAL that it needed. Events in that WAL are lost to the stream.",
            )
            .fix("run `postrider accept-gap`, then `postrider audit --repair`");
        return report.error("slot", fault);
    }
    let idle = slot.holder.is_none().then(|| {
        let retained = size(slot.retained_bytes.unwrap_or(0));
        problem(format!("nobody reads slot {name}, which keeps {retained} of WAL"))
            .fix("start the relay, or remove it with `postrider teardown`")
    });
    report.warn("slot", idle);
}

async fn check_transactions(
    server: &Server<'_>,
    long: Duration,
    report: &mut Report,
) -> Result<(), Fault> {
    // Another role's start time is hidden, and then only its age in transactions shows.
    let statement = "
        SELECT * FROM (
            SELECT 'server process ' || pid, format('SELECT pg_terminate_backend(%s);', pid),
                   extract(epoch FROM now() - xact_start)::int8 AS seconds, age(backend_xid) AS age
            FROM pg_stat_activity WHERE backend_xid IS NOT NULL
            UNION ALL
            SELECT format('prepared transaction %L', gid), format('ROLLBACK PREPARED %L;', gid),
                   extract(epoch FROM now() - prepared)::int8, age(transaction)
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
        let fault = problem(format!("{who} has had a writing transaction open for {age}"))
            .why("The slot keeps all WAL since its start, and a new slot waits for its end.")
            .fix(format!("have its owner finish it, or: {end}"));
        report.warn("long-transactions", fault);
    }
    Ok(())
}
