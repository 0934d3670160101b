//! Serves requests to replay or discard dead letters.
//!
//! This happens between two events of the stream, and a key stays held until its last dead letter
//! is closed. So an event that is written meanwhile queues behind its key's dead letters.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::changes::CapturedLayout;
use super::periodic_tasks::REQUESTS_TIME_SLICE;
use super::publishing::{Content, PublishError};
use super::stored_rows::Types;
use super::{Leader, LeaderExit};
use crate::dead_letters::{LetterRequest, OrderingKey, OutboxColumns, RequestBatch, StoredLetter};
use crate::model::{BadEvent, BadKind, Failure, lock};
use crate::plan::{Captured, Layout, Message, Origin, StoredChange, changes};
use crate::relay::rejected_records::ItemId;
use crate::relay::tables::withheld_from_stored;

/// The lookups that are cached for one round of replays.
#[derive(Default)]
struct Round<'a> {
    fresh_topics: HashSet<String>,
    last_table: Option<CapturedLayout<'a>>,
    types: Types,
    /// By the outbox's index in the configuration.
    columns: HashMap<usize, OutboxColumns>,
}

fn invalid(reason: impl Into<String>) -> BadEvent {
    BadEvent::new(BadKind::InvalidRow, reason)
}

impl<'a> Leader<'a> {
    /// Serves one round of requests, and returns whether it made progress.
    pub(super) async fn serve_requests(&mut self) -> Result<bool, LeaderExit> {
        let position = self.sender.progress.read();
        self.holds.advance_to(position);
        let Some(store) = self.letters.as_mut().filter(|_| self.holds.open() > 0) else {
            return Ok(false);
        };
        let RequestBatch { discards, replays } = store.requests(position).await?;
        if !discards.is_empty() {
            self.discard(&discards).await?;
            return Ok(true);
        }
        if replays.is_empty() {
            return Ok(false);
        }
        store.flush().await?;
        let letters = store.letters_to_replay(&replays, position).await?;
        self.replay(&letters, &replays).await
    }

    async fn discard(&mut self, discards: &[LetterRequest]) -> Result<(), LeaderExit> {
        // The checkpoint must pass a letter before it is closed, or its event could be read again.
        self.flush_and_checkpoint().await?;
        let letters: Vec<_> =
            discards.iter().map(|asked| (asked.number, asked.ordering_key)).collect();
        self.close(&letters, "discarded").await
    }

    async fn replay(
        &mut self,
        letters: &[StoredLetter],
        requests: &[LetterRequest],
    ) -> Result<bool, LeaderExit> {
        let (mut sent, mut failed) = (HashSet::new(), Vec::new());
        let (mut failed_keys, mut waiting_keys) = (HashSet::new(), HashSet::new());
        let mut round = Round::default();
        let start = Instant::now();
        for letter in letters {
            if failed_keys.contains(&letter.ordering_key)
                || waiting_keys.contains(&letter.ordering_key)
            {
                continue;
            }
            match self.send_letter(letter, &mut round).await {
                Ok(()) => {
                    sent.insert(letter.number);
                    self.replayed.push((letter.number, letter.ordering_key));
                    self.await_retry_ack().await?;
                }
                Err(PublishError::Failure(Failure::Bad(bad))) => {
                    self.retained.rejected_records.forget(ItemId::Letter(letter.number));
                    failed.push((letter.number, bad));
                    failed_keys.insert(letter.ordering_key);
                }
                // The fault may affect only one topic, so the other ordering keys are still tried.
                Err(PublishError::Failure(Failure::Fault(fault))) => {
                    if waiting_keys.is_empty() {
                        self.schedule.log_replay_wait(&fault);
                    }
                    waiting_keys.insert(letter.ordering_key);
                    if start.elapsed() >= REQUESTS_TIME_SLICE {
                        break;
                    }
                }
                Err(PublishError::LeaderExit(exit)) => return Err(exit),
            }
        }
        // Records failures before closing, which would request a held letter that has just failed.
        if let Some(store) = self.letters.as_mut().filter(|_| !failed.is_empty()) {
            // A sent letter keeps its request until it is closed, or a crash would lose it.
            let is_answered = |asked: &&LetterRequest| {
                failed_keys.contains(&asked.ordering_key) && !sent.contains(&asked.number)
            };
            let answered: Vec<_> = requests.iter().filter(is_answered).copied().collect();
            store.record_failures(&failed, &answered).await?;
            tracing::warn!("{} dead letters failed again, and stay open", failed.len());
        }
        if !self.replayed.is_empty() {
            self.flush_and_checkpoint().await?;
        }
        let has_progress = !sent.is_empty() || !failed.is_empty();
        if !has_progress && !waiting_keys.is_empty() {
            self.schedule.defer_requests();
        }
        Ok(has_progress)
    }

    /// Replays one dead letter. Its row is captured again, so that corrections and the current
    /// configuration apply.
    async fn send_letter(
        &mut self,
        letter: &StoredLetter,
        round: &mut Round<'a>,
    ) -> Result<(), PublishError> {
        let mut outboxes = self.relay.config.outboxes.iter().enumerate();
        let Some((index, outbox)) = outboxes.find(|(_, it)| it.table.to_string() == letter.outbox)
        else {
            return self.send_stored_change(letter, round).await;
        };
        let origin = Origin {
            position: letter.position,
            commit_time_ms: letter.commit_time_ms,
            lineage: "",
        };
        let (layout, message, row, payload);
        let Captured { mut event, bad_event } = if outbox.message_prefix.is_some() {
            layout = Layout::for_messages(index, outbox);
            message = Message::read(&layout, letter.payload.as_deref().unwrap_or_default())
                .corrected(&layout, &letter.columns);
            self.capture_message(&layout, &message, origin)
        } else {
            let columns = match round.columns.entry(index) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place
                    .insert(OutboxColumns::read(&self.database, &self.relay.config, outbox).await?),
            };
            payload = letter.row_payload(outbox, columns).map_err(invalid)?;
            let payload_column = outbox.columns.payload.as_ref().map(|column| column.name.as_str());
            let relation;
            (relation, row) = letter.as_row(&outbox.table, payload_column);
            let definitions = round.types.of(&self.database, &self.relay.config, index).await?;
            layout = Layout::new(index, outbox, relation, definitions).map_err(|fault| {
                invalid(format!("when the row was written, {}; give it with --set", fault.what))
            })?;
            layout.recapture(&row, payload.as_deref(), origin)
        };
        if let Some(bad_event) = bad_event {
            return Err(bad_event.into());
        }
        // Keeps the stored id, except for a message, whose id may come from a correction.
        if event.message.is_none() || outbox.columns.id.is_none() {
            event.id = Cow::Borrowed(&letter.event_id);
        }
        if round.fresh_topics.insert(event.topic.to_string()) {
            self.topics.refresh_metadata(&event.topic).await;
        }
        let content = Content::Row { layout: &layout, row: &[] };
        self.send_event(content, &event, ItemId::Letter(letter.number)).await
    }

    /// Replays a table's change, with the table schema that was stored and the current
    /// configuration.
    async fn send_stored_change(
        &mut self,
        letter: &StoredLetter,
        round: &mut Round<'a>,
    ) -> Result<(), PublishError> {
        let stored_change = StoredChange::read(&letter.columns).transpose().map_err(invalid)?;
        let stored_change = stored_change
            .filter(|stored_change| stored_change.table_schema.table.to_string() == letter.outbox);
        let captured = stored_change.zip(self.relay.config.tables.as_ref());
        let Some((stored_change, tables)) =
            captured.filter(|(it, tables)| !tables.excludes(&it.table_schema.table))
        else {
            return Err(invalid(format!(
                "{} is no longer among the outboxes or the tables",
                letter.outbox
            ))
            .into());
        };
        let captured = &self.table_work.captured;
        let withheld = withheld_from_stored(
            tables,
            &lock(&self.exclusions),
            captured,
            &stored_change.table_schema,
        );
        let Some(withheld) = withheld else {
            return Err(invalid(format!(
                "{} is no longer among the tables, and may have been renamed to one with exclusions",
                letter.outbox
            ))
            .into());
        };
        let stored_change = stored_change.without(&withheld);
        let is_kept =
            |column: &&str| tables.keeps_column(&stored_change.table_schema.table, column);
        if let Some(column) = stored_change.left_out_columns().find(is_kept) {
            return Err(invalid(format!(
                "column {column} was left out when the change was stored; give it with --set"
            ))
            .into());
        }
        round.last_table.take_if(|table| *table.table_schema() != stored_change.table_schema);
        let table = round
            .last_table
            .get_or_insert_with(|| CapturedLayout::new(tables, stored_change.table_schema.clone()));
        let rows = stored_change.rows();
        let change = stored_change.change(&rows);
        table.relax_not_null(change.after.unwrap_or_default());
        let format = &table.format;
        let event = changes::event(format.topic(), format.table_schema(), &change, letter.position);
        if round.fresh_topics.insert(event.topic.to_string()) {
            self.topics.refresh_metadata(&event.topic).await;
        }
        let content = Content::Change { format, change: &change };
        self.send_event(content, &event, ItemId::Letter(letter.number)).await
    }

    /// Closes the replayed letters. Call once a stored checkpoint names them.
    pub(super) async fn close_replayed(&mut self) -> Result<(), LeaderExit> {
        if !self.replayed.is_empty() {
            // The list is kept until this succeeds, so that any later checkpoint names them too.
            self.close(&self.replayed.clone(), "replayed").await?;
            self.replayed.clear();
            self.checkpoint.replayed_letters.clear();
        }
        Ok(())
    }

    async fn close(&mut self, letters: &[(i64, OrderingKey)], how: &str) -> Result<(), LeaderExit> {
        let Some(store) = &mut self.letters else { return Ok(()) };
        let numbers: Vec<_> = letters.iter().map(|(number, _)| *number).collect();
        store.close(&numbers, how).await?;
        for (_, ordering_key) in letters {
            self.holds.remove(*ordering_key);
        }
        self.sender.mark_dirty();
        tracing::info!("{how} {} dead letters; {} are open", letters.len(), self.holds.open());
        Ok(())
    }

    /// Reloads the held keys if the table's count of open letters differs from ours. A letter that
    /// was deleted or closed with SQL would otherwise hold its key until a restart.
    pub(super) async fn recount(&mut self) -> Result<(), LeaderExit> {
        let Some(store) = self.letters.as_mut().filter(|_| !self.holds.is_empty()) else {
            return Ok(());
        };
        let (stored, known) = (store.count_open().await?, self.holds.len());
        if stored == known {
            return Ok(());
        }
        tracing::warn!(
            "the table has {stored} open dead letters in place of {known}, so someone has changed it. \
             A letter that is gone counts as discarded; `postrider dlq discard` keeps a record"
        );
        self.holds = store.load_holds(self.sender.progress.read()).await?;
        self.request_orphan_replays().await
    }

    /// Requests the replay of held letters that are first for their ordering key, as happens when
    /// someone deletes the letter before them.
    pub(super) async fn request_orphan_replays(&mut self) -> Result<(), LeaderExit> {
        self.request_replays(&[BadKind::Held], None).await
    }

    pub(super) async fn request_replays(
        &mut self,
        kinds: &[BadKind],
        topic: Option<&str>,
    ) -> Result<(), LeaderExit> {
        match &mut self.letters {
            Some(store) if !self.holds.is_empty() => {
                Ok(store.request_replays(kinds, topic).await?)
            }
            _ => Ok(()),
        }
    }
}
