//! `postrider run`

use std::path::Path;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::config::Config;
use crate::maintain::outbox_patterns::follow_patterns;
use crate::maintain::stale_keys;
use crate::model::Fault;
use crate::monitor::Monitor;
use crate::relay::Relay;
use crate::servers::Servers;
use crate::{config, http, plan};

#[derive(clap::Args)]
pub struct Args {
    /// Exit with status 3 when blocked, instead of staying up until the cause is gone
    #[arg(long)]
    exit_on_blocked: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let stop = stop_on_signal()?;
    let config = config::load(config_file)?;
    tracing::info!("starting: Postrider {}, relay {}", env!("CARGO_PKG_VERSION"), config.name);
    for warning in config.outboxes.iter().filter_map(plan::tombstone_warning) {
        tracing::warn!("{warning}");
    }
    let monitor = Monitor::start(&config, http::serve)?;
    let relay = async {
        stale_keys::start_removing(&config, monitor.status.clone())?;
        let relay = async |config: &Config, stop| {
            let servers = Servers::for_relaying(config, monitor.status.clone())?;
            Relay::new(config, &servers, monitor.status.clone(), stop, args.exit_on_blocked)
                .run()
                .await
        };
        match config.outbox_patterns().next() {
            Some(_) => follow_patterns(&config, &monitor.status, stop, relay).await,
            None => relay(&config, stop).await,
        }
    };
    let outcome = relay.await;
    monitor.finish().await;
    outcome?;
    tracing::info!("stopped");
    Ok(())
}

fn stop_on_signal() -> Result<watch::Receiver<bool>, Fault> {
    let listen =
        |kind| signal(kind).map_err(|e| Fault::failed(format!("cannot handle signals: {e}")));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (sender, stop) = watch::channel(false);
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        sender.send_replace(true);
    });
    Ok(stop)
}
