//! What a relay that publishes nothing costs.

use super::size;
use crate::model::counted;

/// Says how much WAL the slot keeps, and how long that can last.
pub fn wal_cost(
    retained_bytes: u64,
    safe_bytes: Option<i64>,
    bytes_per_second: Option<f64>,
) -> String {
    let rate = bytes_per_second.filter(|rate| *rate > 0.0);
    let growth = rate.map(|rate| {
        format!(", and {} more each hour at the present rate", size((rate * 3600.0) as u64))
    });
    let end = match (safe_bytes, rate) {
        (None, _) => "max_slot_wal_keep_size is not set, so only the disk limits that".into(),
        (Some(bytes), None) => format!("The slot is lost after {} more", size(bytes)),
        (Some(bytes), Some(rate)) => {
            let minutes = (bytes.max(0) as f64 / rate / 60.0) as u64;
            let time = if minutes < 120 {
                counted(minutes, "minute")
            } else {
                counted(minutes / 60, "hour")
            };
            format!("The slot is lost after {} more, in about {time}", size(bytes))
        }
    };
    format!(
        "PostgreSQL keeps {} of WAL for the slot{}. {end}.",
        size(retained_bytes),
        growth.unwrap_or_default()
    )
}
