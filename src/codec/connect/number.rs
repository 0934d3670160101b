//! `numeric` and `money`.

use num_bigint::{BigInt, Sign};

use super::stack_string::StackString;
use super::value_writer::{MALFORMED, Notation, ValueError, ValueWriter};

pub const NOT_FINITE: ValueError = "NaN or an infinity, which no decimal can be; \
                               tables.decimals = \"string\" or \"double\" carries it";

/// A number with up to this many digits always fits an `i128`.
const MAX_SMALL_DIGITS: usize = 38;

struct Numeric<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Numeric<'a> {
    /// Parses a `numeric`, and drops the fraction's trailing zeros.
    fn parse(text: &'a str) -> Result<Numeric<'a>, ValueError> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) =
            unsigned.split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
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

    fn digits(&self, zeros: usize) -> impl Iterator<Item = u8> {
        let written = self.whole.bytes().chain(self.fraction.bytes());
        written.map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros))
    }

    /// Writes the unscaled value as the shortest big-endian two's complement.
    fn write_unscaled(&self, zeros: usize, writer: &mut ValueWriter) {
        if self.whole.len() + self.fraction.len() + zeros <= MAX_SMALL_DIGITS {
            let size = self.digits(zeros).fold(0, |size, digit| size * 10 + i128::from(digit));
            let value = if self.is_negative { -size } else { size };
            let bits = i128::BITS - (value ^ (value >> 127)).leading_zeros();
            return writer.bytes(&value.to_be_bytes()[15 - bits as usize / 8..]);
        }
        let sign = if self.is_negative { Sign::Minus } else { Sign::Plus };
        let value = BigInt::from_radix_be(sign, &self.digits(zeros).collect::<Vec<_>>(), 10);
        writer.bytes(&value.expect("the digits were checked").to_signed_bytes_be());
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
    numeric.push(if text.contains(['-', '(']) { "-" } else { "" });
    numeric.push_digits(cents / unit, 1);
    if scale > 0 {
        numeric.push(".");
        numeric.push_digits(cents % unit, scale.into());
    }
    Ok(numeric)
}
