//! Becoming the leader. A first start, a restart, a takeover and a recovery are all this.
//!
//! The order matters: look at whose checkpoint it is, take the slot, fence the last leader, read
//! the checkpoint, and only then judge. Done any other way, a slow process could fence the leader
//! or go on from a stale checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use super::provision::Provision;
use super::recovery::{self, Situation};
use super::skipped;
use super::tables::{self, Chosen, Occasion};
use crate::config::{Config, ExistingRows};
use crate::dead_letters::{Claim, Store};
use crate::kafka::checkpoint_topic::{self, Contents, Reader};
use crate::kafka::{Cluster, Producer};
use crate::model::{Checkpoint, Delivery, Fault, Reading, Relation};
use crate::postgres::connect::Connector;
use crate::postgres::{ChangeStream, Database, Replication, Snapshot, catalog, slot};

const SLOW_SLOT_CREATION: Duration = Duration::from_secs(3);

/// All that a leader starts with.
pub struct Leadership {
    pub database: Database,
    pub stream: ChangeStream,
    /// The server process behind `stream`.
    pub holder: i32,
    pub producer: Producer,
    pub cluster: Cluster,
    /// Ours, and not yet stored. Until it is, the slot must not be told even of its position: a
    /// predecessor's late checkpoint may have the same term and a lower one.
    pub checkpoint: Checkpoint,
    pub earlier_keys: Vec<String>,
    pub partition_counts: BTreeMap<String, usize>,
    /// Each outbox's table, and its mark in the publication, as they are now.
    pub tables: Vec<Relation>,
    pub coverage: BTreeMap<String, String>,
    pub chosen: Vec<Chosen>,
    /// How the configuration would have the slot read, which the checkpoint may not say yet.
    pub wanted_reading: Reading,
    /// The chosen tables that have rows in a new slot's snapshot.
    pub first_tables: Vec<Chosen>,
    /// Present while there are `first_tables`, or the checkpoint has pending outboxes.
    pub snapshot: Option<Snapshot>,
    pub letters: Option<Store>,
}

/// A replication connection that has the slot's lock.
pub struct Locked {
    pub replication: Replication,
    pub situation: Situation,
}

/// `None` means that another process has the lock.
pub async fn lock(
    config: &Config,
    connector: &Connector,
    database: &Database,
) -> Result<Option<Locked>, Fault> {
    let mut replication = Replication::open(connector, database, config.postgres.timeout).await?;
    if !replication.try_lock(&config.postgres.slot).await? {
        return Ok(None);
    }
    let situation = Situation::of(config, replication.identify().await?);
    Ok(Some(Locked { replication, situation }))
}

pub fn new_lineage() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// `None` means that another process was first.
pub async fn bid(
    config: &Config,
    connector: &Connector,
    database: Database,
) -> Result<Option<Leadership>, Fault> {
    let version = catalog::check_server(&database).await?;
    let producer = Producer::new(&config.kafka, config.delivery)?;
    let cluster = Cluster::beside(&producer, &config.kafka)?;
    checkpoint_topic::ensure(&cluster, &config.kafka).await?;
    let mut reader = Reader::new(&config.kafka)?;
    let peeked = reader.peek().await?.checkpoint;

    let Some(Locked { mut replication, situation }) = lock(config, connector, &database).await?
    else {
        return Ok(None);
    };
    let found = slot::find(&database, &situation.slot).await?;
    let is_first_start = peeked.is_none();
    let mut peeked = peeked.unwrap_or_else(|| situation.fresh_checkpoint(0, new_lineage()));
    situation.check_stream(&peeked, found.as_ref())?;
    tables::check_default_outbox(config, &database, &peeked).await?;

    // The publication comes first: it covers only what is written after its creation.
    let provision = Provision { config, database: &database };
    let outbox_tables = provision.tables(peeked.has_begun()).await?;
    if found.is_none() && is_first_start {
        peeked.pending_tables = provision.tables_to_read().await?;
    }
    let is_adoption = is_first_start && found.is_some();
    if found.is_none() {
        peeked.source.reading = situation.reading.clone();
    } else if is_adoption {
        peeked.source.reading =
            tables::adopted_reading(config, &database, &situation.reading).await?;
    }
    let reading = situation.reading_after(&peeked.source.reading);
    let is_in_use = |name| peeked.has_begun() && reading.publications.contains(name);
    let chosen = provision
        .ensure_tables(config.tables.as_ref().is_some_and(|it| is_in_use(&it.publication)))
        .await?;
    provision.ensure_publication(peeked.has_begun()).await?;
    let coverage = provision.coverage().await?;
    let has_letter_tables = provision.ensure_letter_tables(peeked.letter_writes > 0).await?;

    let mut snapshot = None;
    if found.is_none() {
        let failover = version >= slot::FAILOVER_SINCE_VERSION;
        let sql = slot::create_sql(&situation.slot, failover);
        provision.check_may_create(&format!("replication slot {}", situation.slot), &sql)?;
        // Or else a restart would adopt the slot, and never publish the existing rows.
        checkpoint_topic::store(&config.kafka, &peeked).await?;
        let exported = create_slot(&mut replication, &situation.slot, failover).await?;
        snapshot = Some(Snapshot::open(database.another(connector).await?, Some(&exported)).await?);
    } else if is_first_start {
        tracing::info!("adopting replication slot {} where it stands", situation.slot);
    }

    let holder = replication.process_id();
    let started = replication.start(&situation.slot, &reading, peeked.position.lsn);
    let Some(stream) = started.await? else { return Ok(None) };
    if !slot::is_locked_by(&database, holder).await? {
        return Ok(None);
    }
    fence(config, &producer, &peeked).await?;
    // An answer about metadata has librdkafka fetch its producer id now, and not in half a second.
    cluster.partitions(&config.kafka.checkpoint_topic).await?;
    let Contents { checkpoint, keys, partition_counts } = reader.read_all().await?;
    let found = slot::find(&database, &situation.slot).await?;
    // Since we still lead, any later leader fences after us and reads at least what we have read.
    let (Some(found), true) = (found, slot::is_locked_by(&database, holder).await?) else {
        return Ok(None);
    };
    let stored = checkpoint.unwrap_or_else(|| peeked.clone());
    if stored.position < peeked.position
        || situation.reading_after(&stored.source.reading) != reading
    {
        return Err(Fault::wait("the checkpoint was replaced while it was being read"));
    }
    if let Some(marked) = situation.mark_of_rewind(&stored, &found) {
        checkpoint_topic::store(&config.kafka, &marked).await?;
    }
    let occasion = match stored.has_begun() {
        true => Occasion::Later,
        false if is_adoption => Occasion::Adoption,
        false => Occasion::Beginning,
    };
    let mut checkpoint = situation.succeed(stored, &found)?;

    skipped::mark(config, snapshot.as_ref().map_or(&database, Snapshot::database), &mut checkpoint)
        .await?;
    let occasion = (reading == situation.reading).then_some(occasion);
    let first_tables =
        tables::begin(config, &mut checkpoint, &chosen, occasion, snapshot.as_ref()).await?;
    let snapshot = narrow_pending(config, connector, &database, &mut checkpoint, snapshot).await?;
    let snapshot =
        snapshot.filter(|_| !checkpoint.pending_tables.is_empty() || !first_tables.is_empty());
    let letters = if has_letter_tables || checkpoint.letter_writes > 0 {
        let schema = &config.postgres.schema;
        recovery::check_letters(
            &checkpoint,
            Store::writes_for(&database, schema, &checkpoint).await?,
        )?;
        let claim = Claim { schema, holder, checkpoint: &checkpoint };
        Some(Store::claim(database.another(connector).await?, claim).await?)
    } else {
        None
    };
    checkpoint.replayed_letters.clear();
    Ok(Some(Leadership {
        database,
        stream,
        holder,
        producer,
        cluster,
        checkpoint,
        earlier_keys: keys,
        partition_counts,
        tables: outbox_tables,
        coverage,
        chosen,
        wanted_reading: situation.reading,
        first_tables,
        snapshot,
        letters,
    }))
}

pub async fn create_slot(
    replication: &mut Replication,
    name: &str,
    failover: bool,
) -> Result<String, Fault> {
    let mut creation = std::pin::pin!(replication.create_slot(name, failover));
    let exported = match tokio::time::timeout(SLOW_SLOT_CREATION, &mut creation).await {
        Ok(created) => created?,
        Err(_) => {
            tracing::warn!(
                "creating slot {name} waits for open transactions to end; pg_stat_activity shows them"
            );
            creation.await?
        }
    };
    tracing::info!("created replication slot {name}");
    Ok(exported)
}

/// Settles any transaction that the last leader left, even if we use none ourselves.
async fn fence(config: &Config, producer: &Producer, last: &Checkpoint) -> Result<(), Fault> {
    match (config.delivery, last.delivery) {
        (Delivery::ExactlyOnce, _) => producer.fence().await,
        (_, Delivery::ExactlyOnce) => {
            Producer::new(&config.kafka, Delivery::ExactlyOnce)?.fence().await
        }
        _ => Ok(()),
    }
}

/// Keeps as pending only the tables that have rows to publish, and gives a snapshot for them.
/// After a crash the slot's own snapshot is gone, and a new one shows rows that the slot has too.
async fn narrow_pending(
    config: &Config,
    connector: &Connector,
    database: &Database,
    checkpoint: &mut Checkpoint,
    exported: Option<Snapshot>,
) -> Result<Option<Snapshot>, Fault> {
    if checkpoint.pending_tables.is_empty() {
        return Ok(exported);
    }
    let snapshot = match exported {
        Some(snapshot) => snapshot,
        None => Snapshot::open(database.another(connector).await?, None).await?,
    };
    let pending = std::mem::take(&mut checkpoint.pending_tables);
    for outbox in config.table_outboxes() {
        let name = outbox.table.to_string();
        let is_wanted = pending.contains(&name) && outbox.existing_rows != Some(ExistingRows::Skip);
        if is_wanted && snapshot.has_rows(&outbox.table).await? {
            checkpoint.pending_tables.push(name);
        }
    }
    Ok(Some(snapshot))
}
