//! Applies `bad_events.keep_closed` while this process leads.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Config;
use crate::dead_letters::{removal, with_letters};
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::telemetry::Status;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(600);

pub async fn keep_purging(
    config: Config,
    keep: Duration,
    connector: Connector,
    status: Arc<Status>,
) {
    let mut last_fault = None;
    loop {
        while !status.is_leading() {
            tokio::time::sleep(MIN_INTERVAL).await;
        }
        let fault = purge(&config, keep, &connector).await.err();
        if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
            tracing::warn!("bad_events.keep_closed is held up: {fault}");
        }
        last_fault = fault;
        tokio::time::sleep((keep / 10).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
    }
}

async fn purge(config: &Config, keep: Duration, connector: &Connector) -> Result<(), Fault> {
    let removed =
        with_letters(config, connector, async |_, admin| removal::purge(admin, keep).await).await?;
    if let count @ 1.. = removed.replayed + removed.discarded {
        tracing::info!("removed {count} closed letters that are past bad_events.keep_closed");
    }
    Ok(())
}
