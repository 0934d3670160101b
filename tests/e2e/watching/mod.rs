//! Probes, metrics, logs and the status page.

pub mod browser;
mod deploy;
mod incidents;
mod logs;
mod metrics;
mod outage;
mod page;
mod spans;

pub use deploy::every_metric;

use crate::harness::Relay;

#[track_caller]
fn status_of(relay: &Relay, path: &str) -> u16 {
    crate::harness::wait_for(path, || relay.get(path)).status
}

/// Waits until a sample of `/metrics` passes `test`, and returns it.
#[track_caller]
fn await_metric(relay: &Relay, sample: &str, test: impl Fn(f64) -> bool) -> f64 {
    let mut found = None;
    relay.wait_until(sample, || {
        found = relay.metric(sample).filter(|value| test(*value));
        found.is_some()
    });
    found.unwrap()
}

fn published(topic: &str) -> String {
    format!("postrider_published_events_total{{topic=\"{topic}\"}}")
}

fn errors(kind: &str) -> String {
    format!("postrider_errors_total{{kind=\"{kind}\"}}")
}
