//! A short string on the stack.

use std::fmt;

/// The longest string needed is a timestamp with a nine-digit year, at 34 bytes.
const CAPACITY: usize = 48;

pub struct StackString {
    bytes: [u8; CAPACITY],
    length: usize,
}

impl StackString {
    pub fn new() -> StackString {
        StackString { bytes: [0; CAPACITY], length: 0 }
    }

    pub fn of(arguments: fmt::Arguments) -> StackString {
        let mut string = StackString::new();
        fmt::write(&mut string, arguments).expect("numbers print without fail");
        string
    }

    pub fn push(&mut self, text: &str) {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }

    /// Appends `number`, padded with leading zeros to `width`.
    pub fn push_digits(&mut self, mut number: u64, width: usize) {
        let count = width.max(number.checked_ilog10().map_or(1, |log| log as usize + 1));
        for place in self.bytes[self.length..][..count].iter_mut().rev() {
            *place = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.length += count;
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).expect("only text was pushed")
    }
}

impl fmt::Write for StackString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}
