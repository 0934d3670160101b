//! Exactly-once delivery, standbys and failover.

#[path = "../../chaos/mod.rs"]
mod chaos;
mod exactly_once;
mod injected_bugs;
mod links;
mod lost_markers;
mod promotion;
mod standbys;
pub mod two_ids;

use std::time::Duration;

use crate::harness::{Delivery, Record, Scenario, Writers, wait_until};

/// The terms of the committed checkpoints, in the order in which they were written.
fn terms(scenario: &Scenario) -> Vec<u64> {
    let term =
        |record: &Record| record.value.as_ref().and_then(|_| record.value_json()["term"].as_u64());
    scenario.kafka.read(&scenario.checkpoint_topic()).iter().filter_map(term).collect()
}

/// Returns once events that were committed after the call have been published.
#[track_caller]
fn wait_for_progress(scenario: &Scenario, writers: &Writers) {
    writers.wait_for_more(50);
    scenario.wait_until_caught_up();
}

/// Waits until 100 more events are committed and another record is published, so that others are
/// likely to be in flight.
#[track_caller]
fn wait_until_busy(scenario: &Scenario, writers: &Writers) {
    let before = scenario.records().len();
    writers.wait_for_more(100);
    wait_until("more records", || scenario.records().len() > before);
}

#[test]
fn a_short_chaos_run_passes() {
    let report = chaos::run(&chaos::Options {
        seed: 1,
        duration: Duration::ZERO,
        faults: 8,
        events: 10_000,
        delivery: Delivery::ExactlyOnce,
        rate: 400,
        reads_replica: false,
        memory_limit_bytes: None,
    });
    assert!(report.passed(), "{report}");
}
