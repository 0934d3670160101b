//! Admin requests for commands: dry runs of topic creation and of transactions, and topic deletion.

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer as _;

use super::blocking::blocking;
use super::client::{self, Client, TRANSACTION_CALL_DEADLINE, options};
use super::delivery_context::DeliveryContext;
use super::settings::producer_config;
use super::{Observer, TopicPlan};
use crate::model::{Checkpoint, Delivery, Fault};

/// Nearly 25 days, and the most that librdkafka takes. Brokers allow 15 minutes by default.
const REFUSED_TRANSACTION_TIMEOUT_MS: i32 = i32::MAX - 100;

/// Validates the plan without creating the topic. Returns the cluster's error, if any.
pub async fn validate_topic(
    observer: &Observer,
    plan: &TopicPlan,
) -> Result<Option<String>, Fault> {
    let submitted = plan.submit(&observer.admin, true).await?;
    Ok(submitted
        .refusal
        .filter(|it| it.code != RDKafkaErrorCode::TopicAlreadyExists)
        .map(|it| it.reason))
}

/// Checks the ACL by initializing transactions with an excessive timeout. A broker checks the
/// ACL and then the timeout, so it fences no producer unless it allows any timeout.
async fn may_use_transactional_id(observer: &Observer, id: &str) -> Result<bool, Fault> {
    let mut config = producer_config(&observer.kafka, Delivery::ExactlyOnce)?;
    config.set("transactional.id", id);
    config.set("transaction.timeout.ms", REFUSED_TRANSACTION_TIMEOUT_MS.to_string());
    let context =
        |connection_errors| DeliveryContext::new(connection_errors, Delivery::ExactlyOnce);
    let producer: Client = client::create(&observer.kafka, &config, context)?;
    blocking(move || {
        let Err(error) = producer.init_transactions(TRANSACTION_CALL_DEADLINE) else {
            return Ok(true);
        };
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::InvalidTransactionTimeout) => Ok(true),
            Some(RDKafkaErrorCode::TransactionalIdAuthorizationFailed) => Ok(false),
            _ => Err(producer.context().fault("cannot try out Kafka transactions", &error)),
        }
    })
    .await
}

/// The first transactional id that a leader needs after the `last` checkpoint and may not use.
pub async fn denied_transactional_id(
    observer: &Observer,
    last: Option<&Checkpoint>,
) -> Result<Option<String>, Fault> {
    let second = Some(observer.kafka.second_transactional_id())
        .filter(|id| last.is_some_and(|it| it.second_transactional_id.as_ref() == Some(id)));
    for id in std::iter::once(observer.kafka.transactional_id.clone()).chain(second) {
        if !may_use_transactional_id(observer, &id).await? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

pub async fn delete_topic(observer: &Observer, topic: &str) -> Result<(), Fault> {
    let doing = format!("delete topic {topic}");
    let outcomes = observer.admin.delete_topics(&[topic], &options()).await;
    match outcomes
        .map_err(|error| observer.fault(&doing, &error))?
        .into_iter()
        .find_map(Result::err)
    {
        None | Some((_, RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(()),
        Some((_, error)) => Err(Fault::failed(format!("cannot {doing}: {error}"))
            .why("While it is there, a new relay of this name blocks on the old checkpoint.")
            .fix(format!("have an administrator run `kafka-topics.sh --delete --topic {topic}`"))),
    }
}
