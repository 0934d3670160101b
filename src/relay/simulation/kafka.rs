//! A model of Kafka: an event topic, the checkpoint topic, and one transactional id.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::postgres::Event;
use crate::model::{Checkpoint, Delivery};
use crate::relay::progress::Ticket;

pub const PARTITIONS: usize = 3;

/// The record key of one leader's checkpoint.
pub type Key = u32;

pub enum Record {
    Event(Event),
    /// `None` removes the key.
    Checkpoint(Key, Option<Box<Checkpoint>>),
}

/// How far a commit has got.
#[derive(Clone, Copy, PartialEq)]
pub enum Commit {
    AwaitingRecords,
    OnTheWire,
    Done,
}

/// A producer and its requests in flight, which can still arrive after its process is gone.
pub struct Producer {
    is_transactional: bool,
    epoch: u32,
    /// One queue for each partition of the event topic, and a last one for the checkpoint topic.
    queues: [VecDeque<(Ticket, Record)>; PARTITIONS + 1],
    pub commit: Option<Commit>,
    /// Records sent during a commit, which wait until it ends.
    next_transaction: Vec<(Ticket, Record)>,
    pub confirmations: Vec<Ticket>,
    pub has_failed: bool,
}

impl Producer {
    pub fn new(delivery: Delivery, epoch: u32) -> Self {
        Producer {
            is_transactional: delivery == Delivery::ExactlyOnce,
            epoch,
            queues: Default::default(),
            commit: None,
            next_transaction: Vec::new(),
            confirmations: Vec::new(),
            has_failed: false,
        }
    }

    pub fn send(&mut self, ticket: Ticket, record: Record) {
        if self.commit.is_some() {
            return self.next_transaction.push((ticket, record));
        }
        let queue = match record {
            Record::Event(event) => event % PARTITIONS,
            Record::Checkpoint(..) => PARTITIONS,
        };
        self.queues[queue].push_back((ticket, record));
    }

    pub fn start_commit(&mut self) {
        self.commit = self.is_transactional.then_some(Commit::AwaitingRecords);
    }

    pub fn finish_commit(&mut self) {
        self.commit = None;
        for (ticket, record) in std::mem::take(&mut self.next_transaction) {
            self.send(ticket, record);
        }
    }

    /// Fails the producer. Each partition still receives a prefix of what was sent to it.
    pub fn fail(&mut self, rng: &mut Rng) {
        self.has_failed = true;
        for queue in &mut self.queues {
            queue.truncate(rng.usize(..=queue.len()));
        }
        self.commit.take_if(|commit| match commit {
            Commit::AwaitingRecords => true,
            Commit::OnTheWire => rng.bool(),
            Commit::Done => false,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.commit != Some(Commit::OnTheWire) && self.queues.iter().all(VecDeque::is_empty)
    }
}

#[derive(Default)]
pub struct Kafka {
    /// What a `read_committed` consumer gets, each with its offset.
    pub partitions: [Vec<(usize, Event)>; PARTITIONS],
    checkpoints: BTreeMap<Key, Checkpoint>,
    open_transaction: Vec<(usize, Record)>,
    next_offset: usize,
    epoch: u32,
}

impl Kafka {
    /// Aborts the open transaction and fences all existing producers, as a timeout also does.
    pub fn fence(&mut self) -> u32 {
        self.open_transaction.clear();
        self.epoch += 1;
        self.epoch
    }

    /// Serves one request, of any partition.
    pub fn serve(&mut self, producer: &mut Producer, rng: &mut Rng) {
        if producer.is_transactional && producer.epoch != self.epoch {
            if producer.commit != Some(Commit::Done) {
                *producer =
                    Producer { has_failed: true, ..Producer::new(Delivery::ExactlyOnce, 0) };
            }
        } else if producer.commit == Some(Commit::AwaitingRecords) && producer.is_idle() {
            producer.commit = Some(Commit::OnTheWire);
        } else if producer.commit == Some(Commit::OnTheWire) {
            for (offset, record) in std::mem::take(&mut self.open_transaction) {
                self.make_visible(offset, record);
            }
            producer.commit = Some(Commit::Done);
        } else {
            let queue = &mut producer.queues[rng.usize(..=PARTITIONS)];
            for (ticket, record) in queue.drain(..rng.usize(1..4).min(queue.len())) {
                self.next_offset += 1;
                if producer.is_transactional {
                    self.open_transaction.push((self.next_offset, record));
                } else {
                    self.make_visible(self.next_offset, record);
                }
                producer.confirmations.push(ticket);
            }
        }
    }

    fn make_visible(&mut self, offset: usize, record: Record) {
        match record {
            Record::Event(event) => {
                let partition = &mut self.partitions[event % PARTITIONS];
                let place = partition.partition_point(|(earlier, _)| *earlier < offset);
                partition.insert(place, (offset, event));
            }
            Record::Checkpoint(key, Some(value)) => drop(self.checkpoints.insert(key, *value)),
            Record::Checkpoint(key, None) => drop(self.checkpoints.remove(&key)),
        }
    }

    pub fn has(&self, event: Event) -> bool {
        self.partitions[event % PARTITIONS].iter().any(|(_, found)| *found == event)
    }

    /// The highest-ranking checkpoint after compaction, which leaves each key's last value.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoints.values().cloned().max_by_key(Checkpoint::rank)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.checkpoints.keys().copied().collect()
    }

    /// Whether the open transaction has a checkpoint. A reader cannot reach the topic's end then.
    pub fn has_open_checkpoint(&self) -> bool {
        self.open_transaction.iter().any(|(_, record)| matches!(record, Record::Checkpoint(..)))
    }
}
