//! Reads offset ranges of a topic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::blocking::blocking;
use super::{Observer, OffsetRange};
use crate::model::Fault;

/// A scan fails after this long without progress.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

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

impl Observer {
    /// Calls `visit` on each record in `offset_ranges` until it returns false, then returns
    /// `state`. An observer and its clones can run only one scan at a time.
    pub async fn scan<S: Send + 'static>(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        state: S,
        visit: impl FnMut(&mut S, &ConsumerRecord<'_>) -> bool + Send + 'static,
    ) -> Result<S, Fault> {
        let scanned = self.try_scan(topic, offset_ranges, state, visit).await;
        scanned.map_err(|error| self.scan_fault(topic, &error))
    }

    pub(super) fn scan_fault(&self, topic: &str, error: &KafkaError) -> Fault {
        self.fault(&format!("read topic {topic}"), error)
    }

    /// Like [`Self::scan`], for a caller that needs the error's code.
    pub(super) async fn try_scan<S: Send + 'static>(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        mut state: S,
        mut visit: impl FnMut(&mut S, &ConsumerRecord<'_>) -> bool + Send + 'static,
    ) -> KafkaResult<S> {
        let offset_ranges: Vec<_> =
            offset_ranges.iter().copied().filter(|it| it.start < it.end).collect();
        if offset_ranges.is_empty() {
            return Ok(state);
        }
        let (observer, topic) = (self.clone(), topic.to_owned());
        blocking(move || {
            let read = observer.read(&topic, &offset_ranges, |record| visit(&mut state, record));
            read.and(observer.consumer.unassign()).map(|()| state)
        })
        .await
    }

    fn read(
        &self,
        topic: &str,
        offset_ranges: &[OffsetRange],
        mut visit: impl FnMut(&ConsumerRecord<'_>) -> bool,
    ) -> KafkaResult<()> {
        let mut assignment = TopicPartitionList::new();
        for range in offset_ranges {
            assignment.add_partition_offset(topic, range.partition, Offset::Offset(range.start))?;
        }
        self.consumer.incremental_assign(&assignment)?;
        let mut ends: BTreeMap<_, _> =
            offset_ranges.iter().map(|it| (it.partition, it.end)).collect();
        let mut idle_since = None;
        while !ends.is_empty() {
            let finished = match self.consumer.poll(POLL) {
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
                    return Err(KafkaError::MessageConsumption(
                        RDKafkaErrorCode::OperationTimedOut,
                    ));
                }
                _ => None,
            };
            if let Some(partition) = finished.filter(|it| ends.remove(it).is_some()) {
                let mut done = TopicPartitionList::new();
                done.add_partition(topic, partition);
                self.consumer.incremental_unassign(&done)?;
            }
        }
        Ok(())
    }
}

/// Whether the error ends the scan. librdkafka retries all other errors.
fn is_final(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{Fatal, TopicAuthorizationFailed};
    matches!(error.rdkafka_error_code(), Some(Fatal | TopicAuthorizationFailed))
}
