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
            let replaced = (checkpoint.coverage.get(table).filter(|before| *before != mark))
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
