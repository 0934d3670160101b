//! A table's key columns and replica identity.

/// The replica identity: which columns of the old row the WAL has for an update or a delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Nothing,
    Columns(Vec<String>),
    Full,
}

/// A table's columns, replica identity and key, according to the current catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyInfo {
    /// The columns that the WAL carries.
    pub columns: Vec<String>,
    pub identity: Identity,
    /// The columns of a record's key. Empty if there is none.
    pub key: Vec<String>,
}
