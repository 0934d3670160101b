//! Drives the real progress and recovery logic through seeded schedules of faults, on models of
//! PostgreSQL and Kafka. `POSTRIDER_DEV_SEED` replays one schedule and prints its steps.

mod kafka;
mod postgres;
mod process;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use fastrand::Rng;

use super::injected_bug::InjectedBug;
use crate::model::{Delivery, Lsn};
use kafka::{Kafka, Producer};
use postgres::{Connection, Event, Postgres};
use process::Process;

const SCHEDULES: u64 = 2000;
const FAULT_STEPS: usize = 700;
/// Long enough for a successor to move the slot, and for a checkpoint to become due meanwhile.
const MAX_FREEZE_TURNS: u32 = 240;
/// Once the faults have ended, the slot has this many steps to reach the end of the WAL.
const RECOVERY_STEPS: usize = 20_000;

const AT_LEAST_ONCE: &[Delivery] = &[Delivery::AtLeastOnce];
const EXACTLY_ONCE: &[Delivery] = &[Delivery::ExactlyOnce];
const EITHER: &[Delivery] = &[Delivery::AtLeastOnce, Delivery::ExactlyOnce];

#[derive(Debug, PartialEq)]
enum Violation {
    /// The slot has passed an event that a consumer cannot see.
    Lost(Event),
    Duplicated(Event),
    OutOfOrder(Event),
    BlockedWithoutCause(String),
    Stuck,
}

/// The hard cases. The schedules must reach them, or passing would prove nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum HardCase {
    ResumedInsideTransaction,
    StaleCheckpointSent,
    CommittedUnknowingly,
    BlockedAtFork,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Write,
    Run,
    Serve,
    ServeAbandoned,
    Crash,
    Freeze,
    FailProducer,
    DropConnection,
    CrashPostgres,
    Promote { lag: usize },
    ExpireTransaction,
    Pause,
}

/// Everything outside the relay's processes.
struct World {
    rng: Rng,
    now: Duration,
    modes: &'static [Delivery],
    injected_bug: Option<InjectedBug>,
    postgres: Postgres,
    kafka: Kafka,
    /// The producers of terms that have ended.
    abandoned: Vec<Producer>,
    is_blocked: bool,
    hard_cases: BTreeSet<HardCase>,
}

impl World {
    fn delivery(&mut self) -> Delivery {
        self.modes[self.rng.usize(..self.modes.len())]
    }

    fn note(&mut self, hard_case: HardCase) {
        self.hard_cases.insert(hard_case);
    }

    fn hang_up(&mut self, connection: Connection) {
        if self.postgres.is_held_by(connection) {
            self.postgres.drop_holder();
        }
    }

    fn tell_slot(&mut self, flushed: Lsn) -> Result<(), Violation> {
        if !self.postgres.confirm(flushed, &mut self.rng) {
            return Ok(());
        }
        let missing = self.postgres.events_before(flushed).find(|event| !self.kafka.has(*event));
        missing.map_or(Ok(()), |event| Err(Violation::Lost(event)))
    }

    /// Checks the topic for duplicates and order. Ignores events that a promotion lost.
    fn check_topic(&self) -> Result<(), Violation> {
        let kept: HashSet<_> = self.postgres.events_before(Lsn(u64::MAX)).collect();
        let mut seen = HashSet::new();
        for partition in &self.kafka.partitions {
            let mut highest = 0;
            for &(_, event) in partition.iter().filter(|(_, event)| kept.contains(event)) {
                let is_first = seen.insert(event);
                if !is_first && self.modes == EXACTLY_ONCE {
                    return Err(Violation::Duplicated(event));
                } else if is_first && event < highest {
                    return Err(Violation::OutOfOrder(event));
                }
                highest = highest.max(event);
            }
        }
        Ok(())
    }
}

struct Simulation {
    world: World,
    /// Each process, with the number of turns that it stays frozen.
    processes: [(Process, u32); 3],
    is_replay: bool,
}

impl Simulation {
    fn new(seed: u64, modes: &'static [Delivery], injected_bug: Option<InjectedBug>) -> Self {
        let world = World {
            rng: Rng::with_seed(seed),
            now: Duration::ZERO,
            modes,
            injected_bug,
            postgres: Postgres::new(),
            kafka: Kafka::default(),
            abandoned: Vec::new(),
            is_blocked: false,
            hard_cases: BTreeSet::new(),
        };
        Simulation { world, processes: Default::default(), is_replay: false }
    }

    fn run(&mut self) -> Result<(), Violation> {
        let steps_per_fault = self.world.rng.u32(8..80);
        for _ in 0..FAULT_STEPS {
            let step = match self.world.rng.u32(..steps_per_fault) {
                0 => self.fault(),
                _ if self.world.rng.u8(..40) == 0 => Step::Write,
                _ => self.work(),
            };
            self.take(step)?;
        }
        self.take(Step::ExpireTransaction)?;
        self.world.is_blocked = false;
        for _ in 0..RECOVERY_STEPS {
            let slot = self.world.postgres.slot();
            if slot.confirmed == slot.wal_end || self.world.is_blocked {
                return self.world.check_topic();
            }
            let step = match self.world.rng.u16(..1000) {
                0 => Step::ExpireTransaction,
                1..20 => Step::Pause,
                _ => self.work(),
            };
            self.take(step)?;
        }
        Err(Violation::Stuck)
    }

    fn work(&mut self) -> Step {
        match self.world.rng.u8(..20) {
            0 => Step::ServeAbandoned,
            1..9 => Step::Serve,
            _ => Step::Run,
        }
    }

    fn fault(&mut self) -> Step {
        match self.world.rng.u8(..40) {
            0..8 => Step::Crash,
            8..15 => Step::Freeze,
            15..21 => Step::FailProducer,
            21..26 => Step::DropConnection,
            26..29 => Step::CrashPostgres,
            29 => Step::Promote { lag: 0 },
            30 => Step::Promote { lag: self.world.rng.usize(..4) },
            31..33 => Step::ExpireTransaction,
            _ => Step::Pause,
        }
    }

    fn take(&mut self, step: Step) -> Result<(), Violation> {
        let world = &mut self.world;
        // Standbys have little to do, so they get fewer turns.
        let mut index = world.rng.usize(..self.processes.len());
        for _ in 0..3 {
            if matches!(self.processes[index].0, Process::Standby) {
                index = world.rng.usize(..self.processes.len());
            }
        }
        let (process, frozen_for) = &mut self.processes[index];
        world.now += Duration::from_millis(world.rng.u64(..20));
        if self.is_replay {
            let stored = world.kafka.checkpoint().map(|it| (it.term, it.position));
            let slot = world.postgres.slot().confirmed;
            println!(
                "process {index}: {step:?}, with the slot at {slot} and checkpoint {stored:?}"
            );
        }
        match (step, process.producer()) {
            (Step::Write, _) => world.postgres.write(&mut world.rng),
            (Step::Run, _) if *frozen_for > 0 => *frozen_for -= 1,
            (Step::Run, _) => process.step(world)?,
            (Step::Serve, Some(producer)) => world.kafka.serve(producer, &mut world.rng),
            (Step::FailProducer, Some(producer)) => producer.fail(&mut world.rng),
            (Step::Serve | Step::FailProducer, None) => {}
            (Step::ServeAbandoned, _) => world.abandoned.retain_mut(|producer| {
                world.kafka.serve(producer, &mut world.rng);
                !producer.is_idle()
            }),
            (Step::Crash, _) => process.crash(world),
            (Step::Freeze, _) => {
                *frozen_for = world.rng.u32(..MAX_FREEZE_TURNS);
                world.postgres.drop_holder();
            }
            (Step::DropConnection, _) => world.postgres.drop_holder(),
            (Step::CrashPostgres, _) => world.postgres.crash(),
            (Step::Promote { lag }, _) => world.postgres.promote(lag),
            (Step::ExpireTransaction, _) => drop(world.kafka.fence()),
            (Step::Pause, _) => world.now += Duration::from_secs(6),
        }
        Ok(())
    }
}

fn every_schedule_passes(modes: &'static [Delivery], expected: &[HardCase]) {
    let replayed = std::env::var("POSTRIDER_DEV_SEED").ok();
    let replayed = replayed.map(|seed| seed.parse().expect("POSTRIDER_DEV_SEED is a number"));
    let mut hard_cases = Vec::new();
    for seed in replayed.map_or(0..SCHEDULES, |seed| seed..seed + 1) {
        let mut simulation = Simulation::new(seed, modes, None);
        simulation.is_replay = replayed.is_some();
        if let Err(violation) = simulation.run() {
            panic!("{violation:?}; POSTRIDER_DEV_SEED={seed} replays it");
        }
        hard_cases.extend(simulation.world.hard_cases);
    }
    for hard_case in expected.iter().filter(|_| replayed.is_none()) {
        let schedules = hard_cases.iter().filter(|reached| *reached == hard_case).count();
        assert!(schedules >= 20, "only {schedules} schedules reached {hard_case:?}");
    }
}

const COMMON_HARD_CASES: [HardCase; 3] =
    [HardCase::ResumedInsideTransaction, HardCase::StaleCheckpointSent, HardCase::BlockedAtFork];

#[test]
fn no_schedule_loses_or_reorders_an_event_in_at_least_once_mode() {
    every_schedule_passes(AT_LEAST_ONCE, &COMMON_HARD_CASES);
}

#[test]
fn no_schedule_loses_repeats_or_reorders_an_event_in_exactly_once_mode() {
    every_schedule_passes(
        EXACTLY_ONCE,
        &[&COMMON_HARD_CASES[..], &[HardCase::CommittedUnknowingly]].concat(),
    );
}

#[test]
fn no_schedule_loses_or_reorders_an_event_when_leaders_differ_in_mode() {
    every_schedule_passes(EITHER, &COMMON_HARD_CASES);
}

#[cfg(debug_assertions)]
#[test]
fn each_injected_bug_is_caught_and_its_seed_reproduces_the_violation() {
    let is_loss = |violation: &Violation| matches!(violation, Violation::Lost(_));
    let is_repeat = |violation: &Violation| matches!(violation, Violation::Duplicated(_));
    for (injected_bug, modes, is_expected) in [
        (InjectedBug::ConfirmOnReceipt, AT_LEAST_ONCE, is_loss as fn(&Violation) -> bool),
        (InjectedBug::ConfirmOnReceipt, EXACTLY_ONCE, is_loss),
        (InjectedBug::ConfirmKeepaliveEarly, AT_LEAST_ONCE, is_loss),
        (InjectedBug::ConfirmKeepaliveEarly, EXACTLY_ONCE, is_loss),
        (InjectedBug::CheckpointOutsideTransaction, EXACTLY_ONCE, is_repeat),
    ] {
        let violation_for = |seed| Simulation::new(seed, modes, Some(injected_bug)).run().err();
        let caught =
            (0..100).find_map(|seed| Some((seed, violation_for(seed).filter(is_expected)?)));
        let (seed, violation) =
            caught.unwrap_or_else(|| panic!("{injected_bug:?} passed in {modes:?}"));
        assert_eq!(violation_for(seed), Some(violation));
    }
}
