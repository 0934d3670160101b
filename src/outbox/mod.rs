//! SQL on the outbox tables: selecting, resending and removing rows.

pub mod pruning;
pub mod resends;
mod selection;
mod table;
mod time_column;

pub use selection::Selection;
pub use table::{ROW, Table, current_definitions, definitions};
pub use time_column::TimeColumn;
