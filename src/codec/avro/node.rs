//! The nodes of a plan, one per type. They are linked by index, so that types can be recursive.

use std::collections::HashMap;

use super::decimal::{Decimal, MAX_DIGITS};
use crate::codec::payload::time::Temporal;
use crate::codec::payload::{Kind, MemberOpening};

pub(super) type NodeId = usize;

pub(super) const ROOT: NodeId = 0;

/// The position of each field or symbol. Payloads only look names up, so a quick hash is safe.
pub(super) type Positions = HashMap<Box<str>, usize, foldhash::fast::RandomState>;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("type {0} is used but not defined; add the schema that defines it")]
    UndefinedType(String),
    #[error("the default of {field} is invalid: {reason}; correct or remove it")]
    InvalidDefault { field: String, reason: String },
    #[error("{0} is too wide; give it a scale and a size of at most {MAX_DIGITS}")]
    DecimalTooWide(String),
}

#[derive(Debug)]
pub(super) struct Node {
    /// The type's name in error messages.
    pub label: String,
    pub node_type: NodeType,
}

#[derive(Debug)]
pub(super) enum NodeType {
    Scalar(Scalar),
    Array(NodeId),
    Map(NodeId),
    Record(Record),
    Union(Union),
}

/// A `size` is that of the underlying `fixed`; without one the type is stored as `bytes`.
#[derive(Debug)]
pub(super) enum Scalar {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Binary { size: Option<usize> },
    Enum { symbols: Vec<String>, positions: Positions },
    Decimal(Decimal),
    BigDecimal,
    TextUuid,
    BinaryUuid { size: Option<usize> },
    Temporal(Temporal),
    Duration,
}

#[derive(Debug)]
pub(super) struct Record {
    pub fields: Vec<Field>,
    pub positions: Positions,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub opening: MemberOpening,
    pub node: NodeId,
    /// The field's default, already encoded as Avro.
    pub default: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(super) struct Union {
    pub branches: Vec<NodeId>,
    /// For each kind of JSON value, the positions of the branches that take that kind.
    pub candidates: [Vec<usize>; Kind::ALL.len()],
}

impl NodeType {
    /// Whether the type accepts some JSON value of this kind. Called only for a union's branches,
    /// which are never unions.
    pub fn takes(&self, kind: Kind) -> bool {
        match self {
            NodeType::Array(_) => kind == Kind::Array,
            NodeType::Map(_) | NodeType::Record(_) => kind == Kind::Object,
            NodeType::Union(_) => false,
            NodeType::Scalar(scalar) => match scalar {
                Scalar::Null => kind == Kind::Null,
                Scalar::Boolean => kind == Kind::Boolean,
                Scalar::Int | Scalar::Long | Scalar::Float | Scalar::Double => kind == Kind::Number,
                Scalar::Decimal(_) | Scalar::BigDecimal | Scalar::Temporal(_) => {
                    matches!(kind, Kind::Number | Kind::String)
                }
                Scalar::String
                | Scalar::Binary { .. }
                | Scalar::Enum { .. }
                | Scalar::TextUuid
                | Scalar::BinaryUuid { .. }
                | Scalar::Duration => kind == Kind::String,
            },
        }
    }
}
