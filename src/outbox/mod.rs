//! SQL on the outbox tables: selecting, resending and removing rows.

mod corrected_rows;
pub mod pruning;
pub mod resends;
mod retention;
mod selection;
mod table;
mod time_column;

pub use corrected_rows::corrections_from_rows;
pub use retention::Retention;
pub use selection::{Selection, printed_id};
pub use table::{ROW, Table};
pub use time_column::TimeColumn;
