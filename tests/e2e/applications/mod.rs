//! The programs in `examples/` and the snippets in `docs/applications.md`.

mod example;
mod failures;
mod kills;
mod markdown;
mod snippets;
