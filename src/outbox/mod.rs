//! SQL on the outbox tables themselves: choosing rows, sending them again and removing them.

mod clock;
pub mod pruning;
pub mod resends;
mod selection;
mod table;

pub use clock::Clock;
pub use selection::Selection;
pub use table::{ROW, Table, definitions, present_definitions};
