//! The types that the other modules share. Nothing here does I/O.

mod change;
mod checkpoint;
mod column;
mod event;
mod exclusions;
mod fault;
mod keying;
mod lock;
mod member;
mod position;
mod row_change;
mod server;
mod shape;
mod table;
mod table_state;
mod text;
mod topic;
mod unpublished;

pub use change::{Change, Relation, RelationColumn, Row};
pub use checkpoint::{Checkpoint, Delivery, Reading, Source};
pub use column::{ArrayType, ColumnDefinition, DataType};
pub use event::{BadEvent, BadKind, Converted, Event, Failure, Framing, Header, Record, Written};
pub use exclusions::{ColumnHistory, Exclusions, TableHistory};
pub use fault::{Fault, FaultKind, Side, SqlState};
pub use keying::{Identity, Keying};
pub use lock::lock;
pub use member::{Member, MemberMark, MemberMarks};
pub use position::{Durable, Lsn, POSITION_HEADER, Position};
pub use row_change::{Cell, Operation, Provenance, RowChange, SnapshotPlace};
pub use server::{Server, Slot};
pub use shape::Shape;
pub use table::TableName;
pub use table_state::{PendingSnapshot, SecondPass, SnapshotProgress, TableState};
pub use text::{nearest, or_meant, printable, text_of};
pub use topic::topic_name_flaw;
pub use unpublished::{Cutoff, Gap, Unpublished};
