//! The outbox's rows as of one moment, and whether the relay has got past them.

use std::time::{Duration, Instant};

use futures_util::{Stream, TryStreamExt};

use super::Fate;
use super::marks::Marks;
use crate::config::{Config, ExistingRows};
use crate::model::{Checkpoint, Fault};
use crate::outbox::{Clock, ROW, Table};
use crate::postgres::connect::Connector;
use crate::postgres::horizon::{Horizon, written_before};
use crate::postgres::{Database, SlotHealth, Snapshot, backlog};

const POLL: Duration = Duration::from_millis(50);
/// Decoding this much takes the server some seconds.
const MOST_WAL_DECODED: u64 = 256 << 20;

/// A row, less its payload.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: String,
    /// `None` if a column that the topic needs is NULL.
    pub topic: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub created_ms: Option<i64>,
    /// Its record's timestamp is no earlier than this, as far as clocks agree.
    pub time_ms: Option<i64>,
    pub is_tombstone: bool,
    /// The relay may have passed it without seeing it.
    pub may_be_in_gap: bool,
    /// Why Kafka is not expected to have it, if it is not.
    pub excuse: Option<Fate>,
    pub marks: Option<Marks>,
    /// The one that it names.
    pub partition: Option<i32>,
}

pub struct Evidence<'a> {
    config: &'a Config,
    /// Outside the snapshot.
    pub database: Database,
    snapshot: Snapshot,
    horizon: Horizon,
    taken_at: Instant,
    has_seen_kafka: bool,
    checkpoint: Option<Checkpoint>,
    slot: Option<SlotHealth>,
    /// The slot has passed the snapshot's transactions before this one.
    passed_before_xid: Option<u32>,
    /// Whether the relay will publish no more of the snapshot's rows.
    pub is_passed: bool,
}

impl<'a> Evidence<'a> {
    /// `checkpoint` is `None` if Kafka was not seen.
    pub async fn gather(
        config: &'a Config,
        connector: &Connector,
        database: Database,
        checkpoint: Option<Option<Checkpoint>>,
    ) -> Result<Evidence<'a>, Fault> {
        let reader = database.another(connector).await?;
        // Or else a search that was given up runs on, and the status page's could pile up. A server
        // on Windows refuses this.
        let _ = reader.run("prepare to read", "SET client_connection_check_interval = '1s'").await;
        let snapshot = Snapshot::open(reader, None).await?;
        let horizon = Horizon::take(snapshot.database()).await?;
        let has_seen_kafka = checkpoint.is_some();
        let checkpoint = checkpoint.flatten().filter(|it| it.relay == config.name);
        let taken_at = Instant::now();
        let mut evidence = Evidence {
            config,
            database,
            snapshot,
            horizon,
            taken_at,
            has_seen_kafka,
            checkpoint,
            slot: None,
            passed_before_xid: None,
            is_passed: false,
        };
        evidence.look_at_slot().await?;
        Ok(evidence)
    }

    /// Inside the snapshot.
    pub fn reader(&self) -> &Database {
        self.snapshot.database()
    }

    /// Waits up to `patience` for a running relay to pass the snapshot. Failing that, finds out
    /// how far it has got.
    pub async fn await_relay(&mut self, patience: Duration) -> Result<(), Fault> {
        self.await_slot(patience).await?;
        if !self.is_passed {
            self.look_into_slot().await;
        }
        Ok(())
    }

    /// Only the wait. What a slot has yet to send is told for the outboxes alone.
    pub async fn await_slot(&mut self, patience: Duration) -> Result<(), Fault> {
        let deadline = Instant::now() + patience;
        while !self.is_passed {
            let is_held = self.slot.as_ref().is_some_and(|slot| slot.holder.is_some());
            let is_worth_waiting = is_held && self.has_seen_kafka && Instant::now() < deadline;
            if !is_worth_waiting && self.taken_at.elapsed() > self.horizon.flush_delay + POLL {
                break;
            }
            tokio::time::sleep(POLL).await;
            self.look_at_slot().await?;
        }
        Ok(())
    }

    /// Without this, the slot's own horizon has to do, which trails it by half a minute or so.
    async fn look_into_slot(&mut self) {
        let retained = self.slot.as_ref().and_then(|slot| slot.retained_bytes);
        if retained.is_none_or(|bytes| bytes > MOST_WAL_DECODED) {
            return;
        }
        let settings = &self.config.postgres;
        match backlog::oldest_unsent_xid(&self.database, &settings.slot, &settings.publication)
            .await
        {
            // One that began after the snapshot has no row in it.
            Ok(Some(xid)) if (self.horizon.next_xid as u32).wrapping_sub(xid).cast_signed() > 0 => {
                self.passed_before_xid = Some(xid);
            }
            Ok(_) => self.is_passed = true,
            Err(fault) => tracing::debug!("{fault}"),
        }
    }

    async fn look_at_slot(&mut self) -> Result<(), Fault> {
        // What is still not on disk by then belongs to transactions outside the snapshot.
        let commits_are_flushed = self.taken_at.elapsed() > self.horizon.flush_delay;
        self.slot = SlotHealth::find(&self.database, &self.config.postgres.slot).await?;
        self.passed_before_xid = self.slot.as_ref().and_then(|slot| slot.oldest_needed_xid);
        self.is_passed = match &self.slot {
            Some(slot) if slot.is_lost() => true,
            Some(slot) => {
                slot.confirmed >= self.horizon.lsn
                    || commits_are_flushed && slot.confirmed >= slot.flushed
            }
            // Only the checkpoint tells a slot that is gone from one that is yet to be made.
            None => {
                !self.has_seen_kafka || self.checkpoint.as_ref().is_some_and(Checkpoint::has_begun)
            }
        };
        Ok(())
    }

    /// The rows of `table` that meet `condition`, in no order unless `rest` of the statement has one.
    pub async fn rows<'t>(
        &self,
        table: &'t Table<'t>,
        condition: &str,
        rest: &str,
    ) -> Result<impl Stream<Item = Result<Row, Fault>> + Send + use<'t>, Fault> {
        let columns = &table.outbox.columns;
        let clocks: [Option<&'t Clock>; 2] = [table.created_at.as_ref(), table.timestamp.as_ref()];
        let [created_at, timestamp] = clocks.map(|clock| clock.map_or("NULL", |clock| &clock.sql));
        let statement = format!(
            "SELECT {}, {}, {}, {}, {created_at}, {timestamp}, {}, {}, {}, {}
             FROM {} WHERE {condition} {rest}",
            table.text_of(&columns.id),
            table.topic(),
            table.text_of(&columns.key),
            table.text_of(&columns.event_type),
            table.is_tombstone(),
            self.is_skipped(table),
            self.is_pending(table),
            table.text_of(&columns.partition),
            table.source(),
        );
        let (layout, format) = (&table.layout, table.outbox.encoding.key_format);
        let gap_end_ms = self.gap_end_ms(table);
        let doing = format!("read the rows of {}", table.name());
        let rows = self.snapshot.database().stream(doing, &statement).await?;
        Ok(rows.map_ok(move |row| {
            let text = |column: usize| row.get(column).map(str::to_owned);
            let holds = |column: usize| row.get(column) == Some("t");
            let [created_ms, stamp_ms] = [0, 1].map(|at| clocks[at]?.read(row.get(4 + at)?));
            Row {
                id: text(0).unwrap_or_default(),
                topic: row.get(1).map(|topic| table.rewritten(topic)),
                key: text(2),
                event_type: text(3),
                created_ms,
                time_ms: created_ms.into_iter().chain(stamp_ms).min(),
                is_tombstone: holds(6),
                may_be_in_gap: gap_end_ms.is_some() && created_ms < gap_end_ms,
                excuse: holds(7).then_some(Fate::Skipped).or(holds(8).then_some(Fate::Pending)),
                marks: layout.marks(row.get(0), row.get(2)).map(|it| Marks::new(format, it)),
                partition: row.get(9).and_then(|text| text.parse().ok()),
            }
        }))
    }

    /// The time from which on rows are clear of every gap. `None` if there has been no gap.
    fn gap_end_ms(&self, table: &Table<'_>) -> Option<i64> {
        if self.slot.as_ref().is_none_or(SlotHealth::is_lost) {
            return Some(i64::MAX);
        }
        let closed_ms = self.checkpoint.as_ref()?.unpublished.gap_closed_ms?;
        Some(table.created_at.as_ref().map_or(i64::MAX, |clock| clock.latest_at(closed_ms)))
    }

    fn is_skipped(&self, table: &Table<'_>) -> String {
        match &self.checkpoint {
            _ if table.outbox.existing_rows == Some(ExistingRows::Publish) => "false".into(),
            Some(checkpoint) if checkpoint.has_begun() => {
                table.precedes(checkpoint.unpublished.cutoff(&table.name()), self.horizon.next_xid)
            }
            _ if !self.has_seen_kafka => "false".into(),
            // The first start will adopt the slot where it stands.
            _ if self.slot.is_some() => format!("NOT ({})", self.is_pending(table)),
            _ => (table.outbox.existing_rows == Some(ExistingRows::Skip)).to_string(),
        }
    }

    fn is_pending(&self, table: &Table<'_>) -> String {
        let name = table.name();
        let is_being_read = self.checkpoint.as_ref().is_some_and(|it| {
            it.pending_tables.contains(&name)
                || table.outbox.existing_rows == Some(ExistingRows::Publish)
                    && !it.unpublished.skipped.contains_key(&name)
        });
        match self.passed_before_xid {
            _ if is_being_read => "true".into(),
            _ if self.is_passed => "false".into(),
            Some(xid) => format!("NOT ({})", written_before(ROW, xid)),
            None => "true".into(),
        }
    }
}
