//! Checks that no process of a relay is running.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::model::Fault;
use crate::postgres::{Database, SlotHealth, presence};

const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Like `check_stopped`, with retries for a moment, since connections outlive their process.
pub async fn await_stop(config: &Config, database: &Database) -> Result<(), Fault> {
    let deadline = Instant::now() + DISCONNECT_TIMEOUT;
    loop {
        match check_stopped(config, database).await {
            Err(_) if Instant::now() < deadline => {
                tokio::time::sleep(DISCONNECT_TIMEOUT / 20).await
            }
            outcome => return outcome,
        }
    }
}

pub async fn check_stopped(config: &Config, database: &Database) -> Result<(), Fault> {
    let slot = &config.postgres.slot;
    let what =
        if let Some(holder) = SlotHealth::find(database, slot).await?.and_then(|it| it.holder) {
            format!(
                "slot {slot} is in use by \"{}\", server process {}",
                holder.application_name, holder.process_id
            )
        } else if let Some(process) = presence::list(database, &config.name).await?.first() {
            format!("a process of relay {} is running, and is {}", config.name, process.state)
        } else {
            return Ok(());
        };
    Err(Fault::failed(what)
        .fix("stop the relay and its standbys; `postrider status` shows where they run"))
}
