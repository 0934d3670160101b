//! What the sources know besides their own state.

use std::rc::Rc;
use std::sync::Mutex;

use crate::config::Config;
use crate::model::{
    CapturedTable, Checkpoint, Exclusions, FormerName, Holds, InjectedBug, Lsn, Position,
    Selection, Time,
};
use crate::plan::{Origin, ReservedTopics};

/// What all sources share.
pub struct Context<'a> {
    pub config: &'a Config,
    /// Catalog lookups add to them, and the checkpoint stores them.
    pub exclusions: &'a Mutex<Exclusions>,
    /// The result of the last catalog scan that has been applied.
    pub selection: Rc<Selection>,
    pub lineage: String,
    pub former_names: Vec<FormerName>,
    pub injected_bug: Option<InjectedBug>,
}

impl Context<'_> {
    pub fn origin(&self, position: Position, commit_time_ms: i64) -> Origin<'_> {
        Origin { position, commit_time_ms, lineage: &self.lineage }
    }

    /// Whether the relay had this name when the WAL at `lsn` was written.
    pub fn was_called(&self, name: &str, lsn: Lsn) -> bool {
        name == self.config.name
            || self.former_names.iter().any(|it| it.name == name && lsn <= it.until)
    }

    pub fn reserved_topics(&self) -> ReservedTopics<'_> {
        ReservedTopics { config: self.config, captured: &self.selection.captured }
    }

    pub fn captured_table(&self, name: &str) -> Option<&CapturedTable> {
        self.selection.captured.iter().find(|table| table.name.to_string() == name)
    }
}

/// What the Publisher and the Committer hold at the time of a peek.
pub struct Downstream<'a> {
    pub checkpoint: &'a Checkpoint,
    /// Whether a [`Need::Checkpoint`](crate::item::Need::Checkpoint) is met.
    pub is_checkpointed: bool,
    pub holds: &'a Holds,
    pub now: Time,
}
