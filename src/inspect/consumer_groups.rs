//! The lag of each consumer group on the relay's topics.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::kafka::{
    CommittedOffset, Group, Observer, OffsetRange, PartitionsByTopic, committed_offsets,
    list_groups,
};
use crate::model::Fault;

/// Each group on the cluster costs a request, whichever topics it reads.
const MAX_GROUPS: usize = 5000;
const REQUESTS_AT_ONCE: usize = 8;

/// The lag of one group on one topic.
#[derive(Clone, Debug, Serialize)]
pub struct GroupLag {
    pub group: String,
    /// Kafka's group state in lower case: `stable` with members, `empty` without.
    pub state: String,
    pub topic: String,
    /// In offsets, so it counts transaction markers as well as records.
    pub lag: i64,
    pub partitions: Vec<PartitionLag>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionLag {
    pub partition: i32,
    /// The next offset that the group will read. Without one, the whole partition counts as lag.
    pub committed: Option<i64>,
    pub end: i64,
    pub lag: i64,
}

/// Returns the lag of each group that has committed on any of `topics`, by group and then topic.
pub async fn lags(observer: &Observer, topics: &PartitionsByTopic) -> Result<Vec<GroupLag>, Fault> {
    if topics.is_empty() {
        return Ok(Vec::new());
    }
    let groups = list_groups(observer).await?;
    if groups.len() > MAX_GROUPS {
        return Err(Fault::failed(format!(
            "the cluster has more than {MAX_GROUPS} consumer groups"
        ))
        .fix("use a login that may describe only the groups that matter"));
    }
    let mut readers: Vec<_> = stream::iter(groups)
        .map(|group| commits_on(observer, group, topics))
        .buffer_unordered(REQUESTS_AT_ONCE)
        .try_collect()
        .await?;
    readers.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    // End offsets are read after the commits, so that no group appears to be past the end.
    let offset_ranges = observer.offset_ranges(topics).await?;
    let mut lags = Vec::new();
    for (group, committed_offsets) in readers {
        let mut by_topic: BTreeMap<String, BTreeMap<i32, i64>> = BTreeMap::new();
        for CommittedOffset { topic, partition, offset } in committed_offsets {
            by_topic.entry(topic).or_default().insert(partition, offset);
        }
        for (topic, offsets) in by_topic {
            let lag_of = |range: &OffsetRange| {
                let committed = offsets.get(&range.partition).copied();
                let lag = (range.end - committed.unwrap_or(0).max(range.start)).max(0);
                PartitionLag { partition: range.partition, committed, end: range.end, lag }
            };
            let partitions: Vec<_> =
                offset_ranges.get(&topic).into_iter().flatten().map(lag_of).collect();
            let lag = partitions.iter().map(|partition| partition.lag).sum();
            let (name, state) = (group.name.clone(), group.state.to_lowercase());
            lags.push(GroupLag { group: name, state, topic, lag, partitions });
        }
    }
    Ok(lags)
}

async fn commits_on(
    observer: &Observer,
    group: Group,
    topics: &PartitionsByTopic,
) -> Result<(Group, Vec<CommittedOffset>), Fault> {
    let mut committed_offsets = committed_offsets(observer, &group.name).await?;
    committed_offsets.retain(|commit| topics.contains_key(&commit.topic));
    Ok((group, committed_offsets))
}
