//! The messages of a replication stream: the walsender's frames, and pgoutput version 1 inside.

use std::fmt;

use crate::model::{Cell, Change, Lsn, Relation, RelationColumn, ReplicaIdentity, TableName};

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
        commit_time_us: i64,
        xid: u32,
    },
    Commit {
        end_lsn: Lsn,
    },
    Relation(Relation),
    Change {
        relation: u32,
        change: Change<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// From `pg_logical_emit_message`.
    Logical {
        is_transactional: bool,
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// The transaction has a replication origin, and so a commit time that its writer chose.
    Origin,
    /// A Type message, which names a data type. The relay ignores it.
    Type,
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
            // The header's LSNs repeat and run backwards, so positions come from the bodies.
            reader.take(24)?;
            parse_output(&mut reader)
        }
        _ => Err(Malformed("a frame of an unknown kind")),
    }
}

/// Returns the send time of an XLogData frame, by the server's clock.
pub fn sent_at_us(frame: &[u8]) -> Option<i64> {
    let time = frame.strip_prefix(b"w")?.get(16..)?.first_chunk()?;
    Some(i64::from_be_bytes(*time).saturating_add(EPOCH_UNIX_MICROS))
}

/// Returns the LSN of the WAL record that an XLogData frame was decoded from.
pub fn record_lsn(frame: &[u8]) -> Option<Lsn> {
    Some(Lsn(u64::from_be_bytes(*frame.strip_prefix(b"w")?.first_chunk()?)))
}

fn parse_output<'a>(reader: &mut Reader<'a>) -> Result<Message<'a>, Malformed> {
    match reader.u8()? {
        b'B' => {
            let commit_lsn = reader.lsn()?;
            let commit_time_us =
                i64::from_be_bytes(reader.array()?).saturating_add(EPOCH_UNIX_MICROS);
            Ok(Message::Begin { commit_lsn, commit_time_us, xid: reader.u32()? })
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
            Ok(Message::Change { relation, change: Change::insert(parse_row(reader)?) })
        }
        kind @ (b'U' | b'D') => {
            let relation = reader.u32()?;
            Ok(Message::Change { relation, change: parse_change(reader, kind == b'U')? })
        }
        b'T' => {
            let count = reader.u32()?;
            let _options = reader.u8()?;
            let relations = (0..count).map(|_| reader.u32()).collect::<Result<_, _>>()?;
            Ok(Message::Truncate { relations })
        }
        b'M' => {
            let is_transactional = reader.u8()? & 1 != 0;
            let _own_lsn = reader.lsn()?;
            let prefix = reader.until_zero()?;
            Ok(Message::Logical { is_transactional, prefix, content: reader.counted()? })
        }
        b'O' => Ok(Message::Origin),
        b'Y' => Ok(Message::Type),
        _ => Err(Malformed("a message of an unknown kind")),
    }
}

fn parse_relation(reader: &mut Reader<'_>) -> Result<Relation, Malformed> {
    let oid = reader.u32()?;
    let table = TableName { schema: reader.name()?, name: reader.name()? };
    let identity = match reader.u8()? {
        b'f' => ReplicaIdentity::Full,
        b'i' => ReplicaIdentity::Index,
        b'n' => ReplicaIdentity::Nothing,
        _ => ReplicaIdentity::Default,
    };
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
    Ok(Relation { oid, table, identity, columns })
}

fn parse_change<'a>(reader: &mut Reader<'a>, is_update: bool) -> Result<Change<'a>, Malformed> {
    let mut row = |tags: &[u8]| match reader.0.first() {
        Some(tag) if tags.contains(tag) => reader.u8().and_then(|_| parse_row(reader)).map(Some),
        _ => Ok(None),
    };
    let (before, mut after) = (row(b"KO")?, row(b"N")?);
    if after.is_some() != is_update || !is_update && before.is_none() {
        return Err(Malformed("an update or a delete without its row"));
    }
    // Fill in unchanged TOAST values from the old row, which has those in the replica identity.
    for (new, old) in after.iter_mut().flatten().zip(before.iter().flatten()) {
        if let (Cell::Unchanged, Cell::Text(_)) = (&new, old) {
            *new = *old;
        }
    }
    Ok(Change { is_insert: false, before, after })
}

fn parse_row<'a>(reader: &mut Reader<'a>) -> Result<Vec<Cell<'a>>, Malformed> {
    let count = usize::from(reader.u16()?);
    let mut row = Vec::with_capacity(count.min(reader.0.len()));
    for _ in 0..count {
        row.push(match reader.u8()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => Cell::Text(text(reader.counted()?)?),
            _ => return Err(Malformed("a value that is not in text form")),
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

    fn counted(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()? as usize;
        self.take(length)
    }

    fn until_zero(&mut self) -> Result<&'a [u8], Malformed> {
        let bytes = self.take(memchr::memchr(0, self.0).ok_or(CUT_SHORT)?)?;
        self.take(1).map(|_| bytes)
    }

    fn name(&mut self) -> Result<String, Malformed> {
        Ok(text(self.until_zero()?)?.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(parts: &[&[u8]]) -> Vec<u8> {
        [b"w".as_slice(), &[0xEE; 24], &parts.concat()].concat()
    }

    fn samples() -> [Vec<u8>; 9] {
        let number = |n: u64| n.to_be_bytes();
        [
            [b"k".as_slice(), &number(7), &number(0), &[1]].concat(),
            frame(&[b"B", &number(40), &number(1_500), &[0; 4]]),
            frame(&[b"C\0", &number(40), &number(88), &number(0)]),
            frame(&[b"R\0\0\0\x09app\0outbox\0d\0\x01", b"\x01id\0\0\0\0\x19\xFF\xFF\xFF\xFF"]),
            frame(&[b"I\0\0\0\x09N\0\x03", b"t\0\0\0\x02hi", b"n", b"t\0\0\0\0"]),
            frame(&[b"U\0\0\0\x09K\0\x02t\0\0\0\x01kn", b"N\0\x02uu"]),
            frame(&[b"D\0\0\0\x09O\0\x01n"]),
            frame(&[b"T\0\0\0\x02\0\0\0\0\x09\0\0\0\x07"]),
            frame(&[b"M\x01", &number(30), b"outbox\0\0\0\0\x02\xFF\0"]),
        ]
    }

    #[test]
    fn positions_come_from_the_bodies_and_null_is_not_empty() {
        let relation = Relation {
            oid: 9,
            table: TableName { schema: "app".into(), name: "outbox".into() },
            identity: ReplicaIdentity::Default,
            columns: vec![RelationColumn { is_identity: true, ..RelationColumn::new("id", 25) }],
        };
        let change = |before, after| Message::Change {
            relation: 9,
            change: Change { is_insert: false, before: Some(before), after },
        };
        let expected = [
            Message::Keepalive { wal_end: Lsn(7), wants_reply: true },
            Message::Begin { commit_lsn: Lsn(40), commit_time_us: 946_684_800_001_500, xid: 0 },
            Message::Commit { end_lsn: Lsn(88) },
            Message::Relation(relation),
            Message::Change {
                relation: 9,
                change: Change::insert(vec![Cell::Text("hi"), Cell::Null, Cell::Text("")]),
            },
            change(vec![Cell::Text("k"), Cell::Null], Some(vec![Cell::Text("k"), Cell::Unchanged])),
            change(vec![Cell::Null], None),
            Message::Truncate { relations: vec![9, 7] },
            Message::Logical { is_transactional: true, prefix: b"outbox", content: b"\xFF\0" },
        ];
        for (bytes, expected) in samples().iter().zip(expected) {
            assert_eq!(parse(bytes), Ok(expected));
        }
    }

    /// PostgreSQL sends this for an update that brings a row into a publication's row filter.
    #[test]
    fn an_insert_can_have_an_unchanged_toast_value() {
        let change = Change::insert(vec![Cell::Unchanged]);
        assert_eq!(
            parse(&frame(&[b"I\0\0\0\x09N\0\x01u"])),
            Ok(Message::Change { relation: 9, change })
        );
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
