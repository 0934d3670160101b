//! A table's members: the tables that store its rows, namely itself, its partitions and its
//! inheritance children.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::TableName;

/// Keyed by OID. A table that a publication lists directly has no entry for itself, because its
/// entry in the publication already reveals any gap.
pub type MemberMarks = BTreeMap<u32, MemberMark>;

/// Catalog identifiers that show whether the WAL may lack some of a member's rows. In order: its
/// entry in the publication, its links to its parents, its file, and its TOAST table. Zero is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberMark(pub u32, pub u32, pub u32, pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub oid: u32,
    pub name: TableName,
    pub mark: MemberMark,
    /// Whether no row predates the publication's coverage: the member is empty, or was covered from
    /// its creation.
    pub has_no_earlier_rows: bool,
    /// Whether the relay's role can read the member directly, not only through its parent.
    pub is_readable: bool,
}

impl Member {
    pub fn marks(members: &[Member]) -> MemberMarks {
        members.iter().map(|member| (member.oid, member.mark)).collect()
    }

    /// If the WAL may lack rows written since the `earlier` markers, returns the reason.
    pub fn gap_since(&self, earlier: &MemberMarks) -> Option<String> {
        let (name, MemberMark(listing, links, file, toast)) = (&self.name, self.mark);
        let what = match earlier.get(&self.oid) {
            None if self.has_no_earlier_rows => return None,
            None => "may have had rows before the publication covered it",
            Some(MemberMark(old_listing, old_links, ..))
                if (*old_listing, *old_links) != (listing, links) =>
            {
                "left its parent or the publication, and returned"
            }
            // TRUNCATE and VACUUM FULL replace only the file; SET LOGGED also the TOAST table.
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
