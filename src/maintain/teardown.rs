//! The `teardown` command: removes a relay's objects from its database and its Kafka cluster. The
//! outbox and the event topics stay.

mod removal;
mod rights;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use self::removal::{Action, Removal};
use super::stopped::{await_stop, check_stopped};
use crate::config::{Config, Tables};
use crate::dead_letters::DeadLetterQuery;
use crate::inspect::{KafkaView, Part, Unseen, size, value_or_unseen};
use crate::kafka::delete_topic;
use crate::model::{Checkpoint, Fault, FaultKind};
use crate::outbox::resends;
use crate::plan::RESENDS_TABLE;
use crate::postgres::connect::Connector;
use crate::postgres::{
    Database, Pauses, SlotHealth, backlog, publication, replica, slot, slot_move,
};

/// What a teardown would do.
pub struct Teardown<'a> {
    config: &'a Config,
    database: Option<Database>,
    /// The slot comes first, since it is what fills the disk.
    pub removals: Vec<Removal>,
    /// The objects that the configuration names but that are not removed, each with the reason.
    pub kept: Vec<String>,
    /// What would be lost for good.
    pub losses: Vec<String>,
    pub unseen: Vec<Unseen>,
    /// The error if Kafka is reachable but the checkpoint cannot be read.
    kafka_refusal: Option<Fault>,
}

impl<'a> Teardown<'a> {
    pub async fn plan(config: &'a Config) -> Result<Teardown<'a>, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        let (database, kafka) =
            tokio::join!(Database::connect(&connector), KafkaView::open(config));
        let mut plan = Teardown {
            config,
            database: None,
            removals: Vec::new(),
            kept: Vec::new(),
            losses: Vec::new(),
            unseen: Vec::new(),
            kafka_refusal: None,
        };
        let database = value_or_unseen(Part::Postgres, database, &mut plan.unseen);
        let mut kafka = match value_or_unseen(Part::Kafka, kafka, &mut plan.unseen) {
            Some(view) => Some((view.checkpoint().await, view)),
            None => None,
        };
        if let Some((Err(fault), _)) = kafka.take_if(|(checkpoint, _)| checkpoint.is_err()) {
            plan.unseen.push(Unseen::new(Part::Kafka, &fault));
            // A topic that holds other data is left alone, and does not stop the teardown.
            plan.kafka_refusal = Some(fault).filter(|fault| fault.kind != FaultKind::Block);
        }
        if let Some(database) = &database {
            await_stop(config, database).await?;
            plan.slot(database).await?;
            plan.publication(database).await?;
            plan.tables_publication(database).await?;
            plan.pause(database).await?;
            plan.tables(database).await?;
        }
        if let Some((Ok(checkpoint), view)) =
            kafka.filter(|(_, view)| view.topics.contains_key(&config.kafka.checkpoint_topic))
        {
            let what = format!("topic {}", config.kafka.checkpoint_topic);
            let is_snapshotting = checkpoint.as_ref().is_some_and(Checkpoint::is_snapshotting);
            match reason_to_keep(config, database.as_ref(), checkpoint).await? {
                Some(reason) => plan.kept.push(format!("{what}: {reason}")),
                None => {
                    plan.removals.push(Removal { what, action: Action::Topic(view.observer) });
                    let loss =
                        "A snapshot is not complete, and its other rows will not be published.";
                    plan.losses.extend(is_snapshotting.then(|| loss.to_owned()));
                }
            }
        }
        Ok(Teardown { database, ..plan })
    }

    /// Fails if a step would be refused. Otherwise returns a note on each step that is uncertain.
    pub async fn check_rights(&self) -> Result<Vec<String>, Fault> {
        let Some(database) = &self.database else { return Ok(Vec::new()) };
        if let Some(fault) = &self.kafka_refusal {
            return Err(fault.clone().why(rights::UNCHANGED));
        }
        rights::check(self.config, database, &self.removals).await
    }

    pub async fn remove(&self, removal: &Removal) -> Result<(), Fault> {
        let Some(database) = &self.database else { return Ok(()) };
        // A relay may have started while the operator was reading the plan.
        check_stopped(self.config, database).await?;
        match &removal.action {
            Action::Slot { sql, .. } | Action::Sql(sql) => {
                let server = match removal.action {
                    Action::Slot { is_on_replica: true, .. } => {
                        replica::of(database).await?.unwrap_or(database)
                    }
                    _ => database,
                };
                let removed = server.run(&format!("remove {}", removal.what), sql).await;
                removed.map_err(|fault| {
                    fault.fix(format!(
                        "have an administrator run this, then run teardown again:\n{sql}"
                    ))
                })
            }
            Action::Topic(observer) => {
                delete_topic(observer, &self.config.kafka.checkpoint_topic).await
            }
        }
    }

    fn add(&mut self, what: String, sql: String) {
        self.removals.push(Removal { what, action: Action::Sql(sql) });
    }

    async fn slot(&mut self, database: &Database) -> Result<(), Fault> {
        let name = &self.config.postgres.slot;
        // Fails on a slot of another database or of another kind.
        slot::find(database, name).await?;
        let Some(slot) = SlotHealth::find(database, name).await? else { return Ok(()) };
        let (what, sql) = (format!("replication slot {name}"), slot_move::drop_sql(name));
        for server in replica::servers(database).await? {
            let is_replica = server.connector().is_for_replica();
            let is_there =
                if is_replica { slot.is_on_replica } else { replica::has_slot(server).await? };
            if is_there {
                let what = if is_replica { format!("{what} on the replica") } else { what.clone() };
                let action = Action::Slot { sql: sql.clone(), is_on_replica: is_replica };
                self.removals.push(Removal { what, action });
            }
        }
        if slot.lag_bytes() == 0 || slot.is_lost() {
            return Ok(());
        }
        let lost = match self.count_unsent(database, &slot).await {
            Some(0) => return Ok(()),
            Some(1) => "Up to 1 event or change".into(),
            Some(count) => format!("Up to {count} events or changes"),
            None => format!("Any events or changes in the last {} of WAL", size(slot.lag_bytes())),
        };
        self.losses.push(format!(
            "{lost} will never be published. To publish them, run the relay until it has caught up."
        ));
        Ok(())
    }

    /// Counts the unsent events and changes. `None` if that is impossible or would take too long.
    async fn count_unsent(&self, database: &Database, slot: &SlotHealth) -> Option<i64> {
        let config = self.config;
        if config.reads_messages() || slot.retained_bytes? > backlog::MAX_WAL_DECODED {
            return None;
        }
        let mut publications = vec![config.postgres.publication.as_str()];
        publications.extend(config.tables.iter().map(|tables| tables.publication.as_str()));
        for name in &publications {
            // PostgreSQL 18 skips a publication that is absent, which would give a count of zero.
            publication::exists(database, name).await.ok().filter(|exists| *exists)?;
        }
        let counted = backlog::count_unsent(database, &config.postgres.slot, &publications).await;
        counted.inspect_err(|fault| tracing::debug!("{fault}")).ok()
    }

    /// Plans the removal of the outboxes' publication. An adopted one may serve another reader, and
    /// PostgreSQL does not record which program created it.
    async fn publication(&mut self, database: &Database) -> Result<(), Fault> {
        let config = self.config;
        let name = &config.postgres.publication;
        let ours = config
            .outboxes
            .iter()
            .map(|outbox| outbox.table.clone())
            .chain([resends::table(config)]);
        let ours: Vec<_> = ours.map(|table| table.to_string()).collect();
        let statement = "
            SELECT puballtables OR EXISTS (
                       SELECT FROM pg_publication_tables t WHERE t.pubname = p.pubname
                         AND schemaname || '.' || tablename <> ALL($2))
            FROM pg_publication p WHERE pubname = $1::text";
        let found = database.query("look up the publication", statement, &[name, &ours]).await?;
        let Some(has_other_tables) = found.first().map(|row| row.get::<_, bool>(0)) else {
            return Ok(());
        };
        let other_slot =
            slot::names(database).await?.into_iter().find(|it| *it != config.postgres.slot);
        let keep_reason = match other_slot {
            _ if has_other_tables => Some("it has other tables too".to_owned()),
            _ if config.has_own_publication() => None,
            slot => slot.map(|slot| format!("slot {slot} may use it")),
        };
        self.drop_publication(name, keep_reason);
        Ok(())
    }

    /// Plans to drop the publication, or to keep it if there is a `keep_reason`.
    fn drop_publication(&mut self, name: &str, keep_reason: Option<String>) {
        let sql = format!("DROP PUBLICATION {};", escape_identifier(name));
        match keep_reason {
            Some(keep_reason) => self.kept.push(format!(
                "publication {name}: {keep_reason}. If nothing else reads it: {sql}"
            )),
            None => self.add(format!("publication {name}"), sql),
        }
    }

    /// Plans the removal of the captured tables' publication. One that is named after the relay's
    /// own slot is dropped even if `[tables]` is no longer configured.
    async fn tables_publication(&mut self, database: &Database) -> Result<(), Fault> {
        let Config { postgres, tables, .. } = self.config;
        let (name, is_ours) = match tables {
            Some(tables) => (tables.publication.clone(), tables.owns_publication),
            None if postgres.slot.starts_with("postrider_") => {
                (Tables::own_publication(postgres), true)
            }
            None => return Ok(()),
        };
        if name == postgres.publication || !publication::exists(database, &name).await? {
            return Ok(());
        }
        let keep_reason =
            (!is_ours).then(|| "tables.publication names it, and others may use it".into());
        self.drop_publication(&name, keep_reason);
        Ok(())
    }

    /// A pause that stayed would stop the next relay of this name.
    async fn pause(&mut self, database: &Database) -> Result<(), Fault> {
        let pauses = Pauses::of(self.config, database);
        if pauses.find().await?.is_some() {
            self.add("the relay's pause".into(), pauses.delete_sql());
        }
        Ok(())
    }

    async fn tables(&mut self, database: &Database) -> Result<(), Fault> {
        let config = self.config;
        let Some(DeadLetterQuery { source }) = DeadLetterQuery::open(database, config).await?
        else {
            return Ok(());
        };
        let (name, relay) = (&config.postgres.schema, escape_literal(&config.name));
        let schema = escape_identifier(name);
        if let (open @ 1.., _) = DeadLetterQuery::count_open(database, config).await? {
            self.losses.push(format!("The open dead letters, {open} in all, will be gone; `postrider dlq list` shows them."));
        }
        let statement = format!(
            "SELECT min(name) FILTER (WHERE name <> {relay}), bool_or(name = {relay}) IS TRUE FROM {schema}.relays"
        );
        let row = database.query_one("look at the relay's tables", &statement, &[]).await?;
        if let Some(other) = row.get::<_, Option<&str>>(0) {
            if row.get(1) {
                let sql = format!(
                    "DELETE FROM {source}; DELETE FROM {schema}.relays WHERE name = {relay};"
                );
                self.add(format!("this relay's dead letters in schema {name}"), sql);
            }
            self.kept.push(format!("the tables in schema {name}: relay {other} uses them"));
            return Ok(());
        }
        let mut tables =
            ["migrations", "relays", "dead_letters"].map(|it| format!("{schema}.{it}")).to_vec();
        let resends = format!("{schema}.{RESENDS_TABLE}");
        let statement = "
            SELECT array_agg(attname::text ORDER BY attnum) <> '{number,relay,outbox,columns,binary_payload}'
            FROM pg_attribute WHERE attrelid = to_regclass($1::text) AND attnum > 0 AND NOT attisdropped";
        let row = database.query_one("look at the relay's tables", statement, &[&resends]).await?;
        if row.get::<_, Option<bool>>(0) == Some(true) {
            self.kept.push(format!("table {name}.{RESENDS_TABLE}: it is another program's"));
        } else {
            tables.push(resends);
        }
        // A relay without dead letters may be paused, though `relays` does not list it.
        tables.extend(Pauses::of(config, database).table_unless_shared().await?);
        let mut sql = format!("DROP TABLE IF EXISTS {};", tables.join(", "));
        if name != "public" {
            // Drops the schema too, unless it holds other objects or this role may not drop it.
            let attempt = format!(
                "BEGIN DROP SCHEMA {schema}; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END"
            );
            sql += &format!("\nDO {};", escape_literal(&attempt));
        }
        self.add(format!("the relay's tables in schema {name}"), sql);
        Ok(())
    }
}

/// Returns a reason to keep the checkpoint topic, if there is one. Staging may share production's
/// cluster and even its name, so the checkpoint must belong to this database.
async fn reason_to_keep(
    config: &Config,
    database: Option<&Database>,
    checkpoint: Option<Checkpoint>,
) -> Result<Option<String>, Fault> {
    let Some(database) = database else {
        return Ok(Some("without it, a slot that is still there would lose its checkpoint".into()));
    };
    let Some(Checkpoint { relay, source, .. }) = checkpoint else {
        let is_own =
            config.kafka.checkpoint_topic == format!("postrider.{}.checkpoint", config.name);
        return Ok(
            (!is_own).then(|| "it holds no checkpoint to show that it is the relay's".into())
        );
    };
    let statement =
        "SELECT system_identifier::text, current_database()::text FROM pg_control_system()";
    let here = database.query_one("identify the server", statement, &[]).await?;
    Ok(if relay != config.name {
        Some(format!("it belongs to relay {relay}"))
    } else if (here.get(0), here.get(1), &*config.postgres.slot)
        != (&*source.system_id, &*source.database, &*source.slot)
    {
        Some(format!(
            "its checkpoint is for slot {} in database {} of system {}",
            source.slot, source.database, source.system_id
        ))
    } else {
        None
    })
}
