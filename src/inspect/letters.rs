//! Finds the fault that a dead letter would have if it were replayed now, and counts letters by cause.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::dry_run::DryRun;
use super::tables;
use crate::config::{Config, KeyFormat};
use crate::dead_letters::Summary;
use crate::model::{
    BadEvent, BadKind, CapturedTable, ColumnDefinition, Exclusions, Fault, StoredLetter, cause_of,
    escape_to_ascii,
};
use crate::plan::{OutboxColumns, ReservedTopics, StoredRow};
use crate::postgres::Database;
use crate::{catalog, codec};

/// Further causes are counted together.
const MAX_CAUSES: usize = 1000;

/// Checks a letter's row and payload. What only the broker can tell, such as a missing topic, passes.
pub struct LetterCheck<'a> {
    config: &'a Config,
    database: &'a Database,
    dry_run: Result<DryRun<'a>, Fault>,
    /// By the outbox's index.
    columns: HashMap<usize, (OutboxColumns, Vec<ColumnDefinition>)>,
    tables: Option<(Vec<CapturedTable>, Exclusions)>,
    last_row: Option<StoredRow>,
}

impl<'a> LetterCheck<'a> {
    pub fn new(config: &'a Config, database: &'a Database) -> Self {
        let dry_run = DryRun::new(config);
        LetterCheck {
            config,
            database,
            dry_run,
            columns: HashMap::new(),
            tables: None,
            last_row: None,
        }
    }

    /// The stored fault, or for a held letter the one that it has besides.
    pub async fn own_fault(
        &mut self,
        summary: &Summary,
        letter: &StoredLetter,
    ) -> Result<Option<BadEvent>, Fault> {
        match summary.kind.parse() {
            Ok(BadKind::Held) | Err(_) => self.fault(letter).await,
            Ok(kind) => Ok(Some(BadEvent::new(kind, summary.reason.clone()))),
        }
    }

    pub async fn fault(&mut self, letter: &StoredLetter) -> Result<Option<BadEvent>, Fault> {
        let LetterCheck { config, database, .. } = *self;
        let dry_run = self.dry_run.as_mut().map_err(|fault| fault.clone())?;
        let columns = match StoredRow::table_outbox_of(config, letter)
            .map(|at| self.columns.entry(at))
        {
            Some(Entry::Occupied(known)) => Some(&*known.into_mut()),
            Some(Entry::Vacant(new)) => {
                let outbox = &config.outboxes[*new.key()];
                let columns = catalog::outbox_columns(database, config, outbox).await?;
                Some(&*new.insert((columns, catalog::current_definitions(database, outbox).await?)))
            }
            None => None,
        };
        let (captured, exclusions) = match &mut self.tables {
            Some(known) => known,
            unknown => unknown.insert((
                tables::select(config, database, &[]).await?,
                tables::former_names(config).await?,
            )),
        };
        let reserved = ReservedTopics { config, captured };
        let bad =
            match StoredRow::of_letter(reserved, exclusions, letter, columns, self.last_row.take())
            {
                Ok(row) => {
                    let row = self.last_row.insert(row).planned(reserved);
                    dry_run.record(&row, codec::of(KeyFormat::Text), letter.position).await?.error
                }
                Err(bad) => Some(bad),
            };
        // The schema's id in a reason is one that the dry run has made up.
        let tidy =
            |reason: &str| escape_to_ascii(reason.split(" (schema ").next().unwrap_or(reason));
        Ok(bad.map(|bad| BadEvent::new(bad.kind, tidy(&bad.reason))))
    }
}

/// The open letters of one type and topic that have one fault.
#[derive(Serialize)]
pub struct CauseCount {
    /// `held` if they have none.
    pub kind: &'static str,
    pub reason: String,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub topic: String,
    pub letters: u64,
    /// How many of them are also held behind another letter.
    pub held: u64,
    pub first_id: String,
    pub first_committed_at: String,
    pub last_committed_at: String,
}

#[derive(Default)]
pub struct Causes(BTreeMap<(&'static str, String, Option<String>, String), CauseCount>);

impl Causes {
    /// Call oldest first.
    pub fn add(&mut self, letter: &Summary, bad: &BadEvent) {
        let mut key = (
            bad.kind.name(),
            cause_of(&bad.reason).into(),
            letter.event_type.clone(),
            letter.topic.clone(),
        );
        if self.0.len() >= MAX_CAUSES && !self.0.contains_key(&key) {
            key = (key.0, "(other causes)".into(), None, "(any)".into());
        }
        let count =
            self.0.entry(key).or_insert_with_key(|(kind, reason, event_type, topic)| CauseCount {
                kind,
                reason: reason.clone(),
                event_type: event_type.clone(),
                topic: topic.clone(),
                letters: 0,
                held: 0,
                first_id: letter.id.clone(),
                first_committed_at: letter.committed_at.clone(),
                last_committed_at: String::new(),
            });
        count.letters += 1;
        count.held += u64::from(letter.kind == BadKind::Held.name());
        count.last_committed_at.clone_from(&letter.committed_at);
    }

    /// The most frequent first.
    pub fn into_sorted(self) -> Vec<CauseCount> {
        let mut counts = Vec::from_iter(self.0.into_values());
        counts.sort_by_key(|count| std::cmp::Reverse(count.letters));
        counts
    }
}
