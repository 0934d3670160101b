//! Encodes JSON text as a Protobuf message in one pass. Fields are written in the payload's order.

use std::ops::Range;

use super::refusal::Refusal;
use super::scalar::Scalar;
use super::types::{Enum, Field, FieldType, Form, Label, Message, Types};
use super::well_known::{
    parse_duration, parse_timestamp, write_field_mask, write_seconds_and_nanos,
};
use super::wire::{Length, WireType, write_delimited, write_tag, write_varint};
use crate::codec::payload::number::{survives_as_double, whole};
use crate::codec::payload::{
    Kind, Options, Reader, SchemaMismatch, Scratch, UNKNOWN_FIELD, check_json, utf8_reader,
};

/// Google's parsers refuse a message that nests deeper. A map's entry counts as a level.
const MAX_MESSAGE_DEPTH: usize = 100;
const TYPE_MEMBER: &str = "@type";

type Outcome = Result<(), Refusal>;

/// Appends the fields of `types.messages[root]`. On error, `out` has a part of them.
pub fn encode(
    types: &Types,
    root: usize,
    json: &[u8],
    options: &Options,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) -> Result<(), SchemaMismatch> {
    let mut encoder =
        Encoder { types, options, reader: utf8_reader(json)?, scratch, out, depth: 0 };
    let outcome = encoder.message(root).and_then(|()| Ok(encoder.reader.finish()?));
    scratch.reset(json.len());
    // The encoder stopped early. A syntax error later in the text takes precedence.
    outcome.map_err(|refusal| check_json(json).err().unwrap_or_else(|| refusal.into_mismatch()))
}

struct Encoder<'a, 'json> {
    types: &'a Types,
    options: &'a Options,
    reader: Reader<'json>,
    scratch: &'a mut Scratch,
    out: &'a mut Vec<u8>,
    depth: usize,
}

impl<'json> Encoder<'_, 'json> {
    #[cold]
    fn refuse(&self, expected: FieldType, found: &str) -> Refusal {
        Refusal::new(&self.types.name_of(expected), found)
    }

    /// Calls `write` one level deeper.
    #[inline]
    fn nested(&mut self, write: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if self.depth == MAX_MESSAGE_DEPTH {
            return Err(Refusal::new("at most 100 levels of messages", "more"));
        }
        self.depth += 1;
        write(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn message(&mut self, id: usize) -> Outcome {
        let (message, kind) = (&self.types.messages[id], self.reader.kind()?);
        let written = match (message.form, kind) {
            (Form::Object, Kind::Object) => return self.object(id, false),
            (Form::Any, Kind::Object) => return self.any(id),
            (Form::OnlyField, _) => return self.field(&message.fields[0]),
            (Form::Value, _) => return self.any_json(message, kind),
            (Form::Timestamp | Form::Duration | Form::FieldMask, Kind::String) => {
                let text = self.reader.string(&mut self.scratch.text)?;
                let mut write = |parts| write_seconds_and_nanos(parts, self.out);
                match message.form {
                    Form::Timestamp => {
                        parse_timestamp(text, self.options.assume_timezone.as_ref()).map(&mut write)
                    }
                    Form::Duration => parse_duration(text).map(&mut write),
                    _ => write_field_mask(text, self.out),
                }
            }
            _ => Err(kind.described()),
        };
        written.map_err(|found| self.refuse(FieldType::Message(id), found))
    }

    /// If `is_in_any`, the object also has the member that names its type.
    fn object(&mut self, id: usize, is_in_any: bool) -> Outcome {
        let (message, base) = (&self.types.messages[id], self.scratch.fields.len());
        // A slot for each field, and then one for each oneof.
        self.scratch.fields.resize(base + message.fields.len() + message.oneof_count, None);
        let mut more = self.reader.enter(b'}')?;
        while more {
            let at_name = self.reader;
            let name = self.reader.name(&mut self.scratch.text)?;
            let outcome = match message.positions.get(name) {
                _ if is_in_any && name == TYPE_MEMBER => Ok(self.reader.skip()?),
                Some(&position) => self.member(message, position, base),
                None if self.options.ignore_unknown_fields => Ok(self.reader.skip()?),
                None => Err(self.refuse(FieldType::Message(id), UNKNOWN_FIELD)),
            };
            outcome.map_err(|refusal| refusal.in_member(at_name))?;
            more = self.reader.advance(b'}')?;
        }
        let is_unset = |position: &&usize| {
            self.scratch.fields[base + **position].as_ref().is_none_or(Range::is_empty)
        };
        if let Some(&position) = message.required.iter().find(is_unset) {
            let Field { field_type, json_name, .. } = &message.fields[position];
            return Err(self
                .refuse(*field_type, "no value, and the field is required")
                .in_field(json_name));
        }
        self.scratch.fields.truncate(base);
        Ok(())
    }

    #[inline]
    fn member(&mut self, message: &Message, position: usize, base: usize) -> Outcome {
        let (field, start) = (&message.fields[position], self.out.len());
        if self.scratch.fields[base + position].is_some() {
            return Err(self.refuse(field.field_type, "a repeated member"));
        }
        if self.reader.kind()? == Kind::Null
            && !(matches!(field.label, Label::Implicit | Label::Explicit)
                && self.types.takes_null(field.field_type))
        {
            self.reader.null()?;
        } else {
            let oneof = field.oneof.map(|oneof| base + message.fields.len() + oneof);
            if oneof.is_some_and(|slot| self.scratch.fields[slot].replace(0..0).is_some()) {
                return Err(Refusal::new("one field of a oneof", "a second"));
            }
            self.field(field)?;
        }
        self.scratch.fields[base + position] = Some(start..self.out.len());
        Ok(())
    }

    #[inline]
    fn field(&mut self, field: &Field) -> Outcome {
        let start = self.out.len();
        match (field.label, self.reader.kind()?) {
            (Label::Implicit | Label::Explicit, _) => {
                let value_start = self.tagged(field.number, field.field_type)?;
                // Only a type's zero is all zero bytes.
                if field.label == Label::Implicit
                    && self.out[value_start..].iter().all(|it| *it == 0)
                {
                    self.out.truncate(start);
                }
                Ok(())
            }
            (Label::Repeated | Label::Packed, Kind::Array) => self.list(field),
            (Label::Repeated | Label::Packed, kind) => {
                Err(Refusal::new("an array", kind.described()))
            }
            (Label::Map { key }, Kind::Object) => self.map(field, key),
            (Label::Map { .. }, kind) => Err(Refusal::new("a map", kind.described())),
        }
    }

    /// Writes one value with its tag, and returns where a scalar's bytes start.
    #[inline]
    fn tagged(&mut self, number: u32, field_type: FieldType) -> Result<usize, Refusal> {
        let start = self.out.len();
        let wire_type = match field_type {
            FieldType::Scalar(scalar) => scalar.wire_type(),
            FieldType::Enum(_) => WireType::Varint,
            FieldType::Message(id) => {
                let length = Length::reserve(number, self.out);
                self.nested(|this| this.message(id))?;
                length.fill(self.out);
                return Ok(start);
            }
            FieldType::Group(id) => {
                write_tag(number, WireType::StartGroup, self.out);
                self.nested(|this| this.message(id))?;
                write_tag(number, WireType::EndGroup, self.out);
                return Ok(start);
            }
        };
        write_tag(number, wire_type, self.out);
        let start = self.out.len();
        self.untagged(field_type).map(|()| start)
    }

    /// Writes a scalar or an enum.
    #[inline]
    fn untagged(&mut self, field_type: FieldType) -> Outcome {
        let Encoder { reader, scratch, out, types, .. } = self;
        let written = match (field_type, reader.kind()?) {
            (FieldType::Scalar(scalar), Kind::String) => {
                scalar.write_string(reader.string(&mut scratch.text)?, &mut scratch.bytes, out)
            }
            (FieldType::Scalar(scalar), Kind::Number) => scalar.write_number(reader.number()?, out),
            (FieldType::Scalar(Scalar::Bool), Kind::Boolean) => {
                out.push(reader.boolean()?.into());
                Ok(())
            }
            (FieldType::Enum(id), Kind::Null) if types.enums[id].is_null_value => {
                reader.null()?;
                write_enum(&types.enums[id], "0", out)
            }
            (FieldType::Enum(id), Kind::String) => {
                write_enum(&types.enums[id], reader.string(&mut scratch.text)?, out)
            }
            (FieldType::Enum(id), Kind::Number) => {
                write_enum(&types.enums[id], reader.number()?, out)
            }
            (_, kind) => Err(kind.described()),
        };
        written.map_err(|found| self.refuse(field_type, found))
    }

    fn list(&mut self, field: &Field) -> Outcome {
        let mut more = self.reader.enter(b']')?;
        let packed =
            (more && field.label == Label::Packed).then(|| Length::reserve(field.number, self.out));
        let mut index = 0;
        while more {
            let outcome = match packed {
                Some(_) => self.untagged(field.field_type),
                None => self.tagged(field.number, field.field_type).map(drop),
            };
            outcome.map_err(|refusal| refusal.in_item(index))?;
            index += 1;
            more = self.reader.advance(b']')?;
        }
        if let Some(length) = packed {
            length.fill(self.out);
        }
        Ok(())
    }

    fn map(&mut self, field: &Field, key: Scalar) -> Outcome {
        let base = self.scratch.keys.len();
        let mut more = self.reader.enter(b'}')?;
        while more {
            let length = Length::reserve(field.number, self.out);
            write_tag(1, key.wire_type(), self.out);
            let start = self.out.len();
            key.write_key(self.reader.name(&mut self.scratch.text)?, self.out).map_err(|_| {
                Refusal::new(&format!("keys of type {}", <&str>::from(key)), "another key")
            })?;
            let end = self.out.len();
            self.nested(|this| this.tagged(2, field.field_type).map(drop))
                .map_err(Refusal::in_map)?;
            let moved = length.fill(self.out);
            self.scratch.keys.push(start + moved..end + moved);
            more = self.reader.advance(b'}')?;
        }
        let keys = &mut self.scratch.keys[base..];
        let bytes = |span: &Range<usize>| &self.out[span.clone()];
        keys.sort_unstable_by_key(bytes);
        if keys.windows(2).any(|pair| bytes(&pair[0]) == bytes(&pair[1])) {
            return Err(Refusal::new("a map", "an object with a repeated key"));
        }
        self.scratch.keys.truncate(base);
        Ok(())
    }

    /// Writes a `google.protobuf.Value`, which has a field for each kind of JSON value.
    fn any_json(&mut self, value: &Message, kind: Kind) -> Outcome {
        let position = match kind {
            Kind::Null => 0,
            Kind::Number => 1,
            Kind::String => 2,
            Kind::Boolean => 3,
            Kind::Object => 4,
            Kind::Array => 5,
        };
        // Nobody chose a double here, so an id or an amount must not be rounded to one.
        if kind == Kind::Number {
            let text = { self.reader }.number()?;
            if !text.parse().is_ok_and(|nearest| survives_as_double(text, nearest)) {
                let found = "a number with more digits than a double keeps; write it as a string";
                return Err(Refusal::new("message google.protobuf.Value", found));
            }
        }
        self.field(&value.fields[position])
    }

    fn any(&mut self, id: usize) -> Outcome {
        let refuse = |this: &Self, found| this.refuse(FieldType::Message(id), found);
        if !{ self.reader }.enter(b'}')? {
            return Ok(self.reader.skip()?);
        }
        let mut at_url = self
            .only_member(TYPE_MEMBER)?
            .ok_or_else(|| refuse(self, "no \"@type\", or several"))?;
        let is_string = at_url.kind()? == Kind::String;
        let url = if is_string { at_url.string(&mut self.scratch.text)? } else { "" };
        let inner = url.rsplit_once('/').and_then(|(_, name)| self.types.message_ids.get(name));
        write_tag(1, WireType::Delimited, self.out);
        write_delimited(url.as_bytes(), self.out);
        let &inner = inner.ok_or_else(|| {
            refuse(
                self,
                "a \"@type\" that is not the URL of a message in the schema or its imports",
            )
        })?;
        let length = Length::reserve(2, self.out);
        match self.types.messages[inner].form {
            Form::Object => self.nested(|this| this.object(inner, true))?,
            _ => self.nested(|this| this.value_of_any(id, inner))?,
        }
        length.fill(self.out);
        Ok(())
    }

    /// Writes an `Any`'s message that is not an object in JSON, and so is in the member `value`.
    fn value_of_any(&mut self, any: usize, inner: usize) -> Outcome {
        let refuse = |this: &Self, found| this.refuse(FieldType::Message(any), found);
        self.only_member("value")?.ok_or_else(|| refuse(self, "no \"value\", or several"))?;
        let mut more = self.reader.enter(b'}')?;
        while more {
            let at_name = self.reader;
            let outcome = match self.reader.name(&mut self.scratch.text)? {
                "value" => self.message(inner),
                name if name == TYPE_MEMBER || self.options.ignore_unknown_fields => {
                    Ok(self.reader.skip()?)
                }
                _ => Err(refuse(self, UNKNOWN_FIELD)),
            };
            outcome.map_err(|refusal| refusal.in_member(at_name))?;
            more = self.reader.advance(b'}')?;
        }
        Ok(())
    }

    /// Looks ahead for the value of a member that the next object has exactly once.
    fn only_member(&mut self, name: &str) -> Result<Option<Reader<'json>>, Refusal> {
        let (mut reader, mut found, mut count) = (self.reader, None, 0);
        let mut more = reader.enter(b'}')?;
        while more {
            if reader.name(&mut self.scratch.text)? == name {
                (found, count) = (Some(reader), count + 1);
            }
            reader.skip()?;
            more = reader.advance(b'}')?;
        }
        Ok(found.filter(|_| count == 1))
    }
}

/// Writes an enum's value, which `text` gives by its name or its number.
fn write_enum(enumeration: &Enum, text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
    let is_allowed = |number: &i32| {
        !enumeration.is_closed || enumeration.numbers.values().any(|it| it == number)
    };
    let number =
        enumeration.numbers.get(text).copied().or_else(|| whole(text).ok().filter(is_allowed));
    write_varint(i64::from(number.ok_or("none of its values")?) as u64, out);
    Ok(())
}
