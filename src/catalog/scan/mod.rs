//! Finds the captured tables, whose changes are published, and keeps their publication up to date.

mod children;
mod refusal;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

use postgres_protocol::escape::escape_identifier;

use self::children::Children;
use self::refusal::TableCheck;
use super::exclusions::ResolvedExclusions;
use super::hierarchy::{TableHierarchy, listed};
use super::selector::TableSelector;
use crate::config::{Config, Tables};
use crate::model::{CapturedTable, Exclusions, Fault, Gap, Identity, Member, Selection, Side};
use crate::plan::exclusions::keeps_column;
use crate::postgres::table_catalog::{self, Entry, Publication, TableDetails};
use crate::postgres::{Database, catalog, members, publication};

/// The limit on captured tables, since the checkpoint has an entry for each.
const MAX_TABLES: usize = 2000;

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
        scan.entries().try_for_each(|table| scan.checks(table).check_definition())?;
        Ok(Some(scan))
    }

    /// The table, and its partitions or the children whose changes would go to its topic.
    fn member_oids(&self, table: &Entry) -> Vec<u32> {
        let partitions = self.hierarchy.with_partitions(table).into_iter().map(|it| it.oid);
        partitions.chain(self.children(table).oids.iter().copied()).collect()
    }

    fn children<'s>(&'s self, table: &'s Entry) -> Children<'s> {
        Children {
            table,
            oids: self.children.get(&table.oid).map_or(&[], Vec::as_slice),
            hierarchy: &self.hierarchy,
            facts: &self.facts,
            version: self.version,
            publication_name: &self.tables.publication,
            publication: self.publication.as_ref(),
        }
    }

    fn checks<'s>(&'s self, table: &'s Entry) -> TableCheck<'s> {
        TableCheck {
            table,
            excluded_columns: &self.excluded_columns[&table.oid],
            tables: self.tables,
            hierarchy: &self.hierarchy,
            facts: &self.facts,
            version: self.version,
            needs_rows: self.needs_rows,
        }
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
        self.entries()
            .flat_map(|table| [table].into_iter().chain(self.children(table).publishable()))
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
    pub(super) fn own_step(&self) -> Result<Option<(String, String)>, Fault> {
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

    pub(super) fn has_publication(&self) -> bool {
        self.publication.is_some()
    }

    /// Continues without the tables that an `earlier` scan did not capture.
    pub(super) fn defer_newer_than(&mut self, earlier: &CatalogScan<'_>) {
        self.captured.retain(|oid| earlier.captured.contains(oid));
    }

    /// Continues without the tables that the publication lacks.
    pub(super) fn defer_missing(&mut self) {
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
            let listing = self.checks(table).check_coverage(publication)?;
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
        let of_children = self.entries().filter_map(|it| self.children(it).published(will_add).1);
        of_children.chain(self.formerly_excluded.iter().cloned()).collect()
    }

    /// The captured tables, whether or not the publication has them. Their marks are empty.
    pub fn found(&self) -> Vec<CapturedTable> {
        self.entries().map(|table| self.describe(table)).collect()
    }

    fn describe(&self, table: &Entry) -> CapturedTable {
        let (children, _) = self.children(table).published(false);
        let partitions = self.hierarchy.with_partitions(table);
        let leaves = partitions.iter().filter(|member| !member.is_partitioned).map(|it| it.oid);
        let leaves: HashSet<_> = leaves.chain(children.iter().copied()).collect();
        let members = self.members.get(&table.oid).into_iter().flatten();
        let (facts, excluded) = (&self.facts[&table.oid], &self.excluded_columns[&table.oid]);
        let withheld = excluded.iter().filter(|name| keeps_column(self.tables, &table.name, name));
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
