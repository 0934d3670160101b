//! Addresses in the WAL and in the stream of changes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The header that gives a record's [`Position`].
pub const POSITION_HEADER: &str = "postrider.position";

/// An address in PostgreSQL's WAL, written as PostgreSQL writes it: `16/B374D848`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xFFFF_FFFF)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Lsn(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| format!("{text:?} is not a WAL address"))
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> String {
        lsn.to_string()
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A position in the stream: the commit's LSN, and the change's number in its transaction.
///
/// A row's own LSN is not usable. It runs backwards when transactions overlap, and the rows of a
/// COPY share one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Position {
    pub lsn: Lsn,
    pub ordinal: u64,
}

impl Position {
    /// The position before every transaction that commits at or after `lsn`.
    pub fn at(lsn: Lsn) -> Self {
        Position { lsn, ordinal: 0 }
    }

    pub fn is_between_transactions(self) -> bool {
        self.ordinal == 0
    }
}

/// Fixed width, so that the text sorts in commit order.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // This runs for every record, and padding with `write!` is several times slower.
        let digit =
            |number: u64, place: usize| b"0123456789ABCDEF"[(number >> (4 * place) & 0xF) as usize];
        let text: [u8; 29] = std::array::from_fn(|at| match at {
            ..16 => digit(self.lsn.0, 15 - at),
            16 => b'-',
            _ => digit(self.ordinal, 28 - at),
        });
        f.write_str(str::from_utf8(&text).expect("hex digits are ASCII"))
    }
}

/// A position that a stored checkpoint has reached. No other can be confirmed to the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Durable(Position);

impl Durable {
    /// Only the relay's progress tracker may call this, once Kafka has acknowledged the checkpoint.
    pub fn checkpointed(position: Position) -> Self {
        Durable(position)
    }

    /// The LSN to confirm. Inside a transaction it is the commit's LSN, so the slot retains the
    /// whole transaction.
    pub fn lsn(self) -> Lsn {
        self.0.lsn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lsn_is_read_and_written_as_postgres_does() {
        let lsn: Lsn = "16/B374D848".parse().unwrap();
        assert_eq!(lsn, Lsn(0x16_B374_D848));
        assert_eq!(lsn.to_string(), "16/B374D848");
        for wrong in ["", "16", "1/2/3", "G/0", "100000000/0"] {
            assert!(wrong.parse::<Lsn>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn position_text_sorts_in_commit_order() {
        let texts = [(9, 0), (9, 15), (9, 16), (16, 0), (1 << 40, 0)]
            .map(|(lsn, ordinal)| Position { lsn: Lsn(lsn), ordinal }.to_string());
        assert!(texts.is_sorted());
        assert_eq!(texts[2], "0000000000000009-000000000010");
        let full = Position { lsn: Lsn(0xFEDC_BA98_7654_3210), ordinal: 0xA123_4567_89AB };
        assert_eq!(full.to_string(), "FEDCBA9876543210-A123456789AB");
    }
}
