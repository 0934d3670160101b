//! The programs in `examples/` and the snippets in `docs/guides/applications.md`.

mod example;
mod failures;
mod kills;
pub mod markdown;
mod snippets;
