//! The two requests of commands that would change a topic: one is only tried, the other is made.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use super::cluster::options;
use super::{Observer, TopicPlan};
use crate::model::Fault;

impl Observer {
    /// Has the cluster judge the plan without creating anything, and gives its reason against it.
    pub async fn objection_to(
        &self,
        plan: &TopicPlan,
        brokers: usize,
    ) -> Result<Option<String>, Fault> {
        let (replicas, config) = plan.sized_for(brokers);
        let mut topic =
            NewTopic::new(&plan.name, plan.partitions, TopicReplication::Fixed(replicas));
        topic.config = config.iter().map(|(key, value)| (&**key, &**value)).collect();
        let outcomes = self.admin.create_topics([&topic], &options().validate_only(true)).await;
        let outcomes = outcomes
            .map_err(|error| self.fault(&format!("try out topic {}", plan.name), &error))?;
        let refusal = outcomes.into_iter().find_map(Result::err).map(|(_, error)| error);
        Ok(refusal
            .filter(|error| *error != RDKafkaErrorCode::TopicAlreadyExists)
            .map(|error| error.to_string()))
    }

    pub async fn delete_topic(&self, topic: &str) -> Result<(), Fault> {
        let doing = format!("delete topic {topic}");
        let outcomes = self.admin.delete_topics(&[topic], &options()).await;
        match outcomes
            .map_err(|error| self.fault(&doing, &error))?
            .into_iter()
            .find_map(Result::err)
        {
            None | Some((_, RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(()),
            Some((_, error)) => Err(Fault::failed(format!("cannot {doing}: {error}"))
                .why("While it is there, a new relay of this name blocks on the old checkpoint.")
                .fix(format!(
                    "have an administrator run `kafka-topics.sh --delete --topic {topic}`"
                ))),
        }
    }
}
