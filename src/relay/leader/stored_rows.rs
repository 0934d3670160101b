//! Column types for outbox rows that were stored as text, in a dead letter or a resend request.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::config::Config;
use crate::model::{ColumnDefinition, Fault};
use crate::outbox::current_definitions;
use crate::postgres::Database;

/// A cache of each outbox's column definitions. Keep it for one batch of rows, since tables change.
#[derive(Default)]
pub(super) struct Types(HashMap<usize, Vec<ColumnDefinition>>);

impl Types {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub async fn of(
        &mut self,
        database: &Database,
        config: &Config,
        outbox: usize,
    ) -> Result<&[ColumnDefinition], Fault> {
        Ok(match self.0.entry(outbox) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(current_definitions(database, &config.outboxes[outbox]).await?)
            }
        })
    }
}
