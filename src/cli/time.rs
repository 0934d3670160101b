//! Times on the command line.

use jiff::Timestamp;

pub fn millis(text: &str) -> Result<i64, String> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(ago);
    time.map(Timestamp::as_millisecond)
        .ok_or_else(|| "write a time such as 2026-01-31T12:00:00Z, or an age such as 2h".to_owned())
}
