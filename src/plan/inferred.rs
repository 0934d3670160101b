//! JSON with the types that Debezium infers for it.

use std::borrow::Cow;
use std::collections::HashMap;

use super::json;
use crate::codec::connect::{Kind, Notation, Nullability, Schema, ValueWriter};
use crate::config::KeepOptions;

const MAX_DEPTH: usize = 128;
/// Bounds the output and the schema's names, since a small document can inflate either: each object
/// in an array gets the fields of all, and each nested struct is named by its full path.
const MAX_BYTES: usize = 100_000_000;
/// Up to this many names are searched linearly, without a hash map.
const MAX_UNINDEXED_NAMES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InferenceError {
    /// No schema can describe the JSON.
    Untyped,
    /// The JSON exceeds a limit. The text completes "column … ".
    LimitExceeded(&'static str),
}

const TOO_LARGE: InferenceError =
    InferenceError::LimitExceeded("grows beyond 100 MB when it is expanded");
const UNREADABLE: InferenceError =
    InferenceError::LimitExceeded("has over a million values, or half a surrogate pair");

enum Node<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    String(Cow<'a, str>),
    Array(Vec<Node<'a>>),
    Object(OrderedMap<'a, Node<'a>>),
}

#[derive(PartialEq)]
enum Type<'a> {
    /// The type of a value that was only ever null.
    Bytes,
    Boolean,
    Int32,
    Int64,
    Double,
    String,
    Array(Box<Type<'a>>),
    /// `is_required` is set for the element type of an array whose objects differ in type.
    Struct {
        fields: OrderedMap<'a, Type<'a>>,
        is_required: bool,
    },
}

/// A map that keeps its entries in insertion order.
#[derive(PartialEq)]
struct OrderedMap<'a, T> {
    entries: Vec<(Cow<'a, str>, T)>,
    /// The index of each entry. Empty while there are at most `MAX_UNINDEXED_NAMES`.
    indexes: HashMap<Cow<'a, str>, usize>,
}

impl<'a, T> OrderedMap<'a, T> {
    fn new() -> Self {
        OrderedMap { entries: Vec::new(), indexes: HashMap::new() }
    }

    fn entry_index(&self, name: &str) -> Option<usize> {
        match self.indexes.is_empty() {
            true => self.entries.iter().position(|(known, _)| known == name),
            false => self.indexes.get(name).copied(),
        }
    }

    /// The name must be new.
    fn push(&mut self, name: Cow<'a, str>, value: T) {
        self.entries.push((name, value));
        if self.entries.len() > MAX_UNINDEXED_NAMES {
            let unindexed = self.entries.iter().enumerate().skip(self.indexes.len());
            self.indexes
                .extend(unindexed.map(|(entry_index, (name, _))| (name.clone(), entry_index)));
        }
    }
}

pub struct Inferred<'a> {
    node: Node<'a>,
    of_type: Type<'a>,
}

impl<'a> Inferred<'a> {
    /// Infers the type of `json`, which must be one valid value. `None` if the value implies no
    /// type and `keep_options` does not keep it.
    pub fn new(
        mut json: &'a str,
        keep_options: KeepOptions,
    ) -> Result<Option<Inferred<'a>>, InferenceError> {
        let node = Node::parse(&mut json, 0, &mut 0)?;
        match node.infer(keep_options)? {
            Some(of_type) if !node.fits(&of_type) => Err(InferenceError::Untyped),
            of_type => Ok(of_type.map(|of_type| Inferred { node, of_type })),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node, Node::Null)
    }

    pub fn is_string(&self) -> bool {
        matches!(self.node, Node::String(_))
    }

    pub fn is_nested(&self) -> bool {
        matches!(self.node, Node::Array(_) | Node::Object(_))
    }

    /// Writes the value. Arrays and objects can be written only as JSON or in a header.
    pub fn write(&self, notation: Notation, out: &mut Vec<u8>) -> Result<(), InferenceError> {
        if !self.is_null() {
            ValueWriter::new(notation, out).present(Nullability::NullFirst);
        }
        let is_in_header = notation == Notation::Header && self.is_nested();
        self.node.write(
            &self.of_type,
            if is_in_header { Notation::InHeader } else { notation },
            out,
        )
    }

    /// Returns the Connect schema. `name` is the name of the column or member.
    pub fn schema(&self, name: &str) -> Result<Schema, InferenceError> {
        self.of_type.schema(Some(name), &mut 0)
    }
}

fn deeper(depth: usize) -> Result<usize, InferenceError> {
    (depth < MAX_DEPTH)
        .then_some(depth + 1)
        .ok_or(InferenceError::LimitExceeded("nests deeper than 128 levels"))
}

impl<'a> Node<'a> {
    /// Parses the next value of valid JSON. It reads each byte once, because one pass per nesting
    /// level could exceed the walsender's timeout. `values` counts the whole document's values.
    fn parse(
        rest: &mut &'a str,
        depth: usize,
        values: &mut usize,
    ) -> Result<Node<'a>, InferenceError> {
        if *values > json::MAX_VALUES {
            return Err(UNREADABLE);
        }
        *values += 1;
        if json::take_bracket(rest, '{') {
            let (mut members, depth) = (OrderedMap::new(), deeper(depth)?);
            while !json::take_bracket(rest, '}') {
                let name = json::take_value(rest).and_then(json::string).ok_or(UNREADABLE)?;
                let value = Node::parse(rest, depth, values)?;
                match members.entry_index(&name) {
                    Some(entry_index) => members.entries[entry_index].1 = value,
                    None => members.push(name, value),
                }
            }
            return Ok(Node::Object(members));
        }
        if json::take_bracket(rest, '[') {
            let (mut elements, depth) = (Vec::new(), deeper(depth)?);
            while !json::take_bracket(rest, ']') {
                elements.push(Node::parse(rest, depth, values)?);
            }
            return Ok(Node::Array(elements));
        }
        let json = json::take_value(rest).ok_or(UNREADABLE)?;
        Ok(match json.as_bytes().first() {
            Some(b'"') => Node::String(json::string(json).ok_or(UNREADABLE)?),
            Some(b'n') => Node::Null,
            Some(b't') => Node::Boolean(true),
            Some(b'f') => Node::Boolean(false),
            _ if json.contains(['.', 'e', 'E']) => {
                Node::Double(json.parse().map_err(|_| InferenceError::Untyped)?)
            }
            _ => Node::Integer(json.parse().map_err(|_| InferenceError::Untyped)?),
        })
    }

    fn infer(&self, keep_options: KeepOptions) -> Result<Option<Type<'a>>, InferenceError> {
        Ok(Some(match self {
            Node::Null => return Ok(keep_options.nulls.then_some(Type::Bytes)),
            Node::Boolean(_) => Type::Boolean,
            Node::Integer(number) if i32::try_from(*number).is_ok() => Type::Int32,
            Node::Integer(_) => Type::Int64,
            Node::Double(_) => Type::Double,
            Node::String(_) => Type::String,
            Node::Array(elements) if elements.is_empty() => {
                return Ok(keep_options.empty_arrays.then(|| Type::Array(Box::new(Type::String))));
            }
            Node::Array(elements) => {
                Type::Array(Box::new(Node::infer_elements(elements, keep_options)?))
            }
            Node::Object(members) => {
                let mut fields = OrderedMap::new();
                for (name, value) in &members.entries {
                    if let Some(of_type) = value.infer(keep_options)? {
                        fields.push(name.clone(), of_type);
                    }
                }
                Type::Struct { fields, is_required: false }
            }
        }))
    }

    /// Infers an array's element type. Objects are merged; otherwise the first non-null decides.
    fn infer_elements(
        elements: &[Node<'a>],
        keep_options: KeepOptions,
    ) -> Result<Type<'a>, InferenceError> {
        let mut others = elements.iter().filter(|element| !matches!(element, Node::Null));
        let first = others.next().unwrap_or(&Node::Null);
        let mut merged = first.infer(keep_options)?.ok_or(InferenceError::Untyped)?;
        let mut differ = false;
        for element in others.filter(|_| matches!(first, Node::Object(_))) {
            let of_type = element.infer(keep_options)?.ok_or(InferenceError::Untyped)?;
            differ = differ || of_type != merged;
            if differ {
                merged.merge(of_type);
            }
        }
        if let Type::Struct { is_required, .. } = &mut merged {
            *is_required = differ;
        }
        Ok(merged)
    }

    fn fits(&self, of_type: &Type<'_>) -> bool {
        match (self, of_type) {
            (Node::Null, Type::Struct { is_required, .. }) => !is_required,
            (Node::Integer(number), Type::Int32) => i32::try_from(*number).is_ok(),
            (Node::Integer(number), Type::Int64) => i32::try_from(*number).is_err(),
            (Node::Null, _)
            | (Node::Boolean(_), Type::Boolean)
            | (Node::Double(_), Type::Double)
            | (Node::String(_), Type::String) => true,
            (Node::Array(elements), Type::Array(item)) => elements.iter().all(|it| it.fits(item)),
            (Node::Object(members), Type::Struct { fields, .. }) => {
                members.entries.iter().all(|(name, value)| {
                    fields
                        .entry_index(name)
                        .is_none_or(|entry_index| value.fits(&fields.entries[entry_index].1))
                })
            }
            _ => false,
        }
    }

    /// Writes the node, which must match `of_type`.
    fn write(
        &self,
        of_type: &Type<'_>,
        notation: Notation,
        out: &mut Vec<u8>,
    ) -> Result<(), InferenceError> {
        if out.len() > MAX_BYTES {
            return Err(TOO_LARGE);
        }
        match (self, of_type) {
            (Node::Boolean(value), _) => ValueWriter::new(notation, out).boolean(*value),
            (Node::Integer(value), _) => ValueWriter::new(notation, out).integer(*value),
            (Node::Double(value), _) => ValueWriter::new(notation, out).double(*value),
            (Node::String(value), _) => ValueWriter::new(notation, out).string(value),
            (Node::Array(elements), Type::Array(item)) => {
                out.push(b'[');
                for (index, element) in elements.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    element.write(item, notation, out)?;
                }
                out.push(b']');
            }
            (Node::Object(members), Type::Struct { fields, .. }) => {
                out.push(b'{');
                for (index, (name, of_type)) in fields.entries.iter().enumerate() {
                    ValueWriter::new(notation, out).member(name, index == 0);
                    let value = members
                        .entry_index(name)
                        .map(|entry_index| &members.entries[entry_index].1);
                    value.unwrap_or(&Node::Null).write(of_type, notation, out)?;
                }
                out.push(b'}');
            }
            _ => ValueWriter::new(notation, out).null(Nullability::NullFirst),
        }
        Ok(())
    }
}

impl<'a> Type<'a> {
    /// Merges `other` into this type. On a conflict this type wins, and the other's values will not
    /// match it.
    fn merge(&mut self, other: Type<'a>) {
        match (self, other) {
            (own @ Type::Bytes, other) => *own = other,
            (Type::Array(own), Type::Array(other)) => own.merge(*other),
            (Type::Struct { fields, .. }, Type::Struct { fields: others, .. }) => {
                for (name, other) in others.entries {
                    match fields.entry_index(&name) {
                        Some(entry_index) => fields.entries[entry_index].1.merge(other),
                        None => fields.push(name, other),
                    }
                }
            }
            _ => {}
        }
    }

    /// Builds the Connect schema. `name_bytes` counts the bytes of the names so far.
    fn schema(&self, path: Option<&str>, name_bytes: &mut usize) -> Result<Schema, InferenceError> {
        let kind = match self {
            Type::Bytes => Kind::Bytes,
            Type::Boolean => Kind::Boolean,
            Type::Int32 => Kind::Int32,
            Type::Int64 => Kind::Int64,
            Type::Double => Kind::Float64,
            Type::String => Kind::String,
            Type::Array(item) => {
                let path = path.filter(|_| matches!(**item, Type::Struct { .. }));
                Kind::Array(Box::new(item.schema(path, name_bytes)?))
            }
            Type::Struct { fields, is_required } => {
                let mut described = Vec::new();
                for (name, of_type) in &fields.entries {
                    let path = path.map_or_else(|| name.to_string(), |it| format!("{it}.{name}"));
                    *name_bytes += path.len();
                    if *name_bytes > MAX_BYTES {
                        return Err(TOO_LARGE);
                    }
                    described.push((name.to_string(), of_type.schema(Some(&path), name_bytes)?));
                }
                let schema = Schema::of(Kind::Struct(described.into()));
                return Ok(Schema { name: path.map(Into::into), optional: !is_required, ..schema });
            }
        };
        Ok(Schema::of(kind).optional())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(json: &str) -> Result<String, InferenceError> {
        let mut out = Vec::new();
        Inferred::new(json, KeepOptions::default())?.unwrap().write(Notation::Json, &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    /// Debezium merges these in hash set order, so no comparison with it can test the order.
    #[test]
    fn objects_in_an_array_keep_every_member_in_order_of_appearance() {
        assert_eq!(
            expanded(r#"[{"b":{"x":1}},{"a":2,"b":{"y":true}}]"#).unwrap(),
            r#"[{"b":{"x":1,"y":null},"a":null},{"b":{"x":null,"y":true},"a":2}]"#
        );
    }

    #[test]
    fn a_repeated_name_keeps_its_place_in_an_object_of_any_width() {
        for width in [2, MAX_UNINDEXED_NAMES + 1, 3 * MAX_UNINDEXED_NAMES] {
            let rest: String = (1..width).map(|at| format!(r#","m{at}":{at}"#)).collect();
            let json = format!(r#"{{"a":1{rest},"a":2}}"#);
            assert_eq!(expanded(&json).unwrap(), format!(r#"{{"a":2{rest}}}"#));
        }
    }

    #[test]
    fn whitespace_is_dropped_and_strings_are_unchanged() {
        let json =
            "{ \"]\" :\t[ \":\" ,\r\n\",}\" ] , \"\":{ } ,\"n\" : [ [-1] , [ 2 ] ],\"t\":true}";
        assert_eq!(expanded(json).unwrap(), r#"{"]":[":",",}"],"":{},"n":[[-1],[2]],"t":true}"#);
    }

    /// One pass per nesting level would take a hundred times as long.
    #[test]
    fn deep_text_is_read_about_as_fast_as_shallow() {
        let text = r"\n".repeat(1 << 18);
        let time = |depth| {
            let json = format!("{}\"{text}\"{}", "[".repeat(depth), "]".repeat(depth));
            let once = |_| {
                let start = std::time::Instant::now();
                assert!(Inferred::new(&json, KeepOptions::default()).is_ok());
                start.elapsed()
            };
            (0..5).map(once).min().unwrap()
        };
        assert!(time(MAX_DEPTH) < 15 * time(1));
    }

    #[test]
    fn depth_and_growth_are_bounded() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(expanded(&nested(MAX_DEPTH)).is_ok());
        assert!(matches!(expanded(&nested(MAX_DEPTH + 1)), Err(InferenceError::LimitExceeded(_))));
        let half = format!("[{}1]", "1,".repeat(json::MAX_VALUES / 2));
        assert_eq!(expanded(&format!("[{half},{half}]")), Err(UNREADABLE));
        let name = "n".repeat(1 << 20);
        let inner: Vec<_> = (0..100).map(|at| format!(r#""{at}":1"#)).collect();
        let json = format!(r#"{{"{name}":{{{}}}}}"#, inner.join(","));
        let inferred = Inferred::new(&json, KeepOptions::default()).unwrap().unwrap();
        assert_eq!(inferred.schema("payload").err(), Some(TOO_LARGE));
    }
}
