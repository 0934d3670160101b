//! The messages of a replication stream: the walsender's frames, and pgoutput version 1 inside.

use std::fmt;

use crate::model::{Lsn, Relation, RelationColumn, TableName};

/// PostgreSQL counts time from the year 2000.
pub const EPOCH_UNIX_MICROS: i64 = 946_684_800_000_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Keepalive {
        wal_end: Lsn,
        wants_reply: bool,
    },
    Begin {
        commit_lsn: Lsn,
        commit_time_ms: i64,
    },
    Commit {
        end_lsn: Lsn,
    },
    Relation(Relation),
    Insert {
        relation: u32,
        row: Vec<Option<&'a str>>,
    },
    /// An update, a delete, a truncate or a logical message. Each takes up a position.
    OtherChange,
    /// A type's name or a transaction's origin.
    Remark,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed(&'static str);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Parses the body of one CopyData message.
pub fn parse(frame: &[u8]) -> Result<Message<'_>, Malformed> {
    let mut reader = Reader(frame);
    match reader.u8()? {
        b'k' => {
            let wal_end = reader.lsn()?;
            reader.take(8)?;
            Ok(Message::Keepalive { wal_end, wants_reply: reader.u8()? != 0 })
        }
        b'w' => {
            // The frame's own LSNs repeat and run backwards; only the bodies' are positions.
            reader.take(24)?;
            parse_output(&mut reader)
        }
        _ => Err(Malformed("a frame of an unknown kind")),
    }
}

/// When the server sent a frame that holds a change, by its own clock.
pub fn sent_at_us(frame: &[u8]) -> Option<i64> {
    let time = frame.strip_prefix(b"w")?.get(16..)?.first_chunk()?;
    Some(i64::from_be_bytes(*time).saturating_add(EPOCH_UNIX_MICROS))
}

fn parse_output<'a>(reader: &mut Reader<'a>) -> Result<Message<'a>, Malformed> {
    match reader.u8()? {
        b'B' => {
            let commit_lsn = reader.lsn()?;
            let micros = i64::from_be_bytes(reader.array()?).saturating_add(EPOCH_UNIX_MICROS);
            Ok(Message::Begin { commit_lsn, commit_time_ms: micros.div_euclid(1000) })
        }
        b'C' => {
            reader.take(1 + 8)?;
            Ok(Message::Commit { end_lsn: reader.lsn()? })
        }
        b'R' => parse_relation(reader).map(Message::Relation),
        b'I' => {
            let relation = reader.u32()?;
            if reader.u8()? != b'N' {
                return Err(Malformed("an insert without a new row"));
            }
            Ok(Message::Insert { relation, row: parse_row(reader)? })
        }
        b'U' | b'D' | b'T' | b'M' => Ok(Message::OtherChange),
        b'Y' | b'O' => Ok(Message::Remark),
        _ => Err(Malformed("a message of an unknown kind")),
    }
}

fn parse_relation(reader: &mut Reader<'_>) -> Result<Relation, Malformed> {
    let oid = reader.u32()?;
    let table = TableName { schema: reader.name()?, name: reader.name()? };
    let _replica_identity = reader.u8()?;
    let columns = (0..reader.u16()?)
        .map(|_| {
            Ok(RelationColumn {
                is_identity: reader.u8()? & 1 != 0,
                name: reader.name()?,
                type_oid: reader.u32()?,
                type_modifier: reader.u32()?.cast_signed(),
            })
        })
        .collect::<Result<_, _>>()?;
    Ok(Relation { oid, table, columns })
}

fn parse_row<'a>(reader: &mut Reader<'a>) -> Result<Vec<Option<&'a str>>, Malformed> {
    let count = usize::from(reader.u16()?);
    let mut row = Vec::with_capacity(count.min(reader.0.len()));
    for _ in 0..count {
        row.push(match reader.u8()? {
            b'n' => None,
            b't' => {
                let length = reader.u32()? as usize;
                Some(text(reader.take(length)?)?)
            }
            // Taking the mark of an unchanged TOAST value for NULL would publish a tombstone.
            _ => return Err(Malformed("an inserted value that is neither text nor NULL")),
        });
    }
    Ok(row)
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Malformed("text that is not UTF-8"))
}

struct Reader<'a>(&'a [u8]);

const CUT_SHORT: Malformed = Malformed("a message that ends too soon");

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Result<Lsn, Malformed> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    fn name(&mut self) -> Result<String, Malformed> {
        let length = memchr::memchr(0, self.0).ok_or(CUT_SHORT)?;
        let name = text(self.take(length)?)?.to_owned();
        self.take(1)?;
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(parts: &[&[u8]]) -> Vec<u8> {
        [b"w".as_slice(), &[0xEE; 24], &parts.concat()].concat()
    }

    fn samples() -> [Vec<u8>; 5] {
        let number = |n: u64| n.to_be_bytes();
        [
            [b"k".as_slice(), &number(7), &number(0), &[1]].concat(),
            frame(&[b"B", &number(40), &number(1_500), &[0; 4]]),
            frame(&[b"C\0", &number(40), &number(88), &number(0)]),
            frame(&[b"R\0\0\0\x09app\0outbox\0d\0\x01", b"\x01id\0\0\0\0\x19\xFF\xFF\xFF\xFF"]),
            frame(&[b"I\0\0\0\x09N\0\x03", b"t\0\0\0\x02hi", b"n", b"t\0\0\0\0"]),
        ]
    }

    #[test]
    fn positions_come_from_the_bodies_and_null_is_not_empty() {
        let relation = Relation {
            oid: 9,
            table: TableName { schema: "app".into(), name: "outbox".into() },
            columns: vec![RelationColumn { is_identity: true, ..RelationColumn::new("id", 25) }],
        };
        let expected = [
            Message::Keepalive { wal_end: Lsn(7), wants_reply: true },
            Message::Begin { commit_lsn: Lsn(40), commit_time_ms: 946_684_800_001 },
            Message::Commit { end_lsn: Lsn(88) },
            Message::Relation(relation),
            Message::Insert { relation: 9, row: vec![Some("hi"), None, Some("")] },
        ];
        for (bytes, expected) in samples().iter().zip(expected) {
            assert_eq!(parse(bytes), Ok(expected));
        }
    }

    #[test]
    fn an_unchanged_toast_value_is_never_null() {
        assert!(parse(&frame(&[b"I\0\0\0\x09N\0\x01u"])).is_err());
    }

    #[test]
    fn no_bytes_make_the_parser_panic() {
        let samples = samples();
        let mut random = fastrand::Rng::with_seed(3);
        let mut refused = 0;
        let rounds = 200_000;
        for _ in 0..rounds {
            let mut bytes = samples[random.usize(..samples.len())].clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..=bytes.len());
                match random.u8(..4) {
                    0 => bytes.truncate(at),
                    1 => bytes.insert(at, random.u8(..)),
                    2 => bytes
                        .splice(at.., (0..random.u8(..40)).map(|_| random.u8(..)))
                        .for_each(drop),
                    _ => bytes.iter_mut().skip(at).take(4).for_each(|byte| *byte = 0xFF),
                }
            }
            refused += usize::from(parse(&bytes).is_err());
        }
        assert!(refused > rounds / 10 && refused < rounds * 9 / 10, "{refused} were refused");
    }
}
