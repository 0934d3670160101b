//! Debezium's envelope around a change. One list of members yields both the schema and a template,
//! in which everything that is constant for a table is already encoded.

use std::time::SystemTime;

use super::row::{Gaps, Row};
use crate::config::Tables;
use crate::encode::connect::{Kind, Notation, Pen, Presence, Schema};
use crate::model::{BadEvent, Operation, Provenance, RowChange, Shape, SnapshotPlace};

const SNAPSHOT_VALUES: &str =
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";

/// A member that differs between changes. A time's argument is the nanoseconds per unit.
#[derive(Clone, Copy)]
enum Blank {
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
    Blank(Blank),
    Struct(Vec<Member<'a>>),
}

type Member<'a> = (&'static str, Schema, Content<'a>);

pub struct Envelope {
    notation: Notation,
    /// Each variable member, with the constant bytes that precede it.
    blanks: Vec<(Vec<u8>, Presence, Blank)>,
    /// The constant bytes after the last variable member.
    end: Vec<u8>,
    /// `source.snapshot` of a streamed change.
    no_snapshot: Option<&'static str>,
}

impl Envelope {
    pub fn new(
        tables: &Tables,
        shape: &Shape,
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
        let source = source(tables, shape);
        let source_schema = schema_of("io.debezium.connector.postgresql.Source", &source);
        let members = [
            ("before", row.clone().optional(), Content::Blank(Blank::Before)),
            ("after", row.optional(), Content::Blank(Blank::After)),
            ("source", source_schema.versioned(1), Content::Struct(source)),
            ("transaction", transaction.optional(), Content::Null),
            ("op", Schema::of(Kind::String), Content::Blank(Blank::Operation)),
            ("ts_ms", optional_long(), Content::Blank(Blank::Now(1_000_000))),
            ("ts_us", optional_long(), Content::Blank(Blank::Now(1_000))),
            ("ts_ns", optional_long(), Content::Blank(Blank::Now(1))),
        ];
        // Debezium leaves `source.snapshot` null. "false" is the default that a converter fills in.
        let mapping = &tables.records.mapping;
        let no_snapshot = (mapping.replace_nulls || !mapping.debezium_quirks).then_some("false");
        let mut envelope = Envelope { notation, blanks: Vec::new(), end: Vec::new(), no_snapshot };
        envelope.compile(&members);
        (envelope, schema_of(name, &members).versioned(2))
    }

    fn compile(&mut self, members: &[Member]) {
        Pen::new(self.notation, &mut self.end).open_struct();
        for (index, (name, schema, content)) in members.iter().enumerate() {
            let mut pen = Pen::new(self.notation, &mut self.end);
            pen.member(name, index == 0);
            match content {
                Content::Text(text) => pen.string(text),
                Content::Null => pen.null(schema.presence()),
                Content::Struct(members) => self.compile(members),
                Content::Blank(blank) => {
                    self.blanks.push((std::mem::take(&mut self.end), schema.presence(), *blank));
                }
            }
        }
        Pen::new(self.notation, &mut self.end).close_struct();
    }

    pub fn write(
        &self,
        row: &Row,
        optional: &[usize],
        change: &RowChange,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now_ns = i64::try_from(now.as_nanos()).unwrap_or(i64::MAX);
        let Provenance { commit_time_us, xid, lsn, .. } = change.provenance;
        let snapshot = snapshot(change.operation).or(self.no_snapshot);
        for (lead_in, presence, blank) in &self.blanks {
            out.extend_from_slice(lead_in);
            let mut pen = Pen::new(self.notation, out);
            let is_null = match blank {
                Blank::Before => change.before.is_none(),
                Blank::After => change.after.is_none(),
                Blank::Snapshot => snapshot.is_none(),
                Blank::Transaction => xid == 0,
                _ => false,
            };
            if is_null {
                pen.null(*presence);
                continue;
            }
            pen.present(*presence);
            match *blank {
                Blank::Before => {
                    let cells = change.before.unwrap_or_default();
                    row.write_with_optional(cells, Gaps::Any, optional, out)?;
                }
                Blank::After => {
                    let cells = change.after.unwrap_or_default();
                    row.write_with_optional(cells, Gaps::UnchangedValues, optional, out)?;
                }
                Blank::CommitTime(unit) => pen.integer(commit_time_us.saturating_mul(1000) / unit),
                Blank::Now(unit) => pen.integer(now_ns / unit),
                Blank::Snapshot => pen.string(snapshot.unwrap_or_default()),
                Blank::Sequence => write_sequence(&change.provenance, &mut pen),
                Blank::Transaction => pen.integer(xid.into()),
                Blank::Lsn => pen.integer(lsn.0.cast_signed()),
                Blank::Operation => pen.string(letter(change.operation)),
            }
        }
        out.extend_from_slice(&self.end);
        Ok(())
    }
}

fn source<'a>(tables: &'a Tables, shape: &'a Shape) -> Vec<Member<'a>> {
    let string = || Schema::of(Kind::String);
    let snapshot = Schema::enumeration(SNAPSHOT_VALUES.into()).optional();
    let snapshot = Schema { default: Some(b"\"false\"".into()), ..snapshot };
    vec![
        ("version", string(), Content::Text(env!("CARGO_PKG_VERSION"))),
        ("connector", string(), Content::Text("postgresql")),
        ("name", string(), Content::Text(&tables.topic_prefix)),
        ("ts_ms", Schema::of(Kind::Int64), Content::Blank(Blank::CommitTime(1_000_000))),
        ("snapshot", snapshot, Content::Blank(Blank::Snapshot)),
        ("db", string(), Content::Text(&shape.database)),
        ("sequence", string().optional(), Content::Blank(Blank::Sequence)),
        ("ts_us", optional_long(), Content::Blank(Blank::CommitTime(1_000))),
        ("ts_ns", optional_long(), Content::Blank(Blank::CommitTime(1))),
        ("schema", string(), Content::Text(&shape.table.schema)),
        ("table", string(), Content::Text(&shape.table.name)),
        ("txId", optional_long(), Content::Blank(Blank::Transaction)),
        ("lsn", optional_long(), Content::Blank(Blank::Lsn)),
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
fn write_sequence(provenance: &Provenance, pen: &mut Pen) {
    let quote = if pen.notation == Notation::Json { "\\\"" } else { "\"" };
    let (mut last, mut own) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (around, last) =
        provenance.last_commit_lsn.map_or(("", "null"), |lsn| (quote, last.format(lsn.0)));
    let parts = ["[", around, last, around, ",", quote, own.format(provenance.lsn.0), quote, "]"];
    let is_json = pen.notation == Notation::Json;
    match is_json {
        true => pen.raw(b"\""),
        false => pen.integer(parts.iter().map(|part| part.len() as i64).sum()),
    }
    for part in parts {
        pen.raw(part.as_bytes());
    }
    pen.raw(if is_json { b"\"" } else { b"" });
}

fn snapshot(operation: Operation) -> Option<&'static str> {
    let Operation::Read(place) = operation else { return None };
    Some(match place {
        SnapshotPlace::First => "first",
        SnapshotPlace::FirstOfTable => "first_in_data_collection",
        SnapshotPlace::Within => "true",
        SnapshotPlace::LastOfTable => "last_in_data_collection",
        SnapshotPlace::Last => "last",
        SnapshotPlace::Incremental => "incremental",
    })
}

fn letter(operation: Operation) -> &'static str {
    match operation {
        Operation::Create => "c",
        Operation::Update => "u",
        Operation::Delete | Operation::Tombstone => "d",
        Operation::Truncate => "t",
        Operation::Read(_) => "r",
    }
}
