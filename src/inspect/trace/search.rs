//! Searches for a record in the likeliest offset ranges first, up to a limit on records read.

use std::sync::Arc;

use crate::codec;
use crate::config::KeyFormat;
use crate::inspect::KafkaView;
use crate::inspect::outbox_row::Placement;
use crate::inspect::topic_retention::CLOCK_MARGINS_MS;
use crate::kafka::{ConsumerRecord, OffsetRange};
use crate::model::Fault;
use crate::plan::RESENT_HEADER;

#[derive(Clone)]
pub struct SearchSpec {
    /// The name of the header that identifies the record, and the values that it may have.
    pub header: (&'static str, Vec<String>),
    pub max_hits: usize,
    /// `None` means every event topic.
    pub topic: Option<String>,
    pub key: Option<String>,
    pub format: KeyFormat,
    pub placement: Placement,
    /// Without a time, the newest records are read.
    pub since_ms: Option<i64>,
    pub max_records: u64,
    /// Whether to prove absence, by also reading other partitions and allowing for wrong clocks.
    pub is_thorough: bool,
}

pub struct Hit {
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
    pub hits: Vec<Hit>,
    pub records_read: u64,
    /// Whether every range that could hold the record was read in full.
    pub is_complete: bool,
    /// The latest timestamp of a record with the wanted key.
    pub last_of_key_ms: Option<i64>,
}

/// Offset ranges of one topic. Those marked `is_fallback` get only the part of the record
/// limit that the others leave.
struct ScanRanges {
    topic: String,
    offset_ranges: Vec<OffsetRange>,
    is_fallback: bool,
    /// Whether the record is likelier near their start than near their end.
    is_start_likely: bool,
}

impl Search {
    pub async fn run(kafka: &KafkaView<'_>, spec: SearchSpec) -> Result<Search, Fault> {
        let mut search = Search { is_complete: true, ..Search::default() };
        let scans = plan(kafka, &spec).await?;
        let is_read = |scan_ranges: &&ScanRanges| !scan_ranges.is_fallback;
        let sizes =
            scans.iter().filter(is_read).flat_map(|it| &it.offset_ranges).map(|it| it.offsets());
        let share = fair_share(sizes.collect(), spec.max_records.try_into().unwrap_or(i64::MAX));
        let spec = Arc::new(spec);
        for ScanRanges { topic, mut offset_ranges, is_fallback, is_start_likely } in scans {
            let left = spec.max_records.saturating_sub(search.records_read) as i64;
            for (count, range) in
                std::iter::repeat(offset_ranges.len() as i64).zip(&mut offset_ranges)
            {
                let bounded = match (is_fallback, is_start_likely) {
                    (true, _) => range.last(left.max(0) / count),
                    (false, true) => range.first(share),
                    (false, false) => range.last(share),
                };
                search.is_complete &= bounded == *range;
                *range = bounded;
            }
            let (shared_spec, name) = (spec.clone(), topic.clone());
            let visit = move |search: &mut Search, record: &ConsumerRecord<'_>| {
                search.check_record(&shared_spec, &name, record)
            };
            search = kafka.observer.scan(&topic, &offset_ranges, search, visit).await?;
            if search.hits.len() >= spec.max_hits {
                break;
            }
        }
        search.hits.sort_by_key(|hit| (hit.timestamp_ms, hit.offset));
        Ok(search)
    }

    /// Examines one record, and returns whether to continue the scan.
    fn check_record(
        &mut self,
        spec: &SearchSpec,
        topic: &str,
        record: &ConsumerRecord<'_>,
    ) -> bool {
        self.records_read += 1;
        let key = record.key().map(|key| codec::of(spec.format).key_text(key));
        if key.is_some() && key.as_deref() == spec.key.as_deref() {
            self.last_of_key_ms = self.last_of_key_ms.max(record.timestamp_ms());
        }
        let (name, values) = &spec.header;
        if record.header(name).is_some_and(|found| values.iter().any(|it| it.as_bytes() == found)) {
            let text =
                |name| record.header(name).map(|value| String::from_utf8_lossy(value).into_owned());
            let id = text("id");
            if !self.hits.iter().any(|hit| hit.id == id) {
                self.hits.push(Hit {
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
        self.hits.len() < spec.max_hits
    }
}

async fn plan(kafka: &KafkaView<'_>, spec: &SearchSpec) -> Result<Vec<ScanRanges>, Fault> {
    let observer = &kafka.observer;
    let topics = match &spec.topic {
        Some(topic) if !kafka.topics.contains_key(topic) => {
            return observer.check_absent(topic).await.map(|()| Vec::new());
        }
        Some(topic) => kafka.only(|name| name == topic),
        None => kafka.event_topics(),
    };
    let all = match spec.is_thorough {
        true => observer.stable_offset_ranges(&topics).await?,
        false => observer.offset_ranges(&topics).await?,
    };
    let (mut likely, mut others) = (Vec::new(), Vec::new());
    for (topic, offset_ranges) in all {
        let partition = spec.placement.among(offset_ranges.len());
        let is_own = |range: &OffsetRange| partition.is_none_or(|it| it == range.partition);
        let scan_ranges = |offset_ranges, is_fallback, is_start_likely| ScanRanges {
            topic: topic.clone(),
            offset_ranges,
            is_fallback,
            is_start_likely,
        };
        let own = |ranges: &[OffsetRange]| Vec::from_iter(ranges.iter().copied().filter(is_own));
        let before = |wide: &[OffsetRange], narrow: &[OffsetRange]| {
            own(&Vec::from_iter(
                wide.iter()
                    .zip(narrow)
                    .map(|(wide, narrow)| OffsetRange { end: narrow.start, ..*wide }),
            ))
        };
        let mut recent = offset_ranges.clone();
        if let Some(since_ms) = spec.since_ms {
            // A busy topic has more records within the clocks' margin than may be read, so the search
            // goes outward from the time itself.
            let [near, far] = CLOCK_MARGINS_MS.map(|margin| since_ms - margin);
            let exact = observer.seek(&topic, &offset_ranges, since_ms).await?;
            recent = observer.seek(&topic, &offset_ranges, near).await?;
            likely.extend([
                scan_ranges(own(&exact), false, true),
                scan_ranges(before(&recent, &exact), false, false),
            ]);
            if spec.is_thorough {
                let wide = observer.seek(&topic, &offset_ranges, far).await?;
                others.push(scan_ranges(before(&wide, &recent), true, false));
            }
        } else {
            likely.push(scan_ranges(own(&recent), false, false));
        }
        if spec.is_thorough {
            // The record may be in another partition if the partition count has changed since.
            recent.retain(|range| !is_own(range));
            others.push(scan_ranges(recent, true, false));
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
    fn budget_unused_by_small_partitions_goes_to_large_ones() {
        assert_eq!(fair_share(vec![500, 0, 10, 900], 110), 50);
        assert!(fair_share(vec![50, 60], 110) >= 60);
    }
}
