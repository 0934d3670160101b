//! Reports this process's state through PostgreSQL, so `postrider status` sees it from any host.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::Fault;
use crate::postgres::Database;
use crate::postgres::connect::Connector;
use crate::postgres::presence::{self, Details};
use crate::telemetry::Status;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const LAG_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Makes the server disconnect a frozen process, whose last state would otherwise stay visible.
const SET_IDLE_TIMEOUT: &str = "SET idle_session_timeout = '15s'";
/// Reconnects this often, so that the connection cannot delay a smart shutdown of PostgreSQL.
const CONNECTION_LIFE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(5);

pub async fn report_state(connector: Connector, relay: String, status: Arc<Status>) {
    loop {
        // Relaying does not depend on this task, and reports an outage itself.
        let Err(fault) = report_until_failure(&connector, &relay, &status).await;
        tracing::debug!("{fault}");
        tokio::time::sleep(RETRY).await;
    }
}

async fn report_until_failure(
    connector: &Connector,
    relay: &str,
    status: &Status,
) -> Result<Infallible, Fault> {
    let process = Details {
        host: whoami::hostname().ok(),
        pid: Some(std::process::id()),
        release: Some(env!("CARGO_PKG_VERSION").to_owned()),
        ..Details::default()
    };
    let mut earlier = None;
    loop {
        let database = Database::connect(connector).await?.with_deadline(HEARTBEAT);
        database.run("show the relay's state", SET_IDLE_TIMEOUT).await?;
        let connected_at = Instant::now();
        let (mut reported, mut reported_lag, mut reported_at) = (None, 0.0, connected_at);
        while connected_at.elapsed() < CONNECTION_LIFE {
            let (facts, now) = (status.facts(), Instant::now());
            let lag = facts.flow.oldest_unconfirmed(now).max(facts.flow.stalled_for(now));
            let (current, lag) = (status.state(), (lag.as_millis() / 100) as f64 / 10.0);
            let interval = if lag == reported_lag { HEARTBEAT } else { LAG_INTERVAL };
            if reported.as_ref() != Some(&current) || reported_at.elapsed() >= interval {
                let (state, fault) = &current;
                let details = Details {
                    lag_seconds: Some(lag),
                    reason: fault.as_ref().map(|it| Fault { fix: None, ..it.clone() }.to_string()),
                    fix: fault.as_ref().and_then(|fault| fault.fix.clone()),
                    ..process.clone()
                };
                presence::announce(&database, relay, state.name(), details).await?;
                (reported, reported_lag, reported_at) = (Some(current), lag, Instant::now());
                // Closes the old connection only now, so that a state is visible at all times.
                drop(earlier.take());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        earlier = Some(database);
    }
}
