//! The words that the other modules share. Nothing here does I/O.

mod checkpoint;
mod event;
mod fault;
mod position;
mod table;
mod text;

pub use checkpoint::{Checkpoint, Delivery, Source};
pub use event::{BadEvent, BadKind, Event, Failure, Header, Record};
pub use fault::{Fault, FaultKind};
pub use position::{Lsn, Position};
pub use table::TableName;
pub use text::{nearest, printable};
