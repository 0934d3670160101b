//! A column that holds a time, in any of the types that applications use for one.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio_postgres::types::Type;

use crate::plan::to_millis;

/// The application's clock may be this far ahead of the relay's.
const SKEW_MS: i64 = 60_000;
/// The largest offset of any time zone ahead of UTC.
const MAX_UTC_OFFSET_MS: i64 = 14 * 3_600_000;

#[derive(Clone, Copy)]
enum Kind {
    Instant,
    /// A timestamp or date without a time zone.
    Local,
    Millis,
}

pub struct TimeColumn {
    pub name: String,
    /// The column as a SQL expression.
    pub sql: String,
    kind: Kind,
    zone: TimeZone,
}

impl TimeColumn {
    /// Returns `None` if the column's type cannot hold a time.
    pub(super) fn new(
        name: &str,
        sql: String,
        type_oid: u32,
        zone: TimeZone,
    ) -> Option<TimeColumn> {
        let kind = match Type::from_oid(type_oid)? {
            Type::TIMESTAMPTZ => Kind::Instant,
            Type::TIMESTAMP | Type::DATE => Kind::Local,
            Type::INT8 => Kind::Millis,
            _ => return None,
        };
        Some(TimeColumn { name: name.to_owned(), sql, kind, zone })
    }

    /// Formats the time as a SQL literal that an index on the column can be searched by.
    pub fn literal(&self, time_ms: i64) -> String {
        let time = Timestamp::from_millisecond(time_ms.max(0)).unwrap_or(Timestamp::MAX);
        match self.kind {
            Kind::Instant => format!("'{time}'::timestamptz"),
            Kind::Local => format!("'{}'::timestamp", self.zone.to_datetime(time)),
            Kind::Millis => time_ms.to_string(),
        }
    }

    /// The latest value that a row written at `time_ms` may have, given clock skew and time zones.
    pub fn latest_at(&self, time_ms: i64) -> i64 {
        let lead_ms = match self.kind {
            Kind::Local => SKEW_MS + MAX_UTC_OFFSET_MS,
            Kind::Instant | Kind::Millis => SKEW_MS,
        };
        time_ms.saturating_add(lead_ms)
    }

    pub fn read(&self, text: &str) -> Option<i64> {
        to_millis(text, &self.zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_column_without_an_offset_may_be_hours_ahead() {
        let time_column =
            |kind: Type| TimeColumn::new("", String::new(), kind.oid(), TimeZone::UTC).unwrap();
        let (local, instant) = (time_column(Type::TIMESTAMP), time_column(Type::TIMESTAMPTZ));
        let now = instant.read("2026-01-01 00:00:00+00").unwrap();
        let now_in_auckland = local.read("2026-01-01 13:00:00").unwrap();
        assert!(instant.latest_at(now) < now_in_auckland && now_in_auckland < local.latest_at(now));
    }
}
