//! The producer, its transactions, the checkpoint topic and event topics.

mod admin_requests;
mod blocking;
pub mod checkpoint_topic;
mod client;
mod cluster;
mod commit_thread;
mod connection_errors;
mod delivery_context;
mod end_offsets;
mod markers;
mod native;
mod native_admin;
mod observer;
mod polled_producer;
mod producer;
mod record_queue;
mod restore;
mod scan;
mod settings;
mod tail_consumer;
mod token;
mod token_refresher;

pub use admin_requests::{delete_topic, denied_transactional_id, validate_topic};
pub use cluster::{Cluster, DEFAULT_REPLICAS, TopicPlan};
pub use connection_errors::GRANT_ACLS;
pub use native_admin::{CommittedOffset, Group, committed_offsets, list_groups, topic_rights};
pub use observer::{Observer, OffsetRanges, Partition, PartitionsByTopic, Settings};
pub use producer::Producer;
pub use restore::Restorer;
pub use scan::{ConsumerRecord, OffsetRange};
pub use tail_consumer::TailConsumer;
