//! The `move` command: hands a stopped relay's checkpoint, dead letters and pause over to another
//! name, Kafka cluster or checkpoint topic. The slot stays, so no event is lost or repeated.
//!
//! The old configuration cannot publish twice what the new one has: once that has moved the slot, the
//! old checkpoint is behind it, and blocks.

use std::sync::Arc;

use super::stopped::await_stop;
use crate::config::Config;
use crate::dead_letters::renaming;
use crate::inspect::KafkaView;
use crate::model::checkpoint_topic::StoredCheckpoint;
use crate::model::{Checkpoint, Delivery, Fault, FormerName, SnapshotProgress};
use crate::ports::Env;
use crate::postgres::connect::Connector;
use crate::postgres::{Database, Pauses, xid_snapshot};
use crate::relay::Relay;
use crate::servers::Servers;

const UNCHANGED: &str = "Nothing was changed.";

pub struct Move<'a> {
    old: &'a Config,
    new: &'a Config,
    database: Database,
    /// The term of the checkpoint that the new place has from an earlier move.
    earlier_term: u64,
    /// Whether an earlier run has stored the new checkpoint, and the old relay has not led since.
    is_copied: bool,
    pub changes_cluster: bool,
    /// The tables whose rows the new cluster gets in a snapshot.
    pub snapshots: usize,
}

impl<'a> Move<'a> {
    /// `is_mirrored` says that the new cluster already has the old one's records.
    pub async fn plan(old: &'a Config, new: &'a Config, is_mirrored: bool) -> Result<Self, Fault> {
        check_same_stream(old, new)?;
        let database = Database::connect(&Connector::new(&new.postgres, &new.name)?).await?;
        await_stop(old, &database).await?;
        await_stop(new, &database).await?;
        let (from, source) = KafkaView::with_checkpoint(old).await?;
        let (to, target) = KafkaView::with_checkpoint(new).await?;
        let changes_cluster = from.observer.cluster_id().await? != to.observer.cluster_id().await?;
        if !changes_cluster
            && (&old.name, &old.kafka.checkpoint_topic) == (&new.name, &new.kafka.checkpoint_topic)
        {
            return Err(Fault::config("both configurations have the same name, Kafka cluster and checkpoint topic")
                .fix("give --from the file as it was before the change. A POSTRIDER_ variable applies to both"));
        }
        let is_ours =
            |it: &Checkpoint| it.has_begun() && [&old.name, &new.name].contains(&&it.relay);
        let Some(source) = source.filter(is_ours) else {
            let what =
                format!("topic {} has no checkpoint of {}", old.kafka.checkpoint_topic, old.name);
            return Err(Fault::failed(what)
                .why(UNCHANGED)
                .fix("give --from the file that the relay last ran with"));
        };
        let is_taken = target
            .as_ref()
            .is_some_and(|it| it.has_begun() && it.lineage != source.lineage)
            || old.name != new.name && renaming::is_taken(new, &database, &source.lineage).await?;
        if is_taken {
            return Err(Fault::failed(format!(
                "another relay has used the name {} or topic {}",
                new.name, new.kafka.checkpoint_topic
            ))
            .why(UNCHANGED)
            .fix("choose another name, or remove that relay with `postrider teardown`"));
        }
        let is_copied = source.relay != old.name
            || target.as_ref().is_some_and(|it| {
                it.relay == new.name
                    && it.has_begun()
                    && it.term > source.term
                    && it.position >= source.position
            });
        let takes_snapshots =
            changes_cluster && !is_mirrored && new.tables.as_ref().is_some_and(|it| it.snapshots);
        let snapshots = if takes_snapshots && !is_copied { source.tables.len() } else { 0 };
        let earlier_term = target.map_or(0, |it| it.term);
        Ok(Move { old, new, database, earlier_term, is_copied, changes_cluster, snapshots })
    }

    /// It can be run again after a failure.
    pub async fn run(&self) -> Result<(), Fault> {
        if !self.is_copied {
            self.copy_checkpoint().await?;
        }
        let Move { old, new, .. } = *self;
        if old.name == new.name {
            return Ok(());
        }
        let mut statements = renaming::sql(old, &self.database, &new.name).await?;
        let pauses = Pauses::of(old, &self.database);
        if pauses.find().await?.is_some() {
            statements += &pauses.rename_sql(&new.name);
        }
        self.database.run("rename the relay's dead letters", &statements).await
    }

    async fn copy_checkpoint(&self) -> Result<(), Fault> {
        let Move { old, new, .. } = *self;
        // A term that publishes nothing ends the transactions that the last leader may have left.
        let (_never, stop) = tokio::sync::watch::channel(false);
        Relay::new(old, &Servers::new(old)?, Arc::default(), stop, true).initialize().await?;
        let Some(mut checkpoint) = KafkaView::open(old).await?.settled_checkpoint().await? else {
            return Err(Fault::failed(format!(
                "topic {} has lost its checkpoint",
                old.kafka.checkpoint_topic
            )));
        };
        checkpoint.term = checkpoint.term.max(self.earlier_term) + 1;
        if old.name != new.name {
            let (position, until) =
                (checkpoint.position.lsn, xid_snapshot::take(&self.database).await?.lsn);
            checkpoint.former_names.retain(|former| former.until >= position);
            let name = std::mem::replace(&mut checkpoint.relay, new.name.clone());
            checkpoint.former_names.push(FormerName { name, until });
        }
        for table in checkpoint.tables.values_mut().filter(|_| self.snapshots > 0) {
            table.restart_snapshot(SnapshotProgress::default());
        }
        let servers = Servers::new(new)?;
        let (_producer, cluster) = servers.producer(Delivery::AtLeastOnce)?;
        servers.ensure_checkpoint_topic(&cluster).await?;
        servers.store_checkpoint(&StoredCheckpoint::new(&checkpoint)).await
    }
}

/// Fails if a default that follows the name would change the stream, or what consumers get.
fn check_same_stream(old: &Config, new: &Config) -> Result<(), Fault> {
    let settings = |config: &Config| {
        let (postgres, mut found) = (&config.postgres, Vec::new());
        let mut add = |key, value: &String| found.push((key, value.clone()));
        add(("postgres", "slot"), &postgres.slot);
        add(("postgres", "publication"), &postgres.publication);
        add(("postgres", "schema"), &postgres.schema);
        if let Some(tables) = &config.tables {
            add(("tables", "topic_prefix"), &tables.topic_prefix);
        }
        for outbox in &config.outboxes {
            outbox
                .debezium
                .iter()
                .for_each(|it| add(("outbox", "schema_prefix"), &it.schema_prefix));
            outbox
                .cloudevents
                .iter()
                .for_each(|it| add(("outbox", "cloudevents_source"), &it.source));
        }
        found
    };
    let (before, after) = (settings(old), settings(new));
    let changed = before.iter().filter(|it| !after.contains(it));
    let lines = Vec::from_iter(
        changed.map(|((section, key), value)| format!("{key} = {value:?}   # in [{section}]")),
    );
    match lines.is_empty() {
        true => Ok(()),
        false => Err(Fault::config(
            "the new configuration would read another stream, or write other records",
        )
        .why("Some defaults follow the name. Nothing was changed.")
        .fix(format!("add these lines to it:\n{}", lines.join("\n")))),
    }
}
