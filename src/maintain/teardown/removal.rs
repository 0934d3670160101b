//! One step of a teardown.

use crate::kafka::Observer;

pub struct Removal {
    pub what: String,
    pub(super) action: Action,
}

pub(super) enum Action {
    /// A rollback does not undo this SQL.
    Slot(String),
    Sql(String),
    Topic(Observer),
}
