//! The tables that the stream has described, and how the relay treats the rows of each.

use std::collections::HashMap;

use super::captured_relation::{CapturedRelation, Reading, diverged, may_skip};
use super::context::Context;
use crate::config::Config;
use crate::item::{Request, StateChange};
use crate::model::{
    Checkpoint, Divergence, Fault, FaultKind, Lsn, Relation, Route, Selection, Side, TablePast,
};
use crate::plan::TablePlan;

pub enum Table {
    Outbox(Box<TablePlan>),
    /// An outbox, at a time when it lacked a column that the configuration needs.
    UnusableOutbox(Fault),
    Captured(Box<CapturedRelation>),
    Resends(Relation),
    Other(Relation),
}

/// One entry for each table, by OID.
#[derive(Default)]
pub struct StreamTables(HashMap<u32, Table, foldhash::fast::RandomState>);

impl StreamTables {
    pub fn get(&mut self, oid: u32) -> Result<&mut Table, Fault> {
        self.0.get_mut(&oid).ok_or_else(undescribed)
    }

    pub fn insert(&mut self, oid: u32, table: Table) {
        self.0.insert(oid, table);
    }

    /// `has_chosen_key` says that the route is for the key that the relation's entry has chosen.
    pub fn note_route(
        &mut self,
        config: &Config,
        relation: Relation,
        route: Route,
        has_chosen_key: bool,
    ) {
        let oid = relation.oid;
        let (name, reading, key_change) = match (route, &config.tables) {
            (Route::Outbox { index, relation, definitions }, _) => {
                let table = match TablePlan::for_outbox(
                    index,
                    &config.outboxes[index],
                    relation,
                    &definitions,
                ) {
                    Ok(plan) => Table::Outbox(Box::new(plan)),
                    Err(fault) => Table::UnusableOutbox(Fault {
                        kind: FaultKind::Block,
                        what: format!("the next row was written while {}", fault.what),
                        ..fault
                    }),
                };
                return self.insert(oid, table);
            }
            (Route::Captured(route), Some(tables)) => (
                route.table_schema.table.clone(),
                Reading::planned(tables, &relation, *route),
                None,
            ),
            (Route::NeedsKey(name, key_change), _) => (name, Reading::NeedsKey, Some(key_change)),
            (Route::Unreadable(name, fault), _) => (name, Reading::Unreadable(fault), None),
            (Route::Captured(_) | Route::Ignored | Route::NotVisible, _) => {
                return self.insert(oid, Table::Other(relation));
            }
        };
        match self.0.get_mut(&oid) {
            Some(Table::Captured(known)) if has_chosen_key => known.reading = reading,
            _ => self.insert(
                oid,
                Table::Captured(Box::new(CapturedRelation::new(
                    relation, name, reading, key_change,
                ))),
            ),
        }
    }

    pub fn note_scan(&mut self, earlier: &Selection, now: &Selection) {
        for table in self.0.values_mut() {
            if let Table::Captured(captured) = table
                && !captured.note_scan(earlier, now)
            {
                *table = Table::Other(captured.relation.clone());
            }
            table.follow_rename(now);
        }
    }
}

impl Table {
    /// The stream does not describe a partitioned table again when it is renamed. So from the time
    /// of a `scan` that is newer than the description, the name in the scan applies.
    pub fn follow_rename(&mut self, scan: &Selection) {
        let relation = match self {
            Table::Captured(captured) => &captured.relation,
            Table::Other(relation) => &*relation,
            _ => return,
        };
        let mut partitioned = scan.captured.iter().filter(|it| it.is_partitioned);
        let Some(renamed) =
            partitioned.find(|it| it.oid == relation.oid && it.name != relation.table)
        else {
            return;
        };
        if let Table::Other(relation) = self {
            let ignored = CapturedRelation::new(
                relation.clone(),
                relation.table.clone(),
                Reading::Ignored,
                None,
            );
            *self = Table::Captured(Box::new(ignored));
        }
        if let Table::Captured(captured) = self {
            captured.relation.table = renamed.name.clone();
            captured.expires_at = captured.expires_at.min(scan.lsn);
        }
    }
}

/// The note for a published table whose next change was made under another name, and so will not
/// reach its topic. The table may have its name back before a catalog scan sees that.
pub fn note_other_name(
    relation: &Relation,
    commit_lsn: Lsn,
    context: &Context<'_>,
    checkpoint: &Checkpoint,
) -> Option<StateChange> {
    let (name, _) = checkpoint.tables.iter().find(|(_, state)| state.oid() == relation.oid)?;
    (*name != relation.table.to_string()).then_some(())?;
    diverged(name, Divergence::SkippedChanges, commit_lsn, context, checkpoint)
}

/// Asks how to publish the changes of `relation` in the transaction `xid`.
pub fn route_request(
    relation: Relation,
    (xid, commit_lsn): (u32, Lsn),
    chosen_key: Option<Vec<usize>>,
    context: &Context<'_>,
    checkpoint: &Checkpoint,
) -> Request {
    let former = checkpoint.former.keys.iter();
    let former = former.filter(|(oid, key)| *oid == relation.oid && commit_lsn < key.until);
    let state = checkpoint.tables.values().find(|state| state.oid() == relation.oid);
    let past = TablePast {
        keys: former.map(|(_, key)| key.clone()).collect(),
        scanned_key: state.and_then(|it| it.definition.as_ref()).map(|it| it.0.clone()),
        chosen_key,
        types: checkpoint.former.types.clone(),
        may_skip: context
            .config
            .tables
            .as_ref()
            .is_some_and(|it| may_skip(it, checkpoint, &relation.table)),
    };
    let selection = checkpoint.source.stream_options.tables.then(|| context.selection.clone());
    Request::Route { relation, xid, selection, past }
}

pub fn undescribed() -> Fault {
    Fault::wait(Side::Other, "PostgreSQL sent a row that fits no table it has described")
}
