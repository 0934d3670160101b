//! The words that the other modules share. Nothing here does I/O.

mod change;
mod checkpoint;
mod event;
mod fault;
mod position;
mod server;
mod table;
mod text;
mod unpublished;

pub use change::{Relation, RelationColumn, Row};
pub use checkpoint::{Checkpoint, Delivery, Source};
pub use event::{BadEvent, BadKind, Event, Failure, Header, Record};
pub use fault::{Fault, FaultKind, Side};
pub use position::{Durable, Lsn, Position};
pub use server::{Server, Slot};
pub use table::TableName;
pub use text::{nearest, printable};
pub use unpublished::{Cutoff, Unpublished};
