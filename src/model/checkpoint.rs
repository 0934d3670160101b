//! The checkpoint: how far the relay has published, and what that position depends on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Divergence, Exclusions, Fault, FormerDefinitions, Lsn, MemberMarks, PendingSnapshot, Position,
    Published, SnapshotProgress, StaleKeys, SuspendedTable, Suspension, TableState, Unpublished,
};

/// A checkpoint has the lowest version whose readers understand it. Version 2 is written when
/// messages or tables take up positions, and 3 with a base record or a second transactional id.
const LATEST_VERSION: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    AtLeastOnce,
    ExactlyOnce,
}

/// Identifies the replication stream that positions refer to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// A string, because not every JSON parser preserves 64-bit integers.
    pub system_id: String,
    pub timeline: u32,
    pub database: String,
    pub slot: String,
    /// If the stream is a replica's, when that server started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica_started_at: Option<String>,
    #[serde(flatten)]
    pub stream_options: StreamOptions,
}

/// The options for streaming the slot. Each affects how a transaction's changes are numbered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamOptions {
    /// The outboxes' publication comes first.
    pub publications: Vec<String>,
    pub messages: bool,
    /// Whether a change takes one position per possible record, instead of just one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub relay: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<FormerName>,
    /// Increases with each leader, so that a stale leader cannot move the checkpoint back.
    pub term: u64,
    /// A random id, replaced whenever positions stop being comparable with earlier ones.
    pub lineage: String,
    pub delivery: Delivery,
    pub source: Source,
    /// Everything before this is published or is a dead letter. Zero until the slot exists.
    pub position: Position,
    /// The outboxes whose existing rows are still to be published.
    pub pending_tables: Vec<String>,
    /// How far this term has got with each of them. It is only for reports: the next term starts anew.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outbox_progress: BTreeMap<String, SnapshotProgress>,
    /// For each outbox, a marker that changes when its table leaves the publication and returns.
    pub coverage: BTreeMap<String, String>,
    /// For each outbox, the catalog markers of the tables that store its rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, MemberMarks>,
    /// Why PostgreSQL cannot decode the WAL that follows.
    pub unreadable: Option<String>,
    /// The server's end of WAL, if it was ever found to be behind `position`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewound_to: Option<Lsn>,
    /// Counts writes to the dead-letter table. A lower count there means that some were lost.
    pub letter_writes: i64,
    /// Dead letters that have been replayed, though the dead-letter table may not say so yet.
    pub replayed_letters: Vec<i64>,
    #[serde(default, skip_serializing_if = "Unpublished::is_empty")]
    pub unpublished: Unpublished,
    /// The state of each captured table.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, TableState>,
    #[serde(default, skip_serializing_if = "Exclusions::is_empty")]
    pub exclusions: Exclusions,
    /// A table that was published before its suspension keeps its entry in `tables`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub suspended: BTreeMap<String, Suspension>,
    /// A table's entry stays until a catalog scan finds that it can be captured.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub diverged: BTreeMap<String, BTreeSet<Divergence>>,
    #[serde(default, skip_serializing_if = "FormerDefinitions::is_empty")]
    pub former: FormerDefinitions,
    /// The commit LSN of a transaction whose BEGIN record was published ahead of a checkpoint, and
    /// its first change was not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun_transaction: Option<Lsn>,
    /// The patterns of `outbox.table` that are in use. A table that one finds from now on is new.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outbox_patterns: Vec<String>,
    /// Stored before the leader uses this id, so that the next one fences it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_transactional_id: Option<String>,
    /// Set only in a stored record, whose `tables` are then those that differ from the base's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<BaseReference>,
}

/// A name that the relay had. The WAL before `until` may hold requests to resend under it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerName {
    pub name: String,
    pub until: Lsn,
}

/// Names the record of the checkpoint topic that has the other tables' states.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseReference {
    pub key: String,
    /// The tables that the base has and the checkpoint does not.
    pub removed: Vec<String>,
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u64,
    #[serde(flatten)]
    checkpoint: &'a Checkpoint,
}

impl Checkpoint {
    /// The sort key for checkpoints from different leaders. The highest one wins.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.term, self.position, self.pending_tables.is_empty(), self.letter_writes)
    }

    /// False for a checkpoint that was stored before the slot was created.
    pub fn has_begun(&self) -> bool {
        self.position != Position::default()
    }

    /// Whether existing rows are still to be published.
    pub fn is_snapshotting(&self) -> bool {
        !self.pending_tables.is_empty() || self.pending_snapshots().next().is_some()
    }

    /// The snapshot of a suspended table does not count.
    pub fn pending_snapshots(&self) -> impl Iterator<Item = PendingSnapshot> {
        let tables = (self.tables.iter())
            .filter_map(|(table, it)| Some((table, it.snapshot.as_ref()?)))
            .filter(|(table, _)| !self.suspended.contains_key(*table));
        self.outbox_progress.iter().chain(tables).map(|(table, it)| PendingSnapshot::new(table, it))
    }

    pub fn suspended_tables(&self) -> impl Iterator<Item = SuspendedTable> {
        self.suspended.iter().map(|(table, suspension)| suspension.of(table))
    }

    pub fn stale_keys(&self) -> impl Iterator<Item = (&String, &StaleKeys)> {
        self.tables.iter().filter_map(|(table, it)| Some((table, it.stale_keys.as_ref()?)))
    }

    pub fn published(&self) -> Published {
        Published {
            has_begun: self.has_begun() && self.source.stream_options.tables,
            tables: self.tables.iter().map(|(name, it)| (name.clone(), it.oid())).collect(),
            filtered: self
                .tables
                .values()
                .filter(|it| it.rules.is_filtered)
                .map(TableState::oid)
                .collect(),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let StreamOptions { messages, tables, .. } = self.source.stream_options;
        let version = match self.base.is_some() || self.second_transactional_id.is_some() {
            true => 3,
            false if messages || tables => 2,
            false => 1,
        };
        serde_json::to_vec(&Versioned { version, checkpoint: self })
            .expect("a checkpoint has only text keys")
    }

    /// Parses a checkpoint. An unreadable one blocks the relay, because treating it as absent would
    /// skip or repeat events.
    pub fn from_json(json: &[u8]) -> Result<Checkpoint, Fault> {
        #[derive(Deserialize)]
        struct Version {
            version: u64,
        }
        let unreadable = |_| {
            Fault::block("the checkpoint topic holds a record that is not a checkpoint")
                .why("Without its checkpoint the relay cannot tell what it has published.")
                .fix("give kafka.checkpoint_topic a topic that nothing else writes to")
        };
        let Version { version } = serde_json::from_slice(json).map_err(unreadable)?;
        if !(1..=LATEST_VERSION).contains(&version) {
            return Err(Fault::block(format!("the checkpoint has format version {version}"))
                .why(format!("This release reads versions up to {LATEST_VERSION}."))
                .fix("run the release that wrote it, or a later one"));
        }
        serde_json::from_slice(json).map_err(unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FaultKind;

    const VERSION_1: &str = r#"{"version":1,"relay":"shop","term":7,"lineage":"5f2c","delivery":"exactly-once","source":{"system_id":"7412345678901234567","timeline":2,"database":"shop","slot":"postrider_shop","publications":["postrider_shop"],"messages":false},"position":{"lsn":"1/A0","ordinal":3},"pending_tables":["public.outbox"],"coverage":{"public.outbox":"1.2.3"},"unreadable":null,"letter_writes":4,"replayed_letters":[9]}"#;

    impl Checkpoint {
        /// A checkpoint with nothing pending, for other modules' tests.
        pub fn example(delivery: Delivery) -> Checkpoint {
            let stored = Checkpoint::from_json(VERSION_1.as_bytes()).unwrap();
            let (position, pending_tables) = (Position::at(Lsn(2)), Vec::new());
            Checkpoint {
                delivery,
                position,
                pending_tables,
                replayed_letters: Vec::new(),
                ..stored
            }
        }
    }

    #[test]
    fn version_1_is_read_whole_and_written_back_unchanged() {
        let checkpoint = Checkpoint::from_json(VERSION_1.as_bytes()).unwrap();
        assert_eq!(checkpoint.position, Position { lsn: Lsn(0x1_0000_00A0), ordinal: 3 });
        assert_eq!(checkpoint.to_json(), VERSION_1.as_bytes());
    }

    #[test]
    fn version_2_is_read_whole_and_written_back_unchanged() {
        let tables = r#"[9],"tables":{"public.a":{"mark":"1.2"},"public.b":{"mark":"3.4","snapshot":{"last_key":[["id","7"]],"rows":5,"estimated_rows":9},"second_pass":"due"}}"#;
        let json = VERSION_1.replace("[9]", tables).replace("false}", r#"false,"tables":true}"#);
        let json = json.replace(r#""version":1"#, r#""version":2"#);
        let checkpoint = Checkpoint::from_json(json.as_bytes()).unwrap();
        assert!(checkpoint.source.stream_options.tables);
        assert_eq!(checkpoint.to_json(), json.as_bytes());
    }

    #[test]
    fn version_3_is_read_whole_and_written_back_unchanged() {
        for more in [
            r#"[9],"second_transactional_id":"postrider.shop.2""#,
            r#"[9],"base":{"key":"base-7-0a","removed":["public.a"]}"#,
        ] {
            let json = VERSION_1.replace("[9]", more).replace(r#""version":1"#, r#""version":3"#);
            assert_eq!(Checkpoint::from_json(json.as_bytes()).unwrap().to_json(), json.as_bytes());
        }
    }

    #[test]
    fn an_unreadable_checkpoint_blocks() {
        let later = VERSION_1.replace(r#""version":1"#, r#""version":4"#);
        for json in ["", "{}", r#"{"version":1}"#, &later] {
            assert_eq!(Checkpoint::from_json(json.as_bytes()).unwrap_err().kind, FaultKind::Block);
        }
    }

    #[test]
    fn the_highest_term_wins_whoever_wrote_last() {
        let written = |term, lsn| Checkpoint {
            term,
            position: Position::at(Lsn(lsn)),
            ..Checkpoint::from_json(VERSION_1.as_bytes()).unwrap()
        };
        let newest = [written(8, 50), written(8, 20), written(7, 10)]
            .into_iter()
            .max_by_key(Checkpoint::rank);
        assert_eq!(newest, Some(written(8, 50)));
    }
}
