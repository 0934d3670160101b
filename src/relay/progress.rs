//! Computes the safe position from what was read and what the broker acknowledged. No I/O.
//!
//! This is the only source of a checkpoint's position, and of the position confirmed to the slot.

use std::collections::VecDeque;
use std::time::Duration;

use super::injected_bug::InjectedBug;
use crate::model::{Delivery, Durable, Lsn, Position};

/// The limit on unacknowledged bytes. One record may exceed it.
pub const WINDOW_BYTES: usize = 12 << 20;
/// The memory that librdkafka and the window use per record, besides its bytes.
const BOOKKEEPING_BYTES: usize = 512;

/// After a crash in at-least-once mode, at most this much is repeated, plus what was in flight.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);
/// How often to checkpoint when only other tables write WAL, so that the slot can release it.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
/// In a backlog, a Kafka transaction ends at the first database commit past this age or size.
const FULL_TRANSACTION: (Duration, usize) = (Duration::from_secs(2), 16 << 20);
/// Past this age or size, a Kafka transaction ends even inside a database transaction.
const OVERFULL_TRANSACTION: (Duration, usize) = (Duration::from_secs(5), 64 << 20);

/// A sequence number that matches a sent record with its delivery report.
pub type Ticket = usize;

struct InFlight<T> {
    /// A restart from here would send the record again.
    resend_from: Position,
    bytes: usize,
    confirmed: bool,
    tag: T,
}

/// Events that no checkpoint covers yet.
#[derive(Clone, Copy)]
struct Work {
    since: Duration,
    bytes: usize,
}

/// Tracks positions and records in flight. Times are offsets from any fixed instant. `T` is the
/// caller's data for each record.
pub struct Progress<T> {
    delivery: Delivery,
    injected_bug: Option<InjectedBug>,
    /// Changes before this position are skipped, since the server resends whole transactions.
    resumed_at: Position,
    next_change: Position,
    in_transaction: bool,
    /// Set while a whole table is read. The stream waits then, so Kafka transactions may be larger.
    pub is_reading_whole_table: bool,
    /// All records from the oldest unacknowledged one on. Partitions acknowledge independently.
    window: VecDeque<InFlight<T>>,
    first_ticket: Ticket,
    window_bytes: usize,
    work: Option<Work>,
    /// A checkpoint that is sent, and not yet known to be stored.
    proposed: Option<(Ticket, Position)>,
    proposed_at: Duration,
    stored: Position,
    /// Whether this term has stored a checkpoint. Until then `stored` is the previous leader's.
    has_stored: bool,
}

impl<T> Progress<T> {
    pub fn new(
        checkpoint: Position,
        delivery: Delivery,
        injected_bug: Option<InjectedBug>,
    ) -> Self {
        Progress {
            delivery,
            injected_bug,
            resumed_at: checkpoint,
            next_change: Position::default(),
            in_transaction: false,
            is_reading_whole_table: false,
            window: VecDeque::new(),
            first_ticket: 0,
            window_bytes: 0,
            work: None,
            proposed: None,
            proposed_at: Duration::ZERO,
            stored: checkpoint,
            has_stored: false,
        }
    }

    pub fn begin(&mut self, commit_lsn: Lsn) {
        self.next_change = Position::at(commit_lsn);
        self.in_transaction = true;
    }

    /// The position of the change being read, or `None` if the checkpoint already covers it.
    pub fn change(&self) -> Option<Position> {
        Some(self.next_change).filter(|position| *position >= self.resumed_at)
    }

    /// Call once the change's records are all sent, or the change is dead-lettered or ignored.
    pub fn change_done(&mut self) {
        self.next_change.ordinal += 1;
    }

    pub fn commit(&mut self, end_lsn: Lsn) {
        self.next_change = Position::at(end_lsn);
        self.in_transaction = false;
    }

    /// Advances to a keepalive's position, but only forward and between transactions. Inside a
    /// transaction that position proves nothing, and just after connecting it lags.
    pub fn keepalive(&mut self, wal_end: Lsn) {
        if InjectedBug::ConfirmKeepaliveEarly.is(self.injected_bug) {
            self.stored = self.stored.max(Position::at(wal_end));
        }
        if !self.in_transaction {
            self.next_change = self.next_change.max(Position::at(wal_end));
        }
    }

    /// The read position. Everything before it is processed, but perhaps not acknowledged.
    pub fn read(&self) -> Position {
        self.next_change.max(self.resumed_at)
    }

    pub fn has_room(&self) -> bool {
        self.window_bytes < WINDOW_BYTES
    }

    pub fn next_ticket(&self) -> Ticket {
        self.first_ticket + self.window.len()
    }

    /// A record was queued under [`Self::next_ticket`].
    pub fn sent(&mut self, bytes: usize, tag: T, now: Duration) {
        self.pending_work(now).bytes += bytes;
        self.track(bytes, tag);
    }

    /// Records that state other than a record changed, so that the next checkpoint comes soon.
    pub fn mark_dirty(&mut self, now: Duration) {
        self.pending_work(now);
    }

    /// Whether anything awaits a checkpoint, other than progress through the WAL.
    pub fn has_work(&self) -> bool {
        self.work.is_some()
    }

    fn pending_work(&mut self, now: Duration) -> &mut Work {
        self.work.get_or_insert(Work { since: now, bytes: 0 })
    }

    fn track(&mut self, bytes: usize, tag: T) {
        let bytes = bytes + BOOKKEEPING_BYTES;
        self.window.push_back(InFlight { resend_from: self.read(), bytes, confirmed: false, tag });
        self.window_bytes += bytes;
    }

    pub fn confirm(&mut self, ticket: Ticket) {
        self.window[ticket - self.first_ticket].confirmed = true;
        while let Some(record) = self.window.pop_front_if(|record| record.confirmed) {
            self.window_bytes -= record.bytes;
            self.first_ticket += 1;
        }
        // In exactly-once mode, an acknowledged record can still be aborted.
        if self.delivery == Delivery::AtLeastOnce && self.proposed.is_some_and(|(t, _)| t == ticket)
        {
            self.store_proposed();
        }
    }

    pub fn tag(&self, ticket: Ticket) -> &T {
        &self.window[ticket - self.first_ticket].tag
    }

    pub fn oldest_unconfirmed(&self) -> Option<&T> {
        self.window.front().map(|record| &record.tag)
    }

    /// The tags of the unacknowledged records, oldest first.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &T> {
        self.window.iter().filter(|record| !record.confirmed).map(|record| &record.tag)
    }

    pub fn window_bytes(&self) -> usize {
        self.window_bytes
    }

    /// `input_idle` says that nothing more can be read just now.
    pub fn checkpoint_is_due(&self, now: Duration, input_idle: bool) -> bool {
        if self.proposed.is_some() {
            return false;
        }
        let has_moved = self.checkpoint_position() > self.stored;
        let since_last = now.saturating_sub(self.proposed_at);
        let Some(work) = self.work else { return has_moved && since_last >= IDLE_INTERVAL };
        let is_past = |(age, bytes)| now.saturating_sub(work.since) >= age || work.bytes >= bytes;
        match self.delivery {
            Delivery::AtLeastOnce => {
                since_last >= CHECKPOINT_INTERVAL && (has_moved || self.window.is_empty())
            }
            Delivery::ExactlyOnce if self.read().is_between_transactions() => {
                let full = if self.is_reading_whole_table {
                    OVERFULL_TRANSACTION
                } else {
                    FULL_TRANSACTION
                };
                input_idle || is_past(full)
            }
            Delivery::ExactlyOnce => is_past(OVERFULL_TRANSACTION),
        }
    }

    /// Whether a checkpoint sent now would cover every record sent so far.
    pub fn checkpoint_covers_all(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce || self.window.is_empty()
    }

    /// The position for a checkpoint that is sent now.
    pub fn checkpoint_position(&self) -> Position {
        if InjectedBug::CheckpointOutsideTransaction.is(self.injected_bug) && self.work.is_some() {
            return self.stored;
        }
        match self.window.front() {
            Some(oldest)
                if !self.checkpoint_covers_all()
                    && !InjectedBug::ConfirmOnReceipt.is(self.injected_bug) =>
            {
                oldest.resend_from
            }
            _ => self.read(),
        }
    }

    /// A checkpoint at [`Self::checkpoint_position`] was queued under [`Self::next_ticket`].
    pub fn sent_checkpoint(&mut self, bytes: usize, tag: T, now: Duration) {
        self.proposed = Some((self.next_ticket(), self.checkpoint_position()));
        self.proposed_at = now;
        if self.checkpoint_covers_all() {
            self.work = None;
        }
        self.track(bytes, tag);
    }

    /// Call once the Kafka transaction with the last checkpoint is known to have committed.
    pub fn committed(&mut self) {
        self.store_proposed();
    }

    fn store_proposed(&mut self) {
        if let Some((_, position)) = self.proposed.take() {
            self.stored = self.stored.max(position);
            self.has_stored = true;
        }
    }

    pub fn durable(&self) -> Durable {
        if InjectedBug::ConfirmOnReceipt.is(self.injected_bug) {
            return Durable::checkpointed(self.read());
        }
        Durable::checkpointed(self.stored)
    }

    /// The position to confirm to the slot. `None` until this term has stored a checkpoint: another
    /// leader's late checkpoint could have the same term as the one read, and a lower position.
    pub fn for_slot(&self) -> Option<Durable> {
        self.has_stored.then(|| self.durable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(60);

    fn at(lsn: u64, ordinal: u64) -> Position {
        Position { lsn: Lsn(lsn), ordinal }
    }

    fn with_rows_sent(delivery: Delivery, commit_lsn: u64, rows: usize) -> Progress<()> {
        let mut progress = Progress::new(at(1, 0), delivery, None);
        progress.begin(Lsn(commit_lsn));
        for _ in 0..rows {
            progress.sent(100, (), NOW);
            progress.change_done();
        }
        progress
    }

    #[test]
    fn the_checkpoint_waits_for_the_slowest_partition_and_the_slot_for_the_checkpoint() {
        let mut progress = with_rows_sent(Delivery::AtLeastOnce, 10, 3);
        progress.commit(Lsn(20));
        progress.confirm(0);
        progress.confirm(2);
        assert_eq!(progress.checkpoint_position(), at(10, 1));
        progress.confirm(1);
        progress.sent_checkpoint(100, (), NOW);
        assert_eq!(progress.durable().lsn(), Lsn(1));
        progress.confirm(3);
        assert_eq!(progress.durable().lsn(), Lsn(20));
    }

    #[test]
    fn the_slot_is_told_nothing_until_the_terms_first_checkpoint_has_committed() {
        let mut progress = Progress::new(at(7, 0), Delivery::ExactlyOnce, None);
        progress.sent_checkpoint(100, (), NOW);
        progress.confirm(0);
        assert!(progress.for_slot().is_none());
        progress.committed();
        assert_eq!(progress.for_slot().map(|durable| durable.lsn()), Some(Lsn(7)));
    }

    #[test]
    fn a_keepalive_counts_only_between_transactions_and_never_goes_back() {
        let mut progress = with_rows_sent(Delivery::AtLeastOnce, 10, 1);
        progress.keepalive(Lsn(11));
        assert_eq!(progress.read(), at(10, 1));
        progress.commit(Lsn(20));
        progress.keepalive(Lsn(15));
        assert_eq!(progress.read(), at(20, 0));
    }

    #[test]
    fn a_kafka_transaction_ends_inside_a_database_transaction_only_past_its_bounds() {
        let mut progress = with_rows_sent(Delivery::ExactlyOnce, 10, 2);
        assert!(!progress.checkpoint_is_due(NOW + FULL_TRANSACTION.0, true));
        assert!(progress.checkpoint_is_due(NOW + OVERFULL_TRANSACTION.0, false));
        progress.commit(Lsn(20));
        assert!(!progress.checkpoint_is_due(NOW, false));
        assert!(progress.checkpoint_is_due(NOW, true));
        assert!(progress.checkpoint_is_due(NOW + FULL_TRANSACTION.0, false));
    }

    #[test]
    fn one_stalled_record_fills_the_window_though_all_later_ones_are_confirmed() {
        let mut progress = with_rows_sent(Delivery::AtLeastOnce, 10, 1);
        while progress.has_room() {
            let ticket = progress.next_ticket();
            progress.sent(0, (), NOW);
            progress.confirm(ticket);
        }
        assert!(progress.next_ticket() <= WINDOW_BYTES / BOOKKEEPING_BYTES + 1);
        progress.confirm(0);
        assert!(progress.has_room());
    }
}
