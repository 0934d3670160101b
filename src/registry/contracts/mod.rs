//! Checks local schema files against the registry, and sample payloads against the files.

mod assignment;
mod report;
mod review;
mod rules;
mod sample;

pub use super::mode::Mode;
pub use report::{Entry, Report, Selection, Status, WarningKind};
pub use review::{check, register};
pub use rules::check_rules;
pub use sample::validate;
