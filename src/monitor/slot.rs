//! Polls the slot's lag and retained WAL. It runs in every state of the relay, since the disk fills
//! up when nothing is published.

use std::time::{Duration, Instant};

use crate::config::Postgres;
use crate::model::{Fault, Lsn};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, SlotHealth};
use crate::telemetry::{SlotUsage, Status, now_ms};

const INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3);
/// The connection is replaced after this long, so that it cannot block a smart shutdown.
const CONNECTION_LIFE: Duration = Duration::from_secs(15);
/// A warning is logged after this many consecutive failures while the relay itself is healthy.
const FAILURES_TO_LOG: u32 = 3;

pub async fn keep_reading(settings: &Postgres, connector: &Connector, status: &Status) {
    let mut failures = 0;
    loop {
        let Err(fault) = read_on_one_connection(settings, connector, status).await else {
            failures = 0;
            continue;
        };
        status.set_slot(None);
        failures = if status.facts().state.is_healthy() { failures + 1 } else { 0 };
        if failures == FAILURES_TO_LOG {
            tracing::warn!("the metrics lack the slot's lag and retained WAL: {fault}");
        }
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}

async fn read_on_one_connection(
    settings: &Postgres,
    connector: &Connector,
    status: &Status,
) -> Result<(), Fault> {
    let database = Database::connect(connector).await?.with_deadline(settings.timeout);
    let asked_ms = now_ms();
    let clock = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::int8";
    let theirs_ms = database.query_value("read the server's clock", clock, &[]).await?;
    status.set_clock_lead(clock_lead_ms(asked_ms, theirs_ms, now_ms()));

    let connected_at = Instant::now();
    while connected_at.elapsed() < CONNECTION_LIFE {
        let slot = SlotHealth::find(&database, &settings.slot).await?;
        // A slot that is being created has no position yet.
        let slot = slot.filter(|slot| slot.confirmed != Lsn::default());
        status.set_slot(slot.map(|slot| SlotUsage {
            lag_bytes: slot.lag_bytes(),
            retained_bytes: slot.retained_bytes.unwrap_or(0),
            safe_bytes: match slot.is_lost() {
                true => Some(0),
                false => slot.safe_bytes.map(|bytes| bytes.max(0).cast_unsigned()),
            },
        }));
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

/// Returns how far the server's clock is ahead of ours: the smallest offset that puts its reading
/// between the request and the reply.
fn clock_lead_ms(asked_ms: i64, theirs_ms: i64, answered_ms: i64) -> i64 {
    theirs_ms - theirs_ms.clamp(asked_ms, answered_ms.max(asked_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_trip_is_not_taken_for_a_difference_of_clocks() {
        assert_eq!(
            [40, 100, 130, 150, 900].map(|theirs| clock_lead_ms(100, theirs, 150)),
            [-60, 0, 0, 0, 750]
        );
    }
}
