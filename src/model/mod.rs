//! The types that the other modules share. Nothing here does I/O.

mod change;
mod checkpoint;
mod column;
mod event;
mod exclusions;
mod fault;
mod key_info;
mod lock;
mod member;
mod position;
mod row_change;
mod server;
mod table;
mod table_schema;
mod table_state;
mod text;
mod topic;
mod unpublished;

pub use change::{Change, Relation, RelationColumn, Row};
pub use checkpoint::{Checkpoint, Delivery, Source, StreamOptions};
pub use column::{ArrayType, ColumnDefinition, DataType};
pub use event::{
    BadEvent, BadKind, Converted, EncodedPart, Event, Failure, Framing, Header, REFERENCE_HEADER,
    Record,
};
pub use exclusions::{ColumnHistory, Exclusions, TableHistory};
pub use fault::{Fault, FaultKind, Side, SqlState};
pub use key_info::{Identity, KeyInfo};
pub use lock::lock;
pub use member::{Member, MemberMark, MemberMarks};
pub use position::{Durable, Lsn, POSITION_HEADER, Position};
pub use row_change::{Cell, Operation, RowChange, SnapshotMarker, SourceInfo};
pub use server::{Server, Slot};
pub use table::TableName;
pub use table_schema::TableSchema;
pub use table_state::{PendingSnapshot, SecondPass, SnapshotProgress, TableState};
pub use text::{decode_text, nearest, printable, with_suggestion};
pub use topic::topic_name_problem;
pub use unpublished::{Cutoff, Gap, Unpublished};
