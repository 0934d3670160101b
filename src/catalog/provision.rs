//! Checks and creates what must exist in PostgreSQL before the stream starts.

use std::sync::Mutex;

use super::scan::{CatalogScan, PublicationSql};
use crate::config::{Config, ExistingRows, Outbox, Policy};
use crate::dead_letters::migrations::Installed;
use crate::model::{
    CapturedTable, Checkpoint, Coverage, Exclusions, Fault, FaultKind, Published, Relation,
    Selection, Side, SqlState, nearest, with_suggestion,
};
use crate::plan::{TablePlan, used_columns};
use crate::postgres::row_filter::{self, FilterQuery};
use crate::postgres::xid_snapshot;
use crate::postgres::{Database, catalog, members, publication, slot};

/// The error about existing rows stops counting at this number.
const MAX_ROWS_COUNTED: i64 = 1_000_000;
/// Long enough for autovacuum to release its lock. An index build does not release it.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1500ms';";

pub struct Provision<'a> {
    pub config: &'a Config,
    pub database: &'a Database,
}

impl Provision<'_> {
    /// Describes each outbox's table. Once the relay `has_begun`, a missing column is only a
    /// warning, since the WAL may have rows of an earlier table schema that matches the
    /// configuration.
    pub async fn tables(&self, has_begun: bool) -> Result<Vec<Relation>, Fault> {
        let mut relations = Vec::new();
        for outbox in self.config.table_outboxes() {
            let Some(relation) = catalog::describe(self.database, &outbox.table).await? else {
                return Err(if has_begun {
                    table_gone(outbox)
                } else {
                    self.no_such_table(outbox).await?
                });
            };
            match TablePlan::check_outbox(outbox, &relation) {
                Err(fault) if has_begun => tracing::warn!("{fault}"),
                checked => checked?,
            }
            self.check_filter(outbox, relation.oid, None).await?;
            relations.push(relation);
        }
        Ok(relations)
    }

    /// Returns whether the publication's entry has `outbox.where` as its filter.
    async fn check_filter(
        &self,
        outbox: &Outbox,
        oid: u32,
        listing: Option<u32>,
    ) -> Result<bool, Fault> {
        let Some(filter) = outbox.filter.clone() else { return Ok(false) };
        let Provision { config, database } = *self;
        if let Some(tables) = &config.tables
            && (tables.publication == config.postgres.publication
                || publication::coverage(database, &tables.publication, &outbox.table)
                    .await?
                    .is_some_and(|it| it.listed))
        {
            return Err(Fault::config(format!("{} has a row filter, and tables.publication has the table too", outbox.table))
                .why("The stream gets every row that either publication sends, and one that sends updates allows a filter only on the replica identity.")
                .fix("name a publication without the outbox in tables.publication, or remove that key"));
        }
        let query = FilterQuery { oid, table: outbox.table.clone(), filter, listing };
        let checked =
            row_filter::check(database, vec![query], catalog::check_server(database).await?)
                .await?;
        Ok(checked.into_values().next().transpose()?.is_some_and(|it| it.is_listed))
    }

    /// What the publication sends of the outbox. `None` if either does not exist.
    pub async fn coverage_of(
        &self,
        outbox: &Outbox,
    ) -> Result<Option<publication::Coverage>, Fault> {
        let mut coverage =
            publication::coverage(self.database, &self.config.postgres.publication, &outbox.table)
                .await?;
        if let Some((coverage, filter)) = coverage.as_mut().zip(outbox.filter.clone()) {
            let listing = coverage.listing.filter(|_| coverage.filtered);
            coverage.wanted_filter =
                Some((filter, self.check_filter(outbox, coverage.table_oid, listing).await?));
        }
        Ok(coverage)
    }

    /// The SQL that adds the outbox to the publication, or gives it its filter there.
    pub async fn outbox_sql(
        &self,
        outbox: &Outbox,
        may_add: bool,
    ) -> Result<Option<String>, Fault> {
        Ok(match self.coverage_of(outbox).await? {
            Some(it) if !it.listed && may_add => Some(publication::add_table_sql(
                &self.config.postgres.publication,
                &outbox.table,
                outbox.filter.as_ref(),
            )),
            Some(it)
                if it.lacks_filter()
                    && it.listing.is_some()
                    && self.config.has_own_publication() =>
            {
                Some(publication::in_one_statement(&format!(
                    "BEGIN {} END",
                    it.add_again_sql(None)
                )))
            }
            _ => None,
        })
    }

    async fn no_such_table(&self, outbox: &Outbox) -> Result<Fault, Fault> {
        let names = catalog::table_names(self.database).await?;
        let table = outbox.table.to_string();
        let in_other_schema =
            names.iter().find(|name| name.ends_with(&format!(".{}", outbox.table.name)));
        let near = in_other_schema
            .map(String::as_str)
            .or(nearest(&table, names.iter().map(String::as_str)));
        Ok(Fault::config(format!("outbox.table names {table}, which does not exist"))
            .fix(with_suggestion(near, "create it; `postrider init` writes a migration for it")))
    }

    pub fn publication_sql(&self) -> String {
        publication::create_sql(&self.config.postgres.publication, self.config.table_outboxes())
    }

    /// Creates the publication if it is missing. Once the relay `has_begun`, blocks instead.
    pub async fn ensure_publication(&self, has_begun: bool) -> Result<(), Fault> {
        let name = &self.config.postgres.publication;
        if publication::exists(self.database, name).await? {
            return Ok(());
        }
        if has_begun {
            return Err(self.publication_gone());
        }
        self.create(&format!("publication {name}"), &self.publication_sql()).await
    }

    fn publication_gone(&self) -> Fault {
        Fault::block(format!("publication \"{}\" does not exist", self.config.postgres.publication))
            .why("Events written now would never reach Kafka.")
            .fix(self.publication_sql())
    }

    /// Reads the outboxes' marks. Blocks unless the publication sends every outbox's inserts.
    pub async fn coverage(&self) -> Result<Coverage, Fault> {
        let name = &self.config.postgres.publication;
        let mut found = Coverage::default();
        for outbox in self.config.table_outboxes() {
            let Some(coverage) = self.coverage_of(outbox).await? else {
                let has_publication = publication::exists(self.database, name).await?;
                return Err(if has_publication {
                    table_gone(outbox)
                } else {
                    self.publication_gone()
                });
            };
            let (oid, mark) = (coverage.table_oid, coverage.verify(&used_columns(outbox))?);
            let members = members::of(self.database, &[oid], name).await?.remove(&oid);
            found.outboxes.insert(outbox.table.to_string(), (mark, members.unwrap_or_default()));
        }
        if !found.outboxes.is_empty() {
            found.taken = Some(xid_snapshot::take(self.database).await?.cutoff());
        }
        Ok(found)
    }

    /// Adds the outboxes that the `last` checkpoint does not know to the relay's own publication.
    /// One that it knows has been taken out, and rows may have been missed, so that blocks. Also
    /// applies a new `outbox.where`.
    pub async fn add_new_outboxes(&self, last: &Checkpoint) -> Result<(), Fault> {
        let (config, name) = (self.config, &self.config.postgres.publication);
        for outbox in config.table_outboxes().filter(|_| config.postgres.create) {
            if let Some(sql) = self.outbox_sql(outbox, self.may_add_outbox(outbox, last)).await? {
                let what = format!("{} in publication {name}", outbox.table);
                match self.create(&what, &format!("{LOCK_TIMEOUT} {sql}")).await {
                    // The role may not. The check of the coverage blocks, with the SQL.
                    Err(fault) if fault.kind == FaultKind::Config => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    pub fn may_add_outbox(&self, outbox: &Outbox, last: &Checkpoint) -> bool {
        let is_known = last.coverage.contains_key(&outbox.table.to_string());
        !is_known && self.config.has_own_publication() && self.config.postgres.create
    }

    /// Fails on a rule that is for no table.
    pub async fn check_rules(&self, last: &Checkpoint) -> Result<(), Fault> {
        if self.config.tables.as_ref().is_none_or(|tables| tables.rules.is_empty()) {
            return Ok(());
        }
        let exclusions = last.exclusions.clone().into();
        let scan =
            CatalogScan::take(self.config, self.database, &exclusions, Some(&last.published()))
                .await?;
        scan.and_then(|scan| scan.stray_rule).map_or(Ok(()), Err)
    }

    /// Updates the captured tables' publication if the relay owns it, and returns the tables.
    /// Also returns whether it has tried to change the publication.
    pub async fn ensure_tables(
        &self,
        is_in_use: bool,
        exclusions: &Mutex<Exclusions>,
        published: Option<&Published>,
    ) -> Result<(Selection, bool), Fault> {
        let take =
            async || CatalogScan::take(self.config, self.database, exclusions, published).await;
        let Some(mut scan) = take().await? else { return Ok(Default::default()) };
        let step = scan.own_step()?;
        let change = step.all().filter(|_| scan.may_fix_publication(is_in_use));
        if let Some((what, sql)) = &change {
            scan.check(scan.troubles())?;
            self.check_may_create(what, sql)?;
            self.alter_publication(&step, scan.has_publication()).await?;
            let earlier =
                std::mem::replace(&mut scan, take().await?.expect("[tables] is configured"));
            scan.defer_missing(&earlier, &Vec::from_iter(step.added.iter().map(|(oid, _)| *oid)));
        }
        let selection = scan.verify()?;
        let lsn = xid_snapshot::take(self.database).await?.lsn;
        Ok((Selection { lsn, ..selection }, change.is_some()))
    }

    /// The tables that are captured now. Changes nothing.
    pub async fn captured_tables(
        &self,
        exclusions: &Mutex<Exclusions>,
        published: &Published,
    ) -> Result<Vec<CapturedTable>, Fault> {
        match CatalogScan::take(self.config, self.database, exclusions, Some(published)).await? {
            Some(scan) => Ok(scan.verify()?.captured.to_vec()),
            None => Ok(Vec::new()),
        }
    }

    /// The statements may wait for a lock, so they get a connection that no event waits for. Each
    /// is a transaction, so that a locked table keeps no other from being taken out.
    async fn alter_publication(&self, step: &PublicationSql, exists: bool) -> Result<(), Fault> {
        let database = &self.database.another().await?;
        for sql in step.drop.iter().chain(&step.add) {
            match database
                .run(&format!("create {}", step.what), &format!("{LOCK_TIMEOUT} {sql}"))
                .await
            {
                Ok(()) if exists => tracing::info!("ran {sql}"),
                Ok(()) => tracing::info!("created {}", step.what),
                Err(fault) if exists && fault.is_lock_timeout() => {
                    for (_, table) in step.added.iter().filter(|_| Some(sql) == step.add.as_ref()) {
                        tracing::warn!(
                            "capturing {table} waits for a lock on a table; pg_locks shows it"
                        );
                    }
                }
                // A table was renamed or dropped since the scan. The next one finds it.
                Err(fault) if exists && fault.sqlstate.is_some_and(SqlState::is_missing_object) => {
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Creates or upgrades the dead-letter tables, and returns whether the relay uses them. The
    /// `stop` policy needs none, but keeps using them if they `were_written`.
    pub async fn ensure_letter_tables(&self, were_written: bool) -> Result<bool, Fault> {
        if self.config.bad_events.policy == Policy::Stop && !were_written {
            return Ok(false);
        }
        let schema = &self.config.postgres.schema;
        if let Some(sql) = Installed::find(self.database, schema).await?.upgrade_sql(schema) {
            self.create(&format!("the relay's tables in schema {schema}"), &sql).await?;
        }
        Ok(true)
    }

    async fn create(&self, what: &str, sql: &str) -> Result<(), Fault> {
        self.check_may_create(what, sql)?;
        self.database.run(&format!("create {what}"), sql).await?;
        tracing::info!("created {what}");
        Ok(())
    }

    pub fn check_may_create(&self, what: &str, sql: &str) -> Result<(), Fault> {
        if self.config.postgres.create {
            return Ok(());
        }
        Err(Fault::config(format!("the database lacks {what}, and postgres.create is false"))
            .fix(format!("run `postrider setup`, or this SQL:\n{sql}")))
    }

    /// The outboxes whose existing rows are published when the slot is created. Empty ones are
    /// included, since rows may commit before then.
    pub async fn tables_to_read(&self) -> Result<Vec<String>, Fault> {
        let mut tables = Vec::new();
        for outbox in self.config.table_outboxes() {
            match outbox.existing_rows {
                Some(ExistingRows::Skip) => continue,
                Some(ExistingRows::Publish) => {}
                None => self.check_empty(outbox).await?,
            }
            tables.push(outbox.table.to_string());
        }
        Ok(tables)
    }

    pub async fn check_empty(&self, outbox: &Outbox) -> Result<(), Fault> {
        let count = match catalog::count_rows(self.database, outbox, MAX_ROWS_COUNTED).await? {
            0 => return Ok(()),
            1 => "1 row".to_owned(),
            MAX_ROWS_COUNTED => format!("at least {MAX_ROWS_COUNTED} rows"),
            rows => format!("{rows} rows"),
        };
        let slots = slot::names(self.database).await?;
        let takeover = match slots.join(", ") {
            none if none.is_empty() => none,
            slots => format!(
                "; or, to take over from a reader that is retired for good, set postgres.slot to its slot: {slots}"
            ),
        };
        Err(Fault::config(format!(
            "{} already has {count}, and outbox.existing_rows is not set",
            outbox.table
        ))
        .why("A new slot sends only what is committed after its creation.")
        .fix(format!("set outbox.existing_rows to \"publish\" or \"skip\"{takeover}")))
    }
}

fn table_gone(outbox: &Outbox) -> Fault {
    if outbox.is_matched {
        return Fault::wait(
            Side::Other,
            format!("outbox {} has just been dropped or renamed", outbox.table),
        );
    }
    Fault::block(format!("table {} does not exist", outbox.table))
        .why("It was dropped or renamed, and events written elsewhere would never reach Kafka.")
        .fix("set outbox.table to its new name, or create it again and run `postrider setup`")
}
