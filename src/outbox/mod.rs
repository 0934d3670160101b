//! SQL on the outbox tables: selecting, resending and removing rows.

mod clock;
pub mod pruning;
pub mod resends;
mod selection;
mod table;

pub use clock::Clock;
pub use selection::Selection;
pub use table::{ROW, Table, definitions, present_definitions};
