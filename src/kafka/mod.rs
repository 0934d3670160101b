//! The producer, its transactions, the checkpoint topic and event topics.

mod blocking;
pub mod checkpoint_topic;
mod client;
mod cluster;
mod complaints;
mod courier;
mod end_offsets;
mod follower;
pub mod hanging;
mod inbox;
mod limits;
mod markers;
mod native_admin;
mod next_transaction;
mod observer;
mod outgoing;
mod partitioner;
mod producer;
mod restore;
mod scan;
mod settings;
mod token;
mod token_keeper;
mod upkeep;
mod written;

pub use cluster::{Cluster, TopicPlan, USUAL_REPLICAS};
pub use complaints::GRANT_ACLS;
pub use follower::Follower;
pub use inbox::Report;
pub use limits::{Limits, check_topic_name};
pub use native_admin::{Commit, Group};
pub use observer::{Extent, Extents, Layouts, Observer, Partition, Settings};
pub use outgoing::Outgoing;
pub use partitioner::partition_of;
pub use producer::Producer;
pub use scan::Seen;
