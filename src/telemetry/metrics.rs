//! The status as Prometheus metrics.

use std::fmt;
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::status::StatusData;
use super::{State, Status, now_ms};
use crate::config::Config;
use crate::model::{BadKind, Side, printable};

/// How far one consumer group is behind on one topic.
pub struct ConsumerLag {
    pub group: String,
    pub topic: String,
    pub records: i64,
}

/// Renders the metrics in Prometheus's text format.
pub fn metrics_text(status: &Status, config: &Config, consumer_lags: Vec<ConsumerLag>) -> String {
    let scrape = Scrape {
        facts: status.facts(),
        relay: config.name.clone(),
        slot: config.postgres.slot.clone(),
        delivery: serde_json::json!(config.delivery).as_str().unwrap_or_default().to_owned(),
        max_open: config.bad_events.max_open,
        has_spans: status.spans.is_some(),
        consumer_lags,
    };
    let mut registry = Registry::with_prefix("postrider");
    registry.register_collector(Box::new(scrape));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
    text
}

struct Scrape {
    facts: StatusData,
    relay: String,
    slot: String,
    delivery: String,
    max_open: u64,
    has_spans: bool,
    consumer_lags: Vec<ConsumerLag>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let writer = &mut MetricWriter(encoder);
        self.state(writer)?;
        self.flow(writer)?;
        self.slot(writer)?;
        self.snapshots(writer)?;
        self.errors(writer)?;
        self.consumers(writer)
    }
}

impl Scrape {
    fn state(&self, writer: &mut MetricWriter) -> fmt::Result {
        let facts = &self.facts;
        let identity = [
            ("relay", &*self.relay),
            ("slot", &self.slot),
            ("delivery", &self.delivery),
            ("version", env!("CARGO_PKG_VERSION")),
        ];
        writer.gauges("info", "Which relay this process belongs to", [(identity, 1.0)])?;
        let is = |&state: &State| ([("state", state.name())], f64::from(state == facts.state));
        let states = State::VARIANTS.iter().map(is);
        writer.gauges("state", "1 for the state that this process is in", states)?;
        writer.gauge("leader", "1 while this process leads", facts.term.is_some().into())?;
        writer.counter("leaderships", "Times that this process took the lead", facts.leaderships)
    }

    fn flow(&self, writer: &mut MetricWriter) -> fmt::Result {
        let (facts, now) = (&self.facts, Instant::now());
        writer.counters(
            "published_events",
            "Events that Kafka has confirmed",
            facts.topics().map(|(topic, volume)| ([("topic", topic)], volume.events)),
        )?;
        writer.counters(
            "published_bytes",
            "Bytes in the keys and values of those events, before compression",
            facts.topics().map(|(topic, volume)| ([("topic", topic)], volume.bytes)),
        )?;
        let latencies = &facts.counters.latencies;
        let (name, help) =
            ("latency_seconds", "From an event's commit in PostgreSQL to Kafka's confirmation");
        writer
            .0
            .encode_descriptor(name, help, None, MetricType::Histogram)?
            .encode_histogram::<[(&str, &str); 0]>(
                latencies.sum_seconds(),
                latencies.count(),
                &latencies.buckets().collect::<Vec<_>>(),
                None,
            )?;
        writer.gauge(
            "oldest_unconfirmed_seconds",
            "The age of the oldest event that was read and that Kafka has not confirmed",
            facts.flow.oldest_unconfirmed(now).as_secs_f64(),
        )?;
        writer.gauge(
            "stalled_seconds",
            "How long events have been unable to flow",
            facts.flow.stalled_for(now).as_secs_f64(),
        )?;
        let buffer = facts.buffer;
        writer.gauge("buffer_bytes", "Memory held by unconfirmed records", buffer.bytes as f64)?;
        writer.gauge(
            "buffer_limit_bytes",
            "The size of the buffer at which the relay stops reading",
            buffer.limit_bytes as f64,
        )
    }

    /// Omits the slot's metrics while it cannot be queried: a stale value would hide a filling
    /// disk.
    fn slot(&self, writer: &mut MetricWriter) -> fmt::Result {
        let Some(slot) = self.facts.slot else { return Ok(()) };
        writer.gauge("slot_lag_bytes", "WAL past the slot's position", slot.lag_bytes as f64)?;
        writer.gauge(
            "retained_wal_bytes",
            "WAL that PostgreSQL keeps for the slot",
            slot.retained_bytes as f64,
        )?;
        writer.gauge(
            "safe_wal_bytes",
            "WAL that can be written before the slot may be lost",
            slot.safe_bytes.map_or(f64::INFINITY, |bytes| bytes as f64),
        )
    }

    fn snapshots(&self, writer: &mut MetricWriter) -> fmt::Result {
        let snapshots = &self.facts.snapshots;
        writer.gauge(
            "snapshots_pending",
            "Tables whose snapshot is not complete",
            snapshots.len() as f64,
        )?;
        let labels: Vec<_> = snapshots.iter().map(|it| printable(&it.table)).collect();
        let labelled = || labels.iter().map(|table| [("table", table.as_str())]).zip(snapshots);
        writer.gauges(
            "snapshot_rows",
            "Rows that a table's pending snapshot has published",
            labelled().map(|(labels, it)| (labels, it.rows as f64)),
        )?;
        writer.gauges(
            "snapshot_estimated_rows",
            "Rows that the table had when that snapshot began, by its statistics",
            labelled().filter_map(|(labels, it)| Some((labels, it.estimated_rows? as f64))),
        )
    }

    fn consumers(&self, writer: &mut MetricWriter) -> fmt::Result {
        let lags = self.consumer_lags.iter();
        writer.gauges(
            "consumer_lag_records",
            "Offsets that a consumer group has yet to commit",
            lags.map(|it| ([("group", &*it.group), ("topic", &it.topic)], it.records as f64)),
        )
    }

    fn errors(&self, writer: &mut MetricWriter) -> fmt::Result {
        let facts = &self.facts;
        writer.gauge(
            "dead_letters_open",
            "Open dead letters, held ones included",
            facts.dead_letters as f64,
        )?;
        writer.gauge(
            "dead_letters_limit",
            "Open dead letters at which the relay pauses",
            self.max_open as f64,
        )?;
        let count = |&kind: &BadKind| ([("kind", kind.name())], facts.counters.bad_events(kind));
        writer.counters(
            "dead_letters",
            "Events that became dead letters",
            BadKind::VARIANTS.iter().map(count),
        )?;
        let gaps = Vec::from_iter(facts.gaps.iter().map(|(table, end)| (printable(table), end)));
        writer.gauges(
            "gap_age_seconds",
            "How long ago rows of a table were last left out of Kafka, or may have been",
            gaps.iter().map(|(table, closed_ms)| {
                let age_ms = closed_ms.map_or(0, |closed_ms| (now_ms() - closed_ms).max(0));
                ([("table", table.as_str())], age_ms as f64 / 1000.0)
            }),
        )?;
        let suspended =
            Vec::from_iter(facts.suspended_tables.iter().map(|it| printable(&it.table)));
        writer.gauges(
            "table_suspended",
            "1 for each table whose changes are not published until it is fixed",
            suspended.iter().map(|table| ([("table", table.as_str())], 1.0)),
        )?;
        let stale = Vec::from_iter(facts.stale_keys.iter().map(|(table, _)| printable(table)));
        writer.gauges(
            "table_stale_keys",
            "1 for each table whose topic may have keys that belong to no row",
            stale.iter().map(|table| ([("table", table.as_str())], 1.0)),
        )?;
        let waits = Side::VARIANTS.iter().map(<&str>::from).zip(facts.waits);
        let errors = waits.chain([("blocked", facts.blocks)]);
        writer.counters(
            "errors",
            "Times that the relay began waiting or was blocked",
            errors.map(|(kind, count)| ([("kind", kind)], count)),
        )?;
        writer.counter(
            "partition_count_changes",
            "Times that a topic was found with another number of partitions",
            facts.partition_changes,
        )?;
        let spans = [("exported", facts.spans_exported), ("dropped", facts.counters.spans_dropped)];
        let spans = spans.into_iter().filter(|_| self.has_spans);
        writer.counters(
            "spans",
            "Spans that the collector took, or that were dropped",
            spans.map(|(outcome, count)| ([("outcome", outcome)], count)),
        )
    }
}

type Labels<'a, const N: usize> = [(&'a str, &'a str); N];

struct MetricWriter<'a>(DescriptorEncoder<'a>);

impl MetricWriter<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.gauges(name, help, [([], value)])
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.counters(name, help, [([], value)])
    }

    fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a, N>, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        samples.into_iter().try_for_each(|(labels, value)| {
            ConstGauge::new(value).encode(family.encode_family(&labels)?)
        })
    }

    fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(labels, value)| {
            ConstCounter::new(value).encode(family.encode_family(&labels)?)
        })
    }
}
