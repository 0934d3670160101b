//! The `pause` and `resume` commands. They store the order, and wait until the relay has followed it.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::inspect::wal_cost;
use crate::model::Fault;
use crate::postgres::connect::Connector;
use crate::postgres::presence::{self, Process};
use crate::postgres::{Database, Pauses, SlotHealth};
use crate::telemetry::State;

const POLL: Duration = Duration::from_millis(100);
/// The WAL's growth is measured over at least this long.
const SAMPLING_TIME: Duration = Duration::from_secs(1);

pub struct Pauser<'a> {
    config: &'a Config,
    database: Database,
}

impl<'a> Pauser<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self, Fault> {
        let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
        Ok(Pauser { config, database })
    }

    async fn slot(&self) -> Result<Option<SlotHealth>, Fault> {
        SlotHealth::find(&self.database, &self.config.postgres.slot).await
    }

    /// Returns once nothing is published any more, with what the pause costs.
    pub async fn pause(
        &self,
        reason: Option<&str>,
        timeout: Duration,
    ) -> Result<Vec<String>, Fault> {
        let (Config { name, postgres, .. }, began) = (self.config, Instant::now());
        let Some(before) = self.slot().await? else {
            return Err(Fault::failed(format!(
                "replication slot {} does not exist",
                postgres.slot
            ))
            .why("There is nothing to pause.")
            .fix("check name, postgres.url and postgres.slot"));
        };
        Pauses::of(self.config, &self.database).add(reason).await?;
        let may_publish = |it: &Process| !it.is_in(&[State::Paused]);
        let after = loop {
            let (slot, processes) =
                (self.slot().await?, presence::list(&self.database, name).await?);
            let is_held = slot.as_ref().is_some_and(|slot| slot.holder.is_some());
            if !is_held && !processes.iter().any(may_publish) {
                tokio::time::sleep(SAMPLING_TIME.saturating_sub(began.elapsed())).await;
                break self.slot().await?.unwrap_or(before.clone());
            } else if began.elapsed() >= timeout {
                return Err(Fault::failed(format!("the pause is stored, and {name} has not stopped yet"))
                    .why("It first finishes publishing an outbox's existing rows. It never pauses if it is of a release without `pause`, or may not use postgres.schema.")
                    .fix("`postrider status` shows when it has"));
            }
            tokio::time::sleep(POLL).await;
        };
        let rate =
            after.flushed.0.saturating_sub(before.flushed.0) as f64 / began.elapsed().as_secs_f64();
        let mut costs =
            vec![wal_cost(after.retained_bytes.unwrap_or(0), after.safe_bytes, Some(rate))];
        let statement =
            "SELECT nullif(current_setting('idle_replication_slot_timeout', true), '0')";
        let idle: Option<String> =
            self.database.query_value("read the server's settings", statement, &[]).await?;
        costs.extend(idle.map(|it| {
            format!("The slot is also lost after idle_replication_slot_timeout, which is {it}.")
        }));
        Ok(costs)
    }

    /// Returns whether the relay was paused.
    pub async fn resume(&self) -> Result<bool, Fault> {
        Pauses::of(self.config, &self.database).remove().await
    }

    /// The leader, or after `timeout` the process that is closest to leading. `None` if none runs.
    pub async fn await_leader(&self, timeout: Duration) -> Result<Option<Process>, Fault> {
        use State::*;
        let deadline = Instant::now() + timeout;
        loop {
            let processes = presence::list(&self.database, &self.config.name).await?;
            let process = presence::leader(&processes).or(processes.first());
            if process.is_none_or(|it| it.is_in(&[Streaming, Snapshotting, Blocked]))
                || Instant::now() >= deadline
            {
                return Ok(process.cloned());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
