//! Searches for a record in the likeliest offset ranges first, up to a limit on records read.

use std::sync::Arc;

use crate::capture::RESENT_HEADER;
use crate::config::KeyFormat;
use crate::inspect::KafkaView;
use crate::inspect::fate::CLOCK_MARGINS_MS;
use crate::inspect::marks::{Placement, key_text};
use crate::kafka::{Extent, Seen};
use crate::model::Fault;

pub struct Wanted {
    /// The name and value of the header that identifies the record.
    pub header: (&'static str, String),
    pub most_places: usize,
    /// `None` means every event topic.
    pub topic: Option<String>,
    pub key: Option<String>,
    pub format: KeyFormat,
    pub placement: Placement,
    /// Without a time, the newest records are read.
    pub since_ms: Option<i64>,
    pub most_records: u64,
    /// Whether to prove absence, by also reading other partitions and allowing for wrong clocks.
    pub is_thorough: bool,
}

pub struct Place {
    pub id: Option<String>,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub is_resent: bool,
}

#[derive(Default)]
pub struct Search {
    pub places: Vec<Place>,
    pub records_read: u64,
    /// Whether every range that could hold the record was read in full.
    pub is_complete: bool,
    /// The latest timestamp of a record with the wanted key.
    pub last_of_key_ms: Option<i64>,
}

/// Offset ranges of one topic. Those marked `for_good_measure` get only the part of the record
/// limit that the others leave.
struct Stretch {
    topic: String,
    extents: Vec<Extent>,
    for_good_measure: bool,
}

impl Search {
    pub async fn run(kafka: &KafkaView<'_>, wanted: Wanted) -> Result<Search, Fault> {
        let mut search = Search { is_complete: true, ..Search::default() };
        let stretches = plan(kafka, &wanted).await?;
        let is_read = |stretch: &&Stretch| !stretch.for_good_measure;
        let sizes =
            stretches.iter().filter(is_read).flat_map(|it| &it.extents).map(|it| it.offsets());
        let share = fair_share(sizes.collect(), wanted.most_records.try_into().unwrap_or(i64::MAX));
        let wanted = Arc::new(wanted);
        for Stretch { topic, mut extents, for_good_measure } in stretches {
            let left = wanted.most_records.saturating_sub(search.records_read) as i64;
            for (count, extent) in std::iter::repeat(extents.len() as i64).zip(&mut extents) {
                let bounded = match (for_good_measure, wanted.since_ms) {
                    (true, _) => extent.last(left.max(0) / count),
                    (false, Some(_)) => extent.first(share),
                    (false, None) => extent.last(share),
                };
                search.is_complete &= bounded == *extent;
                *extent = bounded;
            }
            let (asked, name) = (wanted.clone(), topic.clone());
            let visit =
                move |search: &mut Search, record: &Seen<'_>| search.take(&asked, &name, record);
            search = kafka.observer.scan(&topic, &extents, search, visit).await?;
            if search.places.len() >= wanted.most_places {
                break;
            }
        }
        search.places.sort_by_key(|place| (place.timestamp_ms, place.offset));
        Ok(search)
    }

    /// Examines one record, and returns whether to continue the scan.
    fn take(&mut self, wanted: &Wanted, topic: &str, record: &Seen<'_>) -> bool {
        self.records_read += 1;
        let key = record.key().map(|key| key_text(wanted.format, key));
        if key.is_some() && key.as_deref() == wanted.key.as_deref() {
            self.last_of_key_ms = self.last_of_key_ms.max(record.timestamp_ms());
        }
        if record.header(wanted.header.0) == Some(wanted.header.1.as_bytes()) {
            let text =
                |name| record.header(name).map(|value| String::from_utf8_lossy(value).into_owned());
            let id = text("id");
            if !self.places.iter().any(|place| place.id == id) {
                self.places.push(Place {
                    id,
                    topic: topic.to_owned(),
                    partition: record.partition(),
                    offset: record.offset(),
                    timestamp_ms: record.timestamp_ms(),
                    key: key.map(Into::into),
                    event_type: text("type"),
                    is_resent: record.header(RESENT_HEADER).is_some(),
                });
            }
        }
        self.places.len() < wanted.most_places
    }
}

async fn plan(kafka: &KafkaView<'_>, wanted: &Wanted) -> Result<Vec<Stretch>, Fault> {
    let observer = &kafka.observer;
    let topics = match &wanted.topic {
        Some(topic) if !kafka.topics.contains_key(topic) => {
            return observer.check_absent(topic).await.map(|()| Vec::new());
        }
        Some(topic) => kafka.only(|name| name == topic),
        None => kafka.event_topics(),
    };
    let all = match wanted.is_thorough {
        true => observer.settled_extents(&topics).await?,
        false => observer.extents(&topics).await?,
    };
    let (mut likely, mut others) = (Vec::new(), Vec::new());
    for (topic, extents) in all {
        let partition = wanted.placement.among(extents.len());
        let is_own = |extent: &Extent| partition.is_none_or(|it| it == extent.partition);
        let (mut recent, mut earlier) = (extents.clone(), Vec::new());
        if let Some(since_ms) = wanted.since_ms {
            let [near, far] = CLOCK_MARGINS_MS.map(|margin| since_ms - margin);
            recent = observer.seek(&topic, &extents, near).await?;
            if wanted.is_thorough {
                let wide = observer.seek(&topic, &extents, far).await?.into_iter().zip(&recent);
                earlier = wide
                    .map(|(wide, recent)| Extent { end: recent.start, ..wide })
                    .filter(is_own)
                    .collect();
            }
        }
        let (own, elsewhere) = recent.into_iter().partition(is_own);
        let stretch =
            |extents, for_good_measure| Stretch { topic: topic.clone(), extents, for_good_measure };
        likely.push(stretch(own, false));
        if wanted.is_thorough {
            // The record may be in another partition if the partition count has changed since.
            others.extend([stretch(earlier, true), stretch(elsewhere, true)]);
        }
    }
    likely.append(&mut others);
    Ok(likely)
}

/// Returns the largest cap on each of `sizes` that keeps their sum within `budget`.
fn fair_share(mut sizes: Vec<i64>, mut budget: i64) -> i64 {
    sizes.sort_unstable();
    for (taken, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - taken) as i64;
        if *size > share {
            return share;
        }
        budget -= size;
    }
    i64::MAX / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_small_partitions_leave_goes_to_the_large_ones() {
        assert_eq!(fair_share(vec![500, 0, 10, 900], 110), 50);
        assert!(fair_share(vec![50, 60], 110) >= 60);
    }
}
