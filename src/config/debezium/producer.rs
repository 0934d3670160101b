//! Finds a producer setting among the connector's and the worker's options.

use super::options::{Options, WORKER};

/// The prefixes under which a producer setting may appear. The first that is set wins.
pub struct Producer(Vec<String>);

impl Producer {
    pub fn new(options: &Options) -> Self {
        let mut layers = vec!["producer.override.".to_owned(), format!("{WORKER}producer.")];
        let is_set = |name| layers.iter().any(|layer| options.has(&format!("{layer}{name}")));
        // The producer uses the worker's brokers, so the worker's own settings apply too.
        if !is_set("bootstrap.servers") && !is_set("security.protocol") {
            layers.push(WORKER.into());
        }
        Producer(layers)
    }

    /// Leaves out the worker's own settings, of which only the connection's reach the producer.
    pub fn without_worker(&self) -> Self {
        Producer(self.0[..2].to_vec())
    }

    /// Returns the option that takes effect for `setting`, and drops those that it overrides.
    pub fn option(&self, options: &mut Options, setting: &str) -> String {
        let names: Vec<_> = self.0.iter().map(|layer| format!("{layer}{setting}")).collect();
        let first = names.iter().position(|name| options.peek(name).is_some()).unwrap_or(0);
        for overridden in &names[first + 1..] {
            options.take(overridden);
        }
        names[first].clone()
    }

    pub fn ignore_all(&self, options: &mut Options, start: &str) {
        self.0.iter().for_each(|layer| options.ignore_all(&format!("{layer}{start}")));
    }
}
