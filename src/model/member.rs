//! The tables that hold another table's rows: itself, its partitions and its children.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::TableName;

/// By OID. A table that a publication lists by itself has no entry, since its listing tells all.
pub type MemberMarks = BTreeMap<u32, MemberMark>;

/// Catalog identities that tell whether the WAL can lack some of a member's rows. In order: its own
/// listing in the publication, its links to its parents, its file, and its TOAST table. Zero is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberMark(pub u32, pub u32, pub u32, pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub oid: u32,
    pub name: TableName,
    pub mark: MemberMark,
    /// Whether the publication has had every row: it is empty, or was created in its place.
    pub has_no_earlier_rows: bool,
    /// Whether our role can read it other than through its parent.
    pub is_readable: bool,
}

impl Member {
    pub fn marks(members: &[Member]) -> MemberMarks {
        members.iter().map(|member| (member.oid, member.mark)).collect()
    }

    /// Why the WAL may lack rows of it that came since the `earlier` marks, if it may.
    pub fn gap_since(&self, earlier: &MemberMarks) -> Option<String> {
        let (name, MemberMark(listing, links, file, toast)) = (&self.name, self.mark);
        let what = match earlier.get(&self.oid) {
            None if self.has_no_earlier_rows => return None,
            None => "had rows before the publication covered it",
            Some(MemberMark(old_listing, old_links, ..))
                if (*old_listing, *old_links) != (listing, links) =>
            {
                "left its parent or the publication, and returned"
            }
            // TRUNCATE and VACUUM FULL replace the file alone. SET LOGGED replaces the TOAST table too.
            Some(MemberMark(.., old_file, old_toast))
                if *old_file != file && (*old_toast == 0 || *old_toast != toast) =>
            {
                "was rewritten, as it is after an unlogged period"
            }
            Some(_) => return None,
        };
        Some(format!("{name} {what}"))
    }
}
