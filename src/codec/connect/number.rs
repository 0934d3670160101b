//! `numeric` and `money`.

use super::stack_string::{StackString, push_digits};
use super::value_writer::{MALFORMED, Notation, ValueError, ValueWriter};
use crate::codec::digits::{Unscaled, split_digits};

pub const NOT_FINITE: ValueError = "NaN or an infinity, which no decimal can be; \
                               tables.decimals = \"string\" or \"double\" carries it";

struct Numeric<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Numeric<'a> {
    /// Parses a `numeric`, and drops the fraction's trailing zeros.
    fn parse(text: &'a str) -> Result<Numeric<'a>, ValueError> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let fraction = if rest.is_empty() { Some("") } else { rest.strip_prefix('.') };
        match fraction.filter(|it| !whole.is_empty() && it.bytes().all(|it| it.is_ascii_digit())) {
            Some(fraction) => Ok(Numeric {
                is_negative: unsigned.len() < text.len(),
                whole,
                fraction: fraction.trim_end_matches('0'),
            }),
            None if matches!(unsigned, "NaN" | "Infinity") => Err(NOT_FINITE),
            None => Err(MALFORMED),
        }
    }

    /// How many zeros follow the fraction at this scale.
    fn padding(&self, scale: usize) -> Result<usize, ValueError> {
        scale.checked_sub(self.fraction.len()).ok_or(MALFORMED)
    }

    fn write_unscaled(&self, zeros: usize, writer: &mut ValueWriter) {
        let unscaled =
            Unscaled { is_negative: self.is_negative, pieces: [self.whole, self.fraction] };
        unscaled.with_bytes(zeros, |bytes| writer.bytes(bytes));
    }

    fn plain(&self, zeros: usize) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        let point = if self.fraction.len() + zeros > 0 { "." } else { "" };
        format!("{sign}{}{point}{}{}", self.whole, self.fraction, "0".repeat(zeros))
    }

    /// Formats the number as Java's `BigDecimal` does, with an exponent below one millionth.
    fn java(&self, zeros: usize) -> String {
        let significant = self.fraction.trim_start_matches('0');
        let (digits, exponent) = match significant {
            "" => ("0".to_owned(), zeros),
            _ => (
                significant.to_owned() + &"0".repeat(zeros),
                self.fraction.len() - significant.len() + 1,
            ),
        };
        if self.whole != "0" || exponent <= 6 {
            return self.plain(zeros);
        }
        let sign = if self.is_negative { "-" } else { "" };
        let (first, rest) = digits.split_at(1);
        format!("{sign}{first}{}{rest}E-{exponent}", if rest.is_empty() { "" } else { "." })
    }
}

pub fn write_decimal(text: &str, scale: usize, writer: &mut ValueWriter) -> Result<(), ValueError> {
    let number = Numeric::parse(text)?;
    let zeros = number.padding(scale)?;
    match writer.notation {
        Notation::Json | Notation::Avro => number.write_unscaled(zeros, writer),
        _ => writer.raw(number.java(zeros).as_bytes()),
    }
    Ok(())
}

pub fn write_with_own_scale(text: &str, writer: &mut ValueWriter) -> Result<(), ValueError> {
    let number = Numeric::parse(text)?;
    writer.open_struct();
    writer.member("scale", true);
    writer.integer(number.fraction.len() as i64);
    writer.member("value", false);
    number.write_unscaled(0, &mut writer.inner());
    writer.close_struct();
    Ok(())
}

pub fn write_string(
    text: &str,
    scale: Option<usize>,
    writer: &mut ValueWriter,
) -> Result<(), ValueError> {
    match text {
        "NaN" => writer.string("NAN"),
        "Infinity" => writer.string("POSITIVE_INFINITY"),
        "-Infinity" => writer.string("NEGATIVE_INFINITY"),
        _ => {
            let number = Numeric::parse(text)?;
            let written_scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            // A stored value has its column's scale, and a default need not.
            match scale.filter(|&scale| scale != written_scale) {
                Some(scale) => writer.string(&number.plain(number.padding(scale)?)),
                None => writer.string(text),
            }
        }
    }
    Ok(())
}

/// Converts `money` text to `numeric` text. In any locale, its digits are the stored integer's.
pub fn money_as_numeric(text: &str, scale: u8) -> Result<StackString, ValueError> {
    let mut digits = text.bytes().filter(u8::is_ascii_digit).map(|digit| u64::from(digit - b'0'));
    let cents = digits.try_fold(0u64, |cents, digit| cents.checked_mul(10)?.checked_add(digit));
    let (cents, unit) = cents.zip(10u64.checked_pow(scale.into())).ok_or(MALFORMED)?;
    let mut numeric = StackString::new();
    numeric.push_str(if text.contains(['-', '(']) { "-" } else { "" });
    push_digits(cents / unit, 1, &mut numeric);
    if scale > 0 {
        numeric.push('.');
        push_digits(cents % unit, scale.into(), &mut numeric);
    }
    Ok(numeric)
}
