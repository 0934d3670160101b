//! Access to the librdkafka handle of a client, for calls that the rdkafka crate lacks.

use rdkafka::types::RDKafka;

/// Gives access to the librdkafka handle of any kind of client.
pub trait Native: Send + Sync {
    fn handle(&self) -> *mut RDKafka;
}
