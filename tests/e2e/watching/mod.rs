//! Probes, metrics, logs and the status page.
