//! What a trace looks for, and its limits.

use std::time::Duration;

pub const DEFAULT_MAX_RECORDS: u64 = 200_000;
/// Long enough for an idle relay, which stores its progress every three seconds.
pub(super) const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum TraceTarget {
    Id(String),
    Correlation(String),
}

#[derive(Clone, Debug)]
pub struct Query {
    pub target: TraceTarget,
    /// Where to look for an event that is not in the table.
    pub topic: Option<String>,
    pub key: Option<String>,
    pub since_ms: Option<i64>,
    /// The maximum number of records to read for each event.
    pub max_records: u64,
}

impl Query {
    pub fn new(target: TraceTarget) -> Query {
        Query { target, topic: None, key: None, since_ms: None, max_records: DEFAULT_MAX_RECORDS }
    }
}
