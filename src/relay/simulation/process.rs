//! A model of one relay process. It runs the steps of acquiring leadership and of leading one at a
//! time, so that any fault can occur between two. The real code makes each decision.

use std::collections::VecDeque;

use super::kafka::{Commit, Key, Producer, Record};
use super::postgres::{Connection, Frame};
use super::{HardCase, Violation, World};
use crate::model::{Checkpoint, Delivery, Fault};
use crate::relay::progress::Progress;
use crate::relay::recovery::RecoveryContext;

const RECORD_BYTES: usize = 100;

#[derive(Default)]
pub enum Process {
    #[default]
    Standby,
    Peeked(Option<Box<Checkpoint>>),
    Started(Box<Candidate>),
    Fenced(Box<Candidate>, Producer),
    Read(Box<Candidate>, Producer, Vec<Key>),
    Leading(Box<Leader>),
}

pub struct Candidate {
    context: RecoveryContext,
    connection: Connection,
    checkpoint: Checkpoint,
}

pub struct Leader {
    connection: Connection,
    socket: VecDeque<Frame>,
    producer: Producer,
    progress: Progress<()>,
    checkpoint: Checkpoint,
    earlier_keys: Vec<Key>,
    stage: Stage,
    is_winding_down: bool,
}

/// The last two are the steps of flushing and storing a checkpoint.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Streaming,
    BeforeCheckpoint,
    AfterCheckpoint,
}

impl Process {
    pub fn producer(&mut self) -> Option<&mut Producer> {
        match self {
            Process::Leading(leader) => Some(&mut leader.producer),
            _ => None,
        }
    }

    pub fn crash(&mut self, world: &mut World) {
        match std::mem::take(self) {
            Process::Standby | Process::Peeked(_) => {}
            Process::Started(candidate)
            | Process::Fenced(candidate, _)
            | Process::Read(candidate, ..) => world.hang_up(candidate.connection),
            Process::Leading(leader) => leader.end(world),
        }
    }

    pub fn step(&mut self, world: &mut World) -> Result<(), Violation> {
        *self = match std::mem::take(self) {
            Process::Standby | Process::Peeked(_) if !world.postgres.is_free() => Process::Standby,
            Process::Standby => Process::Peeked(world.kafka.checkpoint().map(Box::new)),
            Process::Peeked(peeked) => start(peeked, world)?,
            // The process may have lost the slot since it checked. Then it fences the real leader.
            Process::Started(candidate) => {
                let (ours, last) = (candidate.context.delivery, candidate.checkpoint.delivery);
                let fences = [ours, last].contains(&Delivery::ExactlyOnce);
                let epoch = if fences { world.kafka.fence() } else { 0 };
                Process::Fenced(candidate, Producer::new(ours, epoch))
            }
            waiting @ Process::Fenced(..) if world.kafka.has_open_checkpoint() => waiting,
            Process::Fenced(mut candidate, producer) => {
                candidate.checkpoint = world.kafka.checkpoint().unwrap_or(candidate.checkpoint);
                Process::Read(candidate, producer, world.kafka.keys())
            }
            Process::Read(candidate, ..) if !world.postgres.is_held_by(candidate.connection) => {
                Process::Standby
            }
            Process::Read(candidate, producer, keys) => {
                become_leader(*candidate, producer, keys, world)?
            }
            Process::Leading(mut leader) => {
                if leader.step(world)? {
                    Process::Leading(leader)
                } else {
                    leader.end(world);
                    Process::Standby
                }
            }
        };
        Ok(())
    }
}

fn start(peeked: Option<Box<Checkpoint>>, world: &mut World) -> Result<Process, Violation> {
    let context = RecoveryContext {
        relay: "shop".into(),
        delivery: world.delivery(),
        server: world.postgres.server(),
        slot: "slot".into(),
        stream_options: Default::default(),
    };
    let checkpoint = peeked.map_or_else(|| context.fresh_checkpoint(0, String::new()), |it| *it);
    if let Err(fault) = context.check_stream(&checkpoint, Some(&world.postgres.slot())) {
        return block(fault, world);
    }
    let connection = world.postgres.start(checkpoint.position.lsn);
    Ok(Process::Started(Box::new(Candidate { context, connection, checkpoint })))
}

fn become_leader(
    Candidate { context, connection, checkpoint }: Candidate,
    producer: Producer,
    earlier_keys: Vec<Key>,
    world: &mut World,
) -> Result<Process, Violation> {
    let checkpoint = match context.next_term_checkpoint(checkpoint, &world.postgres.slot()) {
        Ok(checkpoint) => checkpoint,
        Err(fault) => {
            world.hang_up(connection);
            return block(fault, world);
        }
    };
    if !checkpoint.position.is_between_transactions() {
        world.note(HardCase::ResumedInsideTransaction);
    }
    Ok(Process::Leading(Box::new(Leader {
        connection,
        socket: VecDeque::new(),
        producer,
        progress: Progress::new(checkpoint.position, checkpoint.delivery, world.injected_bug),
        checkpoint,
        earlier_keys,
        stage: Stage::BeforeCheckpoint,
        is_winding_down: false,
    })))
}

fn block(fault: Fault, world: &mut World) -> Result<Process, Violation> {
    if !world.postgres.has_lost_wal {
        return Err(Violation::BlockedWithoutCause(fault.what));
    }
    world.note(HardCase::BlockedAtFork);
    world.is_blocked = true;
    Ok(Process::Standby)
}

impl Leader {
    /// Runs one step, and returns whether the term continues.
    fn step(&mut self, world: &mut World) -> Result<bool, Violation> {
        if self.producer.has_failed {
            return Ok(false);
        }
        let has_committed = self.producer.commit == Some(Commit::Done) && world.rng.bool();
        let confirmations = &mut self.producer.confirmations;
        while !confirmations.is_empty() && (has_committed || world.rng.u8(..4) > 0) {
            self.progress
                .confirm(confirmations.swap_remove(world.rng.usize(..confirmations.len())));
        }
        if has_committed {
            self.producer.finish_commit();
            self.progress.committed();
        }
        let holds_slot = world.postgres.is_held_by(self.connection);
        if let Some(durable) = self.progress.for_slot().filter(|_| holds_slot && world.rng.bool()) {
            world.tell_slot(durable.lsn())?;
        }
        let is_drained = self.progress.oldest_unconfirmed().is_none();
        match self.stage {
            Stage::Streaming => self.stream(holds_slot, world),
            _ if self.producer.commit.is_some() => {}
            Stage::BeforeCheckpoint if self.progress.checkpoint_covers_all() => {
                self.send_checkpoint(world);
                self.stage = Stage::AfterCheckpoint;
            }
            Stage::AfterCheckpoint if is_drained => return Ok(self.finish_flush(world)),
            _ => {}
        }
        Ok(true)
    }

    fn finish_flush(&mut self, world: &World) -> bool {
        for key in std::mem::take(&mut self.earlier_keys) {
            self.send(Record::Checkpoint(key, None), world);
        }
        self.stage = Stage::Streaming;
        !self.is_winding_down
    }

    /// Handles one frame. A leader that has lost the slot notices only once its socket is empty.
    fn stream(&mut self, holds_slot: bool, world: &mut World) {
        if self.progress.checkpoint_is_due(world.now, self.socket.is_empty()) {
            return self.send_checkpoint(world);
        }
        match self.socket.pop_front() {
            Some(Frame::Begin(commit)) => self.progress.begin(commit),
            Some(Frame::Change(event)) => {
                if let (Some(event), Some(_)) = (event, self.progress.change()) {
                    self.send(Record::Event(event), world);
                }
                self.progress.change_done();
            }
            Some(Frame::Commit(end)) => self.progress.commit(end),
            Some(Frame::Keepalive(wal_end)) => self.progress.keepalive(wal_end),
            None if holds_slot => world.postgres.send(&mut self.socket, &mut world.rng),
            None => (self.stage, self.is_winding_down) = (Stage::BeforeCheckpoint, true),
        }
    }

    fn send(&mut self, record: Record, world: &World) {
        self.producer.send(self.progress.next_ticket(), record);
        self.progress.sent(RECORD_BYTES, (), world.now);
    }

    fn send_checkpoint(&mut self, world: &mut World) {
        self.checkpoint.position = self.progress.checkpoint_position();
        if self.checkpoint.position.lsn < world.postgres.slot().confirmed {
            world.note(HardCase::StaleCheckpointSent);
        }
        let record = Record::Checkpoint(self.connection, Some(Box::new(self.checkpoint.clone())));
        self.producer.send(self.progress.next_ticket(), record);
        self.progress.sent_checkpoint(RECORD_BYTES, (), world.now);
        self.producer.start_commit();
    }

    fn end(mut self: Box<Self>, world: &mut World) {
        if self.producer.commit == Some(Commit::Done) {
            world.note(HardCase::CommittedUnknowingly);
        }
        world.hang_up(self.connection);
        self.producer.fail(&mut world.rng);
        world.abandoned.push(self.producer);
    }
}
