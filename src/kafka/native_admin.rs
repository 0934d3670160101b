//! Admin requests that librdkafka has, and that the rdkafka crate does not wrap or gives no reason for.
#![allow(unsafe_code, reason = "there is no other way to these requests")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode;

use super::Observer;
use super::blocking::blocking;
use super::client::{ANSWER_DEADLINE, Admin};
use crate::model::{Fault, Side, printable};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Group {
    pub name: String,
    /// The state as Kafka names it, such as `Stable` or `Empty`.
    pub state: String,
}

pub struct CommittedOffset {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// What this login may do to a topic.
#[derive(Clone, Copy)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
    pub delete: bool,
}

pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replicas: i32,
    pub config: BTreeMap<String, String>,
}

/// Why a cluster does not create a topic.
pub struct TopicRefusal {
    pub code: RDKafkaErrorCode,
    /// The broker's own words.
    pub reason: String,
}

/// Owns a librdkafka object and frees it on drop.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each is made from a fresh pointer and the function that frees its type.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// The consumer groups that this login may see.
pub async fn list_groups(observer: &Observer) -> Result<Vec<Group>, Fault> {
    let observer = observer.clone();
    // SAFETY: the listings belong to the event, which outlives the copies made of them.
    blocking(move || unsafe {
        let doing = "list the consumer groups";
        let deadline = Instant::now() + ANSWER_DEADLINE;
        let event = loop {
            let event = request(&observer.admin, doing, |client, options, queue| {
                rd_kafka_ListConsumerGroups(client, options, queue);
            })?;
            let result = rd_kafka_event_ListConsumerGroups_result(event.0);
            let errors = list(|count| rd_kafka_ListConsumerGroups_result_errors(result, count));
            let Some(&error) = errors.first() else { break event };
            // A broker loads its groups after a start or a change of leader, and librdkafka does not retry.
            let code = RDKafkaErrorCode::from(rd_kafka_error_code(error));
            if code != RDKafkaErrorCode::CoordinatorLoadInProgress || Instant::now() > deadline {
                check(doing, error)?;
            }
            std::thread::sleep(RETRY_PAUSE);
        };
        let result = rd_kafka_event_ListConsumerGroups_result(event.0);
        let listings = list(|count| rd_kafka_ListConsumerGroups_result_valid(result, count));
        let groups = listings.iter().map(|&listing| Group {
            name: text(rd_kafka_ConsumerGroupListing_group_id(listing)),
            state: text(rd_kafka_consumer_group_state_name(rd_kafka_ConsumerGroupListing_state(
                listing,
            ))),
        });
        Ok(groups.collect())
    })
    .await
}

/// The group's committed offsets, on all topics.
pub async fn committed_offsets(
    observer: &Observer,
    group: &str,
) -> Result<Vec<CommittedOffset>, Fault> {
    let (observer, doing) = (observer.clone(), format!("read the offsets of group {group}"));
    let Ok(group) = CString::new(group) else { return Ok(Vec::new()) };
    // SAFETY: librdkafka copies the request, and the results belong to the event.
    blocking(move || unsafe {
        let mut asked = Owned(
            rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), null()),
            rd_kafka_ListConsumerGroupOffsets_destroy,
        );
        let event = request(&observer.admin, &doing, |client, options, queue| {
            rd_kafka_ListConsumerGroupOffsets(client, &raw mut asked.0, 1, options, queue);
        })?;
        let result = rd_kafka_event_ListConsumerGroupOffsets_result(event.0);
        let mut committed_offsets = Vec::new();
        for &found in list(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count)) {
            check(&doing, rd_kafka_group_result_error(found))?;
            let Some(partitions) = rd_kafka_group_result_partitions(found).as_ref() else {
                continue;
            };
            let committed = slice(partitions.elems, partitions.cnt as usize).iter();
            committed_offsets.extend(committed.filter(|it| it.offset >= 0).map(|it| {
                CommittedOffset {
                    topic: text(it.topic),
                    partition: it.partition,
                    offset: it.offset,
                }
            }));
        }
        Ok(committed_offsets)
    })
    .await
}

/// Returns this login's authorized operations on the topic, or `None` if the broker does not
/// report them.
pub async fn topic_rights(observer: &Observer, topic: &str) -> Result<Option<Rights>, Fault> {
    let (observer, topic) = (observer.clone(), topic.to_owned());
    blocking(move || block_for_rights(&observer, &topic)).await
}

/// Like [`topic_rights`], for a thread other than the runtime's.
pub(super) fn block_for_rights(observer: &Observer, topic: &str) -> Result<Option<Rights>, Fault> {
    let doing = format!("look up the rights on topic {topic}");
    let Ok(topic) = CString::new(topic) else { return Ok(None) };
    // SAFETY: librdkafka copies the names, and the description belongs to the event.
    unsafe {
        let topics = Owned(
            rd_kafka_TopicCollection_of_topic_names([topic.as_ptr()].as_mut_ptr(), 1),
            rd_kafka_TopicCollection_destroy,
        );
        let event = request(&observer.admin, &doing, |client, options, queue| {
            let refusal = rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            drop(Owned(refusal, rd_kafka_error_destroy));
            rd_kafka_DescribeTopics(client, topics.0, options, queue);
        })?;
        let result = rd_kafka_event_DescribeTopics_result(event.0);
        let described = list(|count| rd_kafka_DescribeTopics_result_topics(result, count));
        let Some(&described) = described.first() else { return Ok(None) };
        check(&doing, rd_kafka_TopicDescription_error(described))?;
        let mut count = 0;
        let first = rd_kafka_TopicDescription_authorized_operations(described, &raw mut count);
        // Read as integers, because a newer broker may return an operation that the enum lacks.
        let allowed = slice(first.cast::<u32>(), count);
        let allows = |operation: rd_kafka_AclOperation_t| allowed.contains(&(operation as u32));
        Ok((!allowed.is_empty()).then(|| Rights {
            read: allows(rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ),
            write: allows(rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
            delete: allows(rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_DELETE),
        }))
    }
}

/// Creates a topic or, in a dry run, only asks whether the cluster would.
pub async fn create_topic(
    admin: &Admin,
    topic: NewTopic,
    is_dry_run: bool,
) -> Result<Option<TopicRefusal>, Fault> {
    let (admin, doing) = (admin.clone(), format!("create topic {}", topic.name));
    // SAFETY: librdkafka copies the request and its strings, and the results belong to the event.
    blocking(move || unsafe {
        let c_text = |text: &str| {
            CString::new(text).map_err(|_| refused(&doing, "a setting has a zero byte"))
        };
        let (name, mut error) = (c_text(&topic.name)?, [0; 256]);
        let new = rd_kafka_NewTopic_new(
            name.as_ptr(),
            topic.partitions,
            topic.replicas,
            error.as_mut_ptr(),
            error.len(),
        );
        let mut new = Owned(new, rd_kafka_NewTopic_destroy);
        if new.0.is_null() {
            return Err(refused(&doing, &text(error.as_ptr())));
        }
        for (key, value) in &topic.config {
            rd_kafka_NewTopic_set_config(new.0, c_text(key)?.as_ptr(), c_text(value)?.as_ptr());
        }
        let event = request(&admin, &doing, |client, options, queue| {
            rd_kafka_AdminOptions_set_operation_timeout(
                options,
                ANSWER_DEADLINE.as_millis() as c_int,
                null_mut(),
                0,
            );
            rd_kafka_AdminOptions_set_validate_only(options, is_dry_run.into(), null_mut(), 0);
            rd_kafka_CreateTopics(client, &raw mut new.0, 1, options, queue);
        })?;
        let result = rd_kafka_event_CreateTopics_result(event.0);
        let results = list(|count| rd_kafka_CreateTopics_result_topics(result, count));
        let &result = results.first().ok_or_else(|| refused(&doing, "an empty answer"))?;
        let code = RDKafkaErrorCode::from(rd_kafka_topic_result_error(result));
        let reason =
            printable(&format!("{code}: {}", text(rd_kafka_topic_result_error_string(result))));
        Ok((code != RDKafkaErrorCode::NoError).then_some(TopicRefusal { code, reason }))
    })
    .await
}

/// Calls `send` to make one request, and waits for its result event.
fn request(
    admin: &Admin,
    doing: &str,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
) -> Result<Owned<rd_kafka_event_t>, Fault> {
    let client = admin.inner().native_ptr();
    let deadline_ms = ANSWER_DEADLINE.as_millis() as c_int;
    // SAFETY: `admin` keeps the client alive, and a request holds its own queue reference.
    unsafe {
        let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
        let options = Owned(
            rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY),
            rd_kafka_AdminOptions_destroy,
        );
        rd_kafka_AdminOptions_set_request_timeout(options.0, deadline_ms, null_mut(), 0);
        send(client, options.0, queue.0);
        let event = Owned(rd_kafka_queue_poll(queue.0, 2 * deadline_ms), rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(refused(doing, "no answer"));
        }
        match RDKafkaErrorCode::from(rd_kafka_event_error(event.0)) {
            RDKafkaErrorCode::NoError => Ok(event),
            _ => Err(refused(doing, &text(rd_kafka_event_error_string(event.0)))),
        }
    }
}

fn refused(doing: &str, reason: &str) -> Fault {
    Fault::wait(Side::Kafka, format!("cannot {doing}: {reason}"))
}

/// `error` must be null or alive.
unsafe fn check(doing: &str, error: *const rd_kafka_error_t) -> Result<(), Fault> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    Err(refused(doing, &unsafe { text(rd_kafka_error_string(error)) }))
}

/// `pointer` must be null or a live C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// `first` must be null, or start `count` items that outlive the slice.
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Like [`slice()`], for a getter that writes the count through its argument.
unsafe fn list<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: the caller's promise.
    unsafe { slice(first, count) }
}
