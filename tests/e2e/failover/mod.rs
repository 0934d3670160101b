//! Exactly-once delivery, standbys and failover.
