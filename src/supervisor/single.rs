//! One relay on real servers, on the calling thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;

use super::{slot_mover, state_reporter};
use crate::config::Config;
use crate::maintain::outbox_patterns::follow_patterns;
use crate::maintain::{closed_letters, stale_keys};
use crate::model::Fault;
use crate::plan::tombstone_warning;
use crate::postgres::connect::Connector;
use crate::relay::Relay;
use crate::servers::Servers;
use crate::telemetry::{Status, Thread};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// The work that runs in every state of a relay, until this is dropped.
pub struct Background {
    _tasks: JoinSet<()>,
    _stale_keys: Option<Thread>,
}

impl Background {
    /// Call on the relay's thread, since the heartbeats show that this thread runs.
    pub fn start(config: &Config, status: &Arc<Status>) -> Result<Background, Fault> {
        for warning in config.outboxes.iter().filter_map(tombstone_warning) {
            tracing::warn!("{warning}");
        }
        let (mut tasks, connector) =
            (JoinSet::new(), Connector::new(&config.postgres, &config.name)?);
        tasks.spawn(send_heartbeats(status.clone()));
        if config.postgres.replica_url.is_some() {
            tasks.spawn(slot_mover::move_when_due(connector.clone(), status.clone()));
        }
        if let Some(keep) = config.bad_events.keep_closed {
            tasks.spawn(closed_letters::keep_purging(
                config.clone(),
                keep,
                connector.clone(),
                status.clone(),
            ));
        }
        tasks.spawn(state_reporter::report_state(connector, config.name.clone(), status.clone()));
        Ok(Background {
            _tasks: tasks,
            _stale_keys: stale_keys::start_removing(config, status.clone())?,
        })
    }
}

/// Relays until `stop` turns true. It fails as [`Relay::run`] does.
pub async fn run_relay(
    config: &Config,
    status: &Arc<Status>,
    stop: Receiver<bool>,
    exit_on_blocked: bool,
) -> Result<(), Fault> {
    let relay = async |config: &Config, stop| {
        let servers = Servers::for_relaying(config)?;
        Relay::new(config, &servers, status.clone(), stop, exit_on_blocked).run().await
    };
    match config.outbox_patterns().next() {
        Some(_) => follow_patterns(config, status, stop, relay).await,
        None => relay(config, stop).await,
    }
}

async fn send_heartbeats(status: Arc<Status>) {
    loop {
        status.heartbeat();
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
