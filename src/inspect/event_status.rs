//! The status of an event.

use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum EventStatus {
    Published,
    Pending,
    DeadLetter,
    Held,
    Discarded,
    Skipped,
    Expired,
    Compacted,
    Missing,
    /// Kafka has different values for a captured table's row.
    Stale,
    /// Kafka has a row that its table lacks.
    Surplus,
    /// What was asked for cannot be an event's id.
    Malformed,
    #[default]
    Unknown,
}

impl EventStatus {
    /// Every status that an outbox's event can have.
    pub fn of_events() -> impl Iterator<Item = EventStatus> {
        let all = EventStatus::VARIANTS.iter().copied();
        all.filter(|status| {
            !matches!(status, EventStatus::Stale | EventStatus::Surplus | EventStatus::Malformed)
        })
    }

    /// Maps a dead letter's `state` and `kind` to a status. `None` once it is replayed.
    pub(super) fn of_letter(state: &str, kind: &str) -> Option<EventStatus> {
        match (state, kind) {
            ("open", "held") => Some(EventStatus::Held),
            ("open", _) => Some(EventStatus::DeadLetter),
            ("discarded", _) => Some(EventStatus::Discarded),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_keep_their_spelling() {
        let names: Vec<&str> = EventStatus::VARIANTS.iter().map(Into::into).collect();
        let expected = "published pending dead-letter held discarded skipped expired compacted \
                        missing stale surplus malformed unknown";
        assert_eq!(names.join(" "), expected);
        assert_eq!(format!("{:7}|", EventStatus::Stale), "stale  |");
    }
}
