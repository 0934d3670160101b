//! The relay's state, its metrics, its log and its spans.

mod counters;
mod flow;
pub mod logs;
mod meter;
mod metrics;
pub mod otlp;
mod rate_limiter;
mod span;
mod state;
mod status;

pub use counters::TopicLabel;
pub use meter::{Meter, MeteredEvent, ProgressReport};
pub use metrics::{ConsumerLag, metrics_text};
pub use state::State;
pub use status::{Buffer, SlotUsage, Status, StatusData};

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
