//! Gives each change in the stream its position.
//!
//! A table's change takes a number for each record that it could give: two for a delete, and three
//! for an update that has its old row. So each record can be a dead letter of its own.

use crate::model::{Lsn, Position};

pub struct Numbering {
    /// Changes before this position are skipped, since the server resends whole transactions.
    resumed_at: Position,
    next: Position,
    in_transaction: bool,
}

impl Numbering {
    pub fn new(checkpoint: Position) -> Self {
        Numbering { resumed_at: checkpoint, next: Position::default(), in_transaction: false }
    }

    pub fn begin(&mut self, commit_lsn: Lsn) {
        (self.next, self.in_transaction) = (Position::at(commit_lsn), true);
    }

    /// The position that is `ahead` of the next one, or `None` if the checkpoint already covers it.
    pub fn position(&self, ahead: usize) -> Option<Position> {
        let position = Position { ordinal: self.next.ordinal + ahead as u64, ..self.next };
        (position >= self.resumed_at).then_some(position)
    }

    /// Call once these positions' records are sent, dead-lettered or ignored.
    pub fn advance_by(&mut self, positions: usize) {
        self.next.ordinal += positions as u64;
    }

    pub fn commit(&mut self, end_lsn: Lsn) {
        (self.next, self.in_transaction) = (Position::at(end_lsn), false);
    }

    /// Advances to a keepalive's position, but only forward and between transactions. Inside a
    /// transaction that position proves nothing, and just after connecting it lags.
    pub fn keepalive(&mut self, wal_end: Lsn) {
        if !self.in_transaction {
            self.next = self.next.max(Position::at(wal_end));
        }
    }

    /// The read position. Everything before it is processed, but perhaps not acknowledged.
    pub fn read(&self) -> Position {
        self.next.max(self.resumed_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(lsn: u64, ordinal: u64) -> Position {
        Position { lsn: Lsn(lsn), ordinal }
    }

    #[test]
    fn a_keepalive_counts_only_between_transactions_and_never_goes_back() {
        let mut numbering = Numbering::new(at(1, 0));
        numbering.begin(Lsn(10));
        numbering.advance_by(1);
        numbering.keepalive(Lsn(11));
        assert_eq!(numbering.read(), at(10, 1));
        numbering.commit(Lsn(20));
        numbering.keepalive(Lsn(15));
        assert_eq!(numbering.read(), at(20, 0));
    }
}
