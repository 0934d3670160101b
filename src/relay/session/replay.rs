//! Serves requests to replay or discard dead letters.
//!
//! This happens between two events of the stream, and a key stays held until its last dead letter
//! is closed. So an event that is written meanwhile queues behind its key's dead letters.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::changes::Followed;
use super::chores::REQUESTS_TURN;
use super::publishing::{Content, Setback};
use super::stored_rows::Types;
use super::{Halt, Session};
use crate::capture::{Captured, Layout, Message, Origin, ParkedChange, changes};
use crate::dead_letters::{Asked, Lane, OutboxColumns, Page, StoredLetter};
use crate::model::{BadEvent, BadKind, Failure, lock};
use crate::relay::suspects::Subject;
use crate::relay::tables::withheld_from_stored;

/// The lookups that are cached for one round of replays.
#[derive(Default)]
struct Round<'a> {
    fresh_topics: HashSet<String>,
    last_table: Option<Followed<'a>>,
    types: Types,
    /// By the outbox's index in the configuration.
    columns: HashMap<usize, OutboxColumns>,
}

fn invalid(reason: impl Into<String>) -> BadEvent {
    BadEvent::new(BadKind::InvalidRow, reason)
}

impl<'a> Session<'a> {
    /// Serves one round of requests, and returns whether it made progress.
    pub(super) async fn serve_requests(&mut self) -> Result<bool, Halt> {
        let position = self.sender.progress.read();
        self.holds.advance_to(position);
        let Some(store) = self.letters.as_mut().filter(|_| self.holds.open() > 0) else {
            return Ok(false);
        };
        let Page { discards, replays } = store.requests(position).await?;
        if !discards.is_empty() {
            self.discard(&discards).await?;
            return Ok(true);
        }
        if replays.is_empty() {
            return Ok(false);
        }
        store.flush().await?;
        let letters = store.lanes_of(&replays, position).await?;
        self.replay(&letters, &replays).await
    }

    async fn discard(&mut self, discards: &[Asked]) -> Result<(), Halt> {
        // The checkpoint must pass a letter before it is closed, or its event could be read again.
        self.settle().await?;
        let letters: Vec<_> = discards.iter().map(|asked| (asked.number, asked.lane)).collect();
        self.close(&letters, "discarded").await
    }

    async fn replay(&mut self, letters: &[StoredLetter], requests: &[Asked]) -> Result<bool, Halt> {
        let (mut sent, mut failed) = (HashSet::new(), Vec::new());
        let (mut failed_lanes, mut waiting_lanes) = (HashSet::new(), HashSet::new());
        let mut round = Round::default();
        let start = Instant::now();
        for letter in letters {
            if failed_lanes.contains(&letter.lane) || waiting_lanes.contains(&letter.lane) {
                continue;
            }
            match self.send_letter(letter, &mut round).await {
                Ok(()) => {
                    sent.insert(letter.number);
                    self.replayed.push((letter.number, letter.lane));
                    self.await_verdict().await?;
                }
                Err(Setback::Failure(Failure::Bad(bad))) => {
                    self.memory.suspects.dismiss(Subject::Letter(letter.number));
                    failed.push((letter.number, bad));
                    failed_lanes.insert(letter.lane);
                }
                // The fault may affect only one topic, so the other ordering keys are still tried.
                Err(Setback::Failure(Failure::Fault(fault))) => {
                    if waiting_lanes.is_empty() {
                        self.schedule.note_requests_await(&fault);
                    }
                    waiting_lanes.insert(letter.lane);
                    if start.elapsed() >= REQUESTS_TURN {
                        break;
                    }
                }
                Err(Setback::Halt(halt)) => return Err(halt),
            }
        }
        // Records failures before closing, which would request a held letter that has just failed.
        if let Some(store) = self.letters.as_mut().filter(|_| !failed.is_empty()) {
            // A sent letter keeps its request until it is closed, or a crash would lose it.
            let is_answered = |asked: &&Asked| {
                failed_lanes.contains(&asked.lane) && !sent.contains(&asked.number)
            };
            let answered: Vec<_> = requests.iter().filter(is_answered).copied().collect();
            store.refuse(&failed, &answered).await?;
            tracing::warn!("{} dead letters failed again, and stay open", failed.len());
        }
        if !self.replayed.is_empty() {
            self.settle().await?;
        }
        let has_headway = !sent.is_empty() || !failed.is_empty();
        if !has_headway && !waiting_lanes.is_empty() {
            self.schedule.put_off_requests();
        }
        Ok(has_headway)
    }

    /// Replays one dead letter. Its row is captured again, so that corrections and the current
    /// configuration apply.
    async fn send_letter(
        &mut self,
        letter: &StoredLetter,
        round: &mut Round<'a>,
    ) -> Result<(), Setback> {
        let mut outboxes = self.relay.config.outboxes.iter().enumerate();
        let Some((index, outbox)) = outboxes.find(|(_, it)| it.table.to_string() == letter.outbox)
        else {
            return self.send_parked_change(letter, round).await;
        };
        let origin = Origin {
            position: letter.position,
            commit_time_ms: letter.commit_time_ms,
            lineage: "",
        };
        let (layout, message, row, payload);
        let Captured { mut event, flaw } = if outbox.message_prefix.is_some() {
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
            layout = Layout::fit(index, outbox, relation, definitions).map_err(|fault| {
                invalid(format!("when the row was written, {}; give it with --set", fault.what))
            })?;
            layout.recapture(&row, payload.as_deref(), origin)
        };
        if let Some(flaw) = flaw {
            return Err(flaw.into());
        }
        // Keeps the stored id, except for a message, whose id may come from a correction.
        if event.message.is_none() || outbox.columns.id.is_none() {
            event.id = Cow::Borrowed(&letter.event_id);
        }
        if round.fresh_topics.insert(event.topic.to_string()) {
            self.topics.look_again(&event.topic).await;
        }
        let content = Content::Row { layout: &layout, row: &[] };
        self.send_event(content, &event, Subject::Letter(letter.number)).await
    }

    /// Replays a table's change, with the table schema that was stored and the current
    /// configuration.
    async fn send_parked_change(
        &mut self,
        letter: &StoredLetter,
        round: &mut Round<'a>,
    ) -> Result<(), Setback> {
        let parked = ParkedChange::read(&letter.columns).transpose().map_err(invalid)?;
        let parked = parked.filter(|parked| parked.shape.table.to_string() == letter.outbox);
        let chosen = parked.zip(self.relay.config.tables.as_ref());
        let Some((parked, tables)) =
            chosen.filter(|(it, tables)| !tables.excludes(&it.shape.table))
        else {
            return Err(invalid(format!(
                "{} is no longer among the outboxes or the tables",
                letter.outbox
            ))
            .into());
        };
        let chosen = &self.table_work.chosen;
        let withheld = withheld_from_stored(tables, &lock(&self.exclusions), chosen, &parked.shape);
        let Some(withheld) = withheld else {
            return Err(invalid(format!(
                "{} is no longer among the tables, and may have been renamed to one with exclusions",
                letter.outbox
            ))
            .into());
        };
        let parked = parked.without(&withheld);
        let is_kept = |column: &&str| tables.keeps_column(&parked.shape.table, column);
        if let Some(column) = parked.left_out_columns().find(is_kept) {
            return Err(invalid(format!(
                "column {column} was left out when the change was stored; give it with --set"
            ))
            .into());
        }
        round.last_table.take_if(|table| *table.shape() != parked.shape);
        let table =
            round.last_table.get_or_insert_with(|| Followed::new(tables, parked.shape.clone()));
        let rows = parked.rows();
        let change = parked.change(&rows);
        table.make_fit(change.after.unwrap_or_default());
        let format = &table.format;
        let event = changes::event(format.topic(), format.shape(), &change, letter.position);
        if round.fresh_topics.insert(event.topic.to_string()) {
            self.topics.look_again(&event.topic).await;
        }
        let content = Content::Change { format, change: &change };
        self.send_event(content, &event, Subject::Letter(letter.number)).await
    }

    /// Closes the replayed letters. Call once a stored checkpoint names them.
    pub(super) async fn close_replayed(&mut self) -> Result<(), Halt> {
        if !self.replayed.is_empty() {
            // The list is kept until this succeeds, so that any later checkpoint names them too.
            self.close(&self.replayed.clone(), "replayed").await?;
            self.replayed.clear();
            self.checkpoint.replayed_letters.clear();
        }
        Ok(())
    }

    async fn close(&mut self, letters: &[(i64, Lane)], how: &str) -> Result<(), Halt> {
        let Some(store) = &mut self.letters else { return Ok(()) };
        let numbers: Vec<_> = letters.iter().map(|(number, _)| *number).collect();
        store.close(&numbers, how).await?;
        for (_, lane) in letters {
            self.holds.remove(*lane);
        }
        self.sender.touch();
        tracing::info!("{how} {} dead letters; {} are open", letters.len(), self.holds.open());
        Ok(())
    }

    /// Reloads the held keys if the table's count of open letters differs from ours. A letter that
    /// was deleted or closed with SQL would otherwise hold its key until a restart.
    pub(super) async fn recount(&mut self) -> Result<(), Halt> {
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
        self.wake_orphans().await
    }

    /// Requests the replay of held letters that are first for their ordering key, as happens when
    /// someone deletes the letter before them.
    pub(super) async fn wake_orphans(&mut self) -> Result<(), Halt> {
        self.ask_for(&[BadKind::Held], None).await
    }

    pub(super) async fn ask_for(
        &mut self,
        kinds: &[BadKind],
        topic: Option<&str>,
    ) -> Result<(), Halt> {
        match &mut self.letters {
            Some(store) if !self.holds.is_empty() => Ok(store.ask_for(kinds, topic).await?),
            _ => Ok(()),
        }
    }
}
