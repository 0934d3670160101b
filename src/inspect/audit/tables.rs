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

use super::{Progress, Report, Scope};
use crate::capture::changes::key_text;
use crate::config::Config;
use crate::inspect::Fate;
use crate::inspect::tables::{
    self, Examination, Fold, Last, Ledger, Mark, Moment, Says, Slice, cells, key_values,
};
use crate::kafka::{Extent, Seen};
use crate::model::{Cell, Fault};
use crate::postgres::Database;
use crate::postgres::connect::Connector;
use crate::relay::tables::Chosen;

pub const DEFAULT_MOST_KEYS: u32 = 3_500_000;
/// The maximum number of surplus keys collected for removal from each table's topic.
pub const MOST_REMOVALS: usize = 100_000;
pub const FINDINGS: [Fate; 3] = [Fate::Missing, Fate::Stale, Fate::Surplus];

#[derive(Serialize)]
pub struct TableReport {
    pub table: String,
    pub topic: String,
    /// Why the table was not audited, or not completely.
    pub skipped: Option<String>,
    pub rows: u64,
    /// The number of keys with each status. Covers the table's rows and keys that only Kafka has.
    pub counts: BTreeMap<Fate, u64>,
    pub findings: Vec<Finding>,
    pub unreadable_keys: u64,
    pub records_read: u64,
    /// The column values of each surplus key that could be decoded.
    #[serde(skip)]
    pub removals: Vec<Vec<String>>,
    #[serde(skip)]
    pub chosen: Chosen,
}

#[derive(Serialize)]
pub struct Finding {
    pub state: Fate,
    pub key: String,
}

impl TableReport {
    pub fn count(&self, fate: Fate) -> u64 {
        self.counts.get(&fate).copied().unwrap_or(0)
    }

    pub fn differences(&self) -> u64 {
        FINDINGS.map(|fate| self.count(fate)).iter().sum()
    }

    fn add(&mut self, state: Fate, key: &str, most_listed: usize) {
        *self.counts.entry(state).or_default() += 1;
        if FINDINGS.contains(&state) && self.findings.len() < most_listed {
            self.findings.push(Finding { state, key: key.to_owned() });
        }
    }
}

/// Audits the captured tables and adds to `report`. Fails only on a wrong configuration or usage.
pub async fn audit(
    config: &Config,
    scope: &Scope,
    progress: &Progress,
    report: &mut Report,
) -> Result<(), Fault> {
    let Some(settings) = &config.tables else { return Ok(()) };
    let outcome = async {
        let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
        let mut chosen = tables::choose(config, &database, &scope.tables).await?;
        let topic = scope.selection.topic.as_ref();
        chosen.retain(|table| topic.is_none_or(|topic| *topic == settings.topic(&table.name)));
        if chosen.is_empty() {
            return Ok(());
        }
        let moment = Moment::take(config, settings, database, &chosen, scope.patience).await?;
        for table in &chosen {
            let mut own = TableReport {
                table: table.name.to_string(),
                topic: settings.topic(&table.name),
                skipped: None,
                rows: 0,
                counts: FINDINGS.map(|fate| (fate, 0)).into(),
                findings: Vec::new(),
                unreadable_keys: 0,
                records_read: 0,
                removals: Vec::new(),
                chosen: table.clone(),
            };
            let listed: usize = report.tables.iter().map(|it| it.findings.len()).sum();
            match moment.examine(table).await? {
                Ok(examination) => {
                    let (most_listed, report) = (scope.most_listed - listed, &mut own);
                    let auditor =
                        TableAuditor { config, examination, progress, most_listed, report };
                    auditor.run(scope.most_keys).await?;
                }
                Err(obstacle) => own.skipped = Some(format!("it {obstacle}")),
            }
            report.tables.push(own);
        }
        Ok::<_, Fault>(())
    };
    if let Err(fault) = outcome.await {
        let unseen = tables::as_unseen(fault)?;
        if report.unseen.iter().all(|known| known.part != unseen.part) {
            report.unseen.push(unseen);
        }
    }
    Ok(())
}

struct TableAuditor<'a> {
    config: &'a Config,
    examination: Examination<'a>,
    progress: &'a Progress,
    most_listed: usize,
    report: &'a mut TableReport,
}

impl TableAuditor<'_> {
    async fn run(mut self, most_keys: usize) -> Result<(), Fault> {
        let snapshot = self.examination.moment.evidence.reader();
        let mut slices = vec![Slice::default()];
        while let Some(slice) = slices.pop() {
            let extents = self.examination.extents().await?;
            let Fold { mut ledger, records_read, unreadable_keys, .. } =
                self.examination.fold(&extents, Ledger::new(slice, most_keys)).await?;
            self.progress.records.fetch_add(records_read, Ordering::Relaxed);
            self.report.unreadable_keys = unreadable_keys;
            self.report.records_read += records_read;
            slices.append(&mut ledger.put_off);

            // Rolling back to the savepoint releases the table lock. If kept, the lock would block
            // an ALTER TABLE, and our other connection would queue behind that.
            snapshot.run("read the rows", "SAVEPOINT round").await?;
            let is_as_it_was = self.examination.table.rows(snapshot).pin().await?.is_some();
            if is_as_it_was {
                self.compare(snapshot, &mut ledger).await?;
            }
            snapshot.run("read the rows", "ROLLBACK TO round; RELEASE round").await?;
            if !is_as_it_was {
                self.report.skipped = Some("it was truncated or rewritten meanwhile".into());
                break;
            }
            ledger.keys.retain(|_, last| match last.mark {
                Mark::Unclaimed => last.says != Says::Gone && !last.is_recent,
                mark => mark != Mark::Judged,
            });
            if !ledger.keys.is_empty() {
                self.confirm(&mut ledger).await?;
            }
            if !ledger.keys.is_empty() {
                self.name_surplus(&extents, ledger).await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, fate: Fate, cells: &[Cell<'_>]) {
        let key = key_text(&self.examination.image.shape, |at| cells[at].text());
        self.report.add(fate, &key, self.most_listed);
    }

    async fn compare(&mut self, snapshot: &Database, ledger: &mut Ledger) -> Result<(), Fault> {
        let image = self.examination.image.clone();
        let mut rows = pin!(self.examination.rows(snapshot).await?);
        while let Some(row) = rows.try_next().await? {
            let cells = cells(&row);
            let text = key_text(&image.shape, |at| row.get(at));
            let key = image.digest_key(image.key.json(&cells).as_deref().unwrap_or(&text));
            if !ledger.slice.has(key) {
                continue;
            }
            self.report.rows += 1;
            self.progress.rows.fetch_add(1, Ordering::Relaxed);
            let (json, last) = (image.row.json(&cells), ledger.keys.get(&key).copied());
            let fate = self.examination.judge_row(&text, json.as_deref(), last.as_ref(), ledger);
            let mark = match fate {
                Fate::Missing if last.is_some() || ledger.has_room() => Mark::Missing,
                Fate::Stale => Mark::Stale,
                _ => Mark::Judged,
            };
            if mark == Mark::Judged {
                self.add(fate, &cells);
                ledger.keys.entry(key).and_modify(|last| last.mark = mark);
            } else {
                let says = self.as_said(json);
                ledger
                    .keys
                    .insert(key, Last { says, time_ms: 0, partition: 0, is_recent: false, mark });
            }
        }
        Ok(())
    }

    fn as_said(&self, row: Option<String>) -> Says {
        let digest = row.and_then(|row| self.examination.image.digest_row(&row, &[]));
        digest.map_or(Says::Unreadable, |digest| Says::Row { digest, mask: 0 })
    }

    /// Rechecks the differences against the table's current rows. Leaves in `ledger` only the keys
    /// that had no row and still have none.
    async fn confirm(&mut self, ledger: &mut Ledger) -> Result<(), Fault> {
        let image = self.examination.image.clone();
        let mut rows =
            pin!(self.examination.rows(&self.examination.moment.evidence.database).await?);
        while let Some(row) = rows.try_next().await? {
            let cells = cells(&row);
            let key = image.key.json(&cells).map(|key| image.digest_key(&key));
            let Some(then) = key.and_then(|key| ledger.keys.remove(&key)) else { continue };
            let fate = match then.mark {
                Mark::Unclaimed | Mark::Judged => continue,
                _ if then.says != self.as_said(image.row.json(&cells)) => Fate::Pending,
                Mark::Missing => Fate::Missing,
                Mark::Stale => Fate::Stale,
            };
            self.add(fate, &cells);
        }
        for _deleted in ledger.keys.extract_if(|_, last| last.mark != Mark::Unclaimed) {
            self.report.add(Fate::Pending, "", 0);
        }
        Ok(())
    }

    /// Reports the keys that have no row. `ledger` has only their digests, so this reads the keys
    /// from the topic again, in batches.
    async fn name_surplus(&mut self, extents: &[Extent], mut ledger: Ledger) -> Result<(), Fault> {
        let Examination { moment, topic, image, .. } = &self.examination;
        let mut reader = tables::Reader::new(self.config, topic)?;
        let mut is_cut_short = true;
        while is_cut_short {
            let own_image = image.clone();
            let visit = move |(reader, ledger, found): &mut (tables::Reader, Ledger, Vec<_>),
                              record: &Seen<'_>| {
                if let Some(key) = reader.key(record) {
                    found.extend(
                        ledger.keys.remove(&own_image.digest_key(&key)).map(|it| (key, it)),
                    );
                }
                reader.can_go_on() && !ledger.keys.is_empty() && found.len() < MOST_REMOVALS
            };
            let scan =
                moment.kafka.observer.scan(topic, extents, (reader, ledger, Vec::new()), visit);
            let found;
            (reader, ledger, found) = scan.await?;
            reader.conclude()?;
            is_cut_short = found.len() == MOST_REMOVALS;
            for (key, last) in found {
                let values = key_values(image, &key);
                let text = values.as_ref().map_or(key, |values| image.key_text(values));
                let fate = self.examination.judge_absence(&text, &last);
                self.report.add(fate, &text, self.most_listed);
                if fate == Fate::Surplus && self.report.removals.len() < MOST_REMOVALS {
                    self.report.removals.extend(values);
                }
            }
        }
        Ok(())
    }
}
