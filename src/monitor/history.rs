//! Samples of the last ten minutes, so that the status page has charts as soon as it is opened.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::model::lock;
use crate::telemetry::{Status, StatusData};

pub const STEP: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 301;
/// A trend is taken over so many samples.
const TREND_SAMPLES: usize = 5;

/// The measurements of one [`STEP`].
#[derive(Clone, Copy)]
pub struct Sample {
    pub events_per_second: f64,
    pub new_letters: u64,
    /// `None` if no event was confirmed.
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub lag_bytes: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Recent {
    /// Oldest first.
    pub samples: VecDeque<Sample>,
    /// Events a second in the last step, in the order of the topics' labels.
    pub topic_rates: Vec<f64>,
    /// Rows a second of each snapshot that has moved, as a moving average.
    pub snapshot_rates: BTreeMap<String, f64>,
}

impl Recent {
    fn last(&self) -> impl Iterator<Item = &Sample> {
        self.samples.iter().rev().take(TREND_SAMPLES)
    }

    /// Whether there have just been events, and each has become a dead letter.
    pub fn has_only_letters(&self) -> bool {
        self.last().filter(|it| it.new_letters > 0).count() > 1
            && self.last().all(|it| it.events_per_second == 0.0)
    }

    /// How fast the slot's lag grows, in bytes a second.
    pub fn lag_growth(&self) -> Option<f64> {
        let lags = self.last().map(|it| it.lag_bytes).collect::<Option<Vec<_>>>()?;
        let [now, .., then] = lags[..] else { return None };
        Some(now.checked_sub(then)? as f64 / (STEP * (lags.len() as u32 - 1)).as_secs_f64())
    }
}

#[derive(Default)]
pub struct History(Mutex<Recent>);

impl History {
    pub fn recent(&self) -> Recent {
        lock(&self.0).clone()
    }

    pub(super) async fn record_samples(&self, status: &Status) {
        let (mut before, mut taken_at) = (status.facts(), Instant::now());
        loop {
            tokio::time::sleep(STEP).await;
            let (facts, now) = (status.facts(), Instant::now());
            self.add(&before, &facts, now - taken_at);
            (before, taken_at) = (facts, now);
        }
    }

    fn add(&self, before: &StatusData, facts: &StatusData, elapsed: Duration) {
        let volumes = facts.topics().zip(before.counters.volumes());
        let topic_rates: Vec<_> = volumes
            .map(|((_, now), then)| (now.events - then.events) as f64 / elapsed.as_secs_f64())
            .collect();
        let quantile =
            |share| facts.counters.latencies.quantile_since(&before.counters.latencies, share);
        let sample = Sample {
            events_per_second: topic_rates.iter().fold(0.0, |sum, rate| sum + rate),
            new_letters: facts.counters.all_bad_events() - before.counters.all_bad_events(),
            p50_seconds: quantile(0.5),
            p99_seconds: quantile(0.99),
            lag_bytes: facts.slot.map(|slot| slot.lag_bytes),
        };
        let mut recent = lock(&self.0);
        if recent.samples.len() == MAX_SAMPLES {
            recent.samples.pop_front();
        }
        recent.samples.push_back(sample);
        recent.topic_rates = topic_rates;
        let earlier = BTreeMap::from_iter(before.snapshots.iter().map(|it| (&it.table, it.rows)));
        let rates = facts.snapshots.iter().filter_map(|it| {
            let rate =
                it.rows.checked_sub(*earlier.get(&it.table)?)? as f64 / elapsed.as_secs_f64();
            let average = recent
                .snapshot_rates
                .get(&it.table)
                .map_or(rate, |average| average + (rate - average) / TREND_SAMPLES as f64);
            (average >= 1.0).then(|| (it.table.clone(), average))
        });
        recent.snapshot_rates = rates.collect();
    }
}
