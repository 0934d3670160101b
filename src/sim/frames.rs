//! The simulated tables, their changes, and the pgoutput bytes for them.

use std::time::Duration;

use bytes::{BufMut, Bytes};

use crate::model::{Lsn, Relation, RelationColumn, TableName};
use crate::plan::{Removal, TableRequest};
use crate::source::pgoutput::EPOCH_UNIX_MICROS;

/// The wall clock at the start of every schedule, since 1970.
pub const START: Duration = Duration::from_secs(1_800_000_000);

pub const OUTBOX: u32 = 1;
/// A table with a key.
pub const ITEMS: u32 = 2;
/// A table without one.
pub const LOG: u32 = 3;
const RESENDS: u32 = 4;

/// The broker refuses every batch that has a record with this value.
pub const REFUSED_PAYLOAD: &str = r#""refused""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    Valid,
    Large,
    InvalidJson,
    Refused,
}

pub struct Event {
    pub topic: &'static str,
    pub key: u32,
    pub payload: Payload,
}

impl Event {
    pub fn row(&self, id: usize) -> [String; 5] {
        let payload = match self.payload {
            Payload::Valid => "{}".into(),
            Payload::Large => format!("\"{}\"", "x".repeat(3000)),
            Payload::InvalidJson => "{".into(),
            Payload::Refused => REFUSED_PAYLOAD.into(),
        };
        [id.to_string(), self.topic.into(), self.key.to_string(), "Created".into(), payload]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An insert into the outbox.
    Event(usize),
    /// An event that arrives as a request to resend it.
    Resend(usize),
    SnapshotRequest,
    /// A request to remove a key from the topic of `items`: its delete, or its tombstone.
    Removal {
        key: u32,
        is_tombstone: bool,
    },
    /// An insert, an update or a delete. `new` is a key and a version, which rises with each change.
    Item {
        old_key: Option<u32>,
        new: Option<(u32, u32)>,
    },
    Truncate,
    Log(u32),
}

impl Change {
    pub fn table(self) -> u32 {
        match self {
            Change::Event(_) => OUTBOX,
            Change::Resend(_) | Change::SnapshotRequest | Change::Removal { .. } => RESENDS,
            Change::Item { .. } | Change::Truncate => ITEMS,
            Change::Log(_) => LOG,
        }
    }

    pub fn event(self) -> Option<usize> {
        match self {
            Change::Event(event) | Change::Resend(event) => Some(event),
            _ => None,
        }
    }
}

pub fn relation(oid: u32) -> Relation {
    let (schema, name, columns): (_, _, &[&str]) = match oid {
        OUTBOX => ("public", "outbox", &["id", "aggregatetype", "aggregateid", "type", "payload"]),
        ITEMS => ("public", "items", &["id", "version"]),
        LOG => ("public", "log", &["version"]),
        _ => ("postrider", "resends", &["relay", "outbox", "columns", "binary_payload"]),
    };
    let column = |(at, name): (usize, &&str)| RelationColumn {
        is_identity: at == 0,
        ..RelationColumn::new(*name, 25)
    };
    let table = TableName { schema: schema.into(), name: name.into() };
    Relation::new(oid, table, columns.iter().enumerate().map(column).collect())
}

pub struct Transaction {
    pub xid: u32,
    pub commit: Lsn,
    pub end: Lsn,
    pub time: Duration,
    pub changes: Vec<Change>,
    pub is_visible: bool,
}

impl Transaction {
    /// The frames for a stream that has already `described` some tables.
    pub fn frames(
        &self,
        events: &[Event],
        has_tables: bool,
        described: &mut Vec<u32>,
        now: Duration,
    ) -> Vec<Bytes> {
        let time = postgres_time(self.time).to_be_bytes();
        let (commit, end) = (self.commit.0.to_be_bytes(), self.end.0.to_be_bytes());
        let mut messages = vec![[&b"B"[..], &commit, &time, &self.xid.to_be_bytes()].concat()];
        for change in
            self.changes.iter().filter(|it| has_tables || ![ITEMS, LOG].contains(&it.table()))
        {
            if !described.contains(&change.table()) {
                described.push(change.table());
                messages.push(describe(&relation(change.table())));
            }
            messages.push(encode(*change, events));
        }
        if messages.len() == 1 {
            return Vec::new();
        }
        messages.push([&b"C\0"[..], &commit, &end, &time].concat());
        let header = [&b"w"[..], &commit, &end, &postgres_time(now).to_be_bytes()].concat();
        messages.into_iter().map(|message| [&header[..], &message].concat().into()).collect()
    }
}

fn postgres_time(time: Duration) -> i64 {
    (START + time).as_micros() as i64 - EPOCH_UNIX_MICROS
}

pub fn keepalive(wal_end: Lsn) -> Bytes {
    [&b"k"[..], &wal_end.0.to_be_bytes(), &[0; 9]].concat().into()
}

fn describe(Relation { oid, table, columns, .. }: &Relation) -> Vec<u8> {
    let mut message = [&b"R"[..], &oid.to_be_bytes()].concat();
    message.extend(format!("{}\0{}\0d", table.schema, table.name).bytes());
    message.put_u16(columns.len() as u16);
    for column in columns {
        message.put_u8(column.is_identity.into());
        message.extend(column.name.bytes().chain([0]));
        message.put_u32(column.type_oid);
        message.put_i32(column.type_modifier);
    }
    message
}

fn encode(change: Change, events: &[Event]) -> Vec<u8> {
    let message = |kind: u8, rows: &[Vec<u8>]| {
        [&[kind][..], &change.table().to_be_bytes(), &rows.concat()].concat()
    };
    let new_row = |values: &[String]| row(b'N', values.iter().map(Some));
    let old_row = |key: u32| row(b'K', [Some(&key.to_string()), None].into_iter());
    let item = |(key, version): (u32, u32)| new_row(&[key.to_string(), version.to_string()]);
    let request =
        |table: &str, columns| new_row(&["shop".into(), table.into(), columns, "f".into()]);
    match change {
        Change::Event(id) => message(b'I', &[new_row(&events[id].row(id))]),
        Change::Resend(id) => {
            let names = relation(OUTBOX).columns.into_iter().map(|column| column.name);
            let columns = serde_json::Value::from_iter(names.zip(events[id].row(id)));
            message(b'I', &[request("public.outbox", columns.to_string())])
        }
        Change::SnapshotRequest => message(b'I', &[request("public.items", "{}".into())]),
        Change::Removal { key, is_tombstone } => {
            let removal = Removal { key: [("id".into(), key.to_string())].into(), is_tombstone };
            let columns = serde_json::json!(TableRequest::Removal(removal));
            message(b'I', &[request("public.items", columns.to_string())])
        }
        Change::Item { old_key, new } => match (old_key, new) {
            (Some(old), Some(new)) if old == new.0 => message(b'U', &[item(new)]),
            (Some(old), Some(new)) => message(b'U', &[old_row(old), item(new)]),
            (Some(old), None) => message(b'D', &[old_row(old)]),
            (None, new) => message(b'I', &[item(new.unwrap())]),
        },
        Change::Truncate => [&b"T\0\0\0\x01\0"[..], &ITEMS.to_be_bytes()].concat(),
        Change::Log(version) => message(b'I', &[new_row(&[version.to_string()])]),
    }
}

fn row<'a>(tag: u8, values: impl ExactSizeIterator<Item = Option<&'a String>>) -> Vec<u8> {
    let mut row = vec![tag];
    row.put_u16(values.len() as u16);
    for value in values {
        row.put_u8(if value.is_some() { b't' } else { b'n' });
        if let Some(text) = value {
            row.put_u32(text.len() as u32);
            row.extend(text.bytes());
        }
    }
    row
}
