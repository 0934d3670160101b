//! The producer, its transactions, the checkpoint topic and event topics.

mod settings;

pub use settings::*;
