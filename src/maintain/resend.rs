//! Asks the relay to publish rows again.
//!
//! Copies of the rows go through the WAL, so each is treated like any event: it gets the delivery
//! guarantee, the current encoding and the bad-event policy, and waits if its key is held.

mod tables;

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use serde::Serialize;

pub use self::tables::{Request, TableResender};
use crate::catalog::Provision;
use crate::config::Config;
use crate::dead_letters::DeadLetterQuery;
use crate::inspect::{KafkaView, Part, Unseen};
use crate::model::check_topic_name;
use crate::model::{Fault, FaultKind, Lsn};
use crate::outbox::{Selection, Table, resends};
use crate::plan::RESENT_HEADER;
use crate::postgres::connect::Connector;
use crate::postgres::{Database, Params, SlotHealth, publication};

/// One statement may read and copy a whole table.
const COPY_DEADLINE: Duration = Duration::from_secs(3600);
const IDS_PER_STATEMENT: usize = 20_000;
const POLL: Duration = Duration::from_millis(50);
/// How long the slot may have no leader before the wait ends. A reconnect takes about this long.
const MAX_LEADER_ABSENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outcome {
    pub rows: i64,
    /// Whether the relay has processed all of the rows. If not, it will when it can.
    pub done: bool,
    /// How many of the rows are open dead letters, including held ones.
    pub dead_letters: i64,
}

pub struct Resender<'a> {
    config: &'a Config,
    database: Database,
    tables: Vec<Table<'a>>,
}

/// The rows to resend, as pairs of an outbox's index in the configuration and an SQL condition.
pub struct SelectedRows(Vec<(usize, String)>);

/// Validates `--to`, since the relay would hold up every event while it waited for a misspelt
/// topic. Returns `Some` if Kafka could not be asked.
pub async fn check_destination(config: &Config, topic: &str) -> Result<Option<Unseen>, Fault> {
    let refuse = |reason: &str| {
        Err(Fault::config(format!("--to cannot be used: {reason}")).fix("name a topic for events"))
    };
    if let Err(bad) = check_topic_name(topic) {
        return refuse(&bad.reason);
    }
    if topic == config.kafka.checkpoint_topic {
        return refuse("it is the relay's checkpoint topic");
    }
    if config.kafka.topics.create {
        return Ok(None);
    }
    match KafkaView::open(config).await {
        Ok(kafka) if kafka.topics.contains_key(topic) => Ok(None),
        Ok(_) => {
            Err(Fault::config(format!("topic {topic} does not exist, or this user may not see it"))
                .fix("create it, and let the relay write to it"))
        }
        Err(fault) => Ok(Some(Unseen::new(Part::Kafka, &fault))),
    }
}

impl<'a> Resender<'a> {
    pub async fn connect(config: &'a Config) -> Result<Resender<'a>, Fault> {
        config.require_rows("resend")?;
        let Resender { database, .. } = Resender::without_outboxes(config).await?;
        let mut tables = Vec::new();
        for outbox in config.table_outboxes() {
            let table = Table::describe(&database, outbox).await?;
            table.require_id("resend")?;
            tables.push(table);
        }
        Ok(Resender { config, database, tables })
    }

    async fn without_outboxes(config: &'a Config) -> Result<Resender<'a>, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        let database = Database::connect(&connector).await?.with_deadline(COPY_DEADLINE);
        // With row security off, a policy that would hide rows is an error.
        database.run("prepare to read the rows", "SET row_security = off").await?;
        Ok(Resender { config, database, tables: Vec::new() })
    }

    /// Resolves `selection` for each outbox. Fails if one of its ids is in no outbox.
    pub async fn select(&self, selection: &Selection) -> Result<SelectedRows, Fault> {
        for id in selection.ids.iter().flatten() {
            let alone = Selection { ids: Some(vec![id.clone()]), ..Selection::default() };
            if self.count(&self.conditions_for(&alone).await?).await? == 0 {
                let has_filter = self.tables.iter().any(|table| table.outbox.filter.is_some());
                let which = if has_filter { " that meets outbox.where" } else { "" };
                return Err(Fault::failed(format!("no row{which} has the id {id}"))
                    .why("Nothing was sent.")
                    .fix("`postrider trace` looks for it elsewhere"));
            }
        }
        self.conditions_for(selection).await
    }

    async fn conditions_for(&self, selection: &Selection) -> Result<SelectedRows, Fault> {
        let mut conditions = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            conditions
                .push((index, selection.resolve(&self.database, table).await?.condition(table)?));
        }
        Ok(SelectedRows(conditions))
    }

    /// Selects rows that are known to exist. `ids` has a list for each outbox, oldest first.
    pub fn select_known(&self, ids: Vec<Vec<String>>) -> Result<SelectedRows, Fault> {
        let mut conditions = Vec::new();
        for (index, (table, ids)) in self.tables.iter().zip(ids).enumerate() {
            for ids in ids.chunks(IDS_PER_STATEMENT) {
                let selection = Selection { ids: Some(ids.to_vec()), ..Selection::default() };
                conditions.push((index, selection.condition(table)?));
            }
        }
        Ok(SelectedRows(conditions))
    }

    pub async fn count(&self, selected: &SelectedRows) -> Result<i64, Fault> {
        let mut rows = 0;
        for (index, condition) in &selected.0 {
            let table = &self.tables[*index];
            let statement = format!("SELECT count(*) FROM {} WHERE {condition}", table.source());
            let count = self.database.query_value::<i64>("count the rows", &statement, &[]).await;
            rows += count.map_err(|fault| table.explain(fault))?;
        }
        Ok(rows)
    }

    /// Requests all of the rows in one transaction, then waits for the relay. Stops waiting after
    /// `timeout` without progress.
    pub async fn send(
        &self,
        selected: &SelectedRows,
        to_topic: Option<&str>,
        timeout: Duration,
    ) -> Result<Outcome, Fault> {
        self.prepare().await?;
        let (database, doing) = (&self.database, "ask for a resend");
        let mark = format!("{:.6}", jiff::Timestamp::now());
        let resends = resends::table(self.config).quoted();
        let with_grant_fix = |fault| self.with_grant_fix(fault);
        database.run(doing, "BEGIN; SET LOCAL synchronous_commit = on").await?;
        let mut rows = 0;
        for (index, condition) in &selected.0 {
            let statement =
                resends::insert_sql(self.config, &self.tables[*index], condition, &mark, to_topic);
            rows += database
                .query_value::<i64>(doing, &statement, &[])
                .await
                .map_err(with_grant_fix)?;
        }
        database
            .run(doing, &format!("DELETE FROM {resends}; COMMIT"))
            .await
            .map_err(with_grant_fix)?;
        let done = self.wait_for_relay(timeout).await?;
        let condition = format!("columns ->> '{RESENT_HEADER}' = {}", escape_literal(&mark));
        Ok(Outcome { rows, done, dead_letters: self.count_letters(&condition, &[]).await? })
    }

    fn with_grant_fix(&self, fault: Fault) -> Fault {
        let resends = resends::table(self.config).quoted();
        match fault.kind {
            FaultKind::Config => fault.fix(format!(
                "GRANT INSERT, DELETE ON {resends} TO this role; it needs SELECT on the outbox too"
            )),
            _ => fault,
        }
    }

    /// Fails if a request would be refused, or would not reach the relay. Changes nothing.
    pub async fn check(&self) -> Result<(), Fault> {
        let (config, database) = (self.config, &self.database);
        if SlotHealth::find(database, &config.postgres.slot)
            .await?
            .is_none_or(|slot| slot.is_lost())
        {
            return Err(Fault::failed(format!(
                "replication slot {} is absent or lost",
                config.postgres.slot
            ))
            .why("A request to resend would never reach the relay.")
            .fix("start the relay, after `postrider accept-gap` if it is blocked"));
        }
        let provision = Provision { config, database };
        provision.ensure_publication(true).await?;
        let (name, table) = (&config.postgres.publication, resends::table(config));
        let statement = "
            SELECT (SELECT has_schema_privilege(n.oid, 'USAGE')
                           AND has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'DELETE')
                    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                    WHERE nspname = $2::text AND relname = $3::text),
                   pg_has_role(pubowner, 'USAGE')
            FROM pg_publication WHERE pubname = $1::text";
        let row = database
            .query_one("read the role's rights", statement, &[name, &table.schema, &table.name])
            .await?;
        // A table that is absent will be created by this role.
        if row.get::<_, Option<bool>>(0) == Some(false) {
            let fault = Fault::config(format!("this role may not write to {table}"));
            return Err(self.with_grant_fix(fault.why("Nothing was sent.")));
        }
        let coverage = publication::coverage(database, name, &table).await?;
        let Some(false) = coverage.map(|coverage| coverage.listed) else { return Ok(()) };
        self.check_may_add(row.get(1))
    }

    /// Fails unless this role may and should add the resends table to the publication.
    fn check_may_add(&self, owns_publication: bool) -> Result<(), Fault> {
        let (config, database) = (self.config, &self.database);
        let (name, table) = (&config.postgres.publication, resends::table(config));
        let what = format!("{table} in publication {name}");
        let sql = publication::add_table_sql(name, &table, None);
        if !config.has_own_publication() {
            return Err(Fault::config(format!("a resend needs {what}, which others may read"))
                .why("A subscriber that lacks the table would stop. Nothing was sent.")
                .fix(format!("if no other reader would mind, run this once: {sql}")));
        }
        Provision { config, database }.check_may_create(&what, &sql)?;
        if !owns_publication {
            return Err(Fault::config(format!(
                "a resend needs {what}, and this role may not add it"
            ))
            .why("Nothing was sent.")
            .fix(format!("have an administrator run this once: {sql}")));
        }
        Ok(())
    }

    /// Creates the resends table and adds it to the publication. That is left to the first resend,
    /// so that the publication is unchanged for those who never resend.
    async fn prepare(&self) -> Result<(), Fault> {
        let (config, database) = (self.config, &self.database);
        self.check().await?;
        Provision { config, database }.ensure_letter_tables(true).await?;
        let (name, table) = (&config.postgres.publication, resends::table(config));
        let coverage = async || {
            let found = publication::coverage(database, name, &table).await?;
            found.ok_or_else(|| {
                Fault::failed(format!("table {table} does not exist"))
                    .why("It was dropped by hand.")
            })
        };
        if !coverage().await?.listed {
            // Checks again, since the table may have been created only now.
            self.check().await?;
            let sql = publication::add_table_sql(name, &table, None);
            let added = database.run(&format!("put {table} in publication {name}"), &sql).await;
            added.map_err(|fault| {
                fault.fix(format!("have an administrator run this once: {sql}"))
            })?;
        }
        coverage().await?.verify(&["relay", "outbox", "columns", "binary_payload"]).map(drop)
    }

    /// Waits for the slot to pass the request's commit, and returns whether it did.
    async fn wait_for_relay(&self, timeout: Duration) -> Result<bool, Fault> {
        let (mut commit_lsn, mut confirmed) = (None, Lsn::default());
        let (mut progress_at, mut leader_seen_at) = (Instant::now(), Instant::now());
        while let Some(slot) = SlotHealth::find(&self.database, &self.config.postgres.slot).await? {
            if slot.confirmed >= *commit_lsn.get_or_insert(slot.flushed) {
                return Ok(true);
            }
            if slot.confirmed != std::mem::replace(&mut confirmed, slot.confirmed) {
                progress_at = Instant::now();
            }
            if slot.holder.is_some() {
                leader_seen_at = Instant::now();
            }
            if progress_at.elapsed() >= timeout || leader_seen_at.elapsed() > MAX_LEADER_ABSENCE {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(false)
    }

    /// Counts the open dead letters that meet the SQL `condition`.
    async fn count_letters(&self, condition: &str, params: &Params<'_>) -> Result<i64, Fault> {
        let Some(DeadLetterQuery { source }) =
            DeadLetterQuery::open(&self.database, self.config).await?
        else {
            return Ok(0);
        };
        let statement =
            format!("SELECT count(*) FROM {source} AND closed_at IS NULL AND {condition}");
        let counted = self.database.query_value("count the dead letters", &statement, params).await;
        counted.map_err(|fault| fault.why("The rows were sent all the same."))
    }
}
