//! What application teams are given: the programs in `examples/` and the snippets of their page.

mod example;
mod failures;
mod kills;
mod markdown;
mod snippets;
