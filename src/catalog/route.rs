//! Decides, for a relation in the stream, which captured table it belongs to and with which
//! columns.

use std::sync::Mutex;

use super::exclusions::ResolvedExclusions;
use super::hierarchy::TableHierarchy;
use super::table_schema::describe_schema;
use super::wanted::is_wanted;
use crate::config::{Config, Tables};
use crate::model::{
    CapturedTable, Cutoff, Exclusions, Fault, Gap, Identity, KeyInfo, Relation, Route, Side,
    TableName, lock,
};
use crate::plan::exclusions::{keeps_column, misses_exclusion_of};
use crate::postgres::Database;
use crate::postgres::table_catalog::{self, Entry};
use crate::telemetry::now_ms;

pub struct Router<'a> {
    pub config: &'a Config,
    pub tables: &'a Tables,
    pub database: &'a Database,
    pub exclusions: &'a Mutex<Exclusions>,
    /// The captured tables at the last catalog scan, which may be older or newer than the relation.
    pub captured: &'a [CapturedTable],
}

/// The table whose topic a relation's changes go to.
struct Target {
    /// The relation under that table's name and OID, with only that table's columns.
    relation: Relation,
    key_info: Option<KeyInfo>,
    indexes: Vec<usize>,
}

impl Router<'_> {
    /// Adds to `gaps` if it cannot tell whether the rows may be published, or to which topic.
    pub async fn route(&self, relation: &Relation, gaps: &mut Vec<Gap>) -> Result<Route, Fault> {
        let Router { config, tables, database, exclusions, .. } = *self;
        let (oid, name) = (relation.oid, &relation.table);
        let hierarchy = TableHierarchy::new(table_catalog::entries(database, Some(oid)).await?);
        let earlier = Some(relation);
        let resolved =
            ResolvedExclusions::resolve(config, tables, database, exclusions, &hierarchy, earlier)
                .await?;
        let current = hierarchy.find(oid);
        let is_excluded = resolved.excluded_as(oid, current.map_or(name, |it| &it.name)).is_some();
        if let Some(partition) = current {
            self.check_root_knows(&hierarchy, partition)?;
        }
        let target = match (self.captured_name(relation), current) {
            _ if is_excluded => None,
            (Some(table), None) if self.may_be_excluded(&resolved, relation) => {
                let reason = "it was dropped before the relay saw it, and may have been a partition or a child of a table with exclusions";
                gaps.push(gap_until_now(&table, reason.into()));
                None
            }
            (Some(table), _) => {
                Some(self.own_target(Relation { table, ..relation.clone() }).await?)
            }
            (None, Some(child)) => {
                self.parent_target(&hierarchy, &resolved, child, relation).await?
            }
            (None, None) => {
                gaps.extend(self.gap_of_dropped_child(relation));
                None
            }
        };
        let Some(Target { relation: own, key_info, indexes }) = target else {
            return Ok(Route::Ignored);
        };
        let table_schema = describe_schema(database, &own, key_info.as_ref()).await?;
        let key = Vec::from_iter(table_schema.key_names().map(String::as_str));
        resolved.check_key(oid, &table_schema.table, &key)?;
        let withheld = self.withheld(&resolved, relation, &own);
        let (table_schema, kept) = table_schema.without(&withheld);
        let indexes = kept.into_iter().map(|at| indexes[at]).collect();
        Ok(Route::Captured { table_schema, indexes, is_child: own.oid != oid })
    }

    /// The captured table's name for the relation. The stream uses the name at the time of writing.
    fn captured_name(&self, relation: &Relation) -> Option<TableName> {
        if is_wanted(self.config, &relation.table) {
            return Some(relation.table.clone());
        }
        self.last_seen(relation.oid).map(|table| table.name.clone())
    }

    fn last_seen(&self, oid: u32) -> Option<&CapturedTable> {
        self.captured.iter().find(|table| table.oid == oid)
    }

    /// Fails if the last catalog scan missed an exclusion on this partition, so that the next term
    /// scans again first. The stream describes a partition just before its changes, which arrive
    /// under the root's name.
    fn check_root_knows(&self, hierarchy: &TableHierarchy, partition: &Entry) -> Result<(), Fault> {
        let Some(root) = hierarchy.ancestors(partition).find_map(|it| self.last_seen(it.oid))
        else {
            return Ok(());
        };
        let member = (partition.oid, &partition.name);
        if !misses_exclusion_of(self.tables, &lock(self.exclusions), root, member) {
            return Ok(());
        }
        Err(Fault::wait(
            Side::Other,
            format!(
                "{} has a new partition with exclusions of its own, {}",
                root.name, partition.name
            ),
        ))
    }

    /// Whether a dropped table may have had exclusions. Never with the relay's own publication,
    /// which has only tables that a catalog scan has seen.
    fn may_be_excluded(&self, resolved: &ResolvedExclusions<'_>, dropped: &Relation) -> bool {
        let columns = Vec::from_iter(dropped.columns.iter().map(|it| it.name.as_str()));
        !self.tables.owns_publication
            && self.last_seen(dropped.oid).is_none()
            && self.tables.named().all(|name| *name != dropped.table)
            && resolved.may_have_been_member(dropped.oid, &columns)
    }

    fn gap_of_dropped_child(&self, dropped: &Relation) -> Option<Gap> {
        let has = |name: &String| dropped.columns.iter().any(|column| column.name == *name);
        let mut parents =
            self.captured.iter().filter(|it| it.has_had_children && !it.is_partitioned);
        let parent = parents.find(|it| it.key_info.columns.iter().all(has))?;
        let reason = format!(
            "{} may have been its child, and was dropped before its changes were read",
            dropped.table
        );
        Some(gap_until_now(&parent.name, reason))
    }

    async fn own_target(&self, relation: Relation) -> Result<Target, Fault> {
        let facts =
            table_catalog::facts(self.database, &[relation.oid]).await?.remove(&relation.oid);
        let last_seen = || self.captured.iter().find(|it| it.name == relation.table);
        let key_info =
            facts.map(|it| it.key_info).or_else(|| last_seen().map(|it| it.key_info.clone()));
        Ok(Target { indexes: (0..relation.columns.len()).collect(), relation, key_info })
    }

    /// The target for an inheritance child. `None` unless it has a captured ancestor, and its
    /// changes carry that table's key.
    async fn parent_target(
        &self,
        hierarchy: &TableHierarchy,
        resolved: &ResolvedExclusions<'_>,
        child: &Entry,
        relation: &Relation,
    ) -> Result<Option<Target>, Fault> {
        let is_captured = |it: &&Entry| {
            is_wanted(self.config, &it.name) && resolved.excluded_as(it.oid, &it.name).is_none()
        };
        let Some(parent) =
            hierarchy.above(child).into_iter().find(is_captured).filter(|_| !child.is_partition)
        else {
            return Ok(None);
        };
        let mut facts = table_catalog::facts(self.database, &[parent.oid, child.oid]).await?;
        let (Some(parents), Some(own)) = (facts.remove(&parent.oid), facts.remove(&child.oid))
        else {
            return Err(Fault::wait(
                Side::Other,
                "a table was dropped while it was being looked up",
            ));
        };
        let KeyInfo { columns, key, .. } = parents.key_info;
        let is_identity =
            |name: &String| relation.columns.iter().any(|it| it.name == *name && it.is_identity);
        let has_key = match key.is_empty() {
            true => relation.columns.iter().all(|column| column.is_identity),
            false => key.iter().all(is_identity),
        };
        // A column that neither table has now was renamed or dropped in both, so it is kept.
        let name = |at: &usize| &relation.columns[*at].name;
        let is_inherited =
            |at: &usize| columns.contains(name(at)) || !own.key_info.columns.contains(name(at));
        let mut indexes = Vec::from_iter((0..relation.columns.len()).filter(is_inherited));
        indexes
            .sort_by_key(|at| columns.iter().position(|it| it == name(at)).unwrap_or(usize::MAX));
        let mut inherited = Vec::from_iter(indexes.iter().map(|at| relation.columns[*at].clone()));
        inherited.iter_mut().for_each(|column| column.is_identity = key.contains(&column.name));
        Ok(has_key.then(|| Target {
            relation: Relation { oid: parent.oid, table: parent.name.clone(), columns: inherited },
            key_info: Some(KeyInfo { columns, identity: Identity::Columns(key.clone()), key }),
            indexes,
        }))
    }

    /// The columns that are excluded, though not by the name under which the `target` has them.
    fn withheld(
        &self,
        resolved: &ResolvedExclusions<'_>,
        relation: &Relation,
        target: &Relation,
    ) -> Vec<String> {
        let excluded = resolved.excluded_columns(relation.oid);
        let of_target = self.last_seen(target.oid).map_or(&[][..], |it| &it.withheld);
        let is_excluded = |name: &String| {
            excluded.iter().any(|it| it.names.contains(name))
                || of_target.contains(name)
                || self.tables.excludes_column(&relation.table, name)
        };
        let names = || relation.columns.iter().map(|column| &column.name);
        // The stream has no column numbers. If an excluded column is not found by name, it may be
        // any column that the table no longer has.
        let is_one_missing = names().filter(|name| is_excluded(name)).count() < excluded.len();
        let current = resolved.columns.get(&relation.oid);
        let is_unknown = |name| current.is_some_and(|it| !it.names.values().any(|it| it == name));
        let mut withheld = Vec::new();
        for name in names().filter(|name| keeps_column(self.tables, &target.table, name)) {
            if is_excluded(name) {
                withheld.push(name.clone());
            } else if is_one_missing && is_unknown(name) {
                tracing::warn!(
                    "leaving column {name} out of earlier changes of {}: it is gone, and may have been an excluded one",
                    target.table
                );
                withheld.push(name.clone());
            }
        }
        withheld
    }
}

fn gap_until_now(table: &TableName, reason: String) -> Gap {
    Gap::dropped(table, reason, Cutoff { xid: None, time_ms: now_ms() })
}
