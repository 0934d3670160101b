//! Encodes JSON text as Avro in one pass, guided by the plan.
//!
//! A record's fields are written in input order, and put in schema order when the record ends.

use std::ops::Range;

use super::mismatch::{EncodeError, explain};
use super::node::{Node, NodeId, NodeType, ROOT, Record, Scalar, Union};
use super::scalar;
use super::wire::{Prefix, write_bytes, write_long};
use crate::codec::payload::number::Fit;
use crate::codec::payload::{
    Kind, Options, Reader, SchemaMismatch, Scratch, Step, UNKNOWN_FIELD, check_json, utf8_reader,
};

/// Defaults and wide decimals let a datum outgrow its text. It may be this large, plus
/// `MAX_GROWTH` times the text.
const DATUM_ALLOWANCE_BYTES: usize = 16 << 20;
const MAX_GROWTH: usize = 8;

pub(super) fn encode(
    nodes: &[Node],
    json: &[u8],
    options: &Options,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<(), SchemaMismatch> {
    let start = out.len();
    let mut encoder = Encoder {
        nodes,
        options,
        reader: utf8_reader(json)?,
        max_end: (start + DATUM_ALLOWANCE_BYTES)
            .saturating_add(json.len().saturating_mul(MAX_GROWTH)),
        scratch,
        out,
        fit: Fit::Exact,
        is_trying_branches: false,
    };
    let outcome = encoder.value(ROOT).and_then(|()| Ok(encoder.reader.finish()?));
    let reader = encoder.reader;
    let largest = json.len().max(out.len() - start);
    let outcome = outcome.map_err(|error| {
        out.truncate(start);
        // The encoder stopped early. A syntax error later in the text takes precedence.
        let json_error = check_json(json).err();
        json_error.unwrap_or_else(|| explain(error, &scratch.path, nodes, &reader))
    });
    scratch.reset(largest);
    outcome
}

struct Encoder<'a, 'json> {
    nodes: &'a [Node],
    options: &'a Options,
    max_end: usize,
    reader: Reader<'json>,
    scratch: &'a mut Scratch,
    out: &'a mut Vec<u8>,
    /// Whether anything was lost in the branch that the innermost union is trying.
    fit: Fit,
    /// Whether a union around this value is trying its branches.
    is_trying_branches: bool,
}

impl Encoder<'_, '_> {
    fn value(&mut self, id: NodeId) -> Result<(), EncodeError> {
        let kind = self.reader.kind()?;
        match (&self.nodes[id].node_type, kind) {
            (NodeType::Scalar(scalar), _) => return self.scalar(id, scalar, kind),
            (NodeType::Union(union), _) => return self.union(id, union, kind),
            (&NodeType::Array(item), Kind::Array) => self.array(item)?,
            (&NodeType::Map(item), Kind::Object) => {
                let base = self.scratch.keys.len();
                let outcome = self.map(id, item, base);
                self.scratch.keys.truncate(base);
                outcome?;
            }
            (NodeType::Record(record), Kind::Object) => self.record(id, record)?,
            _ => return Err(mismatch(id, kind.described())),
        }
        self.check_size()
    }

    /// Like `value`, without a call for the commonest scalars.
    #[inline(always)]
    fn inner_value(&mut self, id: NodeId) -> Result<(), EncodeError> {
        match self.nodes[id].node_type {
            NodeType::Scalar(Scalar::Long) if let Some(value) = self.reader.short_integer(18) => {
                write_long(value, self.out)
            }
            NodeType::Scalar(Scalar::Int) if let Some(value) = self.reader.short_integer(9) => {
                write_long(value, self.out)
            }
            NodeType::Scalar(Scalar::String) if let Some(text) = self.reader.plain_string() => {
                write_bytes(text, self.out)
            }
            _ => return self.value(id),
        }
        Ok(())
    }

    fn check_size(&self) -> Result<(), EncodeError> {
        if self.out.len() > self.max_end { Err(EncodeError::TooLarge) } else { Ok(()) }
    }

    #[cold]
    fn at(&mut self, step: Step, error: EncodeError) -> EncodeError {
        self.scratch.path.push(step);
        error
    }

    #[inline]
    fn scalar(&mut self, id: NodeId, scalar: &Scalar, kind: Kind) -> Result<(), EncodeError> {
        let written = match (kind, scalar) {
            (Kind::String, _) => {
                let text = self.reader.string(&mut self.scratch.text)?;
                let zone = self.options.assume_timezone.as_ref();
                scalar::write_string(scalar, text, zone, &mut self.scratch.bytes, self.out)
            }
            (Kind::Number, _) => scalar::write_number(
                scalar,
                self.reader.number()?,
                self.is_trying_branches,
                self.out,
            ),
            (Kind::Null, Scalar::Null) => return Ok(self.reader.null()?),
            (Kind::Boolean, Scalar::Boolean) => {
                self.out.push(self.reader.boolean()?.into());
                return Ok(());
            }
            _ => Err(kind.described()),
        };
        if written.map_err(|found| mismatch(id, found))? == Fit::Lossy {
            self.fit = Fit::Lossy;
        }
        Ok(())
    }

    fn array(&mut self, item: NodeId) -> Result<(), EncodeError> {
        let prefix = Prefix::reserve(self.out);
        let mut count = 0;
        let mut more = self.reader.enter(b']')?;
        while more {
            self.inner_value(item).map_err(|error| self.at(Step::Item(count), error))?;
            self.check_size()?;
            count += 1;
            more = self.reader.advance(b']')?;
        }
        prefix.end_block(count, self.out);
        Ok(())
    }

    fn map(&mut self, id: NodeId, item: NodeId, base: usize) -> Result<(), EncodeError> {
        let prefix = Prefix::reserve(self.out);
        let mut more = self.reader.enter(b'}')?;
        while more {
            let key = self.reader.name(&mut self.scratch.text)?;
            write_bytes(key.as_bytes(), self.out);
            let span = self.out.len() - key.len()..self.out.len();
            self.scratch.keys.push(span);
            self.value(item).map_err(|error| self.at(Step::MapValue, error))?;
            self.check_size()?;
            more = self.reader.advance(b'}')?;
        }
        let keys = &mut self.scratch.keys[base..];
        // Sorts by length first, as jsonb does, so that keys from jsonb are already sorted.
        let key = |span: &Range<usize>| (span.len(), &self.out[span.clone()]);
        keys.sort_unstable_by_key(key);
        if keys.windows(2).any(|pair| key(&pair[0]) == key(&pair[1])) {
            return Err(mismatch(id, "an object with a repeated key"));
        }
        prefix.end_block(keys.len(), self.out);
        Ok(())
    }

    fn record(&mut self, id: NodeId, record: &Record) -> Result<(), EncodeError> {
        let (mut placed, mut more) = (0, self.reader.enter(b'}')?);
        while more
            && let Some(field) = record.fields.get(placed)
            && self.reader.eat_opening(&field.opening)
        {
            let step = Step::Field { record: id, position: placed };
            self.inner_value(field.node).map_err(|error| self.at(step, error))?;
            (placed, more) = (placed + 1, self.reader.advance(b'}')?);
        }
        if !more && placed == record.fields.len() {
            return Ok(());
        }
        let base = self.scratch.fields.len();
        self.scratch.fields.resize(base + placed, Some(0..0));
        self.scratch.fields.resize(base + record.fields.len(), None);
        let outcome = self.other_members(id, record, base, placed, more);
        self.scratch.fields.truncate(base);
        outcome
    }

    /// Ends a record. The fields before `placed` came first and in order, and stay where they are.
    fn other_members(
        &mut self,
        id: NodeId,
        record: &Record,
        base: usize,
        mut placed: usize,
        mut more: bool,
    ) -> Result<(), EncodeError> {
        let (mut placed_end, mut in_order) = (self.out.len(), true);
        while more {
            let name_offset = self.reader.offset();
            let position = match record.fields.get(placed).filter(|_| in_order) {
                Some(next) if self.reader.eat_name(&next.name)? => Some(placed),
                _ => record.positions.get(self.reader.name(&mut self.scratch.text)?).copied(),
            };
            if let Some(position) = position {
                let step = Step::Field { record: id, position };
                let node = record.fields[position].node;
                if self.scratch.fields[base + position].is_some() {
                    return Err(self.at(step, mismatch(node, "a repeated member")));
                }
                let start = self.out.len();
                self.inner_value(node).map_err(|error| self.at(step, error))?;
                self.scratch.fields[base + position] = Some(start..self.out.len());
                in_order &= position == placed;
                if in_order {
                    (placed, placed_end) = (placed + 1, self.out.len());
                }
            } else if self.options.ignore_unknown_fields {
                self.reader.skip()?;
                self.fit = Fit::Lossy;
            } else {
                let error = mismatch(id, UNKNOWN_FIELD);
                return Err(self.at(Step::UnknownMember { name_offset }, error));
            }
            more = self.reader.advance(b'}')?;
        }
        if placed == record.fields.len() {
            return Ok(());
        }
        self.arrange(id, record, base, placed, placed_end)
    }

    /// Rewrites the output from `start` with the fields from `first` on, in the schema's order.
    fn arrange(
        &mut self,
        id: NodeId,
        record: &Record,
        base: usize,
        first: usize,
        start: usize,
    ) -> Result<(), EncodeError> {
        let Scratch { bytes, fields, .. } = &mut *self.scratch;
        bytes.clear();
        bytes.extend_from_slice(&self.out[start..]);
        self.out.truncate(start);
        for (position, field) in record.fields.iter().enumerate().skip(first) {
            let encoded = match (&fields[base + position], &field.default) {
                (Some(span), _) => &bytes[span.start - start..span.end - start],
                (None, Some(default)) => default,
                (None, None) => {
                    let error =
                        mismatch(field.node, "no such member, and the field has no default");
                    return Err(self.at(Step::Field { record: id, position }, error));
                }
            };
            self.out.extend_from_slice(encoded);
        }
        Ok(())
    }

    /// Chooses a union's branch: the first that encodes the value without loss, or else the first that
    /// accepts it.
    ///
    /// Branches are tried by encoding with them. Nested unions would make that exponential, so the
    /// choice for an object is cached while an outer union may read the object again. Each branch in
    /// the schema is then tried at most once on each object.
    fn union(&mut self, id: NodeId, union: &Union, kind: Kind) -> Result<(), EncodeError> {
        match union.candidates[kind as usize][..] {
            [] => Err(mismatch(id, kind.described())),
            [only] => self.branch(union, only),
            _ => self.choose_branch(id, union, kind).map_err(|error| match error {
                EncodeError::Mismatch { found, .. } if kind != Kind::Object => mismatch(id, found),
                EncodeError::Mismatch { .. } => {
                    self.scratch.path.push(Step::ClosestBranch);
                    error
                }
                _ => error,
            }),
        }
    }

    #[inline]
    fn branch(&mut self, union: &Union, position: usize) -> Result<(), EncodeError> {
        write_long(position as i64, self.out);
        self.value(union.branches[position])
    }

    fn choose_branch(&mut self, id: NodeId, union: &Union, kind: Kind) -> Result<(), EncodeError> {
        let place = (id, self.reader.offset());
        if let Some(&position) = self.scratch.choices.get(&place) {
            return self.branch(union, position);
        }
        let (outer_fit, outer_is_trying) = (self.fit, self.is_trying_branches);
        self.is_trying_branches = true;
        let best = self.try_branches(union, &union.candidates[kind as usize]);
        (self.fit, self.is_trying_branches) = (outer_fit, outer_is_trying);
        let (position, written) = best?;
        if outer_is_trying && kind == Kind::Object {
            self.scratch.choices.insert(place, position);
        }
        if written { Ok(()) } else { self.branch(union, position) }
    }

    /// Returns the best branch, and whether it is already written. Only a lossless branch is.
    fn try_branches(
        &mut self,
        union: &Union,
        candidates: &[usize],
    ) -> Result<(usize, bool), EncodeError> {
        let (reader, start) = (self.reader, self.out.len());
        let mut first_lossy = None;
        let (mut closest, mut furthest) = (candidates[0], 0);
        for &position in candidates {
            self.fit = Fit::Exact;
            match self.branch(union, position) {
                Ok(()) if self.fit == Fit::Exact => return Ok((position, true)),
                Ok(()) => first_lossy = first_lossy.or(Some(position)),
                Err(EncodeError::Mismatch { .. }) => {
                    if self.reader.offset() > furthest {
                        (closest, furthest) = (position, self.reader.offset());
                    }
                    self.scratch.path.clear();
                }
                Err(error) => return Err(error),
            }
            self.reader = reader;
            self.out.truncate(start);
        }
        Ok((first_lossy.unwrap_or(closest), false))
    }
}

fn mismatch(expected: NodeId, found: &'static str) -> EncodeError {
    EncodeError::Mismatch { expected, found }
}
