//! Why tables cannot be captured, and one report for all of them. No I/O.

use crate::model::{Fault, FaultKind, SuspendedTable, TableName, printable};

#[derive(Clone)]
pub struct Trouble {
    /// The captured table. The fault may be about one of its partitions.
    pub table: TableName,
    pub effect: Effect,
    pub fault: Fault,
    /// The statement that fixes it, unless that needs a decision.
    pub sql: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// In a publication of its changes, its UPDATE and DELETE fail.
    WritesFail { is_published: bool },
    /// Its changes cannot be read, or must not be published as they are.
    Unpublishable,
    /// No table has the name.
    Missing,
    /// Its changes can be read, and its rows cannot.
    NoSnapshot,
    /// It is no trouble yet, and is a reason not to start on the table.
    Precaution,
}

impl Trouble {
    pub fn new(table: &TableName, effect: Effect, fault: Fault) -> Trouble {
        Trouble { table: table.clone(), effect, fault, sql: None }
    }

    pub fn with_sql(self, sql: impl Into<Option<String>>) -> Trouble {
        Trouble { sql: sql.into(), ..self }
    }

    /// Whether the table's changes can still be published.
    pub fn lets_changes_flow(&self) -> bool {
        matches!(self.effect, Effect::NoSnapshot | Effect::Precaution)
    }
}

/// One fault for all of the `troubles`. Tables can share one, as when their publication is at fault.
pub fn as_one(troubles: &[&Trouble]) -> Option<Fault> {
    let mut distinct: Vec<&Trouble> = Vec::new();
    for trouble in troubles {
        if distinct.iter().all(|it| it.fault.what != trouble.fault.what) {
            distinct.push(trouble);
        }
    }
    if distinct.len() < 2 {
        return distinct.first().map(|it| it.fault.clone());
    }
    let is_config = distinct.iter().any(|it| it.fault.kind == FaultKind::Config);
    let whats = Vec::from_iter(distinct.iter().map(|it| it.fault.what.as_str()));
    let what =
        format!("{} problems keep tables from being captured: {}", whats.len(), whats.join("; "));
    let fault = if is_config { Fault::config(what) } else { Fault::block(what) };
    Some(fault.fix(format!(
        "leave those tables out, set tables.on_trouble = \"suspend\", or run this script:\n{}",
        script(&distinct)
    )))
}

/// The statements that fix the `troubles`, then a comment on each of the others.
pub fn script(troubles: &[&Trouble]) -> String {
    let statements = troubles.iter().filter_map(|it| it.sql.clone());
    let comments =
        troubles.iter().filter(|it| it.sql.is_none()).map(|Trouble { fault, .. }| {
            format!(
                "-- {}",
                printable(&format!("{}: {}", fault.what, fault.fix.as_deref().unwrap_or_default()))
            )
        });
    let mut lines = Vec::new();
    for line in statements.chain(comments) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.join("\n")
}

/// Each table with all of its troubles, and whether it exists.
pub fn by_table(troubles: &[&Trouble]) -> Vec<(SuspendedTable, bool)> {
    let mut troubles = troubles.to_vec();
    troubles.sort_by_cached_key(|it| it.table.to_string());
    let table = |own: &[&Trouble]| {
        let faults = || own.iter().map(|it| &it.fault);
        let table = SuspendedTable {
            table: own[0].table.to_string(),
            reason: Vec::from_iter(faults().map(|it| it.what.as_str())).join("; "),
            fix: Vec::from_iter(faults().filter_map(|it| it.fix.as_deref())).join("\n"),
        };
        (table, own[0].effect != Effect::Missing)
    };
    troubles.chunk_by(|a, b| a.table == b.table).map(table).collect()
}
