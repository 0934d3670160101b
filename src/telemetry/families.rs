//! Collects samples by metric, since the text format wants all of a metric's samples together.

use std::fmt;

use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::counters::Latencies;

#[derive(Debug, Default)]
pub struct Families(IndexMap<&'static str, Family>);

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    #[cfg(test)]
    labels: Vec<&'static str>,
    samples: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
enum Value {
    Gauge(f64),
    Counter(u64),
    Histogram { sum: f64, count: u64, buckets: Vec<(f64, u64)> },
}

impl Families {
    /// Each sample that it writes gets the label `relay`, if one is given.
    pub fn writer<'a>(&'a mut self, relay: Option<&'a str>) -> MetricWriter<'a> {
        MetricWriter { families: self, relay }
    }

    /// A line of Markdown for each metric.
    #[cfg(test)]
    pub fn reference(&self) -> String {
        let line = |(name, Family { help, kind, labels, .. }): (&&str, &Family)| {
            let suffix = if kind.as_str() == "counter" { "_total" } else { "" };
            let labels =
                if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            format!("- `postrider_{name}{suffix}{labels}` ({}): {help}.\n", kind.as_str())
        };
        self.0.iter().map(line).collect()
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("postrider"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, kind, samples, .. }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                match value {
                    Value::Gauge(value) => ConstGauge::new(*value).encode(sample)?,
                    Value::Counter(value) => ConstCounter::new(*value).encode(sample)?,
                    Value::Histogram { sum, count, buckets } => {
                        sample.encode_histogram::<[(&str, &str); 0]>(*sum, *count, buckets, None)?
                    }
                }
            }
        }
        Ok(())
    }
}

pub struct MetricWriter<'a> {
    families: &'a mut Families,
    relay: Option<&'a str>,
}

impl MetricWriter<'_> {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.gauges(name, help, [], [([], value)])
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.counters(name, help, [], [([], value)])
    }

    pub fn gauges<'a, const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let samples = samples.into_iter().map(|(texts, value)| (texts, Value::Gauge(value)));
        self.add(name, help, MetricType::Gauge, labels, samples);
    }

    pub fn counters<'a, const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) {
        let samples = samples.into_iter().map(|(texts, value)| (texts, Value::Counter(value)));
        self.add(name, help, MetricType::Counter, labels, samples);
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str, of: &Latencies) {
        let value = Value::Histogram {
            sum: of.sum_seconds(),
            count: of.count(),
            buckets: of.buckets().collect(),
        };
        self.add(name, help, MetricType::Histogram, [], [([], value)]);
    }

    fn add<'a, const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        kind: MetricType,
        labels: [&'static str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], Value)>,
    ) {
        let family = self.families.0.entry(name).or_insert_with(|| Family {
            help,
            kind,
            #[cfg(test)]
            labels: labels.into(),
            samples: Vec::new(),
        });
        let relay = self.relay.filter(|_| !labels.contains(&"relay")).map(|name| ("relay", name));
        for (texts, value) in samples {
            let pairs = relay.into_iter().chain(labels.into_iter().zip(texts));
            family
                .samples
                .push((pairs.map(|(name, text)| (name, text.to_owned())).collect(), value));
        }
    }
}
