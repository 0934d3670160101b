//! Runs one schedule: it polls the relays, takes the servers' steps and causes the faults.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;

use super::application;
use super::checks::{self, Violation};
use super::kafka::{Commit, Kafka};
use super::ports::{Host, SimEnv};
use super::postgres::Postgres;
use super::scenario::{
    CHECKPOINT_TOPIC, EVENT_TOPICS, ITEMS_TOPIC, LOG_TOPIC, Modes, NOTICE_TOPIC, POSTGRES_TIMEOUT,
    Scenario,
};
use super::world::{HardCase, PauseState, ProcessState, Step, World};
use crate::model::{Fault, InjectedBug, NewLetter};
use crate::relay::Relay;
use crate::telemetry::{State, Status};

const PROCESSES: usize = 3;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// A leader that is busy has stored a checkpoint within this time.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(1500);
/// Once the faults have ended, the relays have this long to catch up. It is long because a record
/// that the broker refuses can cost each process two terms.
const RECOVERY_TIME: Duration = Duration::from_secs(900);

struct Process {
    number: usize,
    relay: LocalBoxFuture<'static, Result<(), Fault>>,
    status: Arc<Status>,
    stop: watch::Sender<bool>,
}

pub struct Simulation {
    world: Rc<RefCell<World>>,
    processes: Vec<Process>,
    /// Whether to print each step.
    pub is_verbose: bool,
}

impl Simulation {
    pub fn new(seed: u64, modes: Modes, injected_bug: Option<InjectedBug>) -> Self {
        // The relay takes its jitter and its random keys from the thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed).fork();
        let scenario = Scenario::new(modes, &mut rng);
        let mut kafka = Kafka::new(scenario.markers_per_loss, modes != Modes::Either);
        // A truncate has no key, so only one partition keeps it in order with the rows.
        let of_items = (ITEMS_TOPIC, if scenario.has_truncates { 1 } else { 2 });
        let topics = [(CHECKPOINT_TOPIC, 1), (NOTICE_TOPIC, 1), (LOG_TOPIC, 1), of_items];
        for (topic, partitions) in topics.into_iter().chain(EVENT_TOPICS.map(|topic| (topic, 2))) {
            if !scenario.late_topics.0.contains(&topic) {
                kafka.create(topic, partitions);
            }
        }
        let (late_topics_at, tables_since) = (scenario.late_topics.1, scenario.tables_since);
        let mut world = World {
            scenario,
            injected_bug,
            rng,
            now: Duration::ZERO,
            postgres: Postgres::new(),
            letters: Default::default(),
            kafka,
            processes: Vec::new(),
            steps: Default::default(),
            scheduled: 0,
            calls_in_poll: 0,
            hard_cases: BTreeSet::new(),
            reread_events: BTreeSet::new(),
            has_sent_without_lease: false,
            pause: PauseState::None,
            has_sent_in_pause: false,
        };
        application::write_existing_rows(&mut world);
        (0..PROCESSES).for_each(|_| world.schedule_soon(Step::StartProcess));
        [Step::Write, Step::Operate, Step::Watch]
            .into_iter()
            .for_each(|it| world.schedule_soon(it));
        if world.rng.u8(..8) == 0 {
            // A checkpoint is stored with the snapshot's rows unconfirmed, and faults follow.
            // A snapshot that is read quickly would end, and await its rows, before one is due.
            world.scenario.max_latency = Duration::from_millis(60);
            let outage = CHECKPOINT_DELAY * 2 + world.up_to_ms(2000);
            (0..PROCESSES).for_each(|number| world.schedule(outage, Step::Fault(number)));
            world.kafka.offline_topic = Some(ITEMS_TOPIC);
            world.schedule(outage, Step::ElectLeaders);
        }
        world.schedule(late_topics_at, Step::CreateLateTopics);
        tables_since
            .filter(|since| !since.is_zero())
            .inspect(|since| world.schedule(*since, Step::AddTables));
        Simulation { world: Rc::new(RefCell::new(world)), processes: Vec::new(), is_verbose: false }
    }

    /// Adds an operator who pauses and resumes the relay for as long as there are faults.
    pub fn with_pauses(self) -> Self {
        let mut world = self.world.borrow_mut();
        world.scenario.fault_time *= 2;
        let delay = world.up_to_ms(2000);
        world.schedule(delay, Step::Pause);
        drop(world);
        self
    }

    /// Runs until the relays have caught up after the last fault, and returns the hard cases met.
    pub fn run(&mut self) -> Result<BTreeSet<HardCase>, Violation> {
        if self.is_verbose {
            println!("{:#?}", self.world.borrow().scenario);
        }
        let is_done = loop {
            if let Some(is_done) = self.take_next()? {
                break is_done;
            }
        };
        let world = self.world.borrow();
        if self.is_verbose {
            print_contents(&world);
        }
        checks::check_events(&world, is_done)?;
        if is_done && world.scenario.tables_since.is_some() {
            checks::check_tables(&world)?;
        }
        if world.has_sent_without_lease {
            return Err(Violation::SentWithoutLease);
        }
        if world.has_sent_in_pause {
            return Err(Violation::SentInPause);
        }
        Ok(world.hard_cases.iter().copied().chain(checks::hard_cases(&world)).collect())
    }

    /// How far the schedule has got, and every record in Kafka.
    pub fn trace(&self) -> impl PartialEq + use<> {
        let world = self.world.borrow();
        let records = world.kafka.topics.values().flatten().flat_map(|partition| &partition.log);
        let records = records
            .map(|(it, status)| (it.key.clone(), it.value.clone(), it.headers.clone(), *status));
        (world.now, world.scheduled, Vec::from_iter(records))
    }

    /// Polls the process that is due first, or takes the next step. At the end of the schedule,
    /// returns whether the relays have published everything.
    fn take_next(&mut self) -> Result<Option<bool>, Violation> {
        let mut world = self.world.borrow_mut();
        if world.pause == PauseState::Stored
            && world.postgres.walsender.is_none()
            && self.processes.iter().all(|it| it.status.facts().pause.is_some())
        {
            world.pause = PauseState::Complete;
            world.hard_cases.insert(HardCase::PauseCompleted);
        }
        let wake_at = |(index, process): (usize, &Process)| {
            let ProcessState { wake_at, is_frozen, .. } = world.processes[process.number];
            Some((wake_at.filter(|_| !is_frozen)?, index))
        };
        let next_wake = self.processes.iter().enumerate().filter_map(wake_at).min();
        let (step_at, _) = *world.steps.first_key_value().expect("`Watch` always follows").0;
        let Some((wake_at, index)) = next_wake.filter(|(wake_at, _)| *wake_at < step_at) else {
            let (_, step) = world.steps.pop_first().unwrap();
            world.now = step_at;
            drop(world);
            return self.take(step);
        };
        let process = &mut self.processes[index];
        world.calls_in_poll = 0;
        (world.now, world.processes[process.number].wake_at) = (world.now.max(wake_at), None);
        let _span = self
            .is_verbose
            .then(|| tracing::info_span!("", at = ?world.now, process = process.number).entered());
        drop(world);
        if let std::task::Poll::Ready(outcome) =
            process.relay.poll_unpin(&mut Context::from_waker(Waker::noop()))
        {
            outcome.map_err(|fault| Violation::BlockedWithoutCause(fault.what))?;
            self.processes.remove(index);
            self.world.borrow_mut().schedule_soon(Step::StartProcess);
        }
        Ok(None)
    }

    fn take(&mut self, step: Step) -> Result<Option<bool>, Violation> {
        let shared = self.world.clone();
        let mut guard = shared.borrow_mut();
        let world = &mut *guard;
        if self.is_verbose && !matches!(step, Step::Send | Step::Watch | Step::Serve(_)) {
            println!("{:?}: {step:?}", world.now);
        }
        match step {
            Step::Write if world.has_faults() => {
                application::write(world);
                let pause = if world.rng.bool() { world.up_to_ms(20) } else { world.up_to_ms(400) };
                world.schedule(pause, Step::Write);
            }
            Step::Write => world.kafka.markers_per_loss = u32::MAX,
            Step::MakeVisible(xid) => world.postgres.make_visible(xid),
            Step::Send => {
                if world.postgres.send(world.now, &mut world.rng) {
                    world.schedule_soon(Step::Send);
                }
                if let Some(walsender) = &world.postgres.walsender {
                    world.wake(walsender.client, world.now);
                }
            }
            Step::Confirm(pid, lsn) => {
                let before = world.postgres.confirmed.unwrap();
                if world.postgres.is_locked_by(pid) && world.postgres.confirm(lsn, &mut world.rng) {
                    checks::check_slot(world, before)?;
                }
            }
            Step::Serve(id) => {
                let owner = world.kafka.producers[id].owner;
                world.kafka.producers[id].is_scheduled = false;
                // A frozen process's producer is frozen too, and sends what it holds at the thaw.
                if !world.processes[owner].is_frozen {
                    world.kafka.serve(id, &mut world.rng);
                    let may_fail = world.has_faults() && world.rng.u8(..60) == 0;
                    let producer = &mut world.kafka.producers[id];
                    if may_fail && matches!(producer.commit, Some(Commit::EndTxnSent)) {
                        producer.fail("the commit's outcome is unknown", &mut world.rng);
                    }
                    world.schedule_producer(id);
                    world.wake(owner, world.now);
                    world.maybe_fault(owner);
                }
            }
            Step::Operate => {
                application::operate(world);
                let pause = world.up_to_ms(1000);
                world.schedule(pause, Step::Operate);
            }
            Step::CreateLateTopics => {
                world.scenario.late_topics.0.iter().for_each(|topic| world.kafka.create(topic, 1));
            }
            Step::AddTables => {
                drop(guard);
                while let Some(process) = self.processes.last() {
                    self.crash(process.number, true);
                }
            }
            Step::Fault(number) => {
                drop(guard);
                self.fault(number);
            }
            Step::StartProcess => {
                drop(guard);
                self.start_process();
            }
            Step::Thaw(number) => {
                world.processes[number].is_frozen = false;
                world.wake(number, world.now);
                (0..world.kafka.producers.len()).for_each(|id| world.schedule_producer(id));
            }
            Step::Pause if world.pause != PauseState::None => {
                world.pause = PauseState::None;
                let delay = world.up_to_ms(1000);
                world.schedule(delay, Step::Pause);
            }
            Step::Pause if world.has_faults() => {
                world.pause = PauseState::Stored;
                let delay = world.up_to_ms(5000);
                world.schedule(delay, Step::Pause);
            }
            Step::Pause => {}
            Step::ElectLeaders => {
                world.kafka.offline_topic = None;
                (0..world.kafka.producers.len()).for_each(|id| world.schedule_producer(id));
            }
            Step::Watch => return self.watch(world),
        }
        Ok(None)
    }

    fn start_process(&mut self) {
        let world = &mut *self.world.borrow_mut();
        let number = world.processes.len();
        world.processes.push(ProcessState { wake_at: Some(world.now), ..ProcessState::default() });
        let config = world.scenario.config(world.now, &mut world.rng);
        let env = SimEnv::new(
            Host { world: self.world.clone(), process: number },
            config.tables.is_some(),
        );
        let (status, (stop, stopped)) = (Arc::new(Status::default()), watch::channel(false));
        let own_status = status.clone();
        let relay =
            async move { Relay::new(&config, &env, own_status, stopped, false).run().await };
        self.processes.push(Process { number, relay: relay.boxed_local(), status, stop });
    }

    /// Kills a process. Unless its sockets are closed, PostgreSQL has to time it out.
    fn crash(&mut self, number: usize, closes_sockets: bool) {
        self.world.borrow_mut().processes[number] =
            ProcessState { has_crashed: true, ..Default::default() };
        self.processes.retain(|process| process.number != number);
        let mut world = self.world.borrow_mut();
        if closes_sockets && world.postgres.walsender.as_ref().is_some_and(|it| it.client == number)
        {
            world.end_walsender(false);
        }
        let pause = world.up_to_ms(1000);
        world.schedule(pause, Step::StartProcess);
    }

    fn fault(&mut self, number: usize) {
        let Some(process) = self.processes.iter().find(|it| it.number == number) else { return };
        let mut guard = self.world.borrow_mut();
        let world = &mut *guard;
        let (choice, short, long) = (world.rng.u8(..43), world.up_to_ms(500), world.up_to_ms(7000));
        let closes_socket = world.rng.u8(..4) > 0;
        let name = match choice {
            0..9 => {
                drop(guard);
                self.crash(number, closes_socket);
                "crash"
            }
            9..12 => {
                process.stop.send_replace(true);
                world.wake(number, world.now);
                "stop"
            }
            12..20 => {
                if !std::mem::replace(&mut world.processes[number].is_frozen, true) {
                    world.schedule(if choice < 15 { short } else { long }, Step::Thaw(number));
                }
                if choice > 17 {
                    world.end_walsender(closes_socket);
                }
                "freeze"
            }
            20..26 => {
                let own = world.kafka.producers.iter_mut().filter(|it| it.owner == number);
                // One of its last two, which can both be in use.
                own.rev()
                    .nth(usize::from(choice == 20))
                    .into_iter()
                    .for_each(|producer| producer.fail("the producer failed", &mut world.rng));
                world.wake(number, world.now);
                "fail the producer"
            }
            26..31 => {
                world.end_walsender(closes_socket);
                "end the walsender"
            }
            31..35 => {
                world.end_walsender(closes_socket);
                world.postgres.restart(world.now + short);
                if world.scenario.may_lose_wal {
                    world.postgres.promote(world.rng.usize(..12));
                } else if choice > 32 {
                    world.postgres.promote(0);
                }
                "restart or promote PostgreSQL"
            }
            35..37 => {
                world.kafka.fence(usize::from(choice % 2), &mut world.rng);
                "time the transaction out"
            }
            37..40 => {
                world.kafka.offline_topic = world.rng.choice([ITEMS_TOPIC, EVENT_TOPICS[0]]);
                world.schedule(short * 4, Step::ElectLeaders);
                "take a topic offline"
            }
            _ => {
                world.kafka.down_until =
                    world.now + if world.rng.u8(..4) > 0 { short } else { long };
                "take Kafka down"
            }
        };
        if self.is_verbose {
            println!("  {name}");
        }
    }

    /// Times out a silent client, and checks the relays' states.
    fn watch(&self, world: &mut World) -> Result<Option<bool>, Violation> {
        world.schedule(WATCH_INTERVAL, Step::Watch);
        if let Some(walsender) = &mut world.postgres.walsender {
            let ProcessState { is_frozen, has_crashed, .. } = world.processes[walsender.client];
            if !is_frozen && !has_crashed {
                walsender.heard_at = world.now;
                world.schedule_soon(Step::Send);
            } else if world.now > walsender.heard_at + POSTGRES_TIMEOUT {
                world.end_walsender(true);
            }
        }
        let states = Vec::from_iter(self.processes.iter().map(|process| process.status.state()));
        if let Some((_, fault)) = states.iter().find(|(state, _)| *state == State::Blocked) {
            if world.postgres.has_lost_wal {
                world.hard_cases.insert(HardCase::BlockedAtFork);
                return Ok(Some(false));
            }
            // A truncate cannot be a dead letter, so it blocks until its topic exists.
            if !(world.scenario.has_truncates
                && world.scenario.late_topics.0.contains(&ITEMS_TOPIC))
            {
                return Err(Violation::BlockedWithoutCause(format!("{fault:?}")));
            }
        }
        if world.now > world.scenario.fault_time + RECOVERY_TIME {
            return Err(Violation::Stuck(format!("{states:?}")));
        }
        // A leader that has just found a commit without its marker has yet to restore the records.
        let has_caught_up = !world.has_faults()
            && world.pause == PauseState::None
            && states.iter().any(|(state, _)| *state == State::Streaming)
            && world.postgres.confirmed == Some(world.postgres.wal_end)
            && world.letters.open().next().is_none()
            && world.kafka.producers.iter().all(|producer| !producer.has_work())
            && world.kafka.contents().ok().and_then(|contents| contents.checkpoint()).is_some_and(
                |it| {
                    !it.is_snapshotting()
                        && it.source.stream_options.tables == world.scenario.tables_since.is_some()
                },
            );
        Ok(has_caught_up.then_some(true))
    }
}

/// Prints the WAL, the dead letters and each partition, to explain a violation.
fn print_contents(world: &World) {
    for transaction in world.postgres.wal.iter().filter(|it| !it.changes.is_empty()) {
        println!("commit at {}: {:?}", transaction.commit, transaction.changes);
    }
    for letter in world.letters.letters.values() {
        let NewLetter { event_id, position, kind, .. } = &letter.stored;
        println!("letter of {event_id} at {position}: {kind:?}, {:?}", letter.closed);
    }
    for (topic, partitions) in &world.kafka.topics {
        for (number, partition) in partitions.iter().enumerate() {
            for (offset, (record, status)) in partition.log.iter().enumerate() {
                let value = String::from_utf8_lossy(record.value.as_deref().unwrap_or_default());
                println!("{topic}[{number}]@{offset} {status:?} {:?} {value}", record.headers);
            }
        }
    }
}
