//! The values about a change that a record can carry beside its row.

use std::borrow::Cow;

use crate::codec::connect::{Kind, Notation, Schema, ValueWriter};
use crate::config::{AddedField, Metadata, Release};
use crate::model::{Lsn, Operation, Position, RowChange, SnapshotMarker, SourceInfo, TableSchema};
use crate::plan::shape::Shape;

/// One record's change, and what else its metadata depends on.
pub struct Occasion<'a> {
    pub change: &'a RowChange<'a>,
    pub position: Position,
    pub now_ns: i64,
}

/// A value that differs between changes. A time's argument is the nanoseconds per unit.
#[derive(Clone, Copy)]
pub enum Variable {
    CommitTime(i64),
    Now(i64),
    /// `streamed` is its value for a change from the stream.
    Snapshot {
        streamed: Option<&'static str>,
        release: Release,
    },
    Sequence,
    Xid,
    Lsn,
    Operation,
    Position,
    IsDeleted,
    TransactionId,
    TotalOrder,
    TableOrder,
}

pub enum Scalar<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(String),
    Variable(Variable),
}

/// A field's name, schema and value.
pub type Described = (String, Schema, Value);

impl Value {
    pub fn at(&self, occasion: &Occasion<'_>) -> Scalar<'_> {
        match self {
            Value::Null => Scalar::Null,
            Value::Text(text) => Scalar::Text(text.into()),
            Value::Variable(variable) => variable.at(occasion),
        }
    }
}

impl<'a> Scalar<'a> {
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Scalar::Null => None,
            Scalar::Integer(number) => Some(itoa::Buffer::new().format(number).to_owned().into()),
            Scalar::Text(text) => Some(text),
        }
    }
}

impl Variable {
    pub fn at(self, Occasion { change, position, now_ns }: &Occasion<'_>) -> Scalar<'static> {
        let SourceInfo { commit_time_us, xid, lsn, transaction, .. } = change.source_info;
        let text = |text: &'static str| Scalar::Text(text.into());
        let integer = |number: Option<u64>| {
            number.map_or(Scalar::Null, |it| Scalar::Integer(it.cast_signed()))
        };
        match self {
            Variable::CommitTime(unit) => {
                Scalar::Integer(commit_time_us.saturating_mul(1000) / unit)
            }
            Variable::Now(unit) => Scalar::Integer(now_ns / unit),
            Variable::Snapshot { streamed, release } => {
                snapshot(change.operation, release).or(streamed).map_or(Scalar::Null, text)
            }
            Variable::Sequence => {
                let mut out = Vec::new();
                write_sequence(
                    &change.source_info,
                    &mut ValueWriter::new(Notation::Text, &mut out),
                );
                Scalar::Text(String::from_utf8(out).expect("it is ASCII").into())
            }
            Variable::Xid => integer((xid != 0).then_some(xid.into())),
            Variable::Lsn => integer(Some(lsn.0)),
            Variable::Operation => text(op_code(change.operation)),
            Variable::Position => Scalar::Text(position.to_string().into()),
            Variable::IsDeleted => text(if change.after.is_none() { "true" } else { "false" }),
            Variable::TransactionId => transaction
                .map_or(Scalar::Null, |it| Scalar::Text(transaction_id(xid, it.commit_lsn).into())),
            Variable::TotalOrder => integer(transaction.map(|it| it.among_all)),
            Variable::TableOrder => integer(transaction.map(|it| it.in_table)),
        }
    }
}

/// An xid recurs after a wraparound, so the id has the commit's LSN too.
pub fn transaction_id(xid: u32, commit_lsn: Lsn) -> String {
    format!("{xid}:{}", commit_lsn.0)
}

/// Describes the values for one table.
pub struct Describer<'a> {
    pub shape: &'a Shape<'a>,
    pub table_schema: &'a TableSchema,
}

fn described(name: &str, schema: Schema, value: Value) -> Described {
    (name.into(), schema, value)
}

fn optional_long() -> Schema {
    Schema::of(Kind::Int64).optional()
}

fn string() -> Schema {
    Schema::of(Kind::String)
}

impl Describer<'_> {
    pub fn release(&self) -> Release {
        self.shape.tables.records.release
    }

    /// `ts_ms`, and the finer times that the release has.
    fn times(&self, variable: fn(i64) -> Variable) -> impl Iterator<Item = Described> {
        let units = [("ts_ms", 1_000_000), ("ts_us", 1_000), ("ts_ns", 1)];
        let units = units.into_iter().take(if self.release() >= Release(2, 6) { 3 } else { 1 });
        units.map(move |(name, unit)| {
            described(name, optional_long(), Value::Variable(variable(unit)))
        })
    }

    /// The envelope's own values.
    pub fn top(&self) -> Vec<Described> {
        [described("op", string(), Value::Variable(Variable::Operation))]
            .into_iter()
            .chain(self.times(Variable::Now))
            .collect()
    }

    pub fn transaction(&self) -> Vec<Described> {
        vec![
            described("id", string(), Value::Variable(Variable::TransactionId)),
            described(
                "total_order",
                Schema::of(Kind::Int64),
                Value::Variable(Variable::TotalOrder),
            ),
            described(
                "data_collection_order",
                Schema::of(Kind::Int64),
                Value::Variable(Variable::TableOrder),
            ),
        ]
    }

    /// `has_default` says that the schema of `snapshot` keeps its default.
    pub fn source(&self, has_default: bool) -> Vec<Described> {
        let (tables, release) = (self.shape.tables, self.release());
        let text = |name, text: &str| described(name, string(), Value::Text(text.into()));
        let labels = match release >= Release(3, 0) {
            true => {
                "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
            }
            false => "true,last,false,incremental",
        };
        let snapshot = Schema {
            default: has_default.then(|| b"\"false\"".into()),
            ..Schema::enumeration(labels.into()).optional()
        };
        // Debezium leaves `source.snapshot` null. "false" is the default that a converter fills in.
        let mapping = &tables.records.mapping;
        let streamed =
            (has_default && mapping.replace_nulls || !mapping.debezium_quirks).then_some("false");
        let mut fields = vec![
            text("version", env!("CARGO_PKG_VERSION")),
            text("connector", "postgresql"),
            text("name", &tables.topic_prefix),
            described(
                "ts_ms",
                Schema::of(Kind::Int64),
                Value::Variable(Variable::CommitTime(1_000_000)),
            ),
            described(
                "snapshot",
                snapshot,
                Value::Variable(Variable::Snapshot { streamed, release }),
            ),
            text("db", &self.table_schema.database),
            described("sequence", string().optional(), Value::Variable(Variable::Sequence)),
        ];
        fields.extend(self.times(Variable::CommitTime).skip(1));
        fields.extend([
            text("schema", &self.table_schema.table.schema),
            text("table", &self.table_schema.table.name),
            described("txId", optional_long(), Value::Variable(Variable::Xid)),
            described("lsn", optional_long(), Value::Variable(Variable::Lsn)),
            described("xmin", optional_long(), Value::Null),
        ]);
        if release >= Release(3, 5) {
            fields.extend([
                described("origin", string().optional(), Value::Null),
                described("origin_lsn", optional_long(), Value::Null),
            ]);
        }
        fields
    }

    pub fn added(&self, AddedField { name, value, is_required }: &AddedField) -> Described {
        let text = |text: &String| (string(), Value::Text(text.clone()));
        let (schema, value) = match value {
            Metadata::Envelope(path) => {
                let (fields, last) = match path.split_once('.') {
                    Some(("source", last)) => (self.source(false), last),
                    Some((_, last)) => (self.transaction(), last),
                    None => (self.top(), *path),
                };
                let found = fields.into_iter().find(|(name, ..)| name == last);
                found
                    .map(|(_, schema, value)| (schema, value))
                    .expect("the configuration has checked the path")
            }
            Metadata::Position => (string(), Value::Variable(Variable::Position)),
            Metadata::Topic => text(&self.shape.routing.topic),
            Metadata::DefaultTopic => text(&self.shape.routing.default_topic),
            Metadata::NoTimestamp => (Schema::timestamp(), Value::Null),
            Metadata::Text(constant) => text(constant),
        };
        described(name, Schema { optional: !is_required, ..schema }, value)
    }

    pub fn deleted(&self) -> Described {
        described("__deleted", string().optional(), Value::Variable(Variable::IsDeleted))
    }
}

/// Writes `source.sequence`: a string with a JSON array of the previous transaction's end LSN and
/// this change's LSN.
pub fn write_sequence(source_info: &SourceInfo, writer: &mut ValueWriter) {
    let is_json = writer.notation == Notation::Json;
    let quote = if is_json { "\\\"" } else { "\"" };
    let (mut last, mut own) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (around, last) =
        source_info.last_commit_lsn.map_or(("", "null"), |lsn| (quote, last.format(lsn.0)));
    let parts = ["[", around, last, around, ",", quote, own.format(source_info.lsn.0), quote, "]"];
    if writer.notation == Notation::Avro {
        writer.integer(parts.iter().map(|part| part.len() as i64).sum());
    }
    writer.raw(if is_json { b"\"" } else { b"" });
    for part in parts {
        writer.raw(part.as_bytes());
    }
    writer.raw(if is_json { b"\"" } else { b"" });
}

fn snapshot(operation: Operation, release: Release) -> Option<&'static str> {
    let Operation::Read(place) = operation else { return None };
    Some(match place {
        SnapshotMarker::Last => "last",
        SnapshotMarker::Incremental => "incremental",
        _ if release < Release(2, 0) => "true",
        SnapshotMarker::First => "first",
        SnapshotMarker::FirstOfTable => "first_in_data_collection",
        SnapshotMarker::Within => "true",
        SnapshotMarker::LastOfTable => "last_in_data_collection",
    })
}

fn op_code(operation: Operation) -> &'static str {
    match operation {
        Operation::Create => "c",
        Operation::Update => "u",
        Operation::Delete | Operation::Tombstone => "d",
        Operation::Truncate => "t",
        Operation::Read(_) => "r",
    }
}
