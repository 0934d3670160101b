//! Turns a parsed schema into the nodes of a plan.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{
    Aliases, DecimalSchema, InnerDecimalSchema, Name, RecordSchema, UuidSchema,
};

use super::decimal::{Decimal, MAX_DIGITS};
use super::defaults;
use super::node::{Field, Node, NodeId, NodeType, PlanError, Positions, Record, Scalar, Union};
use crate::codec::payload::Kind;
use crate::codec::payload::MemberOpening;
use crate::codec::payload::time::Temporal;
use crate::codec::payload::time::Unit::{Micros, Millis, Nanos};
use crate::codec::schema::is_identifier;

pub(super) fn compile(root: &Schema, named: &[Schema]) -> Result<Vec<Node>, PlanError> {
    let mut compiler = Compiler::default();
    for schema in std::iter::once(root).chain(named) {
        compiler.define(schema);
    }
    compiler.id_of(root)?;
    // A queue and not recursion, since a chain of references may be of any length.
    let mut nodes = Vec::new();
    while let Some(&schema) = compiler.schemas.get(nodes.len()) {
        nodes.push(compiler.node(schema)?);
    }
    for id in 0..nodes.len() {
        complete_union(&mut nodes, id);
    }
    defaults::fill_in(&mut nodes, &compiler.schemas)?;
    Ok(nodes)
}

#[derive(Default)]
struct Compiler<'s> {
    definitions: HashMap<&'s Name, &'s Schema>,
    aliases: HashMap<Name, &'s Schema>,
    ids: HashMap<&'s Name, NodeId>,
    /// The schema of each node, including those still to be built.
    schemas: Vec<&'s Schema>,
}

impl<'s> Compiler<'s> {
    fn define(&mut self, schema: &'s Schema) {
        if let Some((name, aliases)) = declared_names(schema) {
            self.definitions.entry(name).or_insert(schema);
            for alias in aliases.iter().flatten() {
                let alias = alias.fully_qualified_name(name.namespace()).into_owned();
                self.aliases.entry(alias).or_insert(schema);
            }
        }
        match schema {
            Schema::Array(array) => self.define(&array.items),
            Schema::Map(map) => self.define(&map.types),
            Schema::Union(union) => union.variants().iter().for_each(|it| self.define(it)),
            Schema::Record(record) => record.fields.iter().for_each(|it| self.define(&it.schema)),
            _ => {}
        }
    }

    fn id_of(&mut self, mut schema: &'s Schema) -> Result<NodeId, PlanError> {
        if let Schema::Ref { name } = schema {
            let definition = self.definitions.get(name).or(self.aliases.get(name));
            schema = definition.ok_or_else(|| PlanError::UndefinedType(name.to_string()))?;
        }
        let next = self.schemas.len();
        let id = match declared_names(schema) {
            Some((name, _)) => *self.ids.entry(name).or_insert(next),
            None => next,
        };
        if id == next {
            self.schemas.push(schema);
        }
        Ok(id)
    }

    fn node(&mut self, schema: &'s Schema) -> Result<Node, PlanError> {
        let node = |label: &str, node_type| Node { label: label.to_owned(), node_type };
        let scalar = |label: &str, scalar| node(label, NodeType::Scalar(scalar));
        let temporal = |label, temporal| scalar(label, Scalar::Temporal(temporal));
        Ok(match schema {
            Schema::Null => scalar("null", Scalar::Null),
            Schema::Boolean => scalar("boolean", Scalar::Boolean),
            Schema::Int => scalar("int", Scalar::Int),
            Schema::Long => scalar("long", Scalar::Long),
            Schema::Float => scalar("float", Scalar::Float),
            Schema::Double => scalar("double", Scalar::Double),
            Schema::String => scalar("string", Scalar::String),
            Schema::Bytes => scalar("bytes", Scalar::Binary { size: None }),
            Schema::Fixed(fixed) => {
                let size = Some(fixed.size);
                scalar(&format!("fixed({})", fixed.size), Scalar::Binary { size })
            }
            Schema::Enum(it) => {
                let (symbols, positions) = (it.symbols.clone(), positions(it.symbols.iter()));
                scalar(&format!("enum {}", it.name), Scalar::Enum { symbols, positions })
            }
            Schema::Decimal(decimal) => decimal_node(decimal)?,
            Schema::BigDecimal => scalar("big-decimal", Scalar::BigDecimal),
            Schema::Uuid(UuidSchema::String) => scalar("uuid", Scalar::TextUuid),
            Schema::Uuid(UuidSchema::Bytes) => scalar("uuid", Scalar::BinaryUuid { size: None }),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => {
                scalar("uuid", Scalar::BinaryUuid { size: Some(fixed.size) })
            }
            Schema::Date => temporal("date", Temporal::Date),
            Schema::TimeMillis => temporal("time-millis", Temporal::Time(Millis)),
            Schema::TimeMicros => temporal("time-micros", Temporal::Time(Micros)),
            Schema::TimestampMillis => temporal("timestamp-millis", Temporal::Instant(Millis)),
            Schema::TimestampMicros => temporal("timestamp-micros", Temporal::Instant(Micros)),
            Schema::TimestampNanos => temporal("timestamp-nanos", Temporal::Instant(Nanos)),
            Schema::LocalTimestampMillis => {
                temporal("local-timestamp-millis", Temporal::Local(Millis))
            }
            Schema::LocalTimestampMicros => {
                temporal("local-timestamp-micros", Temporal::Local(Micros))
            }
            Schema::LocalTimestampNanos => {
                temporal("local-timestamp-nanos", Temporal::Local(Nanos))
            }
            Schema::Duration(_) => scalar("duration", Scalar::Duration),
            Schema::Array(array) => node("array", NodeType::Array(self.id_of(&array.items)?)),
            Schema::Map(map) => node("map", NodeType::Map(self.id_of(&map.types)?)),
            Schema::Record(record) => {
                node(&format!("record {}", record.name), NodeType::Record(self.record(record)?))
            }
            Schema::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.id_of(branch));
                let branches = branches.collect::<Result<_, _>>()?;
                let candidates = Default::default();
                node("an empty union", NodeType::Union(Union { branches, candidates }))
            }
            Schema::Ref { name } => return Err(PlanError::UndefinedType(name.to_string())),
        })
    }

    fn record(&mut self, record: &'s RecordSchema) -> Result<Record, PlanError> {
        let mut fields = Vec::new();
        for field in &record.fields {
            let node = self.id_of(&field.schema)?;
            let (name, opening) = (field.name.clone(), MemberOpening::new(&field.name));
            fields.push(Field { name, opening, node, default: None });
        }
        let mut positions = positions(record.fields.iter().map(|field| &field.name));
        // An alias that could be a name is an old name, and only for readers. Any other alias is
        // the only way to carry a member such as `zip-code`.
        for (position, field) in record.fields.iter().enumerate() {
            for alias in field.aliases.iter().filter(|alias| !is_identifier(alias)) {
                positions.entry(alias.as_str().into()).or_insert(position);
            }
        }
        Ok(Record { fields, positions })
    }
}

fn declared_names(schema: &Schema) -> Option<(&Name, &Aliases)> {
    match schema {
        Schema::Record(record) => Some((&record.name, &record.aliases)),
        Schema::Enum(it) => Some((&it.name, &it.aliases)),
        Schema::Fixed(fixed)
        | Schema::Duration(fixed)
        | Schema::Uuid(UuidSchema::Fixed(fixed))
        | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => {
            Some((&fixed.name, &fixed.aliases))
        }
        _ => None,
    }
}

fn positions<'a>(names: impl Iterator<Item = &'a String>) -> Positions {
    names.map(|name| name.as_str().into()).zip(0..).collect()
}

fn decimal_node(schema: &DecimalSchema) -> Result<Node, PlanError> {
    let (precision, scale) = (schema.precision.get(), schema.scale);
    let label = format!("decimal({precision},{scale})");
    let size = match &schema.inner {
        InnerDecimalSchema::Bytes => None,
        InnerDecimalSchema::Fixed(fixed) => Some(fixed.size),
    };
    if scale.max(size.unwrap_or(0)) > MAX_DIGITS {
        return Err(PlanError::DecimalTooWide(label));
    }
    let node_type = NodeType::Scalar(Scalar::Decimal(Decimal { precision, scale, size }));
    Ok(Node { label, node_type })
}

/// Sets a union's label and candidates. They depend on its branches, which may be built after it.
fn complete_union(nodes: &mut [Node], id: NodeId) {
    let NodeType::Union(Union { branches, .. }) = &nodes[id].node_type else {
        return;
    };
    if branches.is_empty() {
        return;
    }
    let candidates = Kind::ALL.map(|kind| {
        let takes = |&position: &usize| nodes[branches[position]].node_type.takes(kind);
        (0..branches.len()).filter(takes).collect()
    });
    let labels: Vec<_> = branches.iter().map(|&id| nodes[id].label.as_str()).collect();
    nodes[id] = Node {
        label: labels.join(" or "),
        node_type: NodeType::Union(Union { branches: branches.clone(), candidates }),
    };
}
