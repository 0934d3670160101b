//! Detects that the publication may have missed some of an outbox's rows.

use std::collections::BTreeMap;

use super::{Checkpoint, Cutoff, Gap, Member, MemberMarks};

/// How the publication covers the outboxes at one moment.
#[derive(Default)]
pub struct Coverage {
    /// By outbox name: its mark, and the tables that store its rows. A mark is a catalog
    /// fingerprint that changes if there may have been a gap.
    pub outboxes: BTreeMap<String, (String, Vec<Member>)>,
    /// Taken after the marks were read, so every row of a gap precedes it.
    pub taken: Option<Cutoff>,
}

/// Whether the publication has sent all of a table's rows from one mark to the next.
///
/// A mark starts with the OIDs of the table and the publication, the publication's `xmin`, and the
/// OID of the table's entry in it. After a `/` come the publication's owner and its options.
pub fn is_unbroken(earlier: &str, later: &str) -> bool {
    let [(earlier, earlier_settings), (later, later_settings)] = [earlier, later].map(|mark| {
        let (identifiers, settings) = mark.split_once('/').unwrap_or((mark, ""));
        (Vec::from_iter(identifiers.split('.').take(4)), settings.split_once('.'))
    });
    // A new owner changes the `xmin` too, and leaves no row out.
    let has_new_owner =
        earlier_settings.zip(later_settings).is_some_and(|(a, b)| a.0 != b.0 && a.1 == b.1);
    earlier.len() == later.len()
        && earlier
            .iter()
            .zip(later)
            .enumerate()
            .all(|(at, (a, b))| *a == b || at == 2 && has_new_owner)
}

impl Coverage {
    fn marks(&self) -> (BTreeMap<String, String>, BTreeMap<String, MemberMarks>) {
        let marks = self.outboxes.iter().map(|(name, (mark, members))| {
            ((name.clone(), mark.clone()), (name.clone(), Member::marks(members)))
        });
        marks.unzip()
    }

    /// Whether the checkpoint already has these marks.
    pub fn is_noted_in(&self, checkpoint: &Checkpoint) -> bool {
        let (marks, members) = self.marks();
        marks == checkpoint.coverage && members == checkpoint.members
    }

    /// Stores the marks in the checkpoint. Records and returns a gap for each outbox whose marks
    /// changed in a way that can mean missed rows.
    pub fn note_in(&self, checkpoint: &mut Checkpoint, publication: &str) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (table, (mark, members)) in &self.outboxes {
            let replaced = (checkpoint.coverage.get(table).filter(|it| !is_unbroken(it, mark)))
                .map(|_| format!("it or publication \"{publication}\" was changed or replaced"));
            let of_member = || {
                let earlier = checkpoint.members.get(table)?;
                members.iter().find_map(|member| member.gap_since(earlier))
            };
            if let Some((reason, taken)) = replaced.or_else(of_member).zip(self.taken) {
                let gap = Gap::closed(table, reason, taken);
                checkpoint.unpublished.note_outbox_gap(gap.clone());
                gaps.push(gap);
            }
        }
        (checkpoint.coverage, checkpoint.members) = self.marks();
        gaps
    }
}

#[test]
fn only_a_new_owner_excuses_a_change_of_the_publication() {
    let from_owner_10 = |later| is_unbroken("1.2.3.4/10.ttttt", later);
    assert!(from_owner_10("1.2.3.4/10.ttttt") && from_owner_10("1.2.9.4/11.ttttt"));
    for later in ["1.2.9.4/10.ttttt", "1.2.9.4/11.tfttt", "1.2.9.5/11.ttttt", "1.2.3/10.ttttt"] {
        assert!(!from_owner_10(later), "{later}");
    }
    // The first release stored no settings.
    assert!(
        is_unbroken("1.2.3.4", "1.2.3.4/10.ttttt") && !is_unbroken("1.2.3.4", "1.2.9.4/11.ttttt")
    );
}
