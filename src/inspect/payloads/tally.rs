//! Counts payloads by type, and their failures by cause.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::codec::CompiledSchema;
use crate::codec::payload::{Options, Scratch};
use crate::config::Format;
use crate::model::{BadEvent, cause_of};

/// Further types, and further causes of one type, are counted together.
pub const MAX_TYPES: usize = 1_000;
const MAX_CAUSES: usize = 100;
const MAX_NAME_CHARS: usize = 200;
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct Tally(BTreeMap<String, TypeTally>);

#[derive(Default, Serialize)]
pub struct TypeTally {
    #[serde(rename = "type")]
    pub event_type: String,
    /// The format of the schema that the payloads were tried on. `None` if they need none.
    pub format: Option<&'static str>,
    pub rows: u64,
    pub failed: u64,
    /// The most frequent first.
    pub causes: Vec<Cause>,
}

#[derive(Serialize)]
pub struct Cause {
    pub kind: &'static str,
    pub reason: String,
    pub count: u64,
    /// The id of the first such row, or its line.
    pub first: String,
}

impl Tally {
    pub fn add(
        &mut self,
        event_type: &str,
        format: Option<Format>,
        place: &str,
        bad: Option<&BadEvent>,
    ) {
        let end =
            event_type.char_indices().nth(MAX_NAME_CHARS).map_or(event_type.len(), |(at, _)| at);
        let name = &event_type[..end];
        let name =
            if self.0.len() < MAX_TYPES || self.0.contains_key(name) { name } else { OTHERS };
        let tally = self.0.entry(name.into()).or_default();
        tally.format = tally.format.or(format.map(Into::into));
        tally.rows += 1;
        if let Some(bad) = bad {
            tally.add_failure(bad, place);
        }
    }

    pub fn into_types(self) -> Vec<TypeTally> {
        let finish = |(event_type, mut tally): (String, TypeTally)| {
            tally.causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
            TypeTally { event_type, ..tally }
        };
        self.0.into_iter().map(finish).collect()
    }
}

impl TypeTally {
    fn add_failure(&mut self, bad: &BadEvent, place: &str) {
        self.failed += 1;
        let reason = cause_of(&bad.reason);
        let is_known = self.causes.iter().any(|cause| cause.reason == reason);
        let reason = if is_known || self.causes.len() < MAX_CAUSES { &reason } else { OTHERS };
        match self.causes.iter_mut().find(|cause| cause.reason == reason) {
            Some(cause) => cause.count += 1,
            None => self.causes.push(Cause {
                kind: bad.kind.name(),
                reason: reason.into(),
                count: 1,
                first: place.into(),
            }),
        }
    }
}

/// Encodes payloads only to see whether that works.
#[derive(Default)]
pub struct Trial {
    scratch: Scratch,
    datum: Vec<u8>,
}

impl Trial {
    pub fn run(
        &mut self,
        plan: &dyn CompiledSchema,
        options: &Options,
        payload: &[u8],
    ) -> Option<BadEvent> {
        self.datum.clear();
        let mismatch = plan.encode(payload, options, &mut self.scratch, &mut self.datum).err()?;
        Some(BadEvent::new(mismatch.kind(), mismatch.to_string()))
    }
}
