//! The producer, its transactions, the checkpoint topic and event topics.

mod blocking;
pub mod checkpoint_topic;
mod cluster;
mod courier;
mod inbox;
mod limits;
mod next_transaction;
mod outgoing;
mod producer;
mod settings;

pub use cluster::{Cluster, TopicPlan};
pub use inbox::Report;
pub use limits::{Limits, check_topic_name};
pub use outgoing::Outgoing;
pub use producer::Producer;
pub use settings::client_config;
