//! A column that holds a time, in any of the types that applications use for one.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio_postgres::types::Type;

use crate::capture::to_millis;

#[derive(Clone, Copy)]
enum Kind {
    Instant,
    /// Without an offset.
    Local,
    Millis,
}

pub struct Clock {
    pub name: String,
    /// The column in a statement.
    pub sql: String,
    kind: Kind,
    zone: TimeZone,
}

impl Clock {
    /// `None` for a type that holds no time.
    pub(super) fn new(name: &str, sql: String, type_oid: u32, zone: TimeZone) -> Option<Clock> {
        let kind = match Type::from_oid(type_oid)? {
            Type::TIMESTAMPTZ => Kind::Instant,
            Type::TIMESTAMP | Type::DATE => Kind::Local,
            Type::INT8 => Kind::Millis,
            _ => return None,
        };
        Some(Clock { name: name.to_owned(), sql, kind, zone })
    }

    /// A constant that an index on the column can be searched by.
    pub fn literal(&self, time_ms: i64) -> String {
        let time = Timestamp::from_millisecond(time_ms.max(0)).unwrap_or(Timestamp::MAX);
        match self.kind {
            Kind::Instant => format!("'{time}'::timestamptz"),
            Kind::Local => format!("'{}'::timestamp", self.zone.to_datetime(time)),
            Kind::Millis => time_ms.to_string(),
        }
    }

    pub fn read(&self, text: &str) -> Option<i64> {
        to_millis(text, &self.zone)
    }
}
