//! Keeps a checkpoint small when there are many tables. Their states go into a base record, and
//! each checkpoint has only those that differ from it.
//!
//! Each term writes its own base, so a leader that wakes cannot delete one that is in use. A base is
//! named only once it is stored, and deleted once a stored checkpoint names the next.

use std::collections::BTreeMap;

use crate::item::Ack;
use crate::model::checkpoint_topic::{base_json, new_base_key};
use crate::model::{BaseReference, Checkpoint, TableState, Ticket};

/// The simulator has only two tables.
const MIN_TABLES: usize = if cfg!(test) { 2 } else { 16 };
/// A base is replaced once the checkpoints have had as many states as a new one would, and at least
/// this many. Each checkpoint counts as one more, since a start reads the topic back to the base.
const MIN_STATES_PER_BASE: usize = if cfg!(test) { 8 } else { 256 };

struct Base {
    key: String,
    tables: BTreeMap<String, TableState>,
}

#[derive(Default)]
pub struct Bases {
    /// The base that checkpoints name. It is stored.
    current: Option<Base>,
    states_since: usize,
    /// A base that is sent and not known to be stored.
    next: Option<(Base, Ticket)>,
    /// The previous base's key, while the last stored checkpoint names it.
    replaced: Option<String>,
    unused: Option<String>,
}

impl Bases {
    /// A record to send ahead of the next checkpoint, under this `ticket`: a new base, or the
    /// tombstone of an old one. Call only once the term has stored a checkpoint. A leader that
    /// reads the base then takes a later term, and may delete it.
    pub fn take_record(
        &mut self,
        checkpoint: &Checkpoint,
        ticket: Ticket,
    ) -> Option<(String, Option<Vec<u8>>)> {
        if let Some(key) = self.unused.take() {
            return Some((key, None));
        }
        let tables = &checkpoint.tables;
        let is_due = match self.current {
            None => tables.len() >= MIN_TABLES,
            Some(_) => self.states_since >= tables.len().max(MIN_STATES_PER_BASE),
        };
        if !is_due || self.next.is_some() || self.replaced.is_some() {
            return None;
        }
        let key = new_base_key(checkpoint.term);
        self.next = Some((Base { key: key.clone(), tables: tables.clone() }, ticket));
        Some((key, Some(base_json(tables))))
    }

    pub fn ack(&mut self, ack: Ack) {
        if !ack.has_checkpoint {
            return;
        }
        self.unused = self.unused.take().or(self.replaced.take());
        if let Some((next, _)) = self.next.take_if(|(_, ticket)| *ticket < ack.first_unconfirmed) {
            self.replaced = self.current.replace(next).map(|base| base.key);
            self.states_since = 0;
        }
    }

    /// The checkpoint's record. It is borrowed mutably only to spare a copy.
    pub fn json(&mut self, checkpoint: &mut Checkpoint) -> Vec<u8> {
        let Some(base) = &self.current else { return checkpoint.to_json() };
        let all = std::mem::take(&mut checkpoint.tables);
        let changed = all.iter().filter(|(name, state)| base.tables.get(*name) != Some(state));
        checkpoint.tables = changed.map(|(name, state)| (name.clone(), state.clone())).collect();
        let removed =
            Vec::from_iter(base.tables.keys().filter(|it| !all.contains_key(*it)).cloned());
        self.states_since += 1 + checkpoint.tables.len() + removed.len();
        checkpoint.base = Some(BaseReference { key: base.key.clone(), removed });
        let json = checkpoint.to_json();
        (checkpoint.tables, checkpoint.base) = (all, None);
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Delivery;
    use crate::model::checkpoint_topic::{Contents, Latest};

    #[test]
    fn the_topic_gives_the_whole_checkpoint_after_each_record_and_keeps_few_bases() {
        let (mut rng, mut bases) = (fastrand::Rng::with_seed(1), Bases::default());
        let mut checkpoint = Checkpoint::example(Delivery::AtLeastOnce);
        let state = |mark: usize| TableState { mark: mark.to_string(), ..TableState::default() };
        checkpoint.tables.extend((0..200).map(|number| (format!("public.t{number}"), state(0))));
        let (mut topic, mut stored, mut bytes) = (BTreeMap::new(), None, 0);
        for ticket in 0..1000 {
            let mut write = |key: String, value: Option<Vec<u8>>| {
                bytes += value.as_ref().map_or(0, Vec::len);
                match value {
                    Some(value) => topic.insert(key, Latest { offset: 0, value, offsets: None }),
                    None => topic.remove(&key),
                };
                assert!(topic.len() <= 3, "{:?}", topic.keys());
                Contents::read(&topic).unwrap().checkpoint()
            };
            let table = format!("public.t{}", rng.usize(..220));
            match rng.u8(..20) {
                0 => checkpoint.tables.remove(&table),
                1 => checkpoint.tables.insert(table, state(ticket)),
                _ => None,
            };
            if let Some((key, value)) = bases.take_record(&checkpoint, ticket) {
                assert_eq!(write(key, value), stored);
            }
            stored = write("term".into(), Some(bases.json(&mut checkpoint)));
            assert_eq!(stored.as_ref(), Some(&checkpoint));
            bases.ack(Ack { first_unconfirmed: ticket + rng.usize(..2), has_checkpoint: true });
        }
        assert!(bytes / 1000 < checkpoint.to_json().len() / 5, "{bytes}");
    }
}
