//! The producer, its transactions, the checkpoint topic and event topics.

mod blocking;
pub mod checkpoint_topic;
mod cluster;
mod limits;
mod producer;
mod settings;

pub use cluster::{Cluster, TopicPlan};
pub use limits::{Limits, check_topic_name};
pub use producer::{Outgoing, Producer, Report};
pub use settings::client_config;
