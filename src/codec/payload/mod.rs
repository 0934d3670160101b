//! Reads an application's JSON payload exactly: its syntax, numbers, times and bytes. Each format
//! with declared schemas builds on this, so that all accept the same spellings.

pub mod binary;
mod mismatch;
pub mod number;
mod reader;
mod scan;
mod scratch;
pub mod time;

pub use mismatch::{SchemaMismatch, UNKNOWN_FIELD, check_json, push_name, utf8_reader};
pub use reader::{JsonError, Kind, MAX_DEPTH, Reader};
pub use scan::MemberOpening;
pub use scratch::{Scratch, Step, Token};

use jiff::tz::TimeZone;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ignore_unknown_fields: bool,
    /// For timestamps without an offset. A local time that the zone skips or repeats is refused.
    pub assume_timezone: Option<TimeZone>,
}
