//! Searches JSON text several bytes at a time, for the reader.

/// A member's name with its quotes and colon, prepared so that its start takes one comparison.
#[derive(Debug)]
pub struct MemberOpening {
    text: Box<[u8]>,
    head: u128,
    head_mask: u128,
}

impl MemberOpening {
    const HEAD_BYTES: usize = size_of::<u128>();

    /// The name must have nothing to escape.
    pub fn new(name: &str) -> Self {
        let text = format!("\"{name}\":").into_bytes();
        let (mut head, mut mask) = ([0; Self::HEAD_BYTES], [0; Self::HEAD_BYTES]);
        for (at, &byte) in text.iter().take(Self::HEAD_BYTES).enumerate() {
            (head[at], mask[at]) = (byte, u8::MAX);
        }
        let [head, head_mask] = [head, mask].map(u128::from_le_bytes);
        MemberOpening { text: text.into(), head, head_mask }
    }

    /// Its length, if `bytes` start with it.
    #[inline]
    pub(super) fn length_in(&self, bytes: &[u8]) -> Option<usize> {
        let is_there = match bytes.first_chunk() {
            Some(head) if self.text.len() <= Self::HEAD_BYTES => {
                u128::from_le_bytes(*head) & self.head_mask == self.head
            }
            _ => bytes.starts_with(&self.text),
        };
        is_there.then_some(self.text.len())
    }
}

fn ends_run(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\') | (byte < 0x20)
}

/// The number of bytes before the next quote, backslash or control character. memchr cannot look for
/// a range, and most strings end within a few words.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    const SHORT_BYTES: usize = 40;
    // Sets the top bit of the first byte below `limit`; later bytes may be marked wrongly.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let mut length = 0;
    while let Some(chunk) = bytes[length..].first_chunk() {
        let word = u64::from_le_bytes(*chunk);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = equal(b'"') | equal(b'\\') | below(word, 0x20);
        if stops != 0 {
            return length + stops.trailing_zeros() as usize / 8;
        }
        length += 8;
        if length == SHORT_BYTES {
            length += plain_blocks(&bytes[length..]);
        }
    }
    length + bytes[length..].iter().take_while(|byte| !ends_run(**byte)).count()
}

/// The length of the leading blocks that end no run. A block's test has no branch, so that it
/// compiles to SIMD instructions.
#[inline(never)]
fn plain_blocks(bytes: &[u8]) -> usize {
    const BLOCK_BYTES: usize = 64;
    let is_plain = |block: &&[u8; BLOCK_BYTES]| {
        block.iter().fold(0, |stops, byte| stops | u8::from(ends_run(*byte))) == 0
    };
    bytes.as_chunks().0.iter().take_while(is_plain).count() * BLOCK_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_at_the_first_special_byte_wherever_that_is() {
        for length in 0..300 {
            for stop in ["\"", "\\", "\n", "\0", ""] {
                let rest = if stop.is_empty() { String::new() } else { "y".repeat(100) };
                let text = "é".repeat(length / 2) + &" ".repeat(length % 2) + stop + &rest;
                assert_eq!(plain_length(text.as_bytes()), length, "{text:?}");
            }
        }
    }
}
