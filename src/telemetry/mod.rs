//! The relay's state, its metrics, its log and its spans.

mod allowance;
mod flow;
pub mod logs;
mod meter;
mod metrics;
pub mod otlp;
mod span;
mod state;
mod status;
mod tally;

pub use meter::{Meter, Note, Standing};
pub use metrics::ConsumerLag;
pub use state::State;
pub use status::{Buffer, Facts, SlotUse, Status};
pub use tally::TopicLabel;

/// The wall clock, in milliseconds since 1970.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
