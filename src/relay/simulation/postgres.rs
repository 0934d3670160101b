//! A model of PostgreSQL: a WAL, a slot, and the one connection that may hold it.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::model::{Lsn, Server, Slot};

/// Events are numbered in commit order.
pub type Event = usize;
pub type Connection = u32;

pub enum Frame {
    Begin(Lsn),
    /// `None` is a change to a table that is not an outbox.
    Change(Option<Event>),
    Commit(Lsn),
    Keepalive(Lsn),
}

struct Transaction {
    commit: Lsn,
    end: Lsn,
    changes: Vec<Option<Event>>,
}

struct Walsender {
    connection: Connection,
    next_transaction: usize,
    unsent: VecDeque<Frame>,
}

pub struct Postgres {
    wal: Vec<Transaction>,
    wal_end: Lsn,
    events: Event,
    forks: Vec<(u32, Lsn)>,
    confirmed: Lsn,
    /// The slot's position on disk and on the replica. A crash resets the slot to it.
    saved: Lsn,
    holder: Option<Walsender>,
    connections: Connection,
    /// Whether a promotion has dropped WAL.
    pub has_lost_wal: bool,
}

impl Postgres {
    pub fn new() -> Self {
        let start = Lsn(100);
        Postgres {
            wal: Vec::new(),
            wal_end: start,
            events: 0,
            forks: Vec::new(),
            confirmed: start,
            saved: start,
            holder: None,
            connections: 0,
            has_lost_wal: false,
        }
    }

    /// Writes a transaction. Its commit LSN may equal the end of the last commit or keepalive.
    pub fn write(&mut self, rng: &mut Rng) {
        let commit = Lsn(self.wal_end.0 + rng.u64(..3));
        self.wal_end = Lsn(commit.0 + 1);
        let rows = [0, 1, 1, 2, 3, 8][rng.usize(..6)];
        let mut change = |_| {
            self.events += 1;
            (rng.u8(..8) > 0).then_some(self.events)
        };
        let changes: Vec<_> = (0..rows).map(&mut change).collect();
        if !changes.is_empty() {
            self.wal.push(Transaction { commit, end: self.wal_end, changes });
        }
    }

    /// The events that a slot at `lsn` would no longer send.
    pub fn events_before(&self, lsn: Lsn) -> impl Iterator<Item = Event> {
        let passed = self.wal.iter().take_while(move |transaction| transaction.commit < lsn);
        passed.flat_map(|transaction| transaction.changes.iter().flatten().copied())
    }

    pub fn server(&self) -> Server {
        Server {
            system_id: "1".into(),
            timeline: self.forks.len() as u32 + 1,
            database: "shop".into(),
            forks: self.forks.clone(),
        }
    }

    pub fn slot(&self) -> Slot {
        Slot { confirmed: self.confirmed, wal_end: self.wal_end, invalidated: false, holder: None }
    }

    pub fn is_free(&self) -> bool {
        self.holder.is_none()
    }

    pub fn is_held_by(&self, connection: Connection) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.connection == connection)
    }

    /// Starts a stream. A start below the slot silently moves up, and the first keepalive lags.
    pub fn start(&mut self, from: Lsn) -> Connection {
        let from = from.max(self.confirmed);
        self.connections += 1;
        self.holder = Some(Walsender {
            connection: self.connections,
            next_transaction: self.wal.partition_point(|transaction| transaction.commit < from),
            unsent: [Frame::Keepalive(Lsn(self.saved.0 - 1))].into(),
        });
        self.connections
    }

    /// Moves a few frames into the holder's socket.
    pub fn send(&mut self, socket: &mut VecDeque<Frame>, rng: &mut Rng) {
        let Some(Walsender { next_transaction, unsent, .. }) = &mut self.holder else { return };
        for _ in 0..rng.usize(1..12) {
            if unsent.is_empty() {
                let Some(transaction) = self.wal.get(*next_transaction) else {
                    return socket.push_back(Frame::Keepalive(self.wal_end));
                };
                *next_transaction += 1;
                unsent.push_back(Frame::Begin(transaction.commit));
                for change in &transaction.changes {
                    unsent.push_back(Frame::Change(*change));
                    if rng.u8(..8) == 0 {
                        unsent.push_back(Frame::Keepalive(transaction.commit));
                    }
                }
                unsent.push_back(Frame::Commit(transaction.end));
            }
            socket.extend(unsent.pop_front());
        }
    }

    /// Confirms a position without validating it. Returns whether the slot moved.
    pub fn confirm(&mut self, flushed: Lsn, rng: &mut Rng) -> bool {
        let moves = flushed > self.confirmed;
        self.confirmed = self.confirmed.max(flushed);
        if moves && rng.u8(..3) == 0 {
            self.saved = self.confirmed;
        }
        moves
    }

    pub fn drop_holder(&mut self) {
        self.holder = None;
    }

    pub fn crash(&mut self) {
        (self.holder, self.confirmed) = (None, self.saved);
    }

    /// Promotes a replica that lacks up to `lag` transactions, but none that its slot has passed.
    pub fn promote(&mut self, lag: usize) {
        self.crash();
        for _ in 0..lag {
            if let Some(lost) = self.wal.pop_if(|last| last.commit >= self.saved) {
                (self.wal_end, self.has_lost_wal) = (lost.commit, true);
            }
        }
        self.forks.push((self.forks.len() as u32 + 1, self.wal_end));
    }
}
