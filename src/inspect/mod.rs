//! The work behind the read-only commands. It returns data, and changes no server.

pub mod audit;
pub mod consumer_groups;
pub mod doctor;
pub mod dry_run;
mod event_status;
mod kafka_view;
pub mod letters;
mod outbox_row;
pub mod payloads;
pub mod preview;
mod source_state;
pub mod status;
pub mod tables;
mod topic_retention;
pub mod trace;
mod wal_cost;

use serde::Serialize;

pub use event_status::EventStatus;
pub use kafka_view::{KafkaView, carries_events};
pub use wal_cost::wal_cost;

use crate::model::Fault;
use crate::telemetry::now_ms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Postgres,
    DeadLetters,
    HeldFaults,
    Kafka,
    ConsumerGroups,
    Registry,
}

impl Part {
    pub fn title(self) -> &'static str {
        match self {
            Part::Postgres => "PostgreSQL",
            Part::DeadLetters => "the dead letters",
            Part::HeldFaults => "the faults of held letters",
            Part::Kafka => "Kafka",
            Part::ConsumerGroups => "the consumer groups",
            Part::Registry => "the registry",
        }
    }
}

/// A part of the system that could not be read for a report, and why.
#[derive(Clone, Debug, Serialize)]
pub struct Unseen {
    pub part: Part,
    pub reason: String,
    pub fix: Option<String>,
}

impl Unseen {
    pub fn new(part: Part, fault: &Fault) -> Unseen {
        let reason = Fault { fix: None, ..fault.clone() }.to_string();
        Unseen { part, reason, fix: fault.fix.clone() }
    }
}

/// Returns the value, or adds the fault to `unseen` and returns `None`.
pub fn value_or_unseen<T>(
    part: Part,
    outcome: Result<T, Fault>,
    unseen: &mut Vec<Unseen>,
) -> Option<T> {
    outcome.map_err(|fault| unseen.push(Unseen::new(part, &fault))).ok()
}

/// Formats a byte count in SI units.
pub fn size(bytes: impl TryInto<u64>) -> String {
    bytesize::ByteSize(bytes.try_into().unwrap_or(0)).display().si().to_string()
}

/// Formats a time as RFC 3339, to the millisecond.
pub fn time_text(time_ms: i64) -> Option<String> {
    jiff::Timestamp::from_millisecond(time_ms).ok().map(|time| format!("{time:.3}"))
}
