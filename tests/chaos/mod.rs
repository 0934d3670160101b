//! The relay and a standby under seeded faults.
//!
//! A run is a series of rounds. In each, up to four faults of different kinds overlap and are
//! mended; then events must flow again. At the end the oracle judges the whole topic.

mod faults;
mod letters;
mod relays;
mod report;
mod rig;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

pub use report::Report;

use crate::harness::{Delivery, Load, SlotWatch};
use faults::Schedule;
use letters::Mender;
use rig::Rig;

pub struct Options {
    pub seed: u64,
    pub duration: Duration,
    pub delivery: Delivery,
    pub rate: u32,
    pub memory_limit_bytes: Option<u64>,
}

/// Panics if a relay exits or events do not flow again. Keeps the logs unless all is well.
pub fn run(options: &Options) -> Report {
    let Options { seed, duration, delivery, rate, memory_limit_bytes } = *options;
    let command = format!(
        "./dev chaos --seed {seed} --duration {} --delivery {} --rate {rate}",
        humantime::format_duration(duration).to_string().replace(' ', ""),
        delivery.name()
    );
    println!(
        "{command}\nStarting PostgreSQL with a replica, three brokers, the registry and two relays"
    );
    let rig = Rig::start(delivery);
    let watch = SlotWatch::start(&rig.scenario);
    let mender = Mender::start(rig.scenario.clone());
    let writers = rig.scenario.write(Load {
        seed,
        rate,
        writers: 4,
        keys: 200,
        max_rows_per_transaction: 24,
        // One event in 3,000, all on a twentieth of the keys.
        bad_keys: 10,
        bad_share: 20.0 / 3000.0,
    });

    let mut schedule = Schedule::new(seed);
    let mut counts = BTreeMap::new();
    let mut slowest_recovery = Duration::ZERO;
    let started = Instant::now();
    while started.elapsed() < duration {
        let round = schedule.next_round();
        let names: Vec<_> = round.iter().map(|strike| strike.fault.name).collect();
        println!(
            "{} {:>5} s {:>8} events  {}",
            jiff::Timestamp::now().strftime("%T"),
            started.elapsed().as_secs(),
            writers.committed(),
            names.join(" + ")
        );
        thread::scope(|scope| {
            for strike in &round {
                *counts.entry(strike.fault.name).or_default() += 1;
                scope.spawn(|| strike.land(&rig, &watch));
            }
        });
        slowest_recovery = slowest_recovery.max(rig.wait_for_flow());
    }

    let elapsed = started.elapsed();
    let mut ledger = writers.finish();
    rig.wait_for_flow();
    let letters = mender.finish();
    letters.discarded.iter().for_each(|id| ledger.withdraw(id));
    let sightings = watch.take();
    let slot_sightings = sightings.len();
    ledger.note_sightings(sightings);
    let report = Report {
        command,
        elapsed,
        faults: counts,
        verdict: rig.scenario.judge(&ledger),
        letters,
        slot_sightings,
        slowest_recovery,
        peak_memory_bytes: rig.relays.peak_memory_bytes(),
        memory_limit_bytes,
    };
    if !report.passed() {
        rig.keep_logs();
    }
    report
}
