//! A short string on the stack.

use std::fmt;

/// The longest string needed is a timestamp with a nine-digit year, at 34 bytes.
pub type StackString = arrayvec::ArrayString<48>;

pub fn formatted(arguments: fmt::Arguments) -> StackString {
    StackString::try_from(arguments).expect("numbers and dates fit")
}

/// Appends `number`, padded with leading zeros to `width`.
#[inline]
pub fn push_digits(number: u64, width: usize, text: &mut StackString) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    (digits.len()..width).for_each(|_| text.push('0'));
    text.push_str(digits);
}
