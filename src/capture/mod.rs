//! An outbox row becomes an event. Nothing here does I/O.

mod headers;
mod layout;
mod timestamp;

pub use layout::{Captured, Layout, Origin, used_columns};
