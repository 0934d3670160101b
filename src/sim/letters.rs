//! A model of the dead-letter table.

use std::collections::{BTreeMap, HashSet};

use crate::model::{BadKind, ClosedAs, NewLetter, OrderingKey, Position, StoredLetter};

pub struct Letter {
    pub number: i64,
    pub stored: NewLetter,
    pub request: Option<ClosedAs>,
    pub revision: i32,
    pub corrected_payload: Option<Vec<u8>>,
    pub closed: Option<ClosedAs>,
}

impl Letter {
    pub fn ask(&mut self, request: ClosedAs) {
        (self.request, self.revision) = (Some(request), self.revision + 1);
    }

    /// The outbox row's id. `None` for a table's change.
    pub fn event(&self) -> Option<usize> {
        (self.stored.outbox == "public.outbox").then(|| self.stored.event_id.parse().unwrap())
    }

    pub fn read(&self) -> StoredLetter {
        let NewLetter { position, ordering_key, commit_time_ms, .. } = self.stored;
        StoredLetter {
            number: self.number,
            position,
            ordering_key,
            event_id: self.stored.event_id.clone(),
            outbox: self.stored.outbox.clone(),
            commit_time_ms,
            columns: serde_json::from_str(&self.stored.columns).unwrap(),
            payload: self.corrected_payload.clone().or_else(|| self.stored.payload.clone()),
            has_corrected_payload: self.corrected_payload.is_some(),
            corrected_columns: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct LetterTable {
    pub letters: BTreeMap<Position, Letter>,
    /// Rises with each claim. Only the last claim's writes succeed.
    pub leader: i64,
    pub writes: i64,
    /// The events whose letter was discarded, even if a restarted snapshot has stored it again.
    pub ever_discarded: Vec<usize>,
    /// The events that have had a letter, even if a restarted snapshot has deleted it.
    pub ever_stored: Vec<usize>,
    numbers: i64,
}

impl LetterTable {
    pub fn insert(&mut self, letter: &NewLetter) {
        self.numbers += 1;
        let (number, stored) = (self.numbers, letter.clone());
        let new = Letter {
            number,
            stored,
            request: None,
            revision: 0,
            corrected_payload: None,
            closed: None,
        };
        self.ever_stored.extend(new.event());
        self.letters.entry(letter.position).or_insert(new);
    }

    /// In position order.
    pub fn open(&mut self) -> impl Iterator<Item = &mut Letter> {
        self.letters.values_mut().filter(|letter| letter.closed.is_none())
    }

    /// The first open letter of each ordering key.
    pub fn heads(&mut self) -> impl Iterator<Item = &mut Letter> {
        let mut seen = HashSet::new();
        self.open().filter(move |letter| seen.insert(letter.stored.ordering_key))
    }

    pub fn close(&mut self, numbers: &[i64], how: ClosedAs) {
        let mut keys: Vec<OrderingKey> = Vec::new();
        for letter in self.letters.values_mut().filter(|letter| numbers.contains(&letter.number)) {
            keys.push(letter.stored.ordering_key);
            self.ever_discarded.extend(letter.event().filter(|_| how == ClosedAs::Discarded));
            (letter.closed, letter.request) = (letter.closed.or(Some(how)), None);
        }
        for head in self.heads().filter(|it| keys.contains(&it.stored.ordering_key)) {
            if head.stored.kind == BadKind::Held {
                head.request.get_or_insert(ClosedAs::Replayed);
            }
        }
    }
}
