//! Typed, validated settings.

mod settings;

pub use settings::*;
