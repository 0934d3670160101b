//! Starts the relay again whenever the outboxes' patterns match other tables.

use std::time::Duration;

use tokio::sync::watch::{self, Receiver};

use crate::catalog::MatchedOutboxes;
use crate::config::Config;
use crate::model::{Fault, FaultKind, TableName};
use crate::postgres::Database;
use crate::postgres::connect::Connector;
use crate::telemetry::{State, Status};

const POLL: Duration = Duration::from_secs(2);

/// Runs `relay` with the matched outboxes until `stop` turns true.
pub async fn follow_patterns(
    config: &Config,
    status: &Status,
    mut stop: Receiver<bool>,
    relay: impl AsyncFn(&Config, Receiver<bool>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let connector = Connector::new(&config.postgres, &config.name)?;
    let mut watcher = Watcher { config, connector, warnings: Vec::new() };
    let mut matched = loop {
        match watcher.find(&[]).await {
            Ok(matched) => break matched,
            Err(fault) if fault.kind == FaultKind::Wait => {
                status.enter(State::Waiting, Some(&fault))
            }
            Err(fault) => return Err(fault),
        }
        if tokio::time::timeout(POLL, stop.wait_for(|stop| *stop)).await.is_ok() {
            return Ok(());
        }
    };
    loop {
        tracing::info!("tables that outbox.table matches: {}", matched.outboxes.len());
        let (own, (end, ends)) = (config.with_outboxes(matched.outboxes), watch::channel(false));
        let mut relaying = std::pin::pin!(relay(&own, ends));
        let next = tokio::select! {
            outcome = &mut relaying => return outcome,
            _ = stop.wait_for(|stop| *stop) => None,
            next = watcher.next_change(&matched.identities) => Some(next),
        };
        end.send_replace(true);
        relaying.await?;
        let Some(next) = next else { return Ok(()) };
        matched = next;
    }
}

struct Watcher<'a> {
    config: &'a Config,
    connector: Connector,
    /// Those that have been logged.
    warnings: Vec<Fault>,
}

impl Watcher<'_> {
    /// Connects each time, so that it cannot delay a smart shutdown of PostgreSQL.
    async fn find(&mut self, known: &[(u32, TableName)]) -> Result<MatchedOutboxes, Fault> {
        let matched =
            MatchedOutboxes::find(self.config, &Database::connect(&self.connector).await?, known)
                .await?;
        self.warn(matched.warnings.clone());
        Ok(matched)
    }

    fn warn(&mut self, warnings: Vec<Fault>) {
        warnings
            .iter()
            .filter(|it| !self.warnings.contains(it))
            .for_each(|fault| tracing::warn!("{fault}"));
        self.warnings = warnings;
    }

    async fn next_change(&mut self, known: &[(u32, TableName)]) -> MatchedOutboxes {
        loop {
            tokio::time::sleep(POLL).await;
            match self.find(known).await {
                Ok(matched) if matched.identities != known => return matched,
                Err(fault) if fault.kind != FaultKind::Wait => self.warn(vec![fault]),
                // The relay itself reports an outage.
                _ => {}
            }
        }
    }
}
