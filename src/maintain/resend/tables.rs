//! Asks the relay for a new snapshot of a table, and before it for the removal of surplus keys.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{Outcome, Resender};
use crate::config::Config;
use crate::inspect::{KafkaView, tables};
use crate::model::CapturedTable;
use crate::model::{Checkpoint, Fault};
use crate::outbox::resends;
use crate::plan::{REMOVAL_MEMBER, Removal};
use crate::postgres::SlotHealth;
use crate::postgres::TableRows;

const CHECKPOINT_POLL: Duration = Duration::from_millis(250);
const KEYS_PER_STATEMENT: usize = 5000;

pub struct Request {
    pub table: CapturedTable,
    /// The column values of each key to delete from the topic, unless it has a row by then.
    pub removals: Vec<Vec<String>>,
}

pub struct TableResender<'a>(Resender<'a>);

impl<'a> TableResender<'a> {
    pub async fn connect(config: &'a Config) -> Result<TableResender<'a>, Fault> {
        Resender::without_outboxes(config).await.map(TableResender)
    }

    pub async fn check(&self) -> Result<(), Fault> {
        self.0.check().await
    }

    pub async fn select(&self, names: &[String]) -> Result<Vec<Request>, Fault> {
        let captured = tables::select(self.0.config, &self.0.database, names).await?;
        Ok(captured.into_iter().map(|table| Request { table, removals: Vec::new() }).collect())
    }

    pub async fn count(&self, requests: &[Request]) -> Result<i64, Fault> {
        let mut rows = 0;
        for request in requests {
            rows += TableRows::of(&self.0.database, &request.table).count().await?;
        }
        Ok(rows)
    }

    /// Makes all requests in one transaction, then waits for the relay. Stops waiting after
    /// `timeout` without progress. `rows` is only copied to the outcome.
    pub async fn send(
        &self,
        requests: &[Request],
        rows: i64,
        timeout: Duration,
    ) -> Result<Outcome, Fault> {
        let Resender { config, database, .. } = &self.0;
        let names: Vec<_> = requests.iter().map(|it| it.table.name.to_string()).collect();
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
        self.0.prepare().await?;
        let doing = "ask for a snapshot";
        let since: String = database.query_value(doing, "SELECT now()::text", &[]).await?;
        let table = resends::table(config).quoted();
        let statement = format!(
            "INSERT INTO {table} (relay, outbox, columns, binary_payload)
             SELECT $1, $2, request::json, false FROM unnest($3::text[]) request"
        );
        let asked = async {
            database.run(doing, "BEGIN; SET LOCAL synchronous_commit = on").await?;
            for (request, name) in requests.iter().zip(&names) {
                let removals = request.removals.chunks(KEYS_PER_STATEMENT);
                let removals = removals.map(|keys| removal_rows(&request.table, keys));
                for rows in removals.chain([vec!["{}".to_owned()]]) {
                    database.query(doing, &statement, &[&config.name, name, &rows]).await?;
                }
            }
            database.run(doing, &format!("DELETE FROM {table}; COMMIT")).await
        };
        asked.await.map_err(|fault| self.0.with_grant_fix(fault))?;
        let done = match &kafka {
            Some(kafka) if self.0.wait_for_relay(timeout).await? => {
                self.wait_for_snapshots(kafka, &names, timeout).await?
            }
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

/// Returns two request rows for each key, a delete and a tombstone, since a row has one position.
fn removal_rows(table: &CapturedTable, keys: &[Vec<String>]) -> Vec<String> {
    let row = |values: &Vec<String>, is_tombstone| {
        let key = table.key_info.key.iter().cloned().zip(values.iter().cloned()).collect();
        json!({REMOVAL_MEMBER: Removal { key, is_tombstone }}).to_string()
    };
    keys.iter().flat_map(|values| [row(values, false), row(values, true)]).collect()
}
