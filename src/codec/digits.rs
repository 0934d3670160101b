//! Decimal digits in text, for the numbers, dates and times of both `avro` and `connect`.

use std::ops::RangeInclusive;

use num_bigint::{BigInt, Sign};

/// A number with up to this many digits always fits an `i128`.
const MAX_SMALL_DIGITS: usize = 38;

#[inline]
pub fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Parses ASCII digits. More than 18 may overflow.
#[inline]
pub fn value_of(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

/// A decimal number's sign and ASCII digits, without its scale.
#[derive(Clone, Copy)]
pub struct Unscaled<'a> {
    pub is_negative: bool,
    /// The digits, in two pieces because the decimal point may stand between them.
    pub pieces: [&'a str; 2],
}

impl Unscaled<'_> {
    pub fn digit_count(&self) -> usize {
        self.pieces[0].len() + self.pieces[1].len()
    }

    /// Each digit as a value from 0 to 9.
    pub fn digits(&self) -> impl Iterator<Item = u8> {
        let [head, tail] = self.pieces;
        head.bytes().chain(tail.bytes()).map(|digit| digit - b'0')
    }

    /// The signed digits followed by `zeros` zeros, if that makes at most 38 digits.
    #[inline]
    pub fn shifted(&self, zeros: usize) -> Option<i128> {
        if self.digit_count().saturating_add(zeros) > MAX_SMALL_DIGITS {
            return None;
        }
        let digits = self.digits().fold(0, |sum, digit| sum * 10 + i128::from(digit));
        let magnitude = digits * 10_i128.pow(zeros as u32);
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// Passes the digits and `zeros` zeros to `write`, as the shortest big-endian two's complement.
    /// Allocates only above 38 digits.
    pub fn with_bytes<T>(&self, zeros: usize, write: impl FnOnce(&[u8]) -> T) -> T {
        if let Some(value) = self.shifted(zeros) {
            let magnitude_bits = i128::BITS - (value ^ (value >> 127)).leading_zeros();
            return write(&value.to_be_bytes()[15 - magnitude_bits as usize / 8..]);
        }
        let digits: Vec<u8> = self.digits().chain(std::iter::repeat_n(0, zeros)).collect();
        let sign = if self.is_negative { Sign::Minus } else { Sign::Plus };
        let value = BigInt::from_radix_be(sign, &digits, 10).expect("the digits were checked");
        write(&value.to_signed_bytes_be())
    }
}

/// The text of a date or a time that is still to be read.
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    /// Whether the text ended in ` BC`, which `rest` leaves out.
    pub is_bc: bool,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(text: &'a str) -> Self {
        let bc = text.strip_suffix(" BC");
        Cursor { rest: bc.unwrap_or(text).as_bytes(), is_bc: bc.is_some() }
    }

    #[inline]
    pub fn eat(&mut self, mark: u8) -> bool {
        self.rest.strip_prefix(&[mark]).map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    pub fn sign(&mut self) -> Option<i64> {
        if self.eat(b'-') { Some(-1) } else { self.eat(b'+').then_some(1) }
    }

    /// Reads as many digits as `width` allows. `None` if there are too few.
    #[inline]
    pub fn digits(&mut self, width: RangeInclusive<usize>) -> Option<&'a [u8]> {
        let count =
            self.rest.iter().take(*width.end()).take_while(|it| it.is_ascii_digit()).count();
        self.rest.split_off(..count).filter(|_| count >= *width.start())
    }

    #[inline]
    pub fn number(&mut self, width: RangeInclusive<usize>) -> Option<i64> {
        // One pass over the digits, which is measurably faster than `digits` and `value_of`.
        let digits = self.rest.iter().take(*width.end()).take_while(|it| it.is_ascii_digit());
        let (count, value) = digits
            .fold((0, 0), |(count, sum), digit| (count + 1, sum * 10 + i64::from(digit - b'0')));
        self.rest = &self.rest[count..];
        (count >= *width.start()).then_some(value)
    }

    #[inline]
    pub fn number_after(&mut self, mark: u8, width: RangeInclusive<usize>) -> Option<i64> {
        self.eat(mark).then(|| self.number(width))?
    }
}
