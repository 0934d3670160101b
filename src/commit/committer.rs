//! The owner of the checkpoint. Nothing else changes it while this process leads.

use std::collections::VecDeque;
use std::collections::btree_map::Entry;
use std::time::Instant;

use super::bases::Bases;
use super::progress::{Input, Progress};
use crate::item::{Ack, FinishedLetter, Receipt, StateChange};
use crate::model::{
    Checkpoint, ClosedAs, Coverage, Divergence, Durable, Exclusions, Gap, InjectedBug, Lsn,
    Position, SecondPass, Ticket,
};

/// What the leader is to store next.
pub enum Step {
    WriteLetters,
    /// Send what [`Committer::base_record`] returns, then what [`Committer::propose`] does.
    WriteCheckpoint,
    CloseLetters(Vec<FinishedLetter>),
    ConfirmSlot(Durable),
}

pub struct Committer {
    checkpoint: Checkpoint,
    progress: Progress,
    bases: Bases,
    /// Changes that enter the checkpoint once it covers the record with that ticket.
    staged: VecDeque<(Ticket, StateChange)>,
    has_unwritten_letters: bool,
    /// A dead letter is closed only after a stored checkpoint has passed it, or its event could be
    /// read again. That checkpoint names the replayed ones, so that a crash repeats no replay.
    to_close: Vec<FinishedLetter>,
    confirmed: Option<Durable>,
    injected_bug: Option<InjectedBug>,
}

impl Committer {
    pub fn new(checkpoint: Checkpoint, injected_bug: Option<InjectedBug>, now: Instant) -> Self {
        Committer {
            progress: Progress::new(checkpoint.position, checkpoint.delivery, injected_bug, now),
            checkpoint,
            bases: Bases::default(),
            staged: VecDeque::new(),
            has_unwritten_letters: false,
            to_close: Vec::new(),
            confirmed: None,
            injected_bug,
        }
    }

    /// The state that the next checkpoint will have. Its position is that of the last one sent.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn durable(&self) -> Durable {
        self.progress.durable()
    }

    /// Whether a stored checkpoint covers everything so far, and its dead letters are closed.
    pub fn is_checkpointed(&self) -> bool {
        self.progress.is_all_stored() && self.to_close.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.progress.has_work()
    }

    pub fn record(&mut self, receipt: Receipt, now: Instant) {
        self.progress.sent(receipt, now);
    }

    pub fn record_letter(&mut self, now: Instant) {
        self.has_unwritten_letters = true;
        self.progress.changed(now);
    }

    pub fn read_to(&mut self, position: Position) {
        self.progress.read_to(position);
    }

    /// Has no effect, except under [`InjectedBug::ConfirmKeepaliveEarly`].
    pub fn keepalive(&mut self, wal_end: Lsn) {
        self.progress.keepalive(wal_end);
    }

    /// Puts the change into the first checkpoint in which it is true.
    pub fn change(&mut self, change: StateChange, now: Instant) {
        let is_early = InjectedBug::StateBeforeRecords.is(self.injected_bug);
        match self.progress.last_uncovered() {
            Some(ticket) if change.depends_on_records() && !is_early => {
                self.staged.push_back((ticket, change))
            }
            _ => self.apply(change, now),
        }
    }

    pub fn ack(&mut self, ack: Ack, now: Instant) {
        self.progress.ack(ack);
        self.bases.ack(ack);
        while let Some((_, change)) = self.staged.pop_front_if(|(it, _)| self.progress.covers(*it))
        {
            self.apply(change, now);
        }
    }

    fn apply(&mut self, change: StateChange, now: Instant) {
        self.progress.changed(now);
        let Checkpoint { tables, outbox_progress, unpublished, diverged, suspended, .. } =
            &mut self.checkpoint;
        match change {
            StateChange::Gap(gap) => {
                tracing::warn!("{}", gap.as_fault());
                unpublished.note_gap(gap);
            }
            StateChange::Tables(update) => {
                let restarted = update.apply_to(&mut self.checkpoint);
                self.drop_staged_cursors(&restarted);
            }
            StateChange::Diverged { table, divergence } => {
                diverged.entry(table).or_default().insert(divergence);
            }
            StateChange::Suspended { table, suspension, has_skipped } => {
                if has_skipped {
                    diverged.entry(table.clone()).or_default().insert(Divergence::SkippedChanges);
                }
                if let Entry::Vacant(entry) = suspended.entry(table) {
                    tracing::warn!("{}", suspension.of(entry.key()).as_fault());
                    entry.insert(suspension);
                }
            }
            StateChange::TransactionBegun(commit_lsn) => {
                self.checkpoint.begun_transaction = Some(commit_lsn)
            }
            StateChange::Resumed { table } => {
                tracing::info!("{table} is no longer suspended");
                suspended.remove(&table);
            }
            StateChange::StaleKeysRemoved { table, since } => {
                let stale_keys = tables.get_mut(&table).map(|state| &mut state.stale_keys);
                if stale_keys.and_then(|it| it.take_if(|it| it.since == since)).is_some() {
                    tracing::info!("the topic of {table} has no stale keys now");
                }
            }
            StateChange::SnapshotRestarted { table, fresh } => {
                tables.entry(table.clone()).and_modify(|state| state.restart_snapshot(fresh));
                self.drop_staged_cursors(&[table]);
            }
            StateChange::SecondPassDue { table } => {
                tables.entry(table).and_modify(|state| state.second_pass = Some(SecondPass::Due));
            }
            StateChange::CursorMoved { table, progress } => match outbox_progress.get_mut(&table) {
                Some(of_outbox) => *of_outbox = progress,
                None => {
                    drop(tables.entry(table).and_modify(|state| state.snapshot = Some(progress)))
                }
            },
            StateChange::SnapshotFinished { table, rows } => {
                let Some(state) = tables.get_mut(&table) else { return };
                if state.snapshot_of.is_none() {
                    unpublished.forget_closed_gap(&table);
                }
                state.finish_pass(rows);
            }
            StateChange::OutboxRead { table, .. } => {
                outbox_progress.remove(&table);
                self.checkpoint.pending_tables.retain(|pending| *pending != table);
            }
            StateChange::LetterFinished(letter) => self.to_close.push(letter),
            StateChange::StreamOptions(options) => self.checkpoint.source.stream_options = options,
        }
    }

    /// An earlier pass's cursor must not move the new pass past rows that it has not read.
    fn drop_staged_cursors(&mut self, restarted: &[String]) {
        self.staged.retain(|(_, change)| {
            !matches!(change, StateChange::CursorMoved { table, .. } if restarted.contains(table))
        });
    }

    /// Applies what a catalog scan found: the publication's coverage, open gaps and exclusions.
    pub fn note_catalog(
        &mut self,
        (coverage, publication): (&Coverage, &str),
        open_gaps: &[Gap],
        exclusions: &Exclusions,
        now: Instant,
    ) {
        let checkpoint = &mut self.checkpoint;
        let gaps = checkpoint.unpublished.gaps.clone();
        for gap in checkpoint.unpublished.set_open_gaps(open_gaps) {
            tracing::warn!("{}", gap.as_fault());
        }
        if !coverage.is_noted_in(checkpoint)
            || *exclusions != checkpoint.exclusions
            || gaps != checkpoint.unpublished.gaps
        {
            for gap in coverage.note_in(checkpoint, publication) {
                tracing::warn!("{}", gap.as_fault());
            }
            checkpoint.exclusions.clone_from(exclusions);
            self.progress.changed(now);
        }
    }

    pub fn name_second_id(&mut self, id: Option<String>, now: Instant) {
        if self.checkpoint.second_transactional_id != id {
            self.checkpoint.second_transactional_id = id;
            self.progress.changed(now);
        }
    }

    /// Records that PostgreSQL cannot decode the WAL that follows, which blocks later terms too.
    pub fn note_unreadable(&mut self, reason: String, now: Instant) {
        self.checkpoint.unreadable = Some(reason);
        self.progress.changed(now);
    }

    pub fn letters_written(&mut self) {
        self.has_unwritten_letters = false;
    }

    pub fn letters_closed(&mut self, closed: &[FinishedLetter], now: Instant) {
        self.to_close.drain(..closed.len());
        self.progress.changed(now);
    }

    pub fn checkpoint_is_due(&self, input: Input, now: Instant) -> bool {
        self.progress.checkpoint_is_due(input, now)
    }

    /// Returns the same step until the leader reports it done. `ConfirmSlot` is returned only once
    /// for each position.
    pub fn poll(&mut self, input: Input, now: Instant) -> Option<Step> {
        if let Some(durable) = self.progress.for_slot().filter(|it| Some(*it) != self.confirmed) {
            self.confirmed = Some(durable);
            return Some(Step::ConfirmSlot(durable));
        }
        let is_covered = self.progress.is_all_stored()
            || InjectedBug::CloseBeforeCheckpoint.is(self.injected_bug);
        // Closing requests the replay of the letters held behind these, and would miss one that is
        // added meanwhile. So it happens only while the sources wait.
        if let Some(first) = self.to_close.first()
            && is_covered
            && input == Input::AwaitingCheckpoint
        {
            let alike = self.to_close.iter().take_while(|letter| letter.how == first.how);
            return Some(Step::CloseLetters(alike.copied().collect()));
        }
        self.checkpoint_is_due(input, now).then_some(match self.has_unwritten_letters {
            true => Step::WriteLetters,
            false => Step::WriteCheckpoint,
        })
    }

    /// The key and the value of a record to send under this `ticket`, ahead of the checkpoint.
    pub fn base_record(&mut self, ticket: Ticket) -> Option<(String, Option<Vec<u8>>)> {
        self.progress.for_slot()?;
        self.bases.take_record(&self.checkpoint, ticket)
    }

    /// Returns the checkpoint to send now. `letter_writes` is the dead-letter table's write count.
    pub fn propose(&mut self, letter_writes: i64, now: Instant) -> Vec<u8> {
        let replayed = self.to_close.iter().filter(|letter| letter.how == ClosedAs::Replayed);
        self.checkpoint.replayed_letters = replayed.map(|letter| letter.number).collect();
        self.checkpoint.letter_writes = letter_writes;
        self.checkpoint.position = self.progress.propose(now);
        self.bases.json(&mut self.checkpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Delivery, OrderingKey};

    const AWAITING: Input = Input::AwaitingCheckpoint;

    fn propose(committer: &mut Committer, now: Instant) -> Checkpoint {
        Checkpoint::from_json(&committer.propose(0, now)).unwrap()
    }

    #[test]
    fn the_end_of_a_snapshot_enters_the_checkpoint_once_its_rows_are_confirmed() {
        let (now, table) = (Instant::now(), "public.outbox".to_owned());
        let pending_tables = vec![table.clone()];
        let checkpoint =
            Checkpoint { pending_tables, ..Checkpoint::example(Delivery::AtLeastOnce) };
        let mut committer = Committer::new(checkpoint, None, now);
        committer.record(Receipt { ticket: 0, bytes: 1 }, now);
        committer.change(StateChange::OutboxRead { table, rows: 1 }, now);
        assert_eq!(propose(&mut committer, now).pending_tables, ["public.outbox"]);
        committer.ack(Ack { first_unconfirmed: 2, has_checkpoint: true }, now);
        assert!(propose(&mut committer, now).pending_tables.is_empty());
    }

    #[test]
    fn letters_are_written_before_the_checkpoint_and_closed_after_it() {
        let now = Instant::now();
        let mut committer = Committer::new(Checkpoint::example(Delivery::ExactlyOnce), None, now);
        let (ordering_key, how) = (OrderingKey::unique(), ClosedAs::Replayed);
        committer.change(
            StateChange::LetterFinished(FinishedLetter { number: 9, ordering_key, how }),
            now,
        );
        committer.record_letter(now);
        assert!(matches!(committer.poll(AWAITING, now), Some(Step::WriteLetters)));
        committer.letters_written();
        assert!(matches!(committer.poll(AWAITING, now), Some(Step::WriteCheckpoint)));
        assert_eq!(propose(&mut committer, now).replayed_letters, [9]);
        assert!(committer.poll(AWAITING, now).is_none());
        committer.ack(Ack { first_unconfirmed: 1, has_checkpoint: true }, now);
        assert!(matches!(committer.poll(AWAITING, now), Some(Step::ConfirmSlot(_))));
        assert!(matches!(committer.poll(AWAITING, now), Some(Step::CloseLetters(_))));
    }
}
