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
pub mod hanging;
mod limits;
mod markers;
mod native_admin;
mod next_transaction;
mod observer;
mod partitioner;
mod producer;
mod producer_record;
mod restore;
mod scan;
mod settings;
mod tail_consumer;
mod token;
mod token_refresher;
mod written;

pub use cluster::{Cluster, DEFAULT_REPLICAS, TopicPlan};
pub use connection_errors::GRANT_ACLS;
pub use delivery_context::DeliveryReport;
pub use limits::{Limits, check_topic_name};
pub use native_admin::{CommittedOffset, Group};
pub use observer::{Observer, OffsetRange, OffsetRanges, Partition, PartitionsByTopic, Settings};
pub use partitioner::partition_of;
pub use producer::Producer;
pub use producer_record::ProducerRecord;
pub use scan::ConsumerRecord;
pub use tail_consumer::TailConsumer;
