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
use crate::config::Config;
use crate::inspect::tables::{
    self, Baseline, Fold, KeyIndex, KeyShard, KeyState, LatestRecord, Mark, TableComparison, cells,
    key_values,
};
use crate::inspect::{EventStatus, Unseen};
use crate::kafka::{ConsumerRecord, OffsetRange};
use crate::model::CapturedTable;
use crate::model::{Cell, Fault};
use crate::plan::changes::key_text;
use crate::plan::topic_of;
use crate::postgres::Database;
use crate::postgres::TableRows;
use crate::postgres::connect::Connector;

pub const DEFAULT_MAX_KEYS: u32 = 3_500_000;
/// The maximum number of surplus keys collected for removal from each table's topic.
pub const MAX_REMOVALS: usize = 100_000;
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
    /// The column values of each surplus key that could be decoded.
    #[serde(skip)]
    pub removals: Vec<Vec<String>>,
    #[serde(skip)]
    pub captured: CapturedTable,
}

#[derive(Serialize)]
pub struct Finding {
    pub state: EventStatus,
    pub key: String,
}

impl TableReport {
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
        let mut captured = tables::select(config, &database, &scope.tables).await?;
        let topic = scope.selection.topic.as_ref();
        captured
            .retain(|table| topic.is_none_or(|topic| *topic == topic_of(settings, &table.name)));
        if captured.is_empty() {
            return Ok(());
        }
        let baseline = Baseline::take(config, settings, database, &captured, scope.timeout).await?;
        for table in &captured {
            let mut own = TableReport {
                table: table.name.to_string(),
                topic: topic_of(settings, &table.name),
                skipped: None,
                rows: 0,
                counts: FINDINGS.map(|status| (status, 0)).into(),
                findings: Vec::new(),
                unreadable_keys: 0,
                records_read: 0,
                removals: Vec::new(),
                captured: table.clone(),
            };
            let listed: usize = reports.iter().map(|it| it.findings.len()).sum();
            match baseline.compare_table(table).await? {
                Ok(comparison) => {
                    let (max_listed, report) = (scope.max_listed - listed, &mut own);
                    let auditor = TableAuditor { config, comparison, progress, max_listed, report };
                    auditor.run(scope.max_keys).await?;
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
    comparison: TableComparison<'a>,
    progress: &'a Progress,
    max_listed: usize,
    report: &'a mut TableReport,
}

impl TableAuditor<'_> {
    async fn run(mut self, max_keys: usize) -> Result<(), Fault> {
        let snapshot = self.comparison.baseline.source_state.snapshot_connection();
        let mut shards = vec![KeyShard::default()];
        while let Some(shard) = shards.pop() {
            let offset_ranges = self.comparison.offset_ranges().await?;
            let Fold { mut key_index, records_read, unreadable_keys, .. } =
                self.comparison.fold(&offset_ranges, KeyIndex::new(shard, max_keys)).await?;
            self.progress.records.fetch_add(records_read, Ordering::Relaxed);
            self.report.unreadable_keys = unreadable_keys;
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
        let key = key_text(&self.comparison.row_encoder.table_schema, |at| cells[at].text());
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
            let text = key_text(&row_encoder.table_schema, |at| row.get(at));
            let key =
                row_encoder.digest_key(row_encoder.key.json(&cells).as_deref().unwrap_or(&text));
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
            let key = row_encoder.key.json(&cells).map(|key| row_encoder.digest_key(&key));
            let Some(then) = key.and_then(|key| key_index.keys.remove(&key)) else { continue };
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

    /// Reports the keys that have no row. `key_index` has only their digests, so this reads the
    /// keys from the topic again, in batches.
    async fn report_surplus(
        &mut self,
        offset_ranges: &[OffsetRange],
        mut key_index: KeyIndex,
    ) -> Result<(), Fault> {
        let TableComparison { baseline, topic, row_encoder, .. } = &self.comparison;
        let mut reader = tables::Reader::new(self.config, topic)?;
        let mut is_cut_short = true;
        while is_cut_short {
            let scan_encoder = row_encoder.clone();
            let visit =
                move |(reader, key_index, found): &mut (tables::Reader, KeyIndex, Vec<_>),
                      record: &ConsumerRecord<'_>| {
                    if let Some(key) = reader.key(record) {
                        found.extend(
                            key_index
                                .keys
                                .remove(&scan_encoder.digest_key(&key))
                                .map(|it| (key, it)),
                        );
                    }
                    reader.can_continue()
                        && !key_index.keys.is_empty()
                        && found.len() < MAX_REMOVALS
                };
            let scan = baseline.kafka.observer.scan(
                topic,
                offset_ranges,
                (reader, key_index, Vec::new()),
                visit,
            );
            let found;
            (reader, key_index, found) = scan.await?;
            reader.check_outage()?;
            is_cut_short = found.len() == MAX_REMOVALS;
            for (key, last) in found {
                let values = key_values(row_encoder, &key);
                let text = values.as_ref().map_or(key, |values| row_encoder.key_text(values));
                let status = self.comparison.absent_row_status(&text, &last);
                self.report.add(status, &text, self.max_listed);
                if status == EventStatus::Surplus && self.report.removals.len() < MAX_REMOVALS {
                    self.report.removals.extend(values);
                }
            }
        }
        Ok(())
    }
}
