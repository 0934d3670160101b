//! SQL on the outbox tables: selecting, resending and removing rows.

pub mod pruning;
pub mod resends;
mod retention;
mod selection;
mod table;
mod time_column;

pub use retention::Retention;
pub use selection::Selection;
pub use table::{ROW, Table};
pub use time_column::TimeColumn;
