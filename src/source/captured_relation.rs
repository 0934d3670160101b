//! A captured table's relation in the stream. Decides for each change whether it can be published
//! with the plan at hand.

use std::time::Duration;

use super::context::Context;
use crate::config::Tables;
use crate::item::{Need, StateChange};
use crate::model::{
    CapturedRoute, CapturedTable, Change, Checkpoint, Divergence, Fault, KeyChange, Lsn, Relation,
    Selection, TableName, form, unknown_key,
};
use crate::plan::{TablePlan, key_mark};
use crate::telemetry::State;

/// Only a change of the configuration ends such a block.
pub const BLOCKED_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const NEVER: Lsn = Lsn(u64::MAX);

pub struct CapturedRelation {
    /// As the stream described it.
    pub relation: Relation,
    /// The table whose topic its changes go to.
    pub table: TableName,
    name: String,
    pub reading: Reading,
    /// Set around the replacement of the table's key, with the key that the plan has.
    key_change: Option<(KeyChange, Option<Vec<usize>>)>,
    /// A change that commits from here on needs a new look at the catalog.
    pub expires_at: Lsn,
}

pub enum Reading {
    Planned(Box<Planned>),
    NeedsKey,
    /// The stream has the table under a name that is not captured.
    Ignored,
    Unreadable(Fault),
}

pub struct Planned {
    pub plan: TablePlan,
    /// Whether the rows are those of an inheritance child.
    pub is_child: bool,
    /// The catalog was read after this.
    pub lsn: Lsn,
    /// The numbers of the table's columns, until the plan is compared with the last scan.
    unchecked_numbers: Option<Vec<i16>>,
}

/// What to do with a change.
pub enum Verdict {
    Publish,
    Skip,
    /// The relation has to be routed again.
    Route,
    /// The checkpoint has to take this first.
    Note(StateChange),
    Wait(Need),
}

/// When and how a change was made.
pub struct ChangeAt<'a, 'c> {
    /// `None` is a truncate.
    pub change: Option<&'a Change<'c>>,
    pub commit_lsn: Lsn,
    pub xid: u32,
}

impl Reading {
    pub fn planned(tables: &Tables, relation: &Relation, route: CapturedRoute) -> Reading {
        let CapturedRoute { table_schema, indexes, is_child, column_numbers, lsn } = route;
        let plan = TablePlan::for_table(tables, table_schema).in_stream(relation, indexes);
        Reading::Planned(Box::new(Planned {
            plan,
            is_child,
            lsn,
            unchecked_numbers: Some(column_numbers),
        }))
    }
}

/// Whether a table's unreadable changes are skipped. Otherwise they block the relay.
pub fn may_skip(tables: &Tables, checkpoint: &Checkpoint, table: &TableName) -> bool {
    tables.suspends
        || !checkpoint.tables.contains_key(&table.to_string()) && !tables.is_named(table)
}

impl CapturedRelation {
    pub fn new(
        relation: Relation,
        table: TableName,
        reading: Reading,
        key_change: Option<KeyChange>,
    ) -> Self {
        CapturedRelation {
            relation,
            name: table.to_string(),
            table,
            reading,
            expires_at: key_change.as_ref().map_or(NEVER, KeyChange::until),
            key_change: key_change.map(|it| (it, None)),
        }
    }

    /// The key to route with, if one has been chosen for the change that commits at this LSN.
    pub fn chosen_key(&self, commit_lsn: Lsn) -> Option<Vec<usize>> {
        self.key_change.as_ref().filter(|_| commit_lsn < self.expires_at)?.1.clone()
    }

    /// May be called again for the same change.
    pub fn judge(
        &mut self,
        at: ChangeAt<'_, '_>,
        context: &Context<'_>,
        checkpoint: &Checkpoint,
    ) -> Verdict {
        let ChangeAt { change, commit_lsn, xid } = at;
        let note = |name: &String, divergence| {
            diverged(name, divergence, commit_lsn, context, checkpoint).map(Verdict::Note)
        };
        if checkpoint.suspended.get(&self.name).is_some_and(|it| commit_lsn >= it.since) {
            return note(&self.name, Divergence::SkippedChanges).unwrap_or(Verdict::Skip);
        }
        if commit_lsn >= self.expires_at {
            return Verdict::Route;
        }
        let mut unreadable = None;
        if let Some((key_change, chosen)) = &mut self.key_change {
            // A truncate's record has no key, so any will do.
            let key = change.map_or(Some(chosen.as_deref().unwrap_or_default()), |it| {
                key_change.key_of(it, xid)
            });
            match key {
                None => unreadable = Some(unknown_key(&self.table)),
                Some(key) if chosen.as_deref() != Some(key) => {
                    *chosen = Some(key.to_vec());
                    return Verdict::Route;
                }
                Some(_) => {}
            }
        }
        let fault = match (&unreadable, &mut self.reading) {
            (Some(fault), _) => fault,
            (_, Reading::Unreadable(fault)) => fault,
            (_, Reading::NeedsKey) => return Verdict::Route,
            (_, Reading::Ignored) => return Verdict::Skip,
            (_, Reading::Planned(planned)) => {
                let divergence =
                    planned.unchecked_numbers.take_if(|_| change.is_some()).and_then(|numbers| {
                        planned.divergence(&self.relation, &numbers, context, checkpoint)
                    });
                return divergence.and_then(|it| note(&self.name, it)).unwrap_or(Verdict::Publish);
            }
        };
        if !context.config.tables.as_ref().is_some_and(|it| may_skip(it, checkpoint, &self.table)) {
            return Verdict::Wait(Need::retry(
                State::Blocked,
                fault.clone(),
                BLOCKED_CHECK_INTERVAL,
            ));
        }
        let noted = note(&self.name, Divergence::SkippedChanges);
        if noted.is_some() {
            tracing::warn!("skipping changes of {}: {}", self.name, fault.what);
        }
        noted.unwrap_or(Verdict::Skip)
    }

    /// Call for the first change of a partition. Notes it if the last catalog scan did not find it.
    pub fn note_partition(
        &self,
        (partition, commit_lsn): (u32, Lsn),
        context: &Context<'_>,
        checkpoint: &Checkpoint,
    ) -> Option<StateChange> {
        let table = context.selection.table(&self.table).filter(|it| it.is_partitioned)?;
        table.members.iter().all(|member| member.oid != partition).then_some(())?;
        diverged(&self.name, Divergence::Partition(partition), commit_lsn, context, checkpoint)
    }

    /// Lets the plan expire if a scan shows a change for which the stream sends no description, such
    /// as a renamed label. Returns whether the relation is still a captured table's.
    pub fn note_scan(&mut self, earlier: &Selection, now: &Selection) -> bool {
        let [then, table] = [earlier, now].map(|it| it.table(&self.table));
        if then.is_none() && table.is_some() {
            self.expires_at = Lsn(0);
        } else if then.zip(table).is_some_and(|(then, table)| !is_defined_like(then, table)) {
            self.expires_at = self.expires_at.min(now.lsn);
        }
        // The stream keeps the old name of a partitioned table that another has replaced.
        let oid = self.relation.oid;
        let is_replaced =
            then.is_some_and(|it| it.oid == oid && it.is_partitioned) && table.is_some();
        !is_replaced || now.captured.iter().any(|it| it.oid == oid)
    }
}

fn is_defined_like(a: &CapturedTable, b: &CapturedTable) -> bool {
    a.current_key == b.current_key
        && a.relatives == b.relatives
        && a.columns.iter().map(|it| &it.definition).eq(b.columns.iter().map(|it| &it.definition))
}

impl Planned {
    /// How the plan differs from the last scan, in a way that the next one may not show. A
    /// migration can be undone between two scans.
    fn divergence(
        &self,
        relation: &Relation,
        numbers: &[i16],
        context: &Context<'_>,
        checkpoint: &Checkpoint,
    ) -> Option<Divergence> {
        let (tables, own) = context.config.tables.as_ref().zip(self.plan.table_schema())?;
        let scanned = context.selection.table(&own.table)?;
        let definition = checkpoint.tables.get(&own.table.to_string())?.definition.as_ref()?;

        if !self.is_child && relation.oid != scanned.oid || key_mark(tables, own) != definition.1 {
            return Some(Divergence::OtherKey);
        }
        let column = |name: &String| own.columns.iter().find(|it| it.name == *name);
        let has_unknown = own.columns.iter().any(|it| !scanned.key_info.columns.contains(&it.name));
        let differs = scanned.columns.iter().any(|it| match column(&it.definition.name) {
            Some(own) => form(&own.data_type) != form(&it.definition.data_type),
            None => has_unknown && numbers.contains(&it.number),
        });
        differs.then_some(Divergence::OtherColumns)
    }
}

/// The note for the checkpoint, unless it has that already, or its effect.
pub fn diverged(
    table: &String,
    divergence: Divergence,
    commit_lsn: Lsn,
    context: &Context<'_>,
    checkpoint: &Checkpoint,
) -> Option<StateChange> {
    let is_noted = checkpoint.diverged.get(table).is_some_and(|it| it.contains(&divergence));
    let is_covered = || {
        let Some(state) =
            checkpoint.tables.get(table).filter(|_| commit_lsn < context.selection.lsn)
        else {
            return false;
        };
        match divergence {
            Divergence::OtherColumns => state.awaits_whole_snapshot(),
            Divergence::Partition(_) | Divergence::Truncate => {
                state.stale_keys.as_ref().is_some_and(|it| commit_lsn < it.since)
            }
            _ => state.awaits_whole_snapshot() && state.stale_keys.is_some(),
        }
    };
    (!is_noted && !is_covered()).then(|| StateChange::Diverged { table: table.clone(), divergence })
}
