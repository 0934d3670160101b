//! Going on past WAL that is lost, once a person has decided to.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::dead_letters::Store;
use crate::dead_letters::migrations::Installed;
use crate::kafka::checkpoint_topic::{self, Reader};
use crate::kafka::{Cluster, Producer};
use crate::model::{Checkpoint, Delivery, Fault, Slot};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, catalog, slot};
use crate::relay::leadership::{self, Locked, new_lineage};
use crate::relay::provision::Provision;
use crate::relay::recovery::{self, Situation};
use crate::telemetry::now_ms;

/// A blocked relay takes the lock for a moment at each try.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// What blocks the relay, and how it would go on.
#[derive(PartialEq, Eq)]
pub struct Gap {
    pub cause: Fault,
    pub way_on: WayOn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WayOn {
    /// The stream is whole, and only dead letters are lost.
    AtCheckpoint,
    AtSlot,
    WithNewSlot,
}

/// The relay's servers, held still.
pub struct Scene<'a> {
    config: &'a Config,
    database: Database,
    locked: Locked,
    reader: Reader,
}

impl<'a> Scene<'a> {
    /// `None` means that a relay is streaming, and so is not blocked by a gap.
    pub async fn enter(config: &'a Config) -> Result<Option<Self>, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        let database = Database::connect(&connector).await?;
        let producer = Producer::new(&config.kafka, Delivery::AtLeastOnce)?;
        checkpoint_topic::ensure(&Cluster::beside(&producer, &config.kafka)?, &config.kafka)
            .await?;
        let reader = Reader::new(&config.kafka)?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while Instant::now() < deadline {
            if let Some(locked) = leadership::lock(config, &connector, &database).await? {
                return Ok(Some(Scene { config, database, locked, reader }));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(None)
    }

    pub async fn find_gap(&mut self) -> Result<Option<Gap>, Fault> {
        let stored = self.reader.peek().await?.checkpoint();
        self.judge(&self.or_fresh(stored)).await
    }

    fn or_fresh(&self, stored: Option<Checkpoint>) -> Checkpoint {
        stored.unwrap_or_else(|| self.locked.situation.fresh_checkpoint(0, new_lineage()))
    }

    async fn judge(&self, stored: &Checkpoint) -> Result<Option<Gap>, Fault> {
        let situation = &self.locked.situation;
        situation.check_owner(stored)?;
        let found = slot::find(&self.database, &situation.slot).await?;
        if let Err(cause) = check(situation, stored, found.as_ref()) {
            let is_usable = |slot: Slot| !slot.invalidated && slot.confirmed <= slot.wal_end;
            let keeps_slot = found.is_some_and(is_usable) && stored.unreadable.is_none();
            let way_on = if keeps_slot { WayOn::AtSlot } else { WayOn::WithNewSlot };
            return Ok(Some(Gap { cause, way_on }));
        }
        let schema = &self.config.postgres.schema;
        let mut writes = 0;
        if stored.letter_writes > 0 && Installed::find(&self.database, schema).await?.has_tables() {
            writes = Store::writes_for(&self.database, schema, stored).await?;
        }
        let lost_letters = recovery::check_letters(stored, writes).err();
        Ok(lost_letters.map(|cause| Gap { cause, way_on: WayOn::AtCheckpoint }))
    }

    /// Stores a checkpoint past the gap, provided that it is still the one that was `shown`.
    pub async fn accept(mut self, shown: &Gap) -> Result<(), Fault> {
        let config = self.config;
        let peeked = self.reader.peek().await?.checkpoint();
        if peeked.is_some_and(|checkpoint| checkpoint.delivery == Delivery::ExactlyOnce) {
            Producer::new(&config.kafka, Delivery::ExactlyOnce)?.fence().await?;
        }
        let stored = self.reader.read_all().await?.checkpoint();
        let stored = self.or_fresh(stored);
        if self.judge(&stored).await?.is_none_or(|gap| gap.way_on != shown.way_on) {
            return Err(
                Fault::failed("things have changed since the gap was shown").fix("run this again")
            );
        }
        // A slot made before its publication would leave a new gap.
        let provision = Provision { config, database: &self.database };
        provision.tables(false).await?;
        provision.ensure_tables(false, &stored.exclusions.clone().into()).await?;
        provision.ensure_publication(false).await?;
        provision.coverage().await?;

        let Locked { mut replication, situation } = self.locked;
        let mut next = situation.fresh_checkpoint(stored.term + 1, new_lineage());
        // Without its mark, a table counts as one that has missed changes.
        next.tables = stored.tables;
        next.tables.values_mut().for_each(|table| table.mark.clear());
        next.pending_tables = stored.pending_tables;
        next.unpublished = stored.unpublished;
        if next.source.system_id != stored.source.system_id {
            next.unpublished.forget_xids();
        }
        if shown.way_on != WayOn::WithNewSlot {
            next.source.reading = situation.reading_after(&stored.source.reading);
        }
        if shown.way_on == WayOn::AtCheckpoint {
            next.position = stored.position;
        }
        if shown.way_on == WayOn::WithNewSlot {
            if slot::find(&self.database, &situation.slot).await?.is_some() {
                replication.drop_slot(&situation.slot).await?;
            }
            let failover =
                catalog::check_server(&self.database).await? >= slot::FAILOVER_SINCE_VERSION;
            leadership::create_slot(&mut replication, &situation.slot, failover).await?;
        }
        // Up to here a crash leaves the relay blocked. The new checkpoint is what lets it go on.
        if shown.way_on != WayOn::AtCheckpoint {
            let found = slot::find(&self.database, &situation.slot).await?;
            next.position =
                found.map(|slot| crate::model::Position::at(slot.confirmed)).unwrap_or_default();
        }
        next.unpublished.close_gap(now_ms());
        checkpoint_topic::store(&config.kafka, &next).await
    }
}

fn check(situation: &Situation, stored: &Checkpoint, slot: Option<&Slot>) -> Result<(), Fault> {
    match slot {
        Some(slot) => situation.succeed(stored.clone(), slot).map(drop),
        None => situation.check_stream(stored, None),
    }
}
