//! Acquires leadership. A first start, a restart, a takeover and a recovery all run this code.
//!
//! The order matters: check who owns the checkpoint, take the slot, fence the previous leader, read
//! the checkpoint, and only then validate it. In any other order, a slow process could fence the
//! leader or resume from a stale checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use super::first_reader::FirstReader;
use super::hanging::{HangingTransactions, Recovered};
use super::recovery::{self, RecoveryContext, new_lineage};
use super::snapshot_reader::SnapshotReader;
use super::{first_snapshot, skipped};
use crate::config::Config;
use crate::model::checkpoint_topic::StoredCheckpoint;
use crate::model::{
    Checkpoint, Coverage, Delivery, Fault, Holds, LeaderPids, Relation, Selection, Side,
    StreamOptions, lock,
};
use crate::ports::{
    Catalog, CheckpointReader, Cluster, DeadLetterStore, Env, Producer, Provisioned, Replication,
    RowReader,
};
use crate::source::{CaptureStart, FirstSnapshot};
use crate::telemetry::{State, Status};

pub type Stream<E> = <<<E as Env>::Database as Catalog>::Replication as Replication>::Stream;

/// Everything that a new leader starts with.
pub struct Leadership<E: Env> {
    pub database: E::Database,
    pub stream: Stream<E>,
    pub pids: LeaderPids,
    pub producer: E::Producer,
    pub cluster: E::Cluster,
    /// `None` if the relay has no dead-letter table.
    pub letters: Option<<E::Database as Catalog>::Letters>,
    /// It is inside the snapshot for `start.first_snapshot`.
    pub snapshot_reader: SnapshotReader<E::Database>,
    /// Each outbox's table as it is now.
    pub outboxes: Vec<Relation>,
    /// The keys of earlier leaders' checkpoints.
    pub earlier_keys: Vec<String>,
    pub start: StartState,
}

/// The state that a term starts from.
pub struct StartState {
    /// This term's checkpoint, not yet stored. Until it is, no position may be confirmed to the
    /// slot: an earlier leader's late checkpoint may have the same term and a lower position.
    pub checkpoint: Checkpoint,
    pub partition_counts: BTreeMap<String, usize>,
    /// Topics known to have no open transaction of an earlier leader. `None` if none can exist.
    pub checked_topics: Option<BTreeSet<String>>,
    /// Topics that dead letters wait for.
    pub awaited_topics: Vec<String>,
    pub holds: Holds,
    pub coverage: Coverage,
    pub selection: Selection,
    /// The stream options that the configuration asks for. The checkpoint may still have others.
    pub wanted_options: StreamOptions,
    pub first_snapshot: FirstSnapshot,
}

/// Tries to become the leader. `None` if another process was first.
pub async fn acquire_leadership<E: Env>(
    config: &Config,
    env: &E,
    status: &Status,
    database: E::Database,
    more_topics: &BTreeSet<String>,
    on_wait: &dyn Fn(Fault) -> Result<(), Fault>,
) -> Result<Option<Leadership<E>>, Fault> {
    database.check_server().await?;
    let (producer, cluster) = env.producer(config.delivery)?;
    env.ensure_checkpoint_topic(&cluster).await?;
    let mut reader = env.checkpoint_reader()?;
    let peeked = reader.peek().await?.checkpoint();

    let Some((mut replication, server)) = database.lock().await? else { return Ok(None) };
    let context = RecoveryContext::of(config, server);
    let found = database.slot().await?;
    let is_first_start = peeked.is_none();
    let mut peeked = peeked.unwrap_or_else(|| context.fresh_checkpoint(0, new_lineage()));
    context.check_stream(&peeked, found.as_ref())?;
    database.check_outboxes_kept(&peeked).await?;
    if is_first_start && database.check_predecessors().await? {
        match found {
            None => skipped::note_lost_checkpoint(config, &mut peeked, env.now()),
            Some(_) => tracing::warn!(
                "this relay has run before, and Kafka has no checkpoint of it. Events since the \
                 slot's position may repeat, and `postrider audit` finds any that are missing"
            ),
        }
    }

    // The publication comes first: it covers only what is written after its creation.
    let outboxes = database.outbox_tables(peeked.has_begun()).await?;
    if found.is_none() && is_first_start {
        peeked.pending_tables = database.outboxes_to_read().await?;
    }
    let is_adoption = is_first_start && found.is_some();
    let had_earlier_reader = is_adoption && database.slot_has_been_read().await?;
    if found.is_none() {
        peeked.source.stream_options = context.stream_options.clone();
    } else if is_adoption {
        peeked.source.stream_options =
            database.adopted_stream_options(&context.stream_options).await?;
    }
    let stream_options = context.stream_options_after(&peeked.source.stream_options);
    let is_in_use = |name| peeked.has_begun() && stream_options.publications.contains(name);
    let is_in_use = config.tables.as_ref().is_some_and(|it| is_in_use(&it.publication));
    let exclusions = Mutex::new(peeked.exclusions.clone());
    let Provisioned { selection, coverage, has_letter_tables } =
        database.provision(&peeked, is_in_use, &exclusions).await?;

    let mut snapshot = None;
    if found.is_none() {
        let failover = database.check_may_create_slot().await?;
        // Stored first, or a restart would adopt the slot and never publish the existing rows.
        env.store_checkpoint(&StoredCheckpoint::new(&peeked)).await?;
        let also = if database.reads_replica() { ", and for the replica" } else { "" };
        let creating = format!(
            "creating slot {}, which waits for every open write transaction{also}",
            context.slot
        );
        let fix = "if this lasts, `postrider doctor` names the long transactions";
        status.enter(State::Starting, Some(&Fault::wait(Side::Postgres, creating).fix(fix)));
        let exported = replication.create_slot(&context.slot, failover).await?;
        snapshot.insert(database.another().await?).begin(Some(&exported)).await?;
    } else if is_first_start {
        tracing::info!("adopting replication slot {} where it stands", context.slot);
    }

    let pids = replication.pids();
    let started = replication.start(&context.slot, &stream_options, peeked.position.lsn);
    let Some(stream) = started.await? else { return Ok(None) };
    if !database.is_locked_by(pids.lock).await? {
        return Ok(None);
    }
    let slot = found.map(|slot| slot.confirmed).unwrap_or_default();
    let hanging = HangingTransactions { env, kafka: &config.kafka, slot, more_topics, on_wait };
    let (producer, cluster, Recovered { contents, checked_topics }) =
        recover(config, hanging, (producer, cluster), &mut reader, &peeked).await?;
    let found = database.slot().await?;
    // Since we still lead, any later leader fences after us and reads at least what we have read.
    let (Some(found), true) = (found, database.is_locked_by(pids.lock).await?) else {
        return Ok(None);
    };
    let stored = contents.checkpoint().unwrap_or_else(|| peeked.clone());
    if stored.position < peeked.position
        || context.stream_options_after(&stored.source.stream_options) != stream_options
        || stored.exclusions != peeked.exclusions
        || stored.second_transactional_id.is_some() && peeked.second_transactional_id.is_none()
    {
        return Err(Fault::wait(
            Side::Other,
            "the checkpoint was replaced while it was being read",
        ));
    }
    if let Some(marked) = context.rewind_checkpoint(&stored, &found) {
        env.store_checkpoint(&StoredCheckpoint::new(&marked)).await?;
    }
    let capture_start = match stored.has_begun() {
        true => CaptureStart::Later,
        false if is_adoption => CaptureStart::Adoption,
        false => CaptureStart::Beginning,
    };
    let has_transactions = config.delivery == Delivery::ExactlyOnce && stored.has_begun();
    let may_be_outdated = stored.delivery == Delivery::AtLeastOnce
        && stored.has_begun()
        && !stored.pending_tables.is_empty();
    let mut checkpoint = context.next_term_checkpoint(stored, &found)?;
    checkpoint.exclusions = lock(&exclusions).clone();

    let as_of = snapshot.as_ref().unwrap_or(&database);
    skipped::record_cutoffs(
        config,
        as_of,
        &mut checkpoint,
        &coverage,
        had_earlier_reader,
        env.now(),
    )
    .await?;
    let capture_start = (stream_options == context.stream_options).then_some(capture_start);
    first_snapshot::update_tables(config, &mut checkpoint, &selection, capture_start, env.now());
    let first_tables = match snapshot.as_ref().filter(|_| capture_start.is_some()) {
        Some(exported) => {
            first_snapshot::tables(
                config,
                (exported, &cluster),
                &mut checkpoint,
                &selection.captured,
            )
            .await?
        }
        None => Vec::new(),
    };
    let (tables, table_schemas) = (first_tables.into_iter())
        .map(|(table, table_schema)| (table.clone(), (table.oid, table_schema)))
        .unzip();
    let first_snapshot = FirstSnapshot {
        tables,
        outboxes: first_snapshot::outboxes(
            config,
            env,
            &database,
            &outboxes,
            &mut checkpoint,
            &mut snapshot,
        )
        .await?,
    };
    snapshot.take_if(|_| first_snapshot.tables.is_empty() && first_snapshot.outboxes.is_empty());

    let (mut letters, mut holds, mut awaited_topics) = (None, Holds::default(), Vec::new());
    if has_letter_tables || checkpoint.letter_writes > 0 {
        recovery::check_letters(&checkpoint, database.letter_writes(&checkpoint).await?)?;
        if may_be_outdated {
            // The claim deletes the dead letters of existing rows that are to be read again. So this term must
            // first outrank a late checkpoint of the previous one, which may say that they are all read.
            env.store_checkpoint(&StoredCheckpoint::new(&checkpoint)).await?;
        }
        let store = letters.insert(database.claim_letters(pids.lock, &checkpoint).await?);
        holds = store.load_holds(checkpoint.position).await?;
        awaited_topics = store.missing_topics().await?;
    }
    let start = StartState {
        checkpoint,
        partition_counts: contents.partition_counts,
        checked_topics: has_transactions.then_some(checked_topics),
        awaited_topics,
        holds,
        coverage,
        selection,
        wanted_options: context.stream_options,
        first_snapshot,
    };
    let earlier_keys = contents.keys;
    Ok(Some(Leadership {
        database,
        stream,
        pids,
        producer,
        cluster,
        letters,
        snapshot_reader: snapshot.map_or(SnapshotReader::Closed, |it| {
            SnapshotReader::First(Box::new(FirstReader::new(it, table_schemas)))
        }),
        outboxes,
        earlier_keys,
        start,
    }))
}

/// Fences the previous leader, ends its hanging transactions, and reads the checkpoint topic.
/// Returns the producer and the cluster to continue with.
async fn recover<E: Env>(
    config: &Config,
    hanging: HangingTransactions<'_, E>,
    (producer, cluster): (E::Producer, E::Cluster),
    reader: &mut E::Reader,
    last: &Checkpoint,
) -> Result<(E::Producer, E::Cluster, Recovered), Fault> {
    let env = hanging.env;
    // Ends any transaction that the previous leader left open, even if this one uses none.
    let fence = async |producer: &E::Producer, cluster: &E::Cluster| {
        match (config.delivery, last.delivery) {
            (Delivery::ExactlyOnce, _) => producer.fence().await?,
            (_, Delivery::ExactlyOnce) => env.producer(Delivery::ExactlyOnce)?.0.fence().await?,
            _ => {}
        }
        let id = config.kafka.second_transactional_id();
        if last.second_transactional_id.as_ref() == Some(&id)
            && env.fence_second_id(false).await?.is_none()
        {
            let what = format!("this user lacks the right Write on transactional id {id}");
            return Err(Fault::wait(Side::Kafka, what)
                .why("The last leader has used it, and may have left a transaction open.")
                .fix("grant that right. It can be revoked while the relay is stopped cleanly"));
        }
        // A metadata response makes librdkafka fetch its producer id now, not in half a second.
        cluster.partitions(&config.kafka.checkpoint_topic).await
    };
    fence(&producer, &cluster).await?;
    if let Some(recovered) = hanging.read(&cluster, reader).await? {
        return Ok((producer, cluster, recovered));
    }
    let checked_topics = hanging.repair().await?;
    // The repair has fenced our producer too.
    let (producer, cluster) = env.producer(config.delivery)?;
    fence(&producer, &cluster).await?;
    Ok((producer, cluster, Recovered { contents: reader.read_all().await?, checked_topics }))
}
