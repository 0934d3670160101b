//! Debezium's envelope around a change. One list of members yields both the schema and a template,
//! in which everything that is constant for a table is already encoded.

use super::row::{AllowedMissing, Row};
use crate::codec::connect::{Kind, Notation, Nullability, Schema, ValueWriter};
use crate::config::Tables;
use crate::model::{BadEvent, Operation, RowChange, SnapshotMarker, SourceInfo, TableSchema};

const SNAPSHOT_VALUES: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

/// A member that differs between changes. A time's argument is the nanoseconds per unit.
#[derive(Clone, Copy)]
enum Variable {
    Before,
    After,
    CommitTime(i64),
    Now(i64),
    Snapshot,
    Sequence,
    Transaction,
    Lsn,
    Operation,
}

enum Content<'a> {
    Text(&'a str),
    Null,
    Variable(Variable),
    Struct(Vec<Member<'a>>),
}

type Member<'a> = (&'static str, Schema, Content<'a>);

pub struct Envelope {
    notation: Notation,
    /// Each variable member, with the constant bytes that precede it.
    variables: Vec<(Vec<u8>, Nullability, Variable)>,
    /// The constant bytes after the last variable member.
    end: Vec<u8>,
    /// `source.snapshot` of a streamed change.
    no_snapshot: Option<&'static str>,
}

impl Envelope {
    pub fn new(
        tables: &Tables,
        table_schema: &TableSchema,
        notation: Notation,
        name: &str,
        row: Schema,
    ) -> (Envelope, Schema) {
        let transaction = [
            ("id", Schema::of(Kind::String)),
            ("total_order", Schema::of(Kind::Int64)),
            ("data_collection_order", Schema::of(Kind::Int64)),
        ];
        let transaction = Schema::structure("event.block", transaction).versioned(1);
        let source = source(tables, table_schema);
        let source_schema = schema_of("io.debezium.connector.postgresql.Source", &source);
        let members = [
            ("before", row.clone().optional(), Content::Variable(Variable::Before)),
            ("after", row.optional(), Content::Variable(Variable::After)),
            ("source", source_schema.versioned(1), Content::Struct(source)),
            ("transaction", transaction.optional(), Content::Null),
            ("op", Schema::of(Kind::String), Content::Variable(Variable::Operation)),
            ("ts_ms", optional_long(), Content::Variable(Variable::Now(1_000_000))),
            ("ts_us", optional_long(), Content::Variable(Variable::Now(1_000))),
            ("ts_ns", optional_long(), Content::Variable(Variable::Now(1))),
        ];
        // Debezium leaves `source.snapshot` null. "false" is the default that a converter fills in.
        let mapping = &tables.records.mapping;
        let no_snapshot = (mapping.replace_nulls || !mapping.debezium_quirks).then_some("false");
        let mut envelope =
            Envelope { notation, variables: Vec::new(), end: Vec::new(), no_snapshot };
        envelope.compile(&members);
        (envelope, schema_of(name, &members).versioned(2))
    }

    fn compile(&mut self, members: &[Member]) {
        ValueWriter::new(self.notation, &mut self.end).open_struct();
        for (index, (name, schema, content)) in members.iter().enumerate() {
            let mut writer = ValueWriter::new(self.notation, &mut self.end);
            writer.member(name, index == 0);
            match content {
                Content::Text(text) => writer.string(text),
                Content::Null => writer.null(schema.nullability()),
                Content::Struct(members) => self.compile(members),
                Content::Variable(variable) => {
                    self.variables.push((
                        std::mem::take(&mut self.end),
                        schema.nullability(),
                        *variable,
                    ));
                }
            }
        }
        ValueWriter::new(self.notation, &mut self.end).close_struct();
    }

    pub fn write(
        &self,
        row: &Row,
        optional: &[usize],
        change: &RowChange,
        now_ns: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        let SourceInfo { commit_time_us, xid, lsn, .. } = change.source_info;
        let snapshot = snapshot(change.operation).or(self.no_snapshot);
        for (prefix, nullability, variable) in &self.variables {
            out.extend_from_slice(prefix);
            let mut writer = ValueWriter::new(self.notation, out);
            let is_null = match variable {
                Variable::Before => change.before.is_none(),
                Variable::After => change.after.is_none(),
                Variable::Snapshot => snapshot.is_none(),
                Variable::Transaction => xid == 0,
                _ => false,
            };
            if is_null {
                writer.null(*nullability);
                continue;
            }
            writer.present(*nullability);
            match *variable {
                Variable::Before => {
                    let cells = change.before.unwrap_or_default();
                    row.write_with_optional(cells, AllowedMissing::Any, optional, out)
                        .map_err(in_old_row)?;
                }
                Variable::After => {
                    let cells = change.after.unwrap_or_default();
                    row.write_with_optional(cells, AllowedMissing::UnchangedValues, optional, out)?;
                }
                Variable::CommitTime(unit) => {
                    writer.integer(commit_time_us.saturating_mul(1000) / unit)
                }
                Variable::Now(unit) => writer.integer(now_ns / unit),
                Variable::Snapshot => writer.string(snapshot.unwrap_or_default()),
                Variable::Sequence => write_sequence(&change.source_info, &mut writer),
                Variable::Transaction => writer.integer(xid.into()),
                Variable::Lsn => writer.integer(lsn.0.cast_signed()),
                Variable::Operation => writer.string(op_code(change.operation)),
            }
        }
        out.extend_from_slice(&self.end);
        Ok(())
    }
}

fn source<'a>(tables: &'a Tables, table_schema: &'a TableSchema) -> Vec<Member<'a>> {
    let string = || Schema::of(Kind::String);
    let snapshot = Schema::enumeration(SNAPSHOT_VALUES.into()).optional();
    let snapshot = Schema { default: Some(b"\"false\"".into()), ..snapshot };
    vec![
        ("version", string(), Content::Text(env!("CARGO_PKG_VERSION"))),
        ("connector", string(), Content::Text("postgresql")),
        ("name", string(), Content::Text(&tables.topic_prefix)),
        ("ts_ms", Schema::of(Kind::Int64), Content::Variable(Variable::CommitTime(1_000_000))),
        ("snapshot", snapshot, Content::Variable(Variable::Snapshot)),
        ("db", string(), Content::Text(&table_schema.database)),
        ("sequence", string().optional(), Content::Variable(Variable::Sequence)),
        ("ts_us", optional_long(), Content::Variable(Variable::CommitTime(1_000))),
        ("ts_ns", optional_long(), Content::Variable(Variable::CommitTime(1))),
        ("schema", string(), Content::Text(&table_schema.table.schema)),
        ("table", string(), Content::Text(&table_schema.table.name)),
        ("txId", optional_long(), Content::Variable(Variable::Transaction)),
        ("lsn", optional_long(), Content::Variable(Variable::Lsn)),
        ("xmin", optional_long(), Content::Null),
        ("origin", string().optional(), Content::Null),
        ("origin_lsn", optional_long(), Content::Null),
    ]
}

fn optional_long() -> Schema {
    Schema::of(Kind::Int64).optional()
}

fn schema_of(name: &str, members: &[Member]) -> Schema {
    Schema::structure(name, members.iter().map(|(name, schema, _)| (*name, schema.clone())))
}

/// Writes `source.sequence`: a string with a JSON array of the previous transaction's end LSN and
/// this change's LSN.
fn write_sequence(source_info: &SourceInfo, writer: &mut ValueWriter) {
    let quote = if writer.notation == Notation::Json { "\\\"" } else { "\"" };
    let (mut last, mut own) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (around, last) =
        source_info.last_commit_lsn.map_or(("", "null"), |lsn| (quote, last.format(lsn.0)));
    let parts = ["[", around, last, around, ",", quote, own.format(source_info.lsn.0), quote, "]"];
    let is_json = writer.notation == Notation::Json;
    match is_json {
        true => writer.raw(b"\""),
        false => writer.integer(parts.iter().map(|part| part.len() as i64).sum()),
    }
    for part in parts {
        writer.raw(part.as_bytes());
    }
    writer.raw(if is_json { b"\"" } else { b"" });
}

fn snapshot(operation: Operation) -> Option<&'static str> {
    let Operation::Read(place) = operation else { return None };
    Some(match place {
        SnapshotMarker::First => "first",
        SnapshotMarker::FirstOfTable => "first_in_data_collection",
        SnapshotMarker::Within => "true",
        SnapshotMarker::LastOfTable => "last_in_data_collection",
        SnapshotMarker::Last => "last",
        SnapshotMarker::Incremental => "incremental",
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

fn in_old_row(BadEvent { kind, reason }: BadEvent) -> BadEvent {
    BadEvent::new(kind, format!("in the old row, {reason}; or `dlq replay --set` replaces it"))
}
