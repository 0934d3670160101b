//! Finds the captured tables, whose changes are published, and keeps their publication up to date.

mod children;
mod excluded_partitions;
mod exclusions;
mod hierarchy;
mod refusal;
mod route;
mod selector;
mod start;
mod states;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

pub use excluded_partitions::ExcludedPartitions;
use exclusions::ResolvedExclusions;
pub use exclusions::{has_exclusion, withheld_from_stored};
use hierarchy::TableHierarchy;
use postgres_protocol::escape::escape_identifier;
pub use route::{Route, Router, describe_schema};
use selector::TableSelector;
pub use start::{adopted_stream_options, begin, check_default_outbox};
pub use states::{CaptureStart, sync_table_states};

use super::provision::Provision;
use crate::config::{Config, Tables};
use crate::dead_letters::migrations;
use crate::model::{
    Exclusions, Fault, Gap, Identity, KeyInfo, Member, Relation, Side, TableName, TableSchema,
};
use crate::plan::RESENDS_TABLE;
use crate::postgres::table_catalog::{self, Entry, Publication, TableDetails};
use crate::postgres::{Database, TableRows, catalog, members, publication};

/// The limit on captured tables, since the checkpoint has an entry for each.
const MAX_TABLES: usize = 2000;
/// Long enough for autovacuum to release its lock. An index build does not release it.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1500ms';";

/// A table whose changes are published. The publication sends all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturedTable {
    pub oid: u32,
    pub name: TableName,
    pub is_partitioned: bool,
    pub key_info: KeyInfo,
    pub primary_key: Vec<String>,
    /// A catalog fingerprint. It changes if changes may have been missed, or if the key changed.
    pub mark: String,
    pub estimated_rows: u64,
    pub has_had_children: bool,
    /// The children whose changes go to its topic.
    pub children: Vec<u32>,
    /// The table, its partitions and those children. Empty if only its publication entry matters.
    pub members: Vec<Member>,
    pub has_excluded_columns: bool,
    /// Columns that are excluded under another name, or as those of a related table.
    pub withheld: Vec<String>,
}

/// The result of a catalog scan.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub captured: Vec<CapturedTable>,
    /// Rows that the configuration asks for, but that are not published.
    pub open_gaps: Vec<Gap>,
}

impl CapturedTable {
    pub fn is_read_like(&self, other: &CapturedTable) -> bool {
        (self.oid, &self.key_info, &self.withheld) == (other.oid, &other.key_info, &other.withheld)
            && Member::marks(&self.members) == Member::marks(&other.members)
    }

    /// The table schema as `database` sees it. `None` if the table is gone or lost a key column.
    pub async fn table_schema(&self, database: &Database) -> Result<Option<TableSchema>, Fault> {
        let name = database.query_one("look up a table", "SELECT current_database()::text", &[]);
        self.table_schema_in(database, name.await?.get(0)).await
    }

    /// The same, for a caller that knows the database's name.
    pub async fn table_schema_in(
        &self,
        database: &Database,
        name: &str,
    ) -> Result<Option<TableSchema>, Fault> {
        let relation = catalog::describe(database, &self.name).await?;
        // A column that the catalog scan did not see may be an excluded one under a new name.
        let is_surveyed = |relation: &Relation| {
            let mut columns = relation.columns.iter();
            !self.has_excluded_columns || columns.all(|it| self.key_info.columns.contains(&it.name))
        };
        let Some(relation) = relation.filter(is_surveyed) else { return Ok(None) };
        let table_schema = describe_schema(database, name, &relation, Some(&self.key_info)).await?;
        Ok(table_schema
            .key_names()
            .eq(&self.key_info.key)
            .then(|| table_schema.without(&self.withheld).0))
    }

    /// Whether the stream has shown an exclusion on the table or a member since it was scanned.
    pub fn has_new_exclusion(&self, tables: &Tables, known: &Exclusions) -> bool {
        let is_published = |name: &str| {
            tables.keeps_column(&self.name, name) && !self.withheld.iter().any(|it| it == name)
        };
        let members = (self.members.iter())
            .filter(|it| self.is_partitioned || self.children.contains(&it.oid))
            .map(|it| (it.oid, &it.name));
        let mut sources = members.chain([(self.oid, &self.name)]);
        sources.any(|(oid, name)| has_exclusion(tables, known, oid, name, is_published))
    }

    pub fn rows<'a>(&'a self, database: &'a Database) -> TableRows<'a> {
        TableRows {
            database,
            oid: self.oid,
            table: &self.name,
            is_partitioned: self.is_partitioned,
            children: &self.children,
            only: None,
        }
    }

    /// The rows of one `member`, or of the whole table if it is `None`.
    pub fn rows_of<'a>(&'a self, database: &'a Database, member: Option<u32>) -> TableRows<'a> {
        let only = self.members.iter().find(|it| Some(it.oid) == member);
        TableRows { only, ..self.rows(database) }
    }
}

/// Whether the configuration asks for the changes of a table with this name.
pub fn is_wanted(config: &Config, table: &TableName) -> bool {
    config.tables.as_ref().is_some_and(|tables| tables.rank(table).is_some())
        && !is_reserved(config, table)
}

/// Whether the table is an outbox or one of the relay's own. No pattern selects those.
fn is_reserved(config: &Config, table: &TableName) -> bool {
    let is_own = migrations::TABLES.contains(&table.name.as_str()) || table.name == RESENDS_TABLE;
    table.schema == config.postgres.schema && is_own
        || config.table_outboxes().any(|outbox| outbox.table == *table)
}

/// A catalog scan: the tables at one moment, compared with the configuration.
pub struct CatalogScan<'a> {
    config: &'a Config,
    tables: &'a Tables,
    needs_rows: bool,
    version: i32,
    hierarchy: TableHierarchy,
    /// The captured tables, in the order of `tables.include`, then by name.
    captured: Vec<u32>,
    /// For each captured table, the children whose changes would go to its topic.
    children: HashMap<u32, Vec<u32>>,
    /// Covers the captured tables, their partitions and children, and the outboxes.
    facts: HashMap<u32, TableDetails>,
    members: HashMap<u32, Vec<Member>>,
    /// For each captured table, every name of a column that is excluded from it or from a member.
    excluded_columns: HashMap<u32, Vec<String>>,
    formerly_excluded: Vec<Gap>,
    publication: Option<Publication>,
}

impl<'a> CatalogScan<'a> {
    /// Scans the catalog, and updates the `exclusions` from it. `None` without `[tables]`. Fails if
    /// a table cannot be published safely.
    pub async fn take(
        config: &'a Config,
        database: &Database,
        exclusions: &Mutex<Exclusions>,
    ) -> Result<Option<Self>, Fault> {
        let needs_rows = config.tables.as_ref().is_some_and(|tables| tables.snapshots);
        CatalogScan::new(config, database, exclusions, needs_rows).await
    }

    /// Scans the catalog for a command, whose role need not be able to read every table.
    pub async fn take_for_command(
        config: &'a Config,
        database: &Database,
    ) -> Result<Option<Self>, Fault> {
        CatalogScan::new(config, database, &Mutex::default(), false).await
    }

    async fn new(
        config: &'a Config,
        database: &Database,
        exclusions: &Mutex<Exclusions>,
        needs_rows: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some(tables) = &config.tables else { return Ok(None) };
        let version = catalog::check_server(database).await?;
        let publication =
            table_catalog::publication(database, &tables.publication, version).await?;
        let hierarchy = TableHierarchy::new(table_catalog::entries(database, None).await?);
        let resolved =
            ResolvedExclusions::resolve(config, tables, database, exclusions, &hierarchy, None)
                .await?;
        resolved.note_dropped(&hierarchy);
        let selector = TableSelector { config, tables, hierarchy: &hierarchy, resolved: &resolved };
        let captured = selector.tables(publication.as_ref().is_none_or(|it| it.sends_by_root))?;
        if captured.len() > MAX_TABLES {
            return Err(Fault::config(format!("tables.include chooses {} tables", captured.len()))
                .fix(format!("share them out among relays, with at most {MAX_TABLES} to each")));
        }
        let mut scan = CatalogScan {
            config,
            tables,
            needs_rows,
            version,
            children: selector.children(&captured),
            formerly_excluded: selector.formerly_excluded(),
            members: members::of(database, &captured, &tables.publication).await?,
            hierarchy,
            captured,
            facts: HashMap::new(),
            excluded_columns: HashMap::new(),
            publication,
        };
        let listed = scan.entries().chain(scan.shared_outboxes());
        let oids: Vec<_> = listed.flat_map(|table| scan.member_oids(table)).collect();
        scan.facts = table_catalog::facts(database, &oids).await?;
        if oids.iter().any(|oid| !scan.facts.contains_key(oid)) {
            return Err(Fault::wait(
                Side::Other,
                "a table was dropped while it was being looked up",
            ));
        }
        for oid in &scan.captured {
            let table = scan.hierarchy.get(*oid);
            let key = Vec::from_iter(scan.facts[oid].key_info.key.iter().map(String::as_str));
            let mut names = BTreeSet::new();
            for holder in scan.member_oids(table) {
                resolved.check_key(holder, &table.name, &key)?;
                names.extend(resolved.excluded_columns(holder).into_iter().flat_map(|it| it.names));
            }
            scan.excluded_columns.insert(*oid, names.into_iter().collect());
        }
        scan.entries().try_for_each(|table| scan.check_table(table))?;
        Ok(Some(scan))
    }

    /// The table, and its partitions or the children whose changes would go to its topic.
    fn member_oids(&self, table: &Entry) -> Vec<u32> {
        let partitions = self.hierarchy.with_partitions(table).into_iter().map(|it| it.oid);
        partitions.chain(self.children.get(&table.oid).into_iter().flatten().copied()).collect()
    }

    /// Whether a column of a captured table is in its records' values.
    fn keeps_column(&self, table: &Entry, column: &str) -> bool {
        self.tables.keeps_column(&table.name, column)
            && !self.excluded_columns[&table.oid].iter().any(|name| name == column)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.captured.iter().map(|oid| self.hierarchy.get(*oid))
    }

    /// The outboxes' tables, if they share the captured tables' publication.
    fn shared_outboxes(&self) -> impl Iterator<Item = &Entry> {
        let is_shared = self.tables.publication == self.config.postgres.publication;
        let outboxes = self.config.table_outboxes().filter(move |_| is_shared);
        outboxes.filter_map(|outbox| self.hierarchy.named(&outbox.table))
    }

    /// The captured tables, and the children that can be published with them.
    fn with_children(&self) -> impl Iterator<Item = &Entry> {
        self.entries().flat_map(|table| [table].into_iter().chain(self.publishable_children(table)))
    }

    /// Whether the relay runs the SQL of [`Self::step`] itself. A publication that disappears once
    /// it `is_in_use` is not recreated automatically.
    pub fn may_fix_publication(&self, is_in_use: bool) -> bool {
        match self.publication {
            Some(_) => self.tables.owns_publication && self.config.postgres.create,
            None => !is_in_use,
        }
    }

    /// What the publication lacks, and the SQL that fixes it.
    pub fn step(&self) -> Result<Option<(String, String)>, Fault> {
        self.step_for(|_| true)
    }

    /// Like `step`, without children that only another role can add. They are a gap until then.
    fn own_step(&self) -> Result<Option<(String, String)>, Fault> {
        self.step_for(|table| table.is_ours || self.captured.contains(&table.oid))
    }

    fn step_for(
        &self,
        may_add: impl Fn(&Entry) -> bool,
    ) -> Result<Option<(String, String)>, Fault> {
        let name = &self.tables.publication;
        let is_missing = |table: &&Entry| {
            self.publication.as_ref().is_none_or(|it| self.hierarchy.listing(table, it).is_none())
        };
        let mut outboxes = self.shared_outboxes().filter(is_missing);
        if let Some(outbox) = outboxes.find(|it| self.lacks_identity(it)) {
            return Err(refusal::outbox_without_identity(&outbox.name, name));
        }
        let missing = self.with_children().filter(|it| is_missing(it) && may_add(it));
        let Some(publication) = &self.publication else {
            let tables: Vec<_> = missing.chain(self.shared_outboxes()).map(listed).collect();
            let sql = publication::create_for_changes_sql(name, &tables);
            return Ok(Some((format!("publication {name}"), sql)));
        };
        let missing: Vec<_> = missing.map(listed).collect();
        let wanted: HashSet<_> = self.with_children().map(|table| table.oid).collect();
        // Removes unwanted tables: dropping the key of a published table makes its updates fail.
        let unwanted: Vec<_> = (publication.listings.keys())
            .filter(|oid| self.tables.owns_publication && !wanted.contains(oid))
            .filter_map(|oid| self.hierarchy.find(*oid).map(listed))
            .collect();
        let alter = |(verb, tables): (&str, Vec<String>)| {
            let publication = escape_identifier(name);
            (!tables.is_empty()).then(|| {
                format!("ALTER PUBLICATION {publication} {verb} TABLE {};", tables.join(", "))
            })
        };
        let sql: Vec<_> =
            [("DROP", unwanted), ("ADD", missing)].into_iter().filter_map(alter).collect();
        Ok((!sql.is_empty())
            .then(|| (format!("the list of tables in publication {name}"), sql.join("\n"))))
    }

    fn lacks_identity(&self, table: &Entry) -> bool {
        self.hierarchy.with_partitions(table).iter().any(|member| {
            !member.is_partitioned && self.facts[&member.oid].key_info.identity == Identity::Nothing
        })
    }

    /// Continues without the tables that the publication lacks.
    fn defer_missing(&mut self) {
        let Some(publication) = &self.publication else { return };
        self.captured.retain(|oid| {
            let table = self.hierarchy.get(*oid);
            let is_listed = self.hierarchy.listing(table, publication).is_some();
            if !is_listed {
                tracing::warn!(
                    "capturing {} waits for a lock on a table; pg_locks shows it",
                    table.name
                );
            }
            is_listed
        });
    }

    /// Blocks unless the publication sends every change of every captured table.
    pub fn verify(&self) -> Result<Selection, Fault> {
        let Some(publication) = &self.publication else {
            let sql = self.step()?.map(|(_, sql)| sql).unwrap_or_default();
            return Err(Fault::block(format!(
                "publication \"{}\" does not exist",
                self.tables.publication
            ))
            .why("Changes made now would never reach Kafka.")
            .fix(sql));
        };
        let captured = self.entries().map(|table| {
            let listing = self.check_coverage(table, publication)?;
            let key_mark = &self.facts[&table.oid].key_mark;
            let mark = format!("{}.{}.{listing}.{key_mark}", table.oid, publication.mark);
            Ok(CapturedTable { mark, ..self.describe(table) })
        });
        Ok(Selection {
            captured: captured.collect::<Result<_, Fault>>()?,
            open_gaps: self.open_gaps(false),
        })
    }

    /// The gaps for tables and children that are left out. `will_add` means that the relay is about
    /// to add to the publication the children that it may add.
    pub fn open_gaps(&self, will_add: bool) -> Vec<Gap> {
        let of_children = self.entries().filter_map(|it| self.published_children(it, will_add).1);
        of_children.chain(self.formerly_excluded.iter().cloned()).collect()
    }

    /// The captured tables, whether or not the publication has them. Their marks are empty.
    pub fn found(&self) -> Vec<CapturedTable> {
        self.entries().map(|table| self.describe(table)).collect()
    }

    fn describe(&self, table: &Entry) -> CapturedTable {
        let (children, _) = self.published_children(table, false);
        let partitions = self.hierarchy.with_partitions(table);
        let leaves = partitions.iter().filter(|member| !member.is_partitioned).map(|it| it.oid);
        let leaves: HashSet<_> = leaves.chain(children.iter().copied()).collect();
        let members = self.members.get(&table.oid).into_iter().flatten();
        let (facts, excluded) = (&self.facts[&table.oid], &self.excluded_columns[&table.oid]);
        let withheld = excluded.iter().filter(|name| self.tables.keeps_column(&table.name, name));
        CapturedTable {
            oid: table.oid,
            name: table.name.clone(),
            is_partitioned: table.is_partitioned,
            key_info: facts.key_info.clone(),
            primary_key: facts.primary_key.clone(),
            mark: String::new(),
            estimated_rows: leaves.iter().map(|leaf| self.facts[leaf].estimated_rows).sum(),
            has_had_children: table.has_had_children,
            children,
            members: members.filter(|member| leaves.contains(&member.oid)).cloned().collect(),
            has_excluded_columns: !excluded.is_empty(),
            withheld: withheld.cloned().collect(),
        }
    }
}

/// The table as publication SQL names it. ONLY omits inheritance children, which may have no
/// replica identity. Partitions are still included.
fn listed(table: &Entry) -> String {
    format!("ONLY {}", table.name.quoted())
}

impl Provision<'_> {
    /// Updates the captured tables' publication if the relay owns it, and returns the tables.
    pub async fn ensure_tables(
        &self,
        is_in_use: bool,
        exclusions: &Mutex<Exclusions>,
    ) -> Result<Selection, Fault> {
        let Some(mut scan) = CatalogScan::take(self.config, self.database, exclusions).await?
        else {
            return Ok(Selection::default());
        };
        let is_ours = scan.may_fix_publication(is_in_use);
        let Some((what, sql)) = scan.own_step()?.filter(|_| is_ours) else {
            return scan.verify();
        };
        self.check_may_create(&what, &sql)?;
        match self.create(&what, &format!("{LOCK_TIMEOUT} {sql}")).await {
            Err(fault) if fault.is_lock_timeout() && scan.publication.is_some() => {
                scan.defer_missing();
                return scan.verify();
            }
            outcome => outcome?,
        }
        let Some(mut updated) = CatalogScan::take(self.config, self.database, exclusions).await?
        else {
            return Ok(Selection::default());
        };
        // A table created meanwhile cannot be in the publication yet. The next call adds it.
        updated.captured.retain(|oid| scan.captured.contains(oid));
        updated.verify()
    }
}
