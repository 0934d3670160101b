//! Asks the relay for a new snapshot of a table, and before it for the removal of surplus keys.

use std::time::{Duration, Instant};

use super::{Outcome, Resender};
use crate::config::Config;
use crate::inspect::{KafkaView, tables};
use crate::model::{CapturedTable, Checkpoint, Fault};
use crate::outbox::resends;
use crate::plan::TableRequest;
use crate::postgres::{SlotHealth, TableRows};

const CHECKPOINT_POLL: Duration = Duration::from_millis(250);
const REQUESTS_PER_STATEMENT: usize = 10_000;
const DOING: &str = "ask for a snapshot";

pub struct Request {
    pub table: String,
    pub before_snapshot: Vec<TableRequest>,
    pub has_snapshot: bool,
}

impl Request {
    pub fn snapshot(table: String) -> Request {
        Request { table, before_snapshot: Vec::new(), has_snapshot: true }
    }
}

pub struct TableResender<'a>(Resender<'a>);

impl<'a> TableResender<'a> {
    pub async fn connect(config: &'a Config) -> Result<TableResender<'a>, Fault> {
        Resender::without_outboxes(config).await.map(TableResender)
    }

    pub async fn check(&self) -> Result<(), Fault> {
        self.0.check().await
    }

    pub async fn select(&self, names: &[String]) -> Result<Vec<CapturedTable>, Fault> {
        tables::select(self.0.config, &self.0.database, names).await
    }

    pub async fn count(&self, tables: &[CapturedTable]) -> Result<i64, Fault> {
        let mut rows = 0;
        for table in tables {
            rows += TableRows::of(&self.0.database, table).count().await?;
        }
        Ok(rows)
    }

    pub async fn has_open_letters(&self, table: &str) -> Result<bool, Fault> {
        Ok(self.0.count_letters("outbox = $1", &[&table]).await? > 0)
    }

    /// Makes all requests in one transaction, and returns whether the relay has read them. Stops
    /// waiting after `timeout` without progress.
    pub async fn submit(&self, requests: &[Request], timeout: Duration) -> Result<bool, Fault> {
        let Resender { config, database, .. } = &self.0;
        self.0.prepare().await?;
        let table = resends::table(config).quoted();
        let statement = format!(
            "INSERT INTO {table} (relay, outbox, columns, binary_payload)
             SELECT $1, $2, request::json, false FROM unnest($3::text[]) request"
        );
        let asked = async {
            database.run(DOING, "BEGIN; SET LOCAL synchronous_commit = on").await?;
            for Request { table, before_snapshot, has_snapshot } in requests {
                let json = |it| serde_json::to_string(it).expect("a request has only text keys");
                let batches = before_snapshot
                    .chunks(REQUESTS_PER_STATEMENT)
                    .map(|it| Vec::from_iter(it.iter().map(json)));
                for rows in batches.chain(has_snapshot.then(|| vec!["{}".to_owned()])) {
                    database.query(DOING, &statement, &[&config.name, table, &rows]).await?;
                }
            }
            database.run(DOING, &format!("DELETE FROM {table}; COMMIT")).await
        };
        asked.await.map_err(|fault| self.0.with_grant_fix(fault))?;
        self.0.wait_for_relay(timeout).await
    }

    /// Like `submit`, and also waits for the snapshots. `rows` is only copied to the outcome.
    pub async fn send(
        &self,
        requests: &[Request],
        rows: i64,
        timeout: Duration,
    ) -> Result<Outcome, Fault> {
        let Resender { config, database, .. } = &self.0;
        let names: Vec<_> = requests.iter().map(|it| it.table.clone()).collect();
        // If Kafka cannot be read, the request is still made, but its progress cannot be followed.
        let kafka_result = KafkaView::with_checkpoint(config).await.inspect_err(|fault| {
            tracing::warn!("cannot tell whether the relay publishes these tables: {fault}");
        });
        let (kafka, checkpoint) = kafka_result.ok().unzip();
        let has =
            |name: &String| checkpoint.iter().flatten().any(|it| it.tables.contains_key(name));
        if let Some(name) = names.iter().find(|name| kafka.is_some() && !has(name)) {
            return Err(Fault::failed(format!("the relay has not started to capture {name} yet"))
                .why("Nothing was sent.")
                .fix("start it with this configuration"));
        }
        let mut suspended = checkpoint.iter().flatten().flat_map(Checkpoint::suspended_tables);
        if let Some(table) = suspended.find(|it| names.contains(&it.table)) {
            return Err(table.as_fault().why("Nothing was sent."));
        }
        let since: String = database.query_value(DOING, "SELECT now()::text", &[]).await?;
        let is_read =
            self.submit(requests, if kafka.is_some() { timeout } else { Duration::ZERO }).await?;
        let done = match &kafka {
            Some(kafka) if is_read => self.wait_for_snapshots(kafka, &names, timeout).await?,
            _ => false,
        };
        let condition =
            "event_type = 'read' AND outbox = ANY($1) AND stored_at >= $2::text::timestamptz";
        let dead_letters = self.0.count_letters(condition, &[&names, &since]).await?;
        Ok(Outcome { rows, done, dead_letters })
    }

    /// Waits for the snapshots, and returns whether they are complete. Snapshots of other tables
    /// may run first, and count as progress too.
    async fn wait_for_snapshots(
        &self,
        kafka: &KafkaView<'_>,
        names: &[String],
        timeout: Duration,
    ) -> Result<bool, Fault> {
        let Resender { config, database, .. } = &self.0;
        let (mut known, mut progress_at) = (None, Instant::now());
        while let Ok(Some(Checkpoint { tables, .. })) = kafka.settled_checkpoint().await {
            if names.iter().all(|name| tables.get(name).is_some_and(|it| it.snapshot.is_none())) {
                return Ok(true);
            }
            if known.as_ref() != Some(&tables) {
                (known, progress_at) = (Some(tables), Instant::now());
            }
            let slot = SlotHealth::find(database, &config.postgres.slot).await?;
            if progress_at.elapsed() >= timeout || slot.is_none() {
                break;
            }
            tokio::time::sleep(CHECKPOINT_POLL).await;
        }
        Ok(false)
    }
}
