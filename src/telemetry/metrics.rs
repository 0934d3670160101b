//! The status as Prometheus metrics.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{State, Status};

impl Status {
    pub fn metrics(&self) -> String {
        let facts = self.facts();
        let states = Family::<[(&str, &str); 1], Gauge>::default();
        for state in State::ALL {
            states.get_or_create(&[("state", state.name())]).set((state == facts.state).into());
        }
        let unconfirmed =
            facts.unconfirmed_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
        let mut registry = Registry::with_prefix("postrider");
        registry.register("state", "1 for the state that this process is in", states);
        registry.register(
            "dead_letters_open",
            "Open dead letters, held ones included",
            ConstGauge::new(facts.dead_letters),
        );
        registry.register(
            "oldest_unconfirmed_seconds",
            "How long the oldest record has waited for the broker",
            ConstGauge::new(unconfirmed),
        );
        registry.register(
            "partition_count_changes",
            "Times that a topic was found with another number of partitions",
            ConstCounter::new(facts.partition_changes),
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a String takes any text");
        text
    }
}
