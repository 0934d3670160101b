//! The names under which schemas are registered.

use schema_registry_converter::schema_registry_common::SubjectNameStrategy as Naming;

use crate::codec::schema::normalized;
use crate::config::SubjectStrategy;

pub fn of_value(strategy: SubjectStrategy, topic: &str, record: &str) -> String {
    name(match strategy {
        SubjectStrategy::TopicRecord => {
            Naming::TopicRecordNameStrategy(topic.into(), record.into())
        }
        SubjectStrategy::Topic => Naming::TopicNameStrategy(topic.into(), false),
        SubjectStrategy::Record => Naming::RecordNameStrategy(record.into()),
    })
}

/// The subject for a topic's keys. The strategy applies only to values, since an outbox's key has
/// no record name.
pub fn of_key(topic: &str) -> String {
    name(Naming::TopicNameStrategy(topic.into(), true))
}

fn name(naming: Naming) -> String {
    naming.get_subject().expect("only a strategy that carries a schema can fail")
}

/// The full name of the record that `subject` is named after, if it serves `topic`.
pub fn record_in<'a>(strategy: SubjectStrategy, topic: &str, subject: &'a str) -> Option<&'a str> {
    let record = match strategy {
        SubjectStrategy::TopicRecord => subject.strip_prefix(topic)?.strip_prefix('-')?,
        SubjectStrategy::Topic => return None,
        SubjectStrategy::Record => subject,
    };
    normalized::is_legal_name(record).then_some(record)
}
