//! Finds changes of an excluded table that arrive under a captured table's name, because it was a
//! partition of that table for a time.
//!
//! The stream describes a partition once, just before its first change. Nothing marks its later
//! changes. So all of the root's changes are left out from there, up to an LSN at which the catalog
//! no longer has the partition.

use std::collections::HashMap;

use crate::model::{Lsn, Relation};

#[derive(Default)]
pub struct ExcludedPartitions {
    /// The relation that the stream described last, until the next change.
    described: Option<Relation>,
    /// By the root's OID, the last commit LSN whose changes are left out.
    left_out_until: HashMap<u32, Lsn>,
}

impl ExcludedPartitions {
    pub fn note_described(&mut self, relation: Option<Relation>) {
        self.described = relation;
    }

    /// Call for each change. Returns its partition if this is that partition's first change.
    pub fn take_partition_of(&mut self, changed: u32) -> Option<Relation> {
        self.described.take().filter(|relation| relation.oid != changed)
    }

    pub fn leave_out(&mut self, root: u32, until: Lsn) {
        self.left_out_until.insert(root, until);
    }

    pub fn is_left_out(&self, root: u32, commit_lsn: Lsn) -> bool {
        self.left_out_until.get(&root).is_some_and(|until| commit_lsn <= *until)
    }
}
