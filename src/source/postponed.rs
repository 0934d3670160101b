//! The snapshots that wait for a fix, while the stream and the other snapshots continue.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::Fault;

/// By table: what its snapshot waits for, and when it is tried again.
#[derive(Default)]
pub struct Postponed(BTreeMap<String, (Fault, Instant)>);

impl Postponed {
    pub fn add(&mut self, table: String, cause: Fault, pause: Duration, now: Instant) {
        let fault =
            Fault { what: format!("the snapshot of {table} waits: {}", cause.what), ..cause };
        if self.0.get(&table).is_none_or(|(known, _)| *known != fault) {
            tracing::warn!("{fault}");
        }
        self.0.insert(table, (fault, now + pause));
    }

    pub fn has(&self, table: &str) -> bool {
        self.0.contains_key(table)
    }

    pub fn is_waiting(&self, table: &str, now: Instant) -> bool {
        self.0.get(table).is_some_and(|(_, until)| now < *until)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.0.values().map(|(_, until)| *until).min()
    }

    pub fn retry(&mut self, table: &str, now: Instant) {
        self.0.entry(table.to_owned()).and_modify(|(_, until)| *until = now);
    }

    pub fn remove(&mut self, table: &str) {
        self.0.remove(table);
    }

    pub fn retain(&mut self, is_pending: impl Fn(&str) -> bool) {
        self.0.retain(|table, _| is_pending(table));
    }

    pub fn reason(&self) -> Option<&Fault> {
        self.0.values().next().map(|(fault, _)| fault)
    }
}
