//! The flags that select dead letters.

use crate::cli::flags::EventFilter;
use crate::cli::time::millis;
use crate::dead_letters::Filter;
use crate::model::BadKind;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct LetterFilter {
    #[command(flatten)]
    events: EventFilter,
    /// Dead letters of this kind, such as misfit, unknown-type or held
    #[arg(long)]
    kind: Option<BadKind>,
    /// Events committed at or after this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = millis)]
    since: Option<i64>,
    /// Events committed before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = millis)]
    until: Option<i64>,
    /// The dead letter with this number, which tells apart events that share an id
    #[arg(long)]
    number: Vec<i64>,
}

impl LetterFilter {
    pub fn is_empty(&self) -> bool {
        *self == LetterFilter::default()
    }

    pub fn filter(self, ids: Vec<String>, closed: Option<bool>) -> Filter {
        Filter {
            ids,
            numbers: self.number,
            topic: self.events.topic,
            key: self.events.key,
            event_type: self.events.event_type,
            kind: self.kind,
            since_ms: self.since,
            until_ms: self.until,
            closed,
        }
    }
}
