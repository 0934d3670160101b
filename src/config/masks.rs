//! How a rule hides a column's values.

use std::fmt;

use super::values::{InvalidValue, invalid};
use crate::model::{nearest, with_suggestion};

const KINDS: [&str; 6] = ["redact", "hash", "truncate", "asterisks", "digest", "digest-v1"];
/// Java's names.
const ALGORITHMS: [&str; 10] = [
    "MD5", "SHA-1", "SHA-224", "SHA-256", "SHA-384", "SHA-512", "SHA3-224", "SHA3-256", "SHA3-384",
    "SHA3-512",
];
const MAX_ASTERISKS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mask {
    /// This text, or else a constant of the column's type.
    Redact(Option<String>),
    Hash,
    Truncate(usize),
    /// Debezium's `column.mask.with.N.chars`.
    Asterisks(usize),
    /// Debezium's `column.mask.hash`. Its first version hashes the string as Java serializes it.
    Digest {
        algorithm: &'static str,
        is_first_version: bool,
    },
}

impl Mask {
    pub fn parse(text: &str) -> Result<Mask, InvalidValue> {
        let (kind, argument) =
            text.split_once(':').map_or((text, None), |(kind, it)| (kind, Some(it)));
        let count = argument.and_then(|it| it.trim().parse().ok());
        let algorithm = ALGORITHMS
            .into_iter()
            .find(|name| argument.is_some_and(|it| it.eq_ignore_ascii_case(name)));
        match (kind, argument) {
            ("redact", _) => Ok(Mask::Redact(argument.map(String::from))),
            ("hash", None) => Ok(Mask::Hash),
            ("hash", Some(_)) => {
                invalid("gives \"hash\" an argument", "its key goes in tables.mask_key")
            }
            ("truncate", _) => count.map_or_else(
                || invalid("has no length", "write it as in \"truncate:20\""),
                |count| Ok(Mask::Truncate(count)),
            ),
            ("asterisks", _) => count.filter(|count| *count <= MAX_ASTERISKS).map_or_else(
                || {
                    invalid(
                        format!("has no length of up to {MAX_ASTERISKS}"),
                        "write it as in \"asterisks:8\"",
                    )
                },
                |count| Ok(Mask::Asterisks(count)),
            ),
            ("digest" | "digest-v1", _) => algorithm.map_or_else(
                || {
                    invalid(
                        "names no known algorithm",
                        format!("write one of {}", ALGORITHMS.join(", ")),
                    )
                },
                |algorithm| Ok(Mask::Digest { algorithm, is_first_version: kind == "digest-v1" }),
            ),
            _ => invalid(
                "is not a mask",
                with_suggestion(
                    nearest(kind, KINDS),
                    "write \"redact\", \"hash\" or \"truncate:N\"",
                ),
            ),
        }
    }

    /// Whether different values stay different. Such a mask needs `tables.mask_key`.
    pub fn is_hash(&self) -> bool {
        matches!(self, Mask::Hash | Mask::Digest { .. })
    }
}

/// Dead letters store this text, so it never changes.
impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mask::Redact(None) => f.write_str("redact"),
            Mask::Redact(Some(text)) => write!(f, "redact:{text}"),
            Mask::Hash => f.write_str("hash"),
            Mask::Truncate(count) => write!(f, "truncate:{count}"),
            Mask::Asterisks(count) => write!(f, "asterisks:{count}"),
            Mask::Digest { algorithm, is_first_version: false } => write!(f, "digest:{algorithm}"),
            Mask::Digest { algorithm, .. } => write!(f, "digest-v1:{algorithm}"),
        }
    }
}

/// The content of `tables.mask_key`.
#[derive(Clone, Default)]
pub struct MaskKey(pub(super) String);

impl MaskKey {
    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
