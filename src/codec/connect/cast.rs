//! Converts a value to another Connect type, as Kafka Connect's `Cast` does.

use super::conversion::Conversion;
use super::schema::{DATE, Kind, Schema, TIME, TIMESTAMP};
use super::value_writer::{MALFORMED, Notation, ValueError, ValueWriter};
use crate::config::Cast;

const OUT_OF_RANGE: ValueError = "a value that its cast's type cannot hold";

/// How a value's text is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operand {
    Boolean,
    Integer,
    Float,
    Double,
    /// Its text is PostgreSQL's own.
    Decimal,
    String,
}

#[derive(Clone, Debug)]
pub struct Casting {
    pub(super) from: Conversion,
    operand: Operand,
    to: Cast,
}

impl Casting {
    /// `None` if Kafka Connect has no such cast, or formats a date with it.
    pub fn new(from: Conversion, schema: &Schema, to: Cast) -> Option<(Casting, Kind)> {
        let is_date =
            schema.name.as_deref().is_some_and(|name| [DATE, TIME, TIMESTAMP].contains(&name));
        let operand = match schema.kind {
            _ if is_date && to == Cast::String => return None,
            _ if matches!(from, Conversion::Decimal { .. }) => Operand::Decimal,
            Kind::Boolean => Operand::Boolean,
            Kind::Int16 | Kind::Int32 | Kind::Int64 => Operand::Integer,
            Kind::Float32 => Operand::Float,
            Kind::Float64 => Operand::Double,
            Kind::String => Operand::String,
            Kind::Bytes if to == Cast::String && matches!(from, Conversion::Bytea(_)) => {
                Operand::String
            }
            _ => return None,
        };
        let kind = match to {
            Cast::Int8 => Kind::Int8,
            Cast::Int16 => Kind::Int16,
            Cast::Int32 => Kind::Int32,
            Cast::Int64 => Kind::Int64,
            Cast::Float32 => Kind::Float32,
            Cast::Float64 => Kind::Float64,
            Cast::Boolean => Kind::Boolean,
            Cast::String => Kind::String,
        };
        Some((Casting { from, operand, to }, kind))
    }

    /// Where Java would wrap a number around, this fails.
    pub fn write(
        &self,
        text: &str,
        has_quirks: bool,
        writer: &mut ValueWriter,
    ) -> Result<(), ValueError> {
        let mut converted = Vec::new();
        self.from.write(text, has_quirks, &mut ValueWriter::new(Notation::Text, &mut converted))?;
        let text = match (self.operand, str::from_utf8(&converted).map_err(|_| MALFORMED)?) {
            (Operand::Decimal, _) => text,
            (Operand::Boolean, "true") if self.to != Cast::String => "1",
            (Operand::Boolean, _) if self.to != Cast::String => "0",
            (_, converted) => converted,
        };
        let max = match self.to {
            Cast::Int8 => i8::MAX.into(),
            Cast::Int16 => i16::MAX.into(),
            Cast::Int32 => i32::MAX.into(),
            _ => i64::MAX,
        };
        match self.to {
            Cast::String if self.operand == Operand::Decimal => writer.string(&java_decimal(text)),
            Cast::String => writer.string(text),
            Cast::Boolean if self.operand == Operand::String => {
                writer.boolean(text.eq_ignore_ascii_case("true"))
            }
            Cast::Boolean => writer.boolean(self.double(text)?.abs() >= 1.0),
            Cast::Float64 => writer.double(self.double(text)?),
            Cast::Float32 if self.operand == Operand::Double => {
                writer.float(self.double(text)? as f32)
            }
            Cast::Float32 => writer.float(text.trim().parse().map_err(|_| OUT_OF_RANGE)?),
            _ => writer.integer(
                self.integer(text).filter(|it| (!max..=max).contains(it)).ok_or(OUT_OF_RANGE)?,
            ),
        }
        Ok(())
    }

    fn double(&self, text: &str) -> Result<f64, ValueError> {
        let double = match self.operand {
            Operand::Float => text.parse::<f32>().map(f64::from),
            _ => text.trim().parse(),
        };
        double.map_err(|_| OUT_OF_RANGE)
    }

    /// Drops a fraction.
    fn integer(&self, text: &str) -> Option<i64> {
        match self.operand {
            Operand::Float | Operand::Double => {
                self.double(text).ok().filter(|it| it.abs() < i64::MAX as f64).map(|it| it as i64)
            }
            Operand::Decimal => text.split('.').next()?.parse().ok(),
            _ => text.parse().ok(),
        }
    }
}

/// A decimal as Java prints it, with an exponent if it starts after six zeros or more.
fn java_decimal(text: &str) -> String {
    let unsigned = text.trim_start_matches('-');
    let Some(fraction) = unsigned.strip_prefix("0.") else { return text.into() };
    let zeros =
        fraction.bytes().take_while(|it| *it == b'0').count().min(fraction.len().saturating_sub(1));
    if zeros < 6 {
        return text.into();
    }
    let (sign, (first, rest)) =
        (&text[..text.len() - unsigned.len()], fraction[zeros..].split_at(1));
    format!("{sign}{first}{}{rest}E-{}", if rest.is_empty() { "" } else { "." }, zeros + 1)
}
