//! Reads offset ranges of a topic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::connection_errors::ConnectionErrors;

/// A scan fails after this long without progress.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// The offsets that a `read_committed` consumer can read in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetRange {
    pub partition: i32,
    pub start: i64,
    pub end: i64,
}

impl OffsetRange {
    pub fn offsets(self) -> i64 {
        self.end - self.start
    }

    pub fn first(self, offsets: i64) -> OffsetRange {
        OffsetRange { end: self.end.min(self.start.saturating_add(offsets)), ..self }
    }

    pub fn last(self, offsets: i64) -> OffsetRange {
        OffsetRange { start: self.start.max(self.end - offsets), ..self }
    }
}

/// A record that was read.
pub struct ConsumerRecord<'a>(BorrowedMessage<'a>);

impl ConsumerRecord<'_> {
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    pub fn timestamp_ms(&self) -> Option<i64> {
        self.0.timestamp().to_millis()
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    /// Returns the value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.headers()?.iter().find(|header| header.key == name)?.value
    }

    /// Returns the headers as text. Only for the relay's own records, which have no binary headers.
    pub(super) fn text_headers(&self) -> Vec<(&str, Option<&str>)> {
        let headers = self.0.headers().into_iter().flat_map(Headers::iter);
        headers.map(|it| (it.key, it.value.and_then(|bytes| str::from_utf8(bytes).ok()))).collect()
    }
}

/// Calls `visit` on each record in `offset_ranges` until it returns false. Blocks the thread.
pub(super) fn read(
    consumer: &BaseConsumer<ConnectionErrors>,
    topic: &str,
    offset_ranges: &[OffsetRange],
    mut visit: impl FnMut(&ConsumerRecord<'_>) -> bool,
) -> KafkaResult<()> {
    let mut assignment = TopicPartitionList::new();
    for range in offset_ranges {
        assignment.add_partition_offset(topic, range.partition, Offset::Offset(range.start))?;
    }
    consumer.incremental_assign(&assignment)?;
    let mut ends: BTreeMap<_, _> = offset_ranges.iter().map(|it| (it.partition, it.end)).collect();
    let mut idle_since = None;
    while !ends.is_empty() {
        let finished = match consumer.poll(POLL) {
            Some(Ok(message)) => {
                let (partition, offset) = (message.partition(), message.offset());
                let Some(&end) = ends.get(&partition) else { continue };
                idle_since = None;
                if offset < end && !visit(&ConsumerRecord(message)) {
                    return Ok(());
                }
                (offset + 1 >= end).then_some(partition)
            }
            // The last offsets may be markers, which are not delivered.
            Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
            Some(Err(error)) if is_final(&error) => return Err(error),
            _ if idle_since.get_or_insert_with(Instant::now).elapsed() > IDLE_TIMEOUT => {
                return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut));
            }
            _ => None,
        };
        if let Some(partition) = finished.filter(|it| ends.remove(it).is_some()) {
            let mut done = TopicPartitionList::new();
            done.add_partition(topic, partition);
            consumer.incremental_unassign(&done)?;
        }
    }
    Ok(())
}

/// Whether the error ends the scan. librdkafka retries all other errors.
fn is_final(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{Fatal, TopicAuthorizationFailed};
    matches!(error.rdkafka_error_code(), Some(Fatal | TopicAuthorizationFailed))
}
