//! Compares each captured table with the latest record of each key in its topic.
//!
//! The keys are processed in as many rounds as the memory limit requires. A round reads the topic
//! and the snapshot. If they differ, it reads the table's current rows, since a commit can reach
//! Kafka before a snapshot sees it. It then reads the topic again for the keys that have no row.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering;

use futures_util::TryStreamExt;
use serde::Serialize;

use super::scope::{Progress, Scope};
pub use super::surplus::KeyRemoval;
use super::surplus::{self, BATCH_KEYS};
use crate::config::Config;
use crate::inspect::tables::{
    self, Baseline, Fold, KeyIndex, KeyShard, KeyState, LatestRecord, Mark, Selected,
    TableComparison, cells,
};
use crate::inspect::{EventStatus, KafkaView, Unseen};
use crate::kafka::OffsetRange;
use crate::model::{Cell, Fault, Lsn, TableName};
use crate::plan::TablePlan;
use crate::postgres::Database;
use crate::postgres::TableRows;
use crate::postgres::connect::Connector;

pub const DEFAULT_MAX_KEYS: u32 = 3_500_000;
pub const FINDINGS: [EventStatus; 3] =
    [EventStatus::Missing, EventStatus::Stale, EventStatus::Surplus];

#[derive(Serialize)]
pub struct TableReport {
    pub table: String,
    pub topic: String,
    /// Why the table was not audited, or not completely.
    pub skipped: Option<String>,
    pub rows: u64,
    /// The number of keys with each status. Covers the table's rows and keys that only Kafka has.
    pub counts: BTreeMap<EventStatus, u64>,
    pub findings: Vec<Finding>,
    pub unreadable_keys: u64,
    pub records_read: u64,
    /// The first batch of the `removable` keys.
    #[serde(skip)]
    pub removals: Vec<KeyRemoval>,
    #[serde(skip)]
    pub removable: u64,
    /// Whether the relay had published all of the table, so that no difference is only pending.
    #[serde(skip)]
    pub is_settled: bool,
    /// The stale keys that the checkpoint had noted before the audit.
    #[serde(skip)]
    pub stale_keys_since: Option<Lsn>,
    /// Whether the audit is complete without the table, which was never published, or whose
    /// records do not identify its rows.
    #[serde(skip)]
    pub is_exempt: bool,
}

#[derive(Serialize)]
pub struct Finding {
    pub state: EventStatus,
    pub key: String,
}

impl TableReport {
    fn new(table: &TableName, topic: &str, is_exempt: bool) -> TableReport {
        TableReport {
            table: table.to_string(),
            topic: topic.into(),
            skipped: None,
            rows: 0,
            counts: FINDINGS.map(|status| (status, 0)).into(),
            findings: Vec::new(),
            unreadable_keys: 0,
            records_read: 0,
            removals: Vec::new(),
            removable: 0,
            is_settled: false,
            stale_keys_since: None,
            is_exempt,
        }
    }

    /// The checkpoint's note of stale keys, if it no longer holds once the removable keys are gone.
    pub fn resolved_stale_keys(&self) -> Option<Lsn> {
        let is_complete = self.skipped.is_none() && self.is_settled;
        self.stale_keys_since
            .filter(|_| is_complete && self.count(EventStatus::Surplus) == self.removable)
    }

    pub fn count(&self, status: EventStatus) -> u64 {
        self.counts.get(&status).copied().unwrap_or(0)
    }

    pub fn differences(&self) -> u64 {
        FINDINGS.map(|status| self.count(status)).iter().sum()
    }

    fn add(&mut self, state: EventStatus, key: &str, max_listed: usize) {
        *self.counts.entry(state).or_default() += 1;
        if FINDINGS.contains(&state) && self.findings.len() < max_listed {
            self.findings.push(Finding { state, key: key.to_owned() });
        }
    }
}

/// Audits the captured tables and adds to `reports`. Fails only on a wrong configuration or usage.
pub async fn audit(
    config: &Config,
    scope: &Scope,
    progress: &Progress,
    reports: &mut Vec<TableReport>,
    unseen: &mut Vec<Unseen>,
) -> Result<(), Fault> {
    let Some(settings) = &config.tables else { return Ok(()) };
    let outcome = async {
        let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
        let Selected { mut captured, mut troubled } =
            tables::select_with_troubled(config, &database, &scope.tables).await?;
        let topic = scope.selection.topic.as_ref();
        let is_chosen = |own: &String| topic.is_none_or(|topic| topic == own);
        captured.retain(|table| is_chosen(&table.topic));
        troubled.retain(|(_, topic, _)| is_chosen(topic));
        if !troubled.is_empty() {
            let published =
                KafkaView::with_checkpoint(config).await?.1.map(|it| it.tables).unwrap_or_default();
            for (table, topic, fault) in troubled {
                let is_exempt =
                    !settings.is_named(&table) && !published.contains_key(&table.to_string());
                reports.push(TableReport {
                    skipped: Some(fault.to_string()),
                    ..TableReport::new(&table, &topic, is_exempt)
                });
            }
        }
        if captured.is_empty() {
            return Ok(());
        }
        let baseline = Baseline::take(config, settings, database, &captured, scope.timeout).await?;
        for table in &captured {
            let is_exempt =
                TablePlan::for_table(settings, table.schema()).is_beyond_audit(settings);
            let mut own = TableReport::new(&table.name, &table.topic, is_exempt);
            let listed: usize = reports.iter().map(|it| it.findings.len()).sum();
            match baseline.compare_table(table).await? {
                Ok(comparison) => {
                    (own.is_settled, own.stale_keys_since) =
                        (comparison.is_settled(), comparison.stale_keys_since);
                    let (max_listed, report) = (scope.max_listed - listed, &mut own);
                    TableAuditor { config, scope, comparison, progress, max_listed, report }
                        .run()
                        .await?;
                }
                Err(obstacle) => own.skipped = Some(format!("it {obstacle}")),
            }
            reports.push(own);
        }
        Ok::<_, Fault>(())
    };
    if let Err(fault) = outcome.await {
        let failed = tables::as_unseen(fault)?;
        if unseen.iter().all(|known| known.part != failed.part) {
            unseen.push(failed);
        }
    }
    Ok(())
}

struct TableAuditor<'a> {
    config: &'a Config,
    scope: &'a Scope,
    comparison: TableComparison<'a>,
    progress: &'a Progress,
    max_listed: usize,
    report: &'a mut TableReport,
}

impl TableAuditor<'_> {
    async fn run(mut self) -> Result<(), Fault> {
        let snapshot = self.comparison.baseline.source_state.snapshot_connection();
        let mut shards = vec![KeyShard::default()];
        while let Some(shard) = shards.pop() {
            let offset_ranges = self.comparison.offset_ranges().await?;
            let Fold { mut key_index, records_read, .. } = self
                .comparison
                .fold(&offset_ranges, KeyIndex::new(shard, self.scope.max_keys))
                .await?;
            self.progress.records.fetch_add(records_read, Ordering::Relaxed);
            self.report.records_read += records_read;
            shards.append(&mut key_index.deferred);

            // Rolling back to the savepoint releases the table lock. If kept, the lock would block
            // an ALTER TABLE, and our other connection would queue behind that.
            snapshot.run("read the rows", "SAVEPOINT round").await?;
            let is_unchanged =
                TableRows::of(snapshot, self.comparison.table).pin().await?.is_some();
            if is_unchanged {
                self.compare(snapshot, &mut key_index).await?;
            }
            snapshot.run("read the rows", "ROLLBACK TO round; RELEASE round").await?;
            if !is_unchanged {
                self.report.skipped = Some("it was truncated or rewritten meanwhile".into());
                break;
            }
            key_index.keys.retain(|_, last| match last.mark {
                Mark::Unmatched => last.key_state != KeyState::Deleted && !last.is_recent,
                mark => mark != Mark::Counted,
            });
            if !key_index.keys.is_empty() {
                self.confirm(&mut key_index).await?;
            }
            if !key_index.keys.is_empty() {
                self.report_surplus(&offset_ranges, key_index).await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, status: EventStatus, cells: &[Cell<'_>]) {
        let key = self.comparison.row_encoder.plan.key_text(cells);
        self.report.add(status, &key, self.max_listed);
    }

    async fn compare(
        &mut self,
        snapshot: &Database,
        key_index: &mut KeyIndex,
    ) -> Result<(), Fault> {
        let row_encoder = self.comparison.row_encoder.clone();
        let mut rows = pin!(self.comparison.rows(snapshot).await?);
        while let Some(row) = rows.try_next().await? {
            let cells = cells(&row);
            let text = row_encoder.plan.key_text(&cells);
            let key = self.comparison.key_of(&cells);
            if !key_index.shard.has(key) {
                continue;
            }
            self.report.rows += 1;
            self.progress.rows.fetch_add(1, Ordering::Relaxed);
            let (json, last) = (row_encoder.row.json(&cells), key_index.keys.get(&key).copied());
            let status =
                self.comparison.row_status(&text, json.as_deref(), last.as_ref(), key_index);
            let mark = match status {
                EventStatus::Missing if last.is_some() || key_index.has_room() => Mark::Missing,
                EventStatus::Stale => Mark::Stale,
                _ => Mark::Counted,
            };
            if mark == Mark::Counted {
                self.add(status, &cells);
                key_index.keys.entry(key).and_modify(|last| last.mark = mark);
            } else {
                let key_state = self.key_state_of(json);
                key_index.keys.insert(
                    key,
                    LatestRecord { key_state, time_ms: 0, partition: 0, is_recent: false, mark },
                );
            }
        }
        Ok(())
    }

    fn key_state_of(&self, row: Option<String>) -> KeyState {
        let digest = row.and_then(|row| self.comparison.row_encoder.digest_row(&row, &[]));
        digest.map_or(KeyState::Unreadable, |digest| KeyState::Row { digest, mask: 0 })
    }

    /// Rechecks the differences against the table's current rows. Leaves in `key_index` only the
    /// keys that had no row and still have none.
    async fn confirm(&mut self, key_index: &mut KeyIndex) -> Result<(), Fault> {
        let row_encoder = self.comparison.row_encoder.clone();
        let mut rows =
            pin!(self.comparison.rows(&self.comparison.baseline.source_state.database).await?);
        while let Some(row) = rows.try_next().await? {
            let cells = cells(&row);
            let Some(then) = key_index.keys.remove(&self.comparison.key_of(&cells)) else {
                continue;
            };
            let status = match then.mark {
                Mark::Unmatched | Mark::Counted => continue,
                _ if then.key_state != self.key_state_of(row_encoder.row.json(&cells)) => {
                    EventStatus::Pending
                }
                Mark::Missing => EventStatus::Missing,
                Mark::Stale => EventStatus::Stale,
            };
            self.add(status, &cells);
        }
        for _deleted in key_index.keys.extract_if(|_, last| last.mark != Mark::Unmatched) {
            self.report.add(EventStatus::Pending, "", 0);
        }
        Ok(())
    }

    async fn report_surplus(
        &mut self,
        offset_ranges: &[OffsetRange],
        mut key_index: KeyIndex,
    ) -> Result<(), Fault> {
        loop {
            let batch;
            (key_index, batch) =
                surplus::next_batch(self.config, &self.comparison, offset_ranges, key_index)
                    .await?;
            let is_last = batch.len() < BATCH_KEYS || key_index.keys.is_empty();
            let mut removals = Vec::new();
            for absent in batch {
                self.report.add(absent.status, &absent.text, self.max_listed);
                self.report.unreadable_keys += u64::from(absent.is_unreadable);
                removals.extend(absent.removal);
            }
            self.report.removable += removals.len() as u64;
            match &self.scope.removals {
                // A receiver that has gone has its own error to report.
                Some(receiver) => drop(receiver.send(removals).await),
                None => {
                    removals.truncate(BATCH_KEYS - self.report.removals.len());
                    self.report.removals.append(&mut removals);
                }
            }
            if is_last {
                if !key_index.keys.is_empty() && self.comparison.row_encoder.may_share_topic() {
                    let note = "its topic may have other tables' keys, and its records do not say whose they are, so deleted rows were not looked for";
                    (self.report.skipped, self.report.is_exempt) = (Some(note.into()), true);
                }
                return Ok(());
            }
        }
    }
}
