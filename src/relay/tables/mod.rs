//! The tables whose changes are published: which they are now, and what their publication lacks.

mod choice;
mod refusal;
mod start;
mod states;

use std::collections::HashMap;

use choice::Family;
use postgres_protocol::escape::escape_identifier;
pub use start::{adopted_reading, begin, check_default_outbox};
pub use states::{Occasion, take_up};

use super::provision::Provision;
use crate::capture::RESENDS_TABLE;
use crate::config::{Config, Tables};
use crate::dead_letters::migrations;
use crate::model::{Fault, Identity, Keying, Shape, TableName};
use crate::postgres::table_catalog::{self, Entry, Facts, Publication};
use crate::postgres::{Database, TableRows, catalog, columns, is_lock_timeout, publication};

/// The checkpoint has a line for each.
const MOST_TABLES: usize = 2000;
/// Long enough for autovacuum to give way. An index that is being built does not.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1500ms';";

/// A table that the publication sends whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    pub oid: u32,
    pub name: TableName,
    pub is_partitioned: bool,
    pub keying: Keying,
    pub primary_key: Vec<String>,
    /// Differs from an earlier one if changes may have been missed, or the key is another.
    pub mark: String,
    pub estimated_rows: u64,
}

impl Chosen {
    pub fn is_keyed_like(&self, other: &Chosen) -> bool {
        (self.oid, &self.keying.key) == (other.oid, &other.keying.key)
    }

    /// As `database` sees it. `None` if it is gone, or has lost a column of its key.
    pub async fn shape(&self, database: &Database) -> Result<Option<Shape>, Fault> {
        let Some(relation) = catalog::describe(database, &self.name).await? else {
            return Ok(None);
        };
        let name = database.query_one("look up a table", "SELECT current_database()::text", &[]);
        let shape = Shape {
            database: name.await?.get(0),
            columns: columns::describe(database, &relation).await?,
            key: Keying::places(Some(&self.keying), &relation),
            table: relation.table,
        };
        Ok(Some(shape).filter(|shape| shape.key_names().eq(&self.keying.key)))
    }

    pub fn rows<'a>(&'a self, database: &'a Database) -> TableRows<'a> {
        TableRows {
            database,
            oid: self.oid,
            table: &self.name,
            is_partitioned: self.is_partitioned,
        }
    }
}

/// Whether the configuration asks for the changes of a table with this name.
pub fn is_wanted(config: &Config, table: &TableName) -> bool {
    config.tables.as_ref().is_some_and(|tables| tables.rank(table).is_some())
        && !is_reserved(config, table)
}

/// The outboxes and the relay's own tables, which no pattern chooses.
fn is_reserved(config: &Config, table: &TableName) -> bool {
    let is_own = migrations::TABLES.contains(&table.name.as_str()) || table.name == RESENDS_TABLE;
    table.schema == config.postgres.schema && is_own
        || config.table_outboxes().any(|outbox| outbox.table == *table)
}

/// The catalog at one moment, held against the configuration.
pub struct Survey<'a> {
    config: &'a Config,
    tables: &'a Tables,
    needs_rows: bool,
    version: i32,
    family: Family,
    /// In the order of `tables.include`, then by name.
    chosen: Vec<u32>,
    /// Of the chosen tables, their partitions and the outboxes.
    facts: HashMap<u32, Facts>,
    publication: Option<Publication>,
}

impl<'a> Survey<'a> {
    /// `None` without `[tables]`. Fails for a table that cannot be published safely.
    pub async fn take(config: &'a Config, database: &Database) -> Result<Option<Self>, Fault> {
        let needs_rows = config.tables.as_ref().is_some_and(|tables| tables.snapshots);
        Survey::new(config, database, needs_rows).await
    }

    /// The same for a command, whose role need not be able to read every table.
    pub async fn look(config: &'a Config, database: &Database) -> Result<Option<Self>, Fault> {
        Survey::new(config, database, false).await
    }

    async fn new(
        config: &'a Config,
        database: &Database,
        needs_rows: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some(tables) = &config.tables else { return Ok(None) };
        let version = catalog::check_server(database).await?;
        let publication =
            table_catalog::publication(database, &tables.publication, version).await?;
        let family = Family::new(table_catalog::entries(database).await?);
        let by_root = publication.as_ref().is_none_or(|it| it.sends_by_root);
        let chosen = family.choose(config, tables, by_root)?;
        if chosen.len() > MOST_TABLES {
            return Err(Fault::config(format!("tables.include chooses {} tables", chosen.len()))
                .fix(format!("share them out among relays, with at most {MOST_TABLES} to each")));
        }
        let mut survey = Survey {
            config,
            tables,
            needs_rows,
            version,
            family,
            chosen,
            facts: HashMap::new(),
            publication,
        };
        let members = survey.members().flat_map(|table| survey.family.with_partitions(table));
        let oids: Vec<_> = members.map(|table| table.oid).collect();
        survey.facts = table_catalog::facts(database, &oids).await?;
        if oids.iter().any(|oid| !survey.facts.contains_key(oid)) {
            return Err(Fault::wait("a table was dropped while it was being looked up"));
        }
        survey.entries().try_for_each(|table| survey.check_table(table))?;
        Ok(Some(survey))
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.chosen.iter().map(|oid| self.family.get(*oid))
    }

    /// All that a new publication is to have. One that serves the outboxes too has those.
    fn members(&self) -> impl Iterator<Item = &Entry> {
        let is_shared = self.tables.publication == self.config.postgres.publication;
        let outboxes = self.config.table_outboxes().filter(move |_| is_shared);
        self.entries().chain(outboxes.filter_map(|outbox| self.family.named(&outbox.table)))
    }

    /// Whether the relay takes the [`Self::step`] itself. A publication that vanishes once it
    /// `is_in_use` is not made again unasked.
    pub fn is_ours_to_mend(&self, is_in_use: bool) -> bool {
        match self.publication {
            Some(_) => self.tables.owns_publication && self.config.postgres.create,
            None => !is_in_use,
        }
    }

    /// What the publication lacks, and the SQL for it.
    pub fn step(&self) -> Result<Option<(String, String)>, Fault> {
        let name = &self.tables.publication;
        let is_missing = |table: &&Entry| {
            self.publication.as_ref().is_none_or(|it| self.family.listing(table, it).is_none())
        };
        if let Some(outbox) = self.members().filter(is_missing).find(|it| self.lacks_identity(it)) {
            return Err(refusal::outbox_without_identity(&outbox.name, name));
        }
        let Some(publication) = &self.publication else {
            let sql = publication::create_for_changes_sql(
                name,
                &self.members().map(listed).collect::<Vec<_>>(),
            );
            return Ok(Some((format!("publication {name}"), sql)));
        };
        let missing: Vec<_> = self.entries().filter(is_missing).map(listed).collect();
        // As long as a table is in it, dropping that table's key makes its updates fail.
        let strays: Vec<_> = (publication.listings.keys())
            .filter(|oid| self.tables.owns_publication && !self.chosen.contains(oid))
            .filter_map(|oid| self.family.find(*oid).map(listed))
            .collect();
        let alter = |(verb, tables): (&str, Vec<String>)| {
            let publication = escape_identifier(name);
            (!tables.is_empty()).then(|| {
                format!("ALTER PUBLICATION {publication} {verb} TABLE {};", tables.join(", "))
            })
        };
        let sql: Vec<_> =
            [("DROP", strays), ("ADD", missing)].into_iter().filter_map(alter).collect();
        Ok((!sql.is_empty())
            .then(|| (format!("the list of tables in publication {name}"), sql.join("\n"))))
    }

    fn lacks_identity(&self, table: &Entry) -> bool {
        self.family.with_partitions(table).iter().any(|member| {
            !member.is_partitioned && self.facts[&member.oid].keying.identity == Identity::Nothing
        })
    }

    /// Goes on without the tables that the publication lacks.
    fn put_off_missing(&mut self) {
        let Some(publication) = &self.publication else { return };
        self.chosen.retain(|oid| {
            let table = self.family.get(*oid);
            let is_listed = self.family.listing(table, publication).is_some();
            if !is_listed {
                tracing::warn!(
                    "taking up {} waits for a lock on a table; pg_locks shows it",
                    table.name
                );
            }
            is_listed
        });
    }

    /// Blocks unless the publication sends every change of every chosen table.
    pub fn verify(&self) -> Result<Vec<Chosen>, Fault> {
        let Some(publication) = &self.publication else {
            let sql = self.step()?.map(|(_, sql)| sql).unwrap_or_default();
            return Err(Fault::block(format!(
                "publication \"{}\" does not exist",
                self.tables.publication
            ))
            .why("Changes made now would never reach Kafka.")
            .fix(sql));
        };
        let chosen = self.entries().map(|table| {
            let listing = self.check_coverage(table, publication)?;
            let key_mark = &self.facts[&table.oid].key_mark;
            let mark = format!("{}.{}.{listing}.{key_mark}", table.oid, publication.mark);
            Ok(Chosen { mark, ..self.describe(table) })
        });
        chosen.collect()
    }

    /// The tables, whether or not the publication has them, and so without their marks.
    pub fn found(&self) -> Vec<Chosen> {
        self.entries().map(|table| self.describe(table)).collect()
    }

    fn describe(&self, table: &Entry) -> Chosen {
        let partitions = self.family.with_partitions(table);
        let leaves = partitions.iter().filter(|member| !member.is_partitioned);
        let facts = &self.facts[&table.oid];
        Chosen {
            oid: table.oid,
            name: table.name.clone(),
            is_partitioned: table.is_partitioned,
            keying: facts.keying.clone(),
            primary_key: facts.primary_key.clone(),
            mark: String::new(),
            estimated_rows: leaves.map(|leaf| self.facts[&leaf.oid].estimated_rows).sum(),
        }
    }
}

/// ONLY keeps out the tables that inherit from it, which may have no identity. Partitions come in.
fn listed(table: &Entry) -> String {
    format!("ONLY {}", table.name.quoted())
}

impl Provision<'_> {
    /// Brings the tables' publication up to date if it is ours, and gives the tables.
    pub async fn ensure_tables(&self, is_in_use: bool) -> Result<Vec<Chosen>, Fault> {
        let Some(mut survey) = Survey::take(self.config, self.database).await? else {
            return Ok(Vec::new());
        };
        let is_ours = survey.is_ours_to_mend(is_in_use);
        let Some((what, sql)) = survey.step()?.filter(|_| is_ours) else { return survey.verify() };
        self.check_may_create(&what, &sql)?;
        match self.create(&what, &format!("{LOCK_TIMEOUT} {sql}")).await {
            Err(fault) if is_lock_timeout(&fault) && survey.publication.is_some() => {
                survey.put_off_missing();
                return survey.verify();
            }
            outcome => outcome?,
        }
        let Some(mut mended) = Survey::take(self.config, self.database).await? else {
            return Ok(Vec::new());
        };
        // A table that was created meanwhile cannot be in the publication yet. The next call adds it.
        mended.chosen.retain(|oid| survey.chosen.contains(oid));
        mended.verify()
    }
}
