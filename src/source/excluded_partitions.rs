//! Finds changes of an excluded table that arrive under a captured table's name, because it was a
//! partition of that table for a time.
//!
//! The stream describes a partition once, just before its first change. Nothing marks its later
//! changes. So all of the root's changes are left out from there, up to an LSN at which the catalog
//! no longer has the partition.

use std::collections::HashMap;

use super::captured_relation::{CapturedRelation, Reading};
use super::context::Context;
use crate::model::{Gap, Lsn, Relation, TableName, XidSnapshot, lock};

#[derive(Default)]
pub struct ExcludedPartitions {
    /// The relation that the stream described last, until the next change.
    described: Option<Relation>,
    /// By the root's OID, the last commit LSN whose changes are left out.
    left_out_until: HashMap<u32, Lsn>,
    /// Set while waiting for that LSN: the root's OID and name, and the excluded partition's name.
    pending: Option<(u32, TableName, TableName)>,
}

impl ExcludedPartitions {
    pub fn note_described(&mut self, relation: Option<Relation>) {
        self.described = relation;
    }

    /// Call for each change. Returns its partition if this is that partition's first change.
    pub fn take_partition_of(&mut self, changed: u32) -> Option<Relation> {
        self.described.take().filter(|relation| relation.oid != changed)
    }

    /// Prepares to leave out the root's changes if they include those of an excluded table. The
    /// catalog lookup has checked that the `partition` is no longer attached in that case.
    pub fn check(&mut self, root: &CapturedRelation, partition: Relation, context: &Context<'_>) {
        let misses_exclusion =
            context.config.tables.as_ref().is_some_and(|tables| match &root.reading {
                Reading::Planned(it) => {
                    it.plan.misses_exclusion_of(tables, &lock(context.exclusions), &partition)
                }
                // There is no plan to compare yet.
                Reading::NeedsKey => tables.has_exclusions(),
                Reading::Unreadable(_) | Reading::Ignored => false,
            });
        if misses_exclusion {
            self.pending = Some((root.relation.oid, root.table.clone(), partition.table));
        }
    }

    pub fn needs_xid_snapshot(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns the gap for the changes that are left out from here on.
    pub fn note_xid_snapshot(&mut self, now: &XidSnapshot) -> Option<Gap> {
        let (root, table, name) = self.pending.take()?;
        self.left_out_until.insert(root, now.lsn);
        let reason = format!(
            "{name} has exclusions and was its partition, so its changes up to now are left out"
        );
        // A snapshot alone would not make up for the deletes among them.
        Some(Gap::closed(&table, reason, now.cutoff()))
    }

    pub fn is_left_out(&self, root: u32, commit_lsn: Lsn) -> bool {
        self.left_out_until.get(&root).is_some_and(|until| commit_lsn <= *until)
    }
}
