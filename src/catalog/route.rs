//! Decides, for a relation in the stream, which captured table it belongs to and with which
//! columns.

use std::sync::Mutex;

use super::exclusions::ResolvedExclusions;
use super::hierarchy::TableHierarchy;
use super::table_schema::describe_schema;
use super::wanted::is_wanted;
use crate::config::{Config, Tables};
use crate::model::{
    CapturedRoute, CapturedTable, Cutoff, Exclusions, Fault, Gap, KeyInfo, KeyVersion, Lsn,
    Relation, RelationKey, ReplicaIdentity, Route, Side, TableName, TablePast, lock, unknown_key,
};
use crate::plan::Shape;
use crate::plan::exclusions::{keeps_column, misses_exclusion_of};
use crate::postgres::table_catalog::{self, Entry};
use crate::postgres::{Database, xid_snapshot};
use crate::telemetry::now_ms;

pub struct Router<'a> {
    pub config: &'a Config,
    pub tables: &'a Tables,
    pub database: &'a Database,
    pub exclusions: &'a Mutex<Exclusions>,
    /// The captured tables at the last catalog scan, which may be older or newer than the relation.
    pub captured: &'a [CapturedTable],
    pub past: &'a TablePast,
    /// Taken before the catalog is read.
    pub lsn: Lsn,
}

/// The table whose topic a relation's changes go to.
struct Target {
    /// The relation under that table's name and OID, with only that table's columns.
    relation: Relation,
    key: RelationKey,
    /// The numbers of the columns that the table has now.
    numbers: Vec<i16>,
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
        // The stream has the name that the table had when the change was made.
        let target = match (is_wanted(config, name), current) {
            _ if is_excluded => None,
            (true, None) if self.may_be_excluded(&resolved, relation) => {
                let reason = "it was dropped before the relay saw it, and may have been a partition or a child of a table with exclusions";
                gaps.push(gap_until_now(name, reason.into()));
                None
            }
            (true, _) => Some(self.own_target(relation).await?),
            (false, Some(child)) => {
                self.parent_target(&hierarchy, &resolved, child, relation).await?
            }
            (false, None) => {
                gaps.extend(self.gap_of_dropped_child(relation));
                None
            }
        };
        let Some(Target { relation: own, key, numbers, indexes }) = target else {
            return Ok(Route::Ignored);
        };
        let key = match key {
            RelationKey::Known(key) => key,
            RelationKey::Replaced(change) => return Ok(Route::NeedsKey(own.table, change)),
            // Without a replica identity the table had no key.
            RelationKey::Unknown
                if own.identity != ReplicaIdentity::Full && !self.past.may_skip =>
            {
                Vec::new()
            }
            RelationKey::Unknown => {
                return Ok(Route::Unreadable(own.table.clone(), unknown_key(&own.table)));
            }
        };
        let mut table_schema = describe_schema(database, &own, key, &self.past.types).await?;
        let ancestors = match hierarchy.find(own.oid) {
            Some(table) => hierarchy.names_above(table),
            None => {
                self.last_seen(own.oid).map(|it| it.relatives.ancestors.clone()).unwrap_or_default()
            }
        };
        table_schema.relatives = resolved.relatives((own.oid, &own.table), ancestors);
        let shape = Shape::of(tables, &table_schema);
        let is_exposed = |name: &str| !resolved.is_masked(oid, &shape, name);
        let key = Vec::from_iter(
            table_schema.key_names().map(String::as_str).filter(|it| is_exposed(it)),
        );
        let mut withheld = self.withheld(&resolved, relation, &own);
        withheld.retain(|name| is_exposed(name));
        let checked = resolved.check_key(oid, &own.table, &key);
        if let Err(fault) =
            checked.and_then(|()| resolved.check_masked_key(oid, &table_schema, &withheld))
        {
            return Ok(Route::Unreadable(own.table, fault));
        }
        let (table_schema, kept) = table_schema.without(&withheld);
        Ok(Route::Captured(Box::new(CapturedRoute {
            table_schema,
            indexes: kept.into_iter().map(|at| indexes[at]).collect(),
            is_child: own.oid != oid,
            column_numbers: numbers,
            lsn: self.lsn,
        })))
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

    async fn own_target(&self, relation: &Relation) -> Result<Target, Fault> {
        let oids = [relation.oid];
        let facts = table_catalog::facts(self.database, &oids, &self.tables.publication)
            .await?
            .remove(&oids[0]);
        let (mut versions, current) =
            (self.past.keys.clone(), facts.as_ref().map(|it| &it.current_key));
        let newest = |columns| KeyVersion { columns, until: Lsn(u64::MAX), replaced_by: None };
        if let Some(scanned) = self.past.scanned_key.clone() {
            versions.push(match current.filter(|it| it.columns != scanned) {
                Some(current) => KeyVersion {
                    until: xid_snapshot::take(self.database).await?.lsn,
                    replaced_by: current.replaced(&scanned),
                    columns: scanned,
                },
                None => newest(scanned),
            });
        }
        versions.extend(current.map(|it| newest(it.columns.clone())));
        let (columns, numbers) =
            facts.map(|it| (it.key_info.columns, it.numbers)).unwrap_or_default();
        let key = (self.past.chosen_key.clone())
            .map_or_else(|| RelationKey::of(relation, &versions, &columns), RelationKey::Known);
        Ok(Target {
            indexes: (0..relation.columns.len()).collect(),
            relation: relation.clone(),
            key,
            numbers,
        })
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
        let mut facts =
            table_catalog::facts(self.database, &[parent.oid, child.oid], &self.tables.publication)
                .await?;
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
        let inherited = Vec::from_iter(indexes.iter().map(|at| relation.columns[*at].clone()));
        let key = key
            .iter()
            .filter_map(|name| inherited.iter().position(|it| it.name == *name))
            .collect();
        Ok(has_key.then(|| Target {
            relation: Relation::new(parent.oid, parent.name.clone(), inherited),
            key: RelationKey::Known(key),
            numbers: parents.numbers,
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
                || self.tables.hides_column(&relation.table, name)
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
