//! Debezium's envelope around a change. One list of members yields both the schema and a template,
//! in which everything that is constant for a table is already encoded.

use super::metadata::{Described, Describer, Occasion, Scalar, Value, Variable, write_sequence};
use super::row::{AllowedMissing, Row};
use crate::codec::connect::{Notation, Nullability, Schema, ValueWriter};
use crate::config::Release;
use crate::model::BadEvent;

/// A member that differs between changes.
enum Slot {
    Before,
    After,
    Transaction(Vec<Described>),
    Variable(Variable),
}

enum Content {
    Value(Value),
    Struct(Vec<Member>),
    Slot(Slot),
}

pub struct Member {
    pub name: String,
    schema: Schema,
    content: Content,
}

impl From<Described> for Member {
    fn from((name, schema, value): Described) -> Member {
        Member { name, schema, content: Content::Value(value) }
    }
}

/// The members of the release's envelope around a `row`.
pub fn members(describer: &Describer<'_>, row: &Schema) -> Vec<Member> {
    let release = describer.release();
    let member = |name: &str, schema, content| Member { name: name.into(), schema, content };
    let source = Vec::from_iter(describer.source(true).into_iter().map(Member::from));
    let source_schema = schema_of("io.debezium.connector.postgresql.Source", &source);
    let source_schema =
        Schema { version: (release >= Release(3, 1)).then_some(1), ..source_schema };
    let fields = describer.transaction();
    let block =
        Schema::structure("event.block", fields.iter().map(|(name, it, _)| (name, it.clone())))
            .optional();
    let block =
        if release >= Release(2, 0) { block.versioned(1) } else { Schema { name: None, ..block } };
    let content = match describer.shape.tables.transaction_topic {
        Some(_) => Content::Slot(Slot::Transaction(fields)),
        None => Content::Value(Value::Null),
    };
    let mut members = vec![
        member("before", row.clone().optional(), Content::Slot(Slot::Before)),
        member("after", row.clone().optional(), Content::Slot(Slot::After)),
        member("source", source_schema, Content::Struct(source)),
    ];
    members.extend(describer.top().into_iter().map(Member::from));
    members.insert(
        if release >= Release(2, 7) { 3 } else { members.len() },
        member("transaction", block, content),
    );
    members
}

pub struct Envelope {
    notation: Notation,
    /// Each member that differs between changes, with the constant bytes that precede it.
    slots: Vec<(Vec<u8>, Nullability, Slot)>,
    /// The constant bytes after the last of those.
    end: Vec<u8>,
}

impl Envelope {
    pub fn new(
        notation: Notation,
        name: &str,
        members: Vec<Member>,
        release: Release,
    ) -> (Envelope, Schema) {
        let versions = [(Release(2, 6), 2), (Release(2, 0), 1)];
        let version =
            versions.into_iter().find(|(since, _)| release >= *since).map(|(_, version)| version);
        let schema = Schema { version, ..schema_of(name, &members) };
        let mut envelope = Envelope { notation, slots: Vec::new(), end: Vec::new() };
        envelope.compile(members);
        envelope.slots.shrink_to_fit();
        (envelope, schema)
    }

    fn compile(&mut self, members: Vec<Member>) {
        ValueWriter::new(self.notation, &mut self.end).open_struct();
        for (index, Member { name, schema, content }) in members.into_iter().enumerate() {
            let (mut writer, nullability) =
                (ValueWriter::new(self.notation, &mut self.end), schema.nullability());
            writer.member(&name, index == 0);
            let slot = match content {
                Content::Value(Value::Variable(variable)) => Slot::Variable(variable),
                Content::Slot(slot) => slot,
                Content::Value(Value::Text(text)) => {
                    write_scalar(Scalar::Text(text.into()), nullability, &mut writer);
                    continue;
                }
                Content::Value(Value::Null) => {
                    writer.null(nullability);
                    continue;
                }
                Content::Struct(members) => {
                    self.compile(members);
                    continue;
                }
            };
            self.slots.push((std::mem::take(&mut self.end), nullability, slot));
        }
        ValueWriter::new(self.notation, &mut self.end).close_struct();
    }

    pub fn write(
        &self,
        row: &Row,
        optional: &[usize],
        occasion: &Occasion<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadEvent> {
        let change = occasion.change;
        for (prefix, nullability, slot) in &self.slots {
            out.extend_from_slice(prefix);
            let mut writer = ValueWriter::new(self.notation, out);
            match (slot, change.before, change.after) {
                (Slot::Before, Some(cells), _) => {
                    writer.present(*nullability);
                    row.write_value(cells, AllowedMissing::Any, optional, None, out)
                        .map_err(in_old_row)?;
                }
                (Slot::After, _, Some(cells)) => {
                    writer.present(*nullability);
                    row.write_value(cells, AllowedMissing::UnchangedValues, optional, None, out)?;
                }
                (Slot::Transaction(fields), ..) if change.source_info.transaction.is_some() => {
                    writer.present(*nullability);
                    writer.open_struct();
                    for (index, (name, _, value)) in fields.iter().enumerate() {
                        writer.member(name, index == 0);
                        write_scalar(value.at(occasion), Nullability::Required, &mut writer);
                    }
                    writer.close_struct();
                }
                // Written in place, which saves an allocation for each change.
                (Slot::Variable(Variable::Sequence), ..) => {
                    writer.present(*nullability);
                    write_sequence(&change.source_info, &mut writer);
                }
                (Slot::Variable(variable), ..) => {
                    write_scalar(variable.at(occasion), *nullability, &mut writer)
                }
                _ => writer.null(*nullability),
            }
        }
        out.extend_from_slice(&self.end);
        Ok(())
    }
}

fn write_scalar(scalar: Scalar<'_>, nullability: Nullability, writer: &mut ValueWriter) {
    match scalar {
        Scalar::Null => writer.null(nullability),
        Scalar::Integer(number) => {
            writer.present(nullability);
            writer.integer(number);
        }
        Scalar::Text(text) => {
            writer.present(nullability);
            writer.string(&text);
        }
    }
}

fn schema_of(name: &str, members: &[Member]) -> Schema {
    Schema::structure(name, members.iter().map(|it| (&it.name, it.schema.clone())))
}

pub fn in_old_row(BadEvent { kind, reason }: BadEvent) -> BadEvent {
    BadEvent::new(kind, format!("in the old row, {reason}; or `dlq replay --set` replaces it"))
}
