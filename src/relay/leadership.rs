//! Acquires leadership. A first start, a restart, a takeover and a recovery all run this code.
//!
//! The order matters: check who owns the checkpoint, take the slot, fence the previous leader, read
//! the checkpoint, and only then validate it. In any other order, a slow process could fence the
//! leader or resume from a stale checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::coverage::Coverage;
use super::provision::Provision;
use super::recovery::{self, RecoveryContext};
use super::tables::{self, CaptureStart, CapturedTable, Selection};
use super::{predecessors, skipped};
use crate::config::{Config, ExistingRows};
use crate::dead_letters::{Claim, Store};
use crate::kafka::checkpoint_topic::{self, Reader};
use crate::kafka::hanging::{Recovered, Recovery};
use crate::kafka::{Cluster, Producer};
use crate::model::{
    Checkpoint, Delivery, Fault, Relation, Side, StreamOptions, lock as lock_mutex,
};
use crate::postgres::connect::Connector;
use crate::postgres::xid_snapshot::{self, XidSnapshot};
use crate::postgres::{ChangeStream, Database, Replication, Snapshot, catalog, slot};

const SLOW_SLOT_CREATION: Duration = Duration::from_secs(3);
/// How long one attempt waits for the transactions that are writing to an outbox.
const WRITERS_TIMEOUT: Duration = Duration::from_secs(5);

/// Everything that a new leader starts with.
pub struct Leadership {
    pub database: Database,
    pub stream: ChangeStream,
    /// The server process behind `stream`.
    pub holder: i32,
    pub producer: Producer,
    pub cluster: Cluster,
    /// This term's checkpoint, not yet stored. Until it is, no position may be confirmed to the
    /// slot: an earlier leader's late checkpoint may have the same term and a lower position.
    pub checkpoint: Checkpoint,
    pub earlier_keys: Vec<String>,
    pub partition_counts: BTreeMap<String, usize>,
    /// Topics known to have no open transaction of an earlier leader. `None` if none can exist.
    pub checked_topics: Option<BTreeSet<String>>,
    /// Each outbox's table as it is now. `coverage` has its marks in the publication.
    pub tables: Vec<Relation>,
    pub coverage: Coverage,
    pub selection: Selection,
    /// The stream options that the configuration asks for. The checkpoint may still have others.
    pub wanted_options: StreamOptions,
    /// The captured tables that have rows in a new slot's snapshot.
    pub first_tables: Vec<CapturedTable>,
    /// Present while there are `first_tables`, or the checkpoint has pending outboxes.
    pub snapshot: Option<Snapshot>,
    pub letters: Option<Store>,
}

/// A replication connection that has the slot's lock.
pub struct Locked {
    pub replication: Replication,
    pub context: RecoveryContext,
}

/// Opens a replication connection and takes the slot's lock. `None` if another process has it.
pub async fn lock(
    config: &Config,
    connector: &Connector,
    database: &Database,
) -> Result<Option<Locked>, Fault> {
    let mut replication = Replication::open(connector, database, config.postgres.timeout).await?;
    if !replication.try_lock(&config.postgres.slot).await? {
        return Ok(None);
    }
    let context = RecoveryContext::of(config, replication.identify().await?);
    Ok(Some(Locked { replication, context }))
}

pub fn new_lineage() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Tries to become the leader. `None` if another process was first.
pub async fn acquire_leadership(
    config: &Config,
    connector: &Connector,
    database: Database,
    topics_to_check: &BTreeSet<String>,
    on_wait: &(dyn Fn(Fault) -> Result<(), Fault> + Sync),
) -> Result<Option<Leadership>, Fault> {
    let version = catalog::check_server(&database).await?;
    catalog::untested_version_warning(version).inspect(|fault| tracing::warn!("{fault}"));
    let producer = Producer::new(&config.kafka, config.delivery)?;
    let cluster = Cluster::for_producer(&producer, &config.kafka)?;
    checkpoint_topic::ensure(&cluster, &config.kafka).await?;
    let mut reader = Reader::new(&config.kafka)?;
    let peeked = reader.peek().await?.checkpoint();

    let Some(Locked { mut replication, context }) = lock(config, connector, &database).await?
    else {
        return Ok(None);
    };
    let found = slot::find(&database, &context.slot).await?;
    let is_first_start = peeked.is_none();
    let mut peeked = peeked.unwrap_or_else(|| context.fresh_checkpoint(0, new_lineage()));
    context.check_stream(&peeked, found.as_ref())?;
    tables::check_default_outbox(config, &database, &peeked).await?;
    if is_first_start {
        let predecessors = predecessors::check(config, &database).await?;
        predecessors.warnings.iter().for_each(|fault| tracing::warn!("{fault}"));
        if predecessors.has_own_name && found.is_none() {
            skipped::note_lost_checkpoint(config, &mut peeked);
        } else if predecessors.has_own_name {
            tracing::warn!(
                "this relay has run before, and Kafka has no checkpoint of it. Events since the \
                 slot's position may repeat, and `postrider audit` finds any that are missing"
            );
        }
    }

    // The publication comes first: it covers only what is written after its creation.
    let provision = Provision { config, database: &database };
    let outbox_tables = provision.tables(peeked.has_begun()).await?;
    if found.is_none() && is_first_start {
        peeked.pending_tables = provision.tables_to_read().await?;
    }
    let is_adoption = is_first_start && found.is_some();
    let is_takeover = is_adoption && slot::has_been_read(&database, &context.slot).await?;
    if found.is_none() {
        peeked.source.stream_options = context.stream_options.clone();
    } else if is_adoption {
        peeked.source.stream_options =
            tables::adopted_stream_options(config, &database, &context.stream_options).await?;
    }
    let stream_options = context.stream_options_after(&peeked.source.stream_options);
    let is_in_use = |name| peeked.has_begun() && stream_options.publications.contains(name);
    let is_in_use = config.tables.as_ref().is_some_and(|it| is_in_use(&it.publication));
    let exclusions = Mutex::new(peeked.exclusions.clone());
    let selection = provision.ensure_tables(is_in_use, &exclusions).await?;
    provision.ensure_publication(peeked.has_begun()).await?;
    let coverage = provision.coverage().await?;
    let has_letter_tables = provision.ensure_letter_tables(peeked.letter_writes > 0).await?;

    let mut snapshot = None;
    if found.is_none() {
        let failover = version >= slot::FAILOVER_SINCE_VERSION;
        let sql = slot::create_sql(&context.slot, failover);
        provision.check_may_create(&format!("replication slot {}", context.slot), &sql)?;
        // Stored first, or a restart would adopt the slot and never publish the existing rows.
        checkpoint_topic::store(&config.kafka, &peeked).await?;
        let exported = create_slot(&mut replication, &context.slot, failover).await?;
        snapshot = Some(Snapshot::open(database.another(connector).await?, Some(&exported)).await?);
    } else if is_first_start {
        tracing::info!("adopting replication slot {} where it stands", context.slot);
    }

    let holder = replication.process_id();
    let started = replication.start(&context.slot, &stream_options, peeked.position.lsn);
    let Some(stream) = started.await? else { return Ok(None) };
    if !slot::is_locked_by(&database, holder).await? {
        return Ok(None);
    }
    let slot = found.map(|slot| slot.confirmed).unwrap_or_default();
    let recovery = Recovery { kafka: &config.kafka, slot, more_topics: topics_to_check, on_wait };
    let (producer, cluster, Recovered { contents, checked_topics }) =
        recover(config, recovery, (producer, cluster), &mut reader, &peeked).await?;
    let found = slot::find(&database, &context.slot).await?;
    // Since we still lead, any later leader fences after us and reads at least what we have read.
    let (Some(found), true) = (found, slot::is_locked_by(&database, holder).await?) else {
        return Ok(None);
    };
    let stored = contents.checkpoint().unwrap_or_else(|| peeked.clone());
    if stored.position < peeked.position
        || context.stream_options_after(&stored.source.stream_options) != stream_options
        || stored.exclusions != peeked.exclusions
    {
        return Err(Fault::wait(
            Side::Other,
            "the checkpoint was replaced while it was being read",
        ));
    }
    if let Some(marked) = context.rewind_checkpoint(&stored, &found) {
        checkpoint_topic::store(&config.kafka, &marked).await?;
    }
    let capture_start = match stored.has_begun() {
        true => CaptureStart::Later,
        false if is_adoption => CaptureStart::Adoption,
        false => CaptureStart::Beginning,
    };
    let has_transactions = config.delivery == Delivery::ExactlyOnce && stored.has_begun();
    let mut checkpoint = context.next_term_checkpoint(stored, &found)?;
    checkpoint.exclusions = lock_mutex(&exclusions).clone();

    let as_of = snapshot.as_ref().map_or(&database, Snapshot::database);
    skipped::record_cutoffs(config, as_of, &mut checkpoint, &coverage, is_takeover).await?;
    let capture_start = (stream_options == context.stream_options).then_some(capture_start);
    let first_tables = tables::begin(
        config,
        &mut checkpoint,
        &selection.captured,
        capture_start,
        snapshot.as_ref(),
    )
    .await?;
    let snapshot =
        narrow_pending(config, connector, &database, &outbox_tables, &mut checkpoint, snapshot)
            .await?;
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
        earlier_keys: contents.keys,
        partition_counts: contents.partition_counts,
        checked_topics: has_transactions.then_some(checked_topics),
        tables: outbox_tables,
        coverage,
        selection,
        wanted_options: context.stream_options,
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

/// Fences the previous leader, ends its hanging transactions, and reads the checkpoint topic.
/// Returns the producer and the cluster to continue with.
async fn recover(
    config: &Config,
    recovery: Recovery<'_>,
    (producer, cluster): (Producer, Cluster),
    reader: &mut Reader,
    last: &Checkpoint,
) -> Result<(Producer, Cluster, Recovered), Fault> {
    fence(config, &producer, last).await?;
    // A metadata response makes librdkafka fetch its producer id now, not in half a second.
    cluster.partitions(&config.kafka.checkpoint_topic).await?;
    if let Some(recovered) = recovery.read(&cluster, reader).await? {
        return Ok((producer, cluster, recovered));
    }
    let checked_topics = recovery.repair().await?;
    // The repair has fenced our producer too.
    let producer = Producer::new(&config.kafka, config.delivery)?;
    let cluster = Cluster::for_producer(&producer, &config.kafka)?;
    fence(config, &producer, last).await?;
    cluster.partitions(&config.kafka.checkpoint_topic).await?;
    Ok((producer, cluster, Recovered { contents: reader.read_all().await?, checked_topics }))
}

/// Ends any transaction that the previous leader left open, even if this one uses no transactions.
async fn fence(config: &Config, producer: &Producer, last: &Checkpoint) -> Result<(), Fault> {
    match (config.delivery, last.delivery) {
        (Delivery::ExactlyOnce, _) => producer.fence().await,
        (_, Delivery::ExactlyOnce) => {
            Producer::new(&config.kafka, Delivery::ExactlyOnce)?.fence().await
        }
        _ => Ok(()),
    }
}

/// Keeps as pending only the outboxes that have rows to publish, and returns a snapshot for them.
/// After a crash the slot's own snapshot is gone, and a new one overlaps with the stream.
async fn narrow_pending(
    config: &Config,
    connector: &Connector,
    database: &Database,
    outboxes: &[Relation],
    checkpoint: &mut Checkpoint,
    exported: Option<Snapshot>,
) -> Result<Option<Snapshot>, Fault> {
    if checkpoint.pending_tables.is_empty() {
        return Ok(exported);
    }
    let snapshot = match exported {
        Some(snapshot) => snapshot,
        None => {
            let is_pending =
                |it: &&Relation| checkpoint.pending_tables.contains(&it.table.to_string());
            for outbox in outboxes.iter().filter(is_pending) {
                await_writers(database, outbox).await?;
            }
            Snapshot::open(database.another(connector).await?, None).await?
        }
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

/// Waits for the transactions that are writing to the outbox. A row written before the outbox
/// joined the publication is not in the stream, so the snapshot has to see it.
async fn await_writers(database: &Database, outbox: &Relation) -> Result<(), Fault> {
    let writers = xid_snapshot::writers(database, Some(outbox.oid)).await?;
    let deadline = Instant::now() + WRITERS_TIMEOUT;
    while Instant::now() < deadline {
        let xid_snapshot = XidSnapshot::after(database, &writers).await?;
        if writers.iter().all(|xid| xid_snapshot.sees(*xid)) {
            return Ok(());
        }
    }
    Err(Fault::wait(
        Side::Other,
        format!("the existing rows of {} wait for a transaction that wrote to it", outbox.table),
    )
    .fix("let it end; pg_stat_activity shows it"))
}
