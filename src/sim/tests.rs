//! `POSTRIDER_DEV_SEED` replays one schedule and prints its steps. `POSTRIDER_DEV_SCHEDULES` sets
//! how many run in each mode.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::thread;

use super::checks::Violation;
use super::scenario::Modes;
use super::simulation::Simulation;
use super::world::HardCase::{self, *};

const SCHEDULES: u64 = 700;

const COMMON_HARD_CASES: [HardCase; 9] = [
    ResumedInsideTransaction,
    BlockedAtFork,
    HeldLetterReplayed,
    ReplayClosedByNextLeader,
    RefusedRecordFound,
    SnapshotResumed,
    RowOvertaken,
    ReadInParallel,
    OptionsSwitched,
];

fn number(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().unwrap_or_else(|_| panic!("{variable} is a number")))
}

fn run_on_all_cores(modes: Modes) -> Vec<(u64, Result<BTreeSet<HardCase>, Violation>)> {
    let schedules = number("POSTRIDER_DEV_SCHEDULES").unwrap_or(SCHEDULES);
    let cores = thread::available_parallelism().unwrap().get();
    let run = |seed| {
        let outcome = catch_unwind(|| Simulation::new(seed, modes, None).run());
        (seed, outcome.unwrap_or_else(|_| panic!("POSTRIDER_DEV_SEED={seed} replays this panic")))
    };
    thread::scope(|scope| {
        let share = |first| move || Vec::from_iter((first..schedules).step_by(cores).map(run));
        let threads = Vec::from_iter((0..cores as u64).map(|first| scope.spawn(share(first))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn every_schedule_passes(modes: Modes, own_hard_cases: &[HardCase]) {
    if let Some(seed) = number("POSTRIDER_DEV_SEED") {
        let log = tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_test_writer();
        let _log = tracing::subscriber::set_default(log.finish());
        let mut simulation = Simulation::new(seed, modes, None);
        simulation.is_verbose = true;
        return assert_eq!(simulation.run().err(), None);
    }
    let (mut reached, mut violations) = (BTreeMap::<_, u32>::new(), Vec::new());
    for (seed, outcome) in run_on_all_cores(modes) {
        match outcome {
            Ok(hard_cases) => {
                hard_cases.into_iter().for_each(|it| *reached.entry(it).or_default() += 1)
            }
            Err(violation) => {
                violations.push(format!("POSTRIDER_DEV_SEED={seed} replays {violation:?}"))
            }
        }
    }
    println!("{modes:?}: {reached:?}");
    assert!(
        violations.is_empty(),
        "{} failed:\n{}",
        violations.len(),
        violations[..violations.len().min(20)].join("\n")
    );
    for hard_case in COMMON_HARD_CASES.iter().chain(own_hard_cases) {
        let schedules = reached.get(hard_case).copied().unwrap_or_default();
        assert!(schedules >= 5, "only {schedules} schedules reached {hard_case:?}");
    }
}

#[test]
fn no_schedule_loses_or_reorders_an_event_in_at_least_once_mode() {
    every_schedule_passes(Modes::AtLeastOnce, &[]);
}

#[test]
fn no_schedule_loses_repeats_or_reorders_an_event_in_exactly_once_mode() {
    every_schedule_passes(
        Modes::ExactlyOnce,
        &[CommitResponseLost, RestoredAfterLostMarker, MarkerLostInOverlap, StaleCheckpointSent],
    );
}

#[test]
fn no_schedule_loses_or_reorders_an_event_when_leaders_differ_in_mode() {
    every_schedule_passes(Modes::Either, &[RestoredAfterLostMarker]);
}

#[test]
fn a_pause_loses_nothing_and_nothing_is_sent_once_it_is_complete() {
    let mut completed = 0;
    for seed in 0..100 {
        let modes = [Modes::AtLeastOnce, Modes::ExactlyOnce][seed as usize % 2];
        let outcome = Simulation::new(seed, modes, None).with_pauses().run();
        let hard_cases = outcome.unwrap_or_else(|it| panic!("seed {seed} gives {it:?}"));
        completed += u32::from(hard_cases.contains(&PauseCompleted));
    }
    assert!(completed >= 20, "only {completed} schedules completed a pause");
}

/// Orderings that come up once in tens of thousands of schedules. A change in the number of random
/// draws gives these seeds other schedules, and then only a long run finds them again.
#[test]
fn late_checkpoint_of_an_earlier_process_loses_and_repeats_nothing() {
    for (seed, modes) in
        [(10598, Modes::AtLeastOnce), (25446, Modes::AtLeastOnce), (32883, Modes::ExactlyOnce)]
    {
        assert_eq!(Simulation::new(seed, modes, None).run().err(), None, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_one_trace() {
    let trace = |seed| {
        let mut simulation = Simulation::new(seed, Modes::Either, None);
        (simulation.run(), simulation.trace())
    };
    for seed in 0..25 {
        assert!(trace(seed) == trace(seed), "seed {seed} gave two traces");
    }
    assert!(trace(0) != trace(1));
}

#[cfg(debug_assertions)]
#[test]
fn each_injected_bug_is_caught_and_its_seed_reproduces_the_violation() {
    use Modes::{AtLeastOnce, ExactlyOnce};
    use Violation::*;

    use crate::model::InjectedBug::*;

    let is_loss = |violation: &Violation| matches!(violation, Lost(_));
    let is_repeat = |violation: &Violation| matches!(violation, Duplicated(_));
    for (injected_bug, modes, is_expected) in [
        (ConfirmOnReceipt, AtLeastOnce, is_loss as fn(&Violation) -> bool),
        (ConfirmOnReceipt, ExactlyOnce, is_loss),
        (ConfirmKeepaliveEarly, AtLeastOnce, is_loss),
        (ConfirmKeepaliveEarly, ExactlyOnce, is_loss),
        (CheckpointOutsideTransaction, ExactlyOnce, is_repeat),
        (StateBeforeRecords, AtLeastOnce, |it| matches!(it, RowDiffers(_))),
        (CloseBeforeCheckpoint, ExactlyOnce, is_loss),
        (ReplayPastFailure, ExactlyOnce, |it| matches!(it, OutOfOrder(_))),
        (StaleSnapshotRow, ExactlyOnce, |it| matches!(it, RowWentBack(_) | RowDiffers(_))),
        (ChunkBeforeStream, ExactlyOnce, |it| matches!(it, RowWentBack(_))),
    ] {
        let violation_for = |seed| Simulation::new(seed, modes, Some(injected_bug)).run().err();
        let caught =
            (0..SCHEDULES).find_map(|seed| Some((seed, violation_for(seed).filter(is_expected)?)));
        let (seed, violation) =
            caught.unwrap_or_else(|| panic!("{injected_bug:?} passed in {modes:?}"));
        println!("{injected_bug:?} in {modes:?}: {violation:?} with seed {seed}");
        assert_eq!(violation_for(seed), Some(violation));
        assert!(Simulation::new(seed, modes, None).run().is_ok());
    }
}
