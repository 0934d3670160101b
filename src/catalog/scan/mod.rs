//! Finds the captured tables, whose changes are published, and keeps their publication up to date.

mod children;
mod coverage;
mod filters;
mod publication_sql;
mod refusal;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;

use self::children::Children;
use self::coverage::check_coverage;
use self::filters::{Filters, listing_of};
pub use self::publication_sql::PublicationSql;
use self::refusal::TableCheck;
use super::exclusions::ResolvedExclusions;
use super::hierarchy::TableHierarchy;
use super::selector::TableSelector;
use super::trouble::{self, Effect, Trouble};
use crate::config::{Config, Tables};
use crate::model::{
    CapturedTable, CatalogColumn, ColumnDefinition, Exclusions, Fault, Gap, Identity, Member,
    Published, Relatives, Selection, Side, TableName,
};
use crate::plan::exclusions::keeps_column;
use crate::plan::{Shape, check_rules};
use crate::postgres::table_catalog::{self, Entry, Publication, TableDetails};
use crate::postgres::{Database, catalog, columns, members};

/// The limit on captured tables, since the checkpoint has an entry for each.
const MAX_TABLES: usize = 2000;
/// A scan is several queries, and starts again if a table is dropped between two of them.
const ATTEMPTS: usize = 5;

/// A catalog scan: the tables at one moment, compared with the configuration.
pub struct CatalogScan<'a> {
    config: &'a Config,
    tables: &'a Tables,
    needs_rows: bool,
    version: i32,
    hierarchy: TableHierarchy,
    /// The captured tables, in the order of `tables.include`, then by name.
    captured: Vec<u32>,
    /// The tables that the configuration chooses and that cannot be captured.
    troubled: Vec<u32>,
    troubles: Vec<Trouble>,
    /// What is wrong with captured tables whose changes still flow.
    warnings: Vec<Trouble>,
    published: Published,
    /// For each captured table, the children whose changes would go to its topic.
    children: HashMap<u32, Vec<u32>>,
    /// Covers the captured tables, their partitions and children, and the outboxes.
    facts: HashMap<u32, TableDetails>,
    members: HashMap<u32, Vec<Member>>,
    columns: HashMap<u32, Vec<CatalogColumn>>,
    /// For each captured table, every name of a column that is excluded from it or from a member.
    excluded_columns: HashMap<u32, Vec<String>>,
    formerly_excluded: Vec<Gap>,
    publication: Option<Publication>,
    database: String,
    relatives: HashMap<u32, Relatives>,
    filters: Filters,
    /// The topics that several of the chosen tables have.
    shared_topics: HashSet<String>,
    /// The fault of a rule that is for no table.
    pub stray_rule: Option<Fault>,
}

impl<'a> CatalogScan<'a> {
    /// Scans the catalog, and updates the `exclusions` from it. `None` without `[tables]`. Without
    /// a checkpoint to tell what is `published`, that is taken from the publication.
    pub async fn take(
        config: &'a Config,
        database: &Database,
        exclusions: &Mutex<Exclusions>,
        published: Option<&Published>,
    ) -> Result<Option<Self>, Fault> {
        let needs_rows = config.tables.as_ref().is_some_and(|tables| tables.snapshots);
        CatalogScan::new(config, database, (exclusions, published), needs_rows).await
    }

    /// Scans the catalog for a command, whose role need not be able to read every table.
    pub async fn take_for_command(
        config: &'a Config,
        database: &Database,
    ) -> Result<Option<Self>, Fault> {
        CatalogScan::take_with_history(config, database, Exclusions::default()).await
    }

    /// Like `take_for_command`, with the former names that a checkpoint has.
    pub async fn take_with_history(
        config: &'a Config,
        database: &Database,
        history: Exclusions,
    ) -> Result<Option<Self>, Fault> {
        CatalogScan::new(config, database, (&Mutex::new(history), None), false).await
    }

    async fn new(
        config: &'a Config,
        database: &Database,
        known: (&Mutex<Exclusions>, Option<&Published>),
        needs_rows: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some(tables) = &config.tables else { return Ok(None) };
        for _ in 0..ATTEMPTS {
            if let Some(scan) =
                CatalogScan::attempt((config, tables), database, known, needs_rows).await?
            {
                return Ok(Some(scan));
            }
        }
        Err(Fault::wait(Side::Other, "a table was dropped while it was being looked up"))
    }

    async fn attempt(
        (config, tables): (&'a Config, &'a Tables),
        database: &Database,
        (exclusions, published): (&Mutex<Exclusions>, Option<&Published>),
        needs_rows: bool,
    ) -> Result<Option<Self>, Fault> {
        let version = catalog::check_server(database).await?;
        let publication =
            table_catalog::publication(database, &tables.publication, version).await?;
        let hierarchy = TableHierarchy::new(table_catalog::entries(database, None).await?);
        let resolved =
            ResolvedExclusions::resolve(config, tables, database, exclusions, &hierarchy, None)
                .await?;
        resolved.note_dropped(&hierarchy);
        let name: String = database
            .query_value("look up the database", "SELECT current_database()::text", &[])
            .await?;
        let selector = TableSelector {
            config,
            tables,
            database: &name,
            hierarchy: &hierarchy,
            resolved: &resolved,
        };
        let published =
            published.cloned().unwrap_or_else(|| listed_in(publication.as_ref(), &hierarchy));
        let mut chosen = selector.tables(publication.as_ref().is_none_or(|it| it.sends_by_root))?;
        if tables.is_only_in_publication {
            // A table that was published stays chosen, so that taking it out is reported.
            chosen.retain(|oid| {
                let table = hierarchy.get(*oid);
                publication.as_ref().is_some_and(|it| hierarchy.listing(table, it).is_some())
                    || tables.is_named(&table.name)
                    || published.tables.values().any(|known| known == oid)
            });
        }
        if chosen.len() > MAX_TABLES {
            return Err(Fault::config(format!("tables.include chooses {} tables", chosen.len()))
                .fix(format!("share them out among relays, with at most {MAX_TABLES} to each")));
        }
        let mut troubles = selector.troubles(&chosen, &published);
        for name in selector.missing() {
            troubles.push(selector.trouble_of_missing(
                name,
                catalog::other_kind(database, name).await?,
                &published,
            ));
        }
        let children = selector.children(&chosen);
        let mut scan = CatalogScan {
            filters: Filters::read(
                (database, version),
                &selector,
                (&chosen, &children),
                publication.as_ref(),
                &published,
            )
            .await?,
            relatives: chosen
                .iter()
                .map(|oid| (*oid, selector.relatives(hierarchy.get(*oid))))
                .collect(),
            shared_topics: selector.shared_topics(&chosen),
            stray_rule: selector.check_rules(&chosen, &published).err(),
            config,
            tables,
            needs_rows,
            version,
            children,
            formerly_excluded: selector.formerly_excluded(),
            members: members::of(database, &chosen, &tables.publication).await?,
            columns: columns::of_tables(database, &chosen).await?,
            hierarchy,
            captured: chosen,
            troubled: Vec::new(),
            troubles,
            warnings: Vec::new(),
            published,
            facts: HashMap::new(),
            excluded_columns: HashMap::new(),
            publication,
            database: name,
        };
        let listed = scan.entries().chain(scan.shared_outboxes());
        let oids: Vec<_> = listed.flat_map(|table| scan.member_oids(table)).collect();
        scan.facts = table_catalog::facts(database, &oids, &tables.publication).await?;
        if oids.iter().any(|oid| !scan.facts.contains_key(oid)) || !scan.is_consistent() {
            return Ok(None);
        }
        scan.check_definitions(&resolved);
        Ok(Some(scan))
    }

    /// Whether no column was added, dropped or renamed between two of the queries.
    fn is_consistent(&self) -> bool {
        self.captured.iter().all(|oid| {
            let TableDetails { key_info, numbers, generated_columns, .. } = &self.facts[oid];
            let columns = self
                .columns
                .get(oid)
                .into_iter()
                .flatten()
                .map(|it| (&it.number, &it.definition.name));
            columns
                .filter(|(_, name)| !generated_columns.contains(name))
                .eq(numbers.iter().zip(&key_info.columns))
        })
    }

    /// Moves the tables that cannot be captured to `troubled`.
    fn check_definitions(&mut self, resolved: &ResolvedExclusions<'_>) {
        for oid in &self.captured {
            let table = self.hierarchy.get(*oid);
            let (shape, key_info) = (self.shape(table), &self.facts[oid].key_info);
            let listed =
                listing_of(table, self.publication.as_ref()).and_then(|it| it.columns.as_ref());
            let unlisted =
                key_info.columns.iter().filter(|name| listed.is_some_and(|it| !it.contains(name)));
            let mut names = BTreeSet::from_iter(unlisted.cloned());
            for holder in self.member_oids(table) {
                let is_exposed = |name: &str| !resolved.is_masked(holder, &shape, name);
                let key = Vec::from_iter(
                    key_info.key.iter().map(String::as_str).filter(|it| is_exposed(it)),
                );
                let exposed = resolved.check_key(holder, &table.name, &key).err();
                self.troubles
                    .extend(exposed.map(|it| Trouble::new(&table.name, Effect::Unpublishable, it)));
                names.extend(
                    resolved
                        .excluded_columns(holder)
                        .into_iter()
                        .flat_map(|it| it.names)
                        .filter(|it| is_exposed(it)),
                );
            }
            self.excluded_columns.insert(*oid, names.into_iter().collect());
        }
        let of_rules = |table: &Entry| {
            Some(Trouble::new(
                &table.name,
                Effect::Unpublishable,
                self.check_rules(table, resolved).err()?,
            ))
        };
        let found =
            Vec::from_iter(self.entries().flat_map(|table| {
                self.checks(table).troubles().into_iter().chain(of_rules(table))
            }));
        let (warnings, troubles): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|it| it.lets_changes_flow() && self.is_published(&it.table));
        self.warnings = warnings;
        self.troubles.extend(troubles);
        let names = HashSet::<_>::from_iter(self.troubles.iter().map(|it| it.table.to_string()));
        let is_troubled = |oid: &u32| names.contains(&self.hierarchy.get(*oid).name.to_string());
        (self.troubled, self.captured) = self.captured.iter().copied().partition(is_troubled);
    }

    fn check_rules(&self, table: &Entry, resolved: &ResolvedExclusions<'_>) -> Result<(), Fault> {
        if self.tables.rules.is_empty() {
            return Ok(());
        }
        if !self.tables.owns_publication {
            let members = self.member_oids(table).into_iter().map(|oid| self.hierarchy.get(oid));
            for member in members {
                self.filters.check_replaces_none(
                    member,
                    &self.tables.publication,
                    self.publication.as_ref(),
                )?;
            }
        }
        let (described, facts) = (self.describe(table), &self.facts[&table.oid]);
        let all_columns = Vec::from_iter(
            facts.key_info.columns.iter().chain(&facts.generated_columns).map(String::as_str),
        );
        let schema = described.schema();
        check_rules(&self.shape(table), &schema, &facts.key_info, &all_columns)?;
        self.member_oids(table)
            .into_iter()
            .try_for_each(|oid| resolved.check_masked_key(oid, &schema, &described.withheld))
    }

    fn shape(&self, table: &Entry) -> Shape<'a> {
        Shape::new(self.tables, &self.database, &table.name, &self.relatives[&table.oid])
    }

    /// The topic that a table with this name has, or would have.
    pub fn topic_of(&self, name: &TableName) -> String {
        let relatives = self.hierarchy.named(name).and_then(|it| self.relatives.get(&it.oid));
        Shape::new(self.tables, &self.database, name, relatives.unwrap_or(&Relatives::default()))
            .routing
            .topic
    }

    fn is_published(&self, table: &TableName) -> bool {
        self.published.tables.contains_key(&table.to_string())
    }

    /// Whether trouble with this table blocks the relay. One that a pattern finds later is only
    /// suspended, since no consumer depends on it yet.
    fn blocks_on(&self, table: &TableName) -> bool {
        !self.tables.suspends
            && (!self.published.has_begun
                || self.is_published(table)
                || self.tables.is_named(table))
    }

    pub fn blocks(&self, trouble: &Trouble) -> bool {
        // A dropped table has no changes to lose. A renamed one has.
        let oid = self.published.tables.get(&trouble.table.to_string());
        let is_dropped = trouble.effect == Effect::Missing
            && oid.is_some_and(|oid| self.hierarchy.find(*oid).is_none());
        self.blocks_on(&trouble.table) && !is_dropped
    }

    /// What keeps tables from being captured, whatever the publication has.
    pub fn troubles(&self) -> &[Trouble] {
        &self.troubles
    }

    pub fn warnings(&self) -> &[Trouble] {
        &self.warnings
    }

    /// Fails with all of the `troubles` that block the relay.
    pub fn check(&self, troubles: &[Trouble]) -> Result<(), Fault> {
        trouble::as_one(&Vec::from_iter(troubles.iter().filter(|it| self.blocks(it))))
            .map_or(Ok(()), Err)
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
            filters: &self.filters,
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
            filters: &self.filters,
            version: self.version,
            needs_rows: self.needs_rows,
            publication: self.publication.as_ref(),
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

    /// The table, and the children that can be published with it.
    fn with_children(&self, oid: u32) -> impl Iterator<Item = &Entry> {
        let table = self.hierarchy.get(oid);
        [table].into_iter().chain(self.children(table).publishable())
    }

    /// Whether the relay changes the publication itself. One that disappears once it `is_in_use`
    /// is not recreated automatically.
    pub fn may_fix_publication(&self, is_in_use: bool) -> bool {
        match self.publication {
            Some(_) => self.tables.owns_publication && self.config.postgres.create,
            None => !is_in_use,
        }
    }

    /// What the publication lacks, for a role with all rights.
    pub fn step(&self) -> Result<PublicationSql, Fault> {
        self.step_for(|_| true, true)
    }

    /// Like `step`, with only what the relay's role can do, or must do for the relay to run.
    pub fn own_step(&self) -> Result<PublicationSql, Fault> {
        let is_ours = self.publication.as_ref().is_none_or(|it| it.is_ours);
        let is_needed =
            |table: &Entry| self.captured.contains(&table.oid) && self.blocks_on(&table.name);
        self.step_for(|table| is_ours && table.is_ours || is_needed(table), is_ours)
    }

    fn step_for(
        &self,
        may_add: impl Fn(&Entry) -> bool,
        may_drop: bool,
    ) -> Result<PublicationSql, Fault> {
        let name = &self.tables.publication;
        let is_missing = |table: &&Entry| {
            self.publication.as_ref().is_none_or(|it| self.hierarchy.listing(table, it).is_none())
        };
        let mut outboxes = self.shared_outboxes().filter(is_missing);
        if let Some(outbox) = outboxes.find(|it| self.lacks_identity(it)) {
            return Err(refusal::outbox_without_identity(&outbox.name, name));
        }
        let captured = || self.captured.iter().flat_map(|oid| self.with_children(*oid));
        let has_other_filter = |table: &Entry| {
            self.filters.differs(table) && listing_of(table, self.publication.as_ref()).is_some()
        };
        let missing =
            captured().filter(|it| (is_missing(it) || has_other_filter(it)) && may_add(it));
        let Some(publication) = &self.publication else {
            return Ok(PublicationSql::create(
                name,
                &self.filters,
                missing.chain(self.shared_outboxes()),
            ));
        };
        // A suspended table stays, so that it needs no snapshot unless it changes meanwhile.
        let stays = |oid: &&u32| {
            let name = &self.hierarchy.get(**oid).name;
            !self
                .troubles
                .iter()
                .any(|it| it.table == *name && matches!(it.effect, Effect::WritesFail { .. }))
        };
        let suspended = self.troubled.iter().filter(stays).flat_map(|oid| self.with_children(*oid));
        let wanted: HashSet<_> = captured().chain(suspended).map(|table| table.oid).collect();
        // Removes unwanted tables: dropping the key of a published table makes its updates fail.
        let unwanted = (publication.listings.keys())
            .filter(|oid| may_drop && self.tables.owns_publication && !wanted.contains(oid))
            .filter_map(|oid| self.hierarchy.find(*oid));
        Ok(PublicationSql::alter((name, publication), &self.filters, unwanted, missing))
    }

    fn lacks_identity(&self, table: &Entry) -> bool {
        self.hierarchy.with_partitions(table).iter().any(|member| {
            !member.is_partitioned && self.facts[&member.oid].key_info.identity == Identity::Nothing
        })
    }

    pub(super) fn has_publication(&self) -> bool {
        self.publication.is_some()
    }

    /// Continues without the tables that a later scan will add to the publication: those that are
    /// newer than the `earlier` scan, and those whose addition was `attempted` in vain.
    pub(super) fn defer_missing(&mut self, earlier: &CatalogScan<'_>, attempted: &[u32]) {
        let Some(publication) = &self.publication else { return };
        self.captured.retain(|oid| {
            self.hierarchy.listing(self.hierarchy.get(*oid), publication).is_some()
                || earlier.captured.contains(oid) && !attempted.contains(oid)
        });
    }

    /// All troubles, with those of the tables whose changes the publication does not send.
    pub fn all_troubles(&self) -> Vec<Trouble> {
        let of_coverage = self.publication.iter().flat_map(|publication| {
            self.entries()
                .filter_map(|table| Some(*check_coverage(&self.checks(table), publication).err()?))
        });
        self.troubles.iter().cloned().chain(of_coverage).collect()
    }

    /// Returns the captured and the suspended tables, or the troubles that block the relay.
    pub fn verify(&self) -> Result<Selection, Fault> {
        let troubles = self.all_troubles();
        self.check(&troubles)?;
        let Some(publication) = &self.publication else {
            return Err(Fault::block(format!(
                "publication \"{}\" does not exist",
                self.tables.publication
            ))
            .why("Changes made now would never reach Kafka.")
            .fix(self.step()?.all().map(|(_, sql)| sql).unwrap_or_default()));
        };
        let captured = self.entries().filter_map(|table| {
            let listing = check_coverage(&self.checks(table), publication).ok()?;
            let (key_mark, Publication { mark, settings, .. }) =
                (&self.facts[&table.oid].key_mark, publication);
            let mark = format!("{}.{mark}.{listing}.{key_mark}/{settings}", table.oid);
            Some(CapturedTable { mark, ..self.describe(table) })
        });
        let troubles = Vec::from_iter(&troubles);
        Ok(Selection {
            captured: Vec::from_iter(captured).into(),
            suspended: trouble::by_table(&troubles),
            open_gaps: self.open_gaps(false),
            lsn: Default::default(),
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
        let checks = self.checks(table);
        let is_used =
            |CatalogColumn { definition: ColumnDefinition { name, .. }, .. }: &&CatalogColumn| {
                facts.key_info.columns.contains(name)
                    && (facts.key_info.key.contains(name) || checks.keeps_column(name))
            };
        let mut columns = Vec::from_iter(
            self.columns.get(&table.oid).into_iter().flatten().filter(is_used).cloned(),
        );
        for filled in leaves.iter().flat_map(|leaf| &self.facts[leaf].filled_columns) {
            columns.iter_mut().for_each(|it| it.has_initial_value |= it.definition.name == *filled);
        }
        let shape = self.shape(table);
        CapturedTable {
            has_excluded_columns: !excluded.is_empty()
                || facts.key_info.columns.iter().any(|it| shape.mask(it).is_some()),
            database: self.database.clone(),
            relatives: self.relatives[&table.oid].clone(),
            shares_topic: self.shared_topics.contains(&shape.routing.topic)
                || self.tables.rules.iter().any(|rule| rule.topic_column.is_some()),
            topic: shape.routing.topic,
            filter: self.filters.of(table, self.publication.as_ref()),
            oid: table.oid,
            name: table.name.clone(),
            is_partitioned: table.is_partitioned,
            key_info: facts.key_info.clone(),
            primary_key: facts.primary_key.clone(),
            current_key: facts.current_key.clone(),
            mark: String::new(),
            columns,
            last_column: facts.last_column,
            last_dropped_column: facts.last_dropped_column,
            file: facts.file,
            snapshot_obstacle: checks.snapshot_obstacle(),
            estimated_rows: leaves.iter().map(|leaf| self.facts[leaf].estimated_rows).sum(),
            has_had_children: table.has_had_children,
            children,
            members: members.filter(|member| leaves.contains(&member.oid)).cloned().collect(),
            withheld: withheld.cloned().collect(),
        }
    }
}

/// What a relay that uses this publication has probably published.
fn listed_in(publication: Option<&Publication>, hierarchy: &TableHierarchy) -> Published {
    let Some(publication) = publication else { return Published::default() };
    let listed = hierarchy.all().filter(|table| hierarchy.listing(table, publication).is_some());
    Published {
        has_begun: true,
        tables: listed.map(|it| (it.name.to_string(), it.oid)).collect(),
        filtered: Vec::new(),
    }
}
