//! The types that the other modules share. Nothing here does I/O.

mod captured;
mod change;
mod checkpoint;
pub mod checkpoint_topic;
mod column;
mod coverage;
mod definition;
mod event;
mod exclusions;
mod fault;
mod former;
mod holds;
mod injected_bug;
mod key_history;
mod key_info;
mod letter;
mod limits;
mod lock;
mod member;
mod partitioner;
mod pause;
mod position;
mod producer_record;
mod row_change;
mod rows;
mod server;
mod table;
mod table_schema;
mod table_state;
mod text;
mod time;
mod topic;
mod trouble;
mod unpublished;
mod written;
mod xid_snapshot;

pub use captured::{CapturedRoute, CapturedTable, Route, RowFilter, Selection};
pub use change::{Change, Relation, RelationColumn, ReplicaIdentity, Row};
pub use checkpoint::{BaseReference, Checkpoint, Delivery, FormerName, Source, StreamOptions};
pub use column::{ArrayType, CatalogColumn, ColumnDefinition, DataType, FIRST_USER_OID};
pub use coverage::{Coverage, is_unbroken};
pub use definition::{ColumnsMark, Definition, RowsChanged, digest, form};
pub use event::{
    BadEvent, BadKind, Converted, EncodedPart, Event, Failure, Framing, Header, REFERENCE_HEADER,
    Record,
};
pub use exclusions::{ColumnHistory, Exclusions, TableHistory};
pub use fault::{Fault, FaultKind, Side, SqlState};
pub use former::{FormerDefinitions, TablePast};
pub use holds::{Holds, OrderingKey};
pub use injected_bug::InjectedBug;
pub use key_history::{
    CurrentKey, KeyChange, KeyColumn, KeyVersion, RelationKey, has_same_columns, unknown_key,
};
pub use key_info::{Identity, KeyInfo};
pub use letter::{
    BATCH_LETTER_BYTES, BATCH_LETTERS, CAUSE_PATTERN, ClosedAs, ERASED_COLUMN, LetterRequest,
    NewLetter, RequestBatch, StoredLetter, cause_of, escape_to_ascii, open_letters,
};
pub use limits::{Limits, MAX_RECORD_BYTES, MAX_TOPICS, SMALL_BATCH_BYTES, check_topic_name};
pub use lock::lock;
pub use member::{Member, MemberMark, MemberMarks};
pub use partitioner::partition_of;
pub use pause::Pause;
pub use position::{Durable, Lsn, POSITION_HEADER, Position};
pub use producer_record::{
    CommitProgress, DeliveryFailure, DeliveryReport, LastRecord, ProducerRecord, Ticket, UNREPORTED,
};
pub use row_change::{Cell, Operation, RowChange, SnapshotMarker, SourceInfo, TransactionPlace};
pub use rows::{KeyRange, Rows};
pub use server::{FAILOVER_SINCE_VERSION, Invalidation, LeaderPids, Server, Slot};
pub use table::TableName;
pub use table_schema::{Relatives, TableSchema};
pub use table_state::{PendingSnapshot, RulesMark, SecondPass, SnapshotProgress, TableState};
pub use text::{counted, decode_text, nearest, printable, with_suggestion};
pub use time::Time;
pub use topic::topic_name_problem;
pub use trouble::{Divergence, Published, StaleKeys, SuspendedTable, Suspension};
pub use unpublished::{Cutoff, Gap, Unpublished};
pub use written::{EndOffsets, OFFSETS_HEADER, Partitions, TopicPartition, WrittenOffsets};
pub use xid_snapshot::XidSnapshot;
