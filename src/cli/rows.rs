//! The flags that select outbox rows.

use super::flags::EventFilter;
use super::time;
use crate::outbox::Selection;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Rows {
    /// Rows created at or after this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::millis)]
    since: Option<i64>,
    /// Rows created before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = time::millis)]
    until: Option<i64>,
    #[command(flatten)]
    events: EventFilter,
}

impl Rows {
    pub const FLAGS: [&str; 5] = ["since", "until", "topic", "key", "event_type"];
}

impl From<Rows> for Selection {
    fn from(Rows { since, until, events }: Rows) -> Selection {
        let EventFilter { topic, key, event_type } = events;
        Selection {
            since_ms: since,
            until_ms: until,
            topic,
            key,
            event_type,
            ..Selection::default()
        }
    }
}
