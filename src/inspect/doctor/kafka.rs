//! Checks that the topics that the relay writes to exist and can be used.

use std::collections::{BTreeSet, HashMap};

use super::report::{Report, problem};
use super::tables::Sample;
use super::topics::{self, Topic};
use crate::codec;
use crate::config::Config;
use crate::inspect::KafkaView;
use crate::inspect::size;
use crate::kafka::{
    GRANT_ACLS, OffsetRange, TopicPlan, checkpoint_topic, denied_transactional_id, topic_rights,
    validate_topic,
};
use crate::model::{Checkpoint, Fault, check_topic_name};
use crate::plan::template;

/// The minimum number of records that shows how keys are distributed.
const CROWDING_SAMPLE: i64 = 1000;
const MAX_KEY_BYTES_SHOWN: usize = 100;

pub async fn check(
    config: &Config,
    kafka: &KafkaView<'_>,
    samples: &[Sample],
    report: &mut Report,
) -> Result<(), Fault> {
    let own = &config.kafka.checkpoint_topic;
    let fixed = config.outboxes.iter().filter_map(|outbox| template::only_topic(&outbox.topic));
    let names: BTreeSet<String> = (kafka.event_topics().into_keys())
        .chain(fixed)
        .chain(config.bad_events.topic.clone())
        .chain(samples.iter().map(|sample| sample.topic.clone()))
        .chain([own.clone()])
        .filter(|name| check_topic_name(name).is_ok())
        .collect();
    let mut present = Vec::new();
    for name in &names {
        let Some(partitions) = kafka.topics.get(name) else {
            check_absent(config, kafka, name, report).await?;
            continue;
        };
        let settings = kafka.observer.settings(name).await?;
        let topic = Topic { name, partitions, settings };
        let may_read = check_rights(config, kafka, &topic, report).await?;
        if name == own {
            check_checkpoint_topic(&topic, report);
        } else if may_read && partitions.iter().all(|partition| partition.has_leader) {
            check_crowding(config, kafka, name, report).await?;
        }
        check_size(config, &topic, samples, report);
        present.push(topic);
    }
    topics::check(&present, report);
    Ok(())
}

/// Checks the right to use the transactional id. Call only while no leader can be using the id: on
/// a broker that allows any transaction timeout, the probe would fence that leader.
pub async fn check_transactional_ids(
    kafka: &KafkaView<'_>,
    last: Option<&Checkpoint>,
    report: &mut Report,
) {
    match denied_transactional_id(&kafka.observer, last).await {
        Ok(id) => {
            let denied =
                |id| problem(format!("this user lacks the right Write on transactional id {id}"));
            report.error("transactional-id", id.map(|id| denied(id).fix(GRANT_ACLS)));
        }
        Err(fault) => report.warn("transactional-id", fault),
    }
}

async fn check_absent(
    config: &Config,
    kafka: &KafkaView<'_>,
    name: &str,
    report: &mut Report,
) -> Result<(), Fault> {
    if report.require("kafka-rights", kafka.observer.check_absent(name).await).is_none() {
        return Ok(());
    }
    let is_own = name == config.kafka.checkpoint_topic;
    let plan = if is_own {
        checkpoint_topic::plan(&config.kafka)
    } else {
        TopicPlan::for_events(name, &config.kafka.topics)
    };
    let fault = if is_own || config.kafka.topics.create {
        validate_topic(&kafka.observer, &plan).await?.map(|objection| {
            problem(format!(
                "topic {name} does not exist, and the relay cannot create it: {objection}"
            ))
            .fix("create it as `postrider setup --print` shows, or check kafka.topics")
        })
    } else {
        let create =
            format!("kafka-topics.sh --create --topic {name} --partitions {}", plan.partitions);
        Some(
            problem(format!("topic {name} does not exist"))
                .fix(format!("run `{create}`, or set kafka.topics.create = true")),
        )
    };
    report.error(if is_own { "checkpoint-topic" } else { "topics" }, fault);
    Ok(())
}

/// Returns whether this user may read the topic.
async fn check_rights(
    config: &Config,
    kafka: &KafkaView<'_>,
    topic: &Topic<'_>,
    report: &mut Report,
) -> Result<bool, Fault> {
    let name = topic.name;
    let denied = |operation: &str| {
        problem(format!("this user lacks the right {operation} on topic {name}")).fix(GRANT_ACLS)
    };
    let no_describe_configs = denied("DescribeConfigs")
        .why("Its settings were not checked, and the relay cannot know its size limit.");
    report.warn("kafka-rights", topic.settings.0.is_empty().then_some(no_describe_configs));
    if topic.settings.0.is_empty() {
        report.incomplete.extend(["min-insync-replicas", "unclean-election", "size-limits"]);
        report
            .incomplete
            .extend((name == config.kafka.checkpoint_topic).then_some("checkpoint-topic"));
    }
    let Some(rights) = topic_rights(&kafka.observer, name).await? else {
        let rights_unknown = problem("the brokers do not tell this user's rights on topics")
            .why("The rights Read and Write were not checked.")
            .fix("compare its ACLs with those that `postrider setup --print` prints");
        report.warn("kafka-rights", rights_unknown);
        return Ok(true);
    };
    report.error("kafka-rights", (!rights.write).then(|| denied("Write")));
    if !rights.read && name == config.kafka.checkpoint_topic {
        report.error("kafka-rights", denied("Read"));
    } else if !rights.read && config.bad_events.topic.as_deref() != Some(name) {
        let fix = format!(
            "kafka-acls.sh --add --allow-principal User:NAME --topic {name} --operation Read"
        );
        report.warn(
            "kafka-rights",
            denied("Read")
                .why("Publishing needs no Read permission, but `trace`, `audit` and `tail` do.")
                .fix(fix),
        );
    }
    Ok(rights.read)
}

fn check_checkpoint_topic(topic: &Topic<'_>, report: &mut Report) {
    let name = topic.name;
    let deletes = problem(format!("checkpoint topic {name} deletes old records"))
        .why("After a long stop the checkpoint would be gone, so the relay blocks.")
        .fix(format!(
            "check kafka.checkpoint_topic. Only if nothing else uses the topic, since compaction removes records: {}",
            topic.alter("cleanup.policy=compact")
        ));
    report.error(
        "checkpoint-topic",
        topic.settings.has("cleanup.policy", "delete").then_some(deletes),
    );
    let is_slow = topic.settings.number("segment.bytes").is_some_and(|bytes| bytes > 64 << 20);
    let slow =
        problem(format!("checkpoint topic {name} has large segments, and so is seldom compacted"))
            .why("Each new leader reads all of it before it publishes.")
            .fix(format!(
                "if the cluster's policy allows it, or else with the least that it does: {}",
                topic.alter("segment.bytes=1048576")
            ));
    report.warn("checkpoint-topic", is_slow.then_some(slow));
}

fn check_size(config: &Config, topic: &Topic<'_>, samples: &[Sample], report: &mut Report) {
    let Some(limit) = topic.settings.number("max.message.bytes") else { return };
    let name = topic.name;
    let largest = samples
        .iter()
        .filter(|it| it.topic == name)
        .map(|it| it.largest_payload_bytes)
        .max()
        .unwrap_or(0);
    let threshold = config.large_payloads.as_ref().map(|it| it.threshold_bytes as i64);
    let fault = match threshold {
        Some(threshold) if threshold > limit && name != config.kafka.checkpoint_topic => Some(
            problem(format!(
                "topic {name} takes {}, which is less than large_payloads.threshold",
                size(limit)
            ))
            .why("An event between the two sizes is bad.")
            .fix(format!(
                "lower the threshold, or {}",
                topic.alter(&format!("max.message.bytes={}", 2 * threshold))
            )),
        ),
        None if largest > limit => Some(
            problem(format!(
                "topic {name} takes {}, and the outbox has a payload of {} for it",
                size(limit),
                size(largest)
            ))
            .why("An event that is still too large once it is encoded is bad.")
            .fix(format!(
                "set up [large_payloads], or {}",
                topic.alter(&format!("max.message.bytes={}", 2 * largest))
            )),
        ),
        _ => None,
    };
    report.warn("size-limits", fault);
}

async fn check_crowding(
    config: &Config,
    kafka: &KafkaView<'_>,
    topic: &str,
    report: &mut Report,
) -> Result<(), Fault> {
    // Only an outbox's topics are checked, since a captured table's key is not configurable.
    let Some(outbox) = config.outboxes.iter().find(|it| template::fits(&it.topic, topic)) else {
        return Ok(());
    };
    let offset_ranges = kafka.observer.offset_ranges(&kafka.only(|name| name == topic)).await?;
    report.warn("crowded-partition", None);
    let Some((fullest, percent)) =
        offset_ranges.get(topic).and_then(|offset_ranges| crowded(offset_ranges))
    else {
        return Ok(());
    };
    let format = outbox.encoding.key_format;
    let recent = [fullest.last(CROWDING_SAMPLE)];
    let counted = kafka.observer.scan(
        topic,
        &recent,
        HashMap::<String, u32>::new(),
        move |counts, record| {
            if let Some(key) = record.key().map(|key| codec::of(format).key_text(key)) {
                *counts
                    .entry(key[..key.floor_char_boundary(MAX_KEY_BYTES_SHOWN)].to_owned())
                    .or_default() += 1;
            }
            true
        },
    );
    let counts = counted.await?;
    let total: u32 = counts.values().sum();
    let mut fault = problem(format!("partition {} of topic {topic} has {percent}% of its records", fullest.partition))
        .fix("give events a key with more values, through outbox.columns.key; only events that share a key keep their order");
    if let Some((key, count)) = counts.into_iter().max_by_key(|(_, count)| *count) {
        fault = fault.why(format!("Key \"{key}\" is on {count} of its last {total}. One consumer of each group gets all of them."));
    }
    report.warn("crowded-partition", fault);
    Ok(())
}

/// Returns the partition with far more than its share of records, and its share in percent.
fn crowded(offset_ranges: &[OffsetRange]) -> Option<(OffsetRange, i64)> {
    let total: i64 = offset_ranges.iter().map(|range| range.offsets()).sum();
    let fullest = *offset_ranges.iter().max_by_key(|range| range.offsets())?;
    let (share, fair) = (fullest.offsets() as f64 / total as f64, 1.0 / offset_ranges.len() as f64);
    let is_crowded = total >= CROWDING_SAMPLE && share > (3.0 * fair).min((1.0 + fair) / 2.0);
    is_crowded.then_some((fullest, (share * 100.0) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_crowded_only_with_a_large_share_of_many_records() {
        let percent = |sizes: &[i64]| {
            let offset_ranges: Vec<_> =
                sizes.iter().map(|&end| OffsetRange { partition: 0, start: 0, end }).collect();
            crowded(&offset_ranges).map(|(_, percent)| percent)
        };
        assert_eq!(percent(&[800, 200]), Some(80));
        assert_eq!(percent(&[600, 100, 100, 100, 50, 50]), Some(60));
        for sizes in [&[5000][..], &[600, 400], &[90, 0], &[0, 0], &[300, 200, 200, 100, 100, 100]]
        {
            assert_eq!(percent(sizes), None, "{sizes:?}");
        }
    }
}
