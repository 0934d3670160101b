//! Tables that cannot be captured, and tables whose topics differ from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Fault, Lsn};

/// Why a suspended table's changes are not published.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    pub reason: String,
    pub fix: String,
    /// Changes that commit from here on are skipped. Earlier ones are still published.
    pub since: Lsn,
    /// Whether it ends when few dead letters are open, and not with a change of the catalog.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_letters: bool,
}

impl Suspension {
    pub fn of(&self, table: &str) -> SuspendedTable {
        SuspendedTable { table: table.into(), reason: self.reason.clone(), fix: self.fix.clone() }
    }
}

/// A suspended table, as reports show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SuspendedTable {
    pub table: String,
    pub reason: String,
    pub fix: String,
}

impl SuspendedTable {
    pub fn as_fault(&self) -> Fault {
        Fault::failed(format!("{} is suspended: {}", self.table, self.reason)).fix(&self.fix)
    }
}

/// What the relay has published so far, which decides whether a table's trouble blocks it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Published {
    /// Whether the stream already carries captured tables.
    pub has_begun: bool,
    /// The OID that each table had when it was last published.
    pub tables: BTreeMap<String, u32>,
    /// The OIDs of the tables whose filter came from a rule.
    pub filtered: Vec<u32>,
}

/// What the stream has shown of a table, and the next catalog scan has to take into account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Divergence {
    /// Changes were published with columns that the last scan did not find.
    OtherColumns,
    OtherKey,
    /// Changes came from a partition that the last scan did not find.
    Partition(u32),
    SkippedChanges,
    /// It was truncated, and `tables.truncates` is off.
    Truncate,
}

/// A table's topic may have keys that belong to no row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaleKeys {
    /// Completes a sentence that starts with the table's name.
    pub reason: String,
    /// The LSN of the catalog scan that noticed it. It tells one migration from the next.
    pub since: Lsn,
}

impl StaleKeys {
    pub fn as_fault(&self, table: &str) -> Fault {
        Fault::failed(format!("the topic of {table} may have stale keys: it {}", self.reason))
            .fix("`postrider audit --repair` removes them, and ends this warning")
    }
}
