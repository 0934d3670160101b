//! Which partition a key goes to.

/// Returns the same partition as the producer's `murmur2_random` and the Java client.
pub fn partition_of(key: &[u8], partitions: usize) -> i32 {
    ((murmur2(key) & 0x7FFF_FFFF) as usize % partitions.max(1)) as i32
}

fn murmur2(bytes: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5BD1_E995;
    const SEED: u32 = 0x9747_B28C;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ mixed >> 24).wrapping_mul(MULTIPLIER);
    }
    if !rest.is_empty() {
        let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ last).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let partitions = ["", "a", "ab", "abc", "abcd", "customer-1", "São Paulo"]
            .map(|key| partition_of(key.as_bytes(), 12));
        assert_eq!(partitions, [9, 4, 2, 3, 8, 9, 0]);
    }
}
