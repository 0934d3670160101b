//! Fetches partitions' end offsets on a client that is not a consumer.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::bindings::rd_kafka_offsets_for_times;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::native::Native;

use crate::model::TopicPartition;

/// Returns each partition's last stable offset if the client's `isolation.level` is
/// `read_committed`, or else its high watermark. Blocks, and fails unless every partition answers.
#[allow(unsafe_code, reason = "rdkafka offers this request only on consumers")]
pub fn end_offsets<'a>(
    client: &dyn Native,
    partitions: impl IntoIterator<Item = (&'a str, i32)>,
    deadline: Duration,
) -> Result<BTreeMap<TopicPartition, i64>, RDKafkaErrorCode> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition_offset(topic, partition, Offset::End)
            .map_err(|_| RDKafkaErrorCode::InvalidArgument)?;
    }
    if list.count() == 0 {
        return Ok(BTreeMap::new());
    }
    // SAFETY: the client and the list outlive the call, which only fills the list in.
    let outcome = unsafe {
        rd_kafka_offsets_for_times(client.handle(), list.ptr(), deadline.as_millis() as i32)
    };
    if RDKafkaErrorCode::from(outcome) != RDKafkaErrorCode::NoError {
        return Err(outcome.into());
    }
    let answers = list.elements().into_iter().map(|it| match (it.error(), it.offset()) {
        (Ok(()), Offset::Offset(offset)) => Ok(((it.topic().to_owned(), it.partition()), offset)),
        (error, _) => Err((error.err().and_then(|error| error.rdkafka_error_code()))
            .unwrap_or(RDKafkaErrorCode::LeaderNotAvailable)),
    });
    answers.collect()
}
