//! The ports to the model of Kafka.

use std::collections::BTreeMap;
use std::time::Duration;

use super::host::Host;
use crate::model::checkpoint_topic::{Contents, StoredCheckpoint};
use crate::model::{
    Checkpoint, CommitProgress, Delivery, DeliveryReport, EndOffsets, Failure, Fault, LastRecord,
    Limits, OFFSETS_HEADER, Partitions, ProducerRecord, Side, Ticket, TopicPartition, UNREPORTED,
    WrittenOffsets, partition_of,
};
use crate::ports::{CheckpointReader, Cluster, Isolation, Producer, Restorer};
use crate::sim::kafka::{self, Commit, Record, Status};
use crate::sim::scenario::CHECKPOINT_TOPIC;
use crate::sim::world::PauseState;
use crate::sim::world::{HardCase, World};

/// The relay's lease, which ends at most this long after it has lost the lock.
const LEASE: Duration = Duration::from_millis(2001);

pub struct SimProducer {
    host: Host,
    id: usize,
    transactional_id: usize,
}

impl SimProducer {
    pub fn new(host: &Host, delivery: Delivery, transactional_id: usize) -> Self {
        let (producers, is_transactional) =
            (&mut host.world().kafka.producers, delivery == Delivery::ExactlyOnce);
        producers.push(kafka::Producer::new(host.process, is_transactional, transactional_id));
        SimProducer { host: host.clone(), id: producers.len() - 1, transactional_id }
    }

    fn queue(
        &self,
        place: TopicPartition,
        ticket: Option<Ticket>,
        record: Record,
    ) -> Result<(), Fault> {
        self.check()?;
        let world = &mut *self.host.world();
        let producer = &mut world.kafka.producers[self.id];
        assert!(producer.commit.is_none(), "a record was sent during a commit");
        producer.has_open_transaction = producer.is_transactional;
        producer.queues.entry(place).or_default().push_back((ticket, record));
        world.schedule_producer(self.id);
        Ok(())
    }
}

impl Producer for SimProducer {
    fn batch_bytes(&self) -> usize {
        1 << 20
    }

    async fn fence(&self) -> Result<(), Fault> {
        let fence = |world: &mut World| {
            world.kafka.producers[self.id].epoch =
                Some(world.kafka.fence(self.transactional_id, &mut world.rng));
            Ok(())
        };
        self.host.call(Side::Kafka, fence).await
    }

    fn send(&mut self, record: &ProducerRecord<'_>, ticket: Ticket) -> Result<(), Fault> {
        let mut world = self.host.world();
        let lost_at = world.processes[self.host.process].lost_lock_at;
        world.has_sent_without_lease |= !world.kafka.producers[self.id].is_transactional
            && record.topic != CHECKPOINT_TOPIC
            && lost_at.is_some_and(|lost_at| world.now > lost_at + LEASE);
        world.has_sent_in_pause |=
            world.pause == PauseState::Complete && record.topic != CHECKPOINT_TOPIC;
        let by_key =
            || partition_of(record.key.unwrap_or_default(), world.kafka.topics[record.topic].len());
        let place = (record.topic.to_owned(), record.partition.unwrap_or_else(by_key));
        drop(world);
        self.queue(place, (ticket != UNREPORTED).then_some(ticket), Record::of(record))
    }

    fn start_flush(&mut self) {}

    fn send_checkpoint(
        &mut self,
        (topic, key): (&str, &str),
        json: Vec<u8>,
        ticket: Ticket,
        may_hand_over: bool,
    ) -> Result<(), Fault> {
        let mut world = self.host.world();
        let is_transactional = world.kafka.producers[self.id].is_transactional;
        if world.processes[self.host.process].lost_lock_at.is_some()
            && Some(Checkpoint::from_json(&json)?.position.lsn) < world.postgres.confirmed
        {
            world.hard_cases.insert(HardCase::StaleCheckpointSent);
        }
        drop(world);
        if !is_transactional {
            let record = Record::checkpoint(key, json, None);
            return self.queue((topic.into(), 0), Some(ticket), record);
        }
        self.check()?;
        let mut world = self.host.world();
        let producer = &mut world.kafka.producers[self.id];
        producer.commit = Some(Commit::AwaitingRecords { key: key.into(), json, ticket });
        (producer.has_open_transaction, producer.may_hand_over) = (false, may_hand_over);
        world.schedule_producer(self.id);
        Ok(())
    }

    fn poll_commit(&mut self) -> Result<CommitProgress, Fault> {
        let producer = &mut self.host.world().kafka.producers[self.id];
        if let Some(Commit::Done(outcome)) = &producer.commit {
            outcome.clone()?;
            producer.commit = None;
            let was_handed_over = producer.handed_over.take().is_some();
            return Ok(CommitProgress::Finished { was_handed_over });
        }
        if producer.handed_over != Some(false) {
            return Ok(CommitProgress::Pending);
        }
        producer.handed_over = Some(true);
        Ok(CommitProgress::HandedOver)
    }

    async fn abort_on(&mut self, partitions: Vec<TopicPartition>) -> Result<(), Fault> {
        let abort = |world: &mut World| match world.kafka.is_fenced(self.id) {
            true => Err(Fault::wait(Side::Kafka, "the producer was fenced")),
            false => {
                world.kafka.abort_on(self.transactional_id, partitions, &mut world.rng);
                Ok(())
            }
        };
        self.host.call(Side::Kafka, abort).await
    }

    async fn reports_arrived(&self) {
        let has_news = |world: &mut World| {
            let kafka::Producer { reports, commit, handed_over, .. } =
                &world.kafka.producers[self.id];
            let has_progress =
                matches!(commit, Some(Commit::Done(_))) || *handed_over == Some(false);
            (!reports.is_empty() || has_progress).then_some(())
        };
        self.host.until(has_news).await;
    }

    fn take_reports(&self, into: &mut Vec<DeliveryReport>) {
        std::mem::swap(&mut self.host.world().kafka.producers[self.id].reports, into);
    }

    fn has_unreported_records(&self) -> bool {
        !self.host.world().kafka.producers[self.id].queues.is_empty()
    }

    fn check(&self) -> Result<(), Fault> {
        self.host.world().kafka.producers[self.id].failure.clone().map_or(Ok(()), Err)
    }

    fn explain(&self, fault: Fault) -> Fault {
        fault
    }
}

/// Purges the queues and aborts an open transaction, unless the process has crashed.
impl Drop for SimProducer {
    fn drop(&mut self) {
        let has_crashed = self.host.has_crashed();
        let World { kafka, rng, .. } = &mut *self.host.world();
        kafka.producers[self.id].fail("the producer was dropped", rng);
        if !has_crashed
            && kafka.producers[self.id].has_open_transaction
            && !kafka.is_fenced(self.id)
        {
            kafka.fence(self.transactional_id, rng);
        }
    }
}

/// Every client other than the producer.
pub struct SimKafka(pub Host);

impl SimKafka {
    async fn read<T>(&self, read: impl FnOnce(&kafka::Kafka) -> T) -> Result<T, Fault> {
        self.0.call(Side::Kafka, |world| Ok(read(&world.kafka))).await
    }
}

impl Cluster for SimKafka {
    async fn last_record(&self, _: &str) -> Result<LastRecord, Fault> {
        unreachable!("no scenario sets kafka.check_takeover")
    }

    async fn partitions(&self, topic: &str) -> Result<Option<usize>, Fault> {
        self.read(|kafka| kafka.topics.get(topic).map(Vec::len)).await
    }

    async fn available_topics(&self, _: bool) -> Result<BTreeMap<String, usize>, Fault> {
        self.read(|kafka| kafka.topics.iter().map(|(name, it)| (name.clone(), it.len())).collect())
            .await
    }

    async fn ends(
        &self,
        partitions: Vec<TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, EndOffsets>, Fault> {
        self.read(|kafka| {
            partitions.into_iter().map(|it| (it.clone(), kafka.partition(&it).ends())).collect()
        })
        .await
    }

    async fn limits(&self, _: &str) -> Result<Limits, Fault> {
        self.read(|_| Limits::read(|name| (name == "cleanup.policy").then_some("delete"))).await
    }

    async fn create_topic(&self, topic: &str) -> Result<usize, Failure> {
        panic!("kafka.topics.create is false, and the relay created {topic}")
    }

    async fn await_leaders(&self, topic: &str) -> Result<usize, Fault> {
        self.read(|kafka| kafka.topics[topic].len()).await
    }
}

impl CheckpointReader for SimKafka {
    async fn peek(&mut self) -> Result<Contents, Fault> {
        self.read(kafka::Kafka::contents).await?
    }

    async fn read_all(&mut self) -> Result<Contents, Fault> {
        let barrier =
            self.0.call(Side::Kafka, |world| Ok(world.kafka.store(Record::barrier()))).await?;
        for _ in 0..8 {
            let read = |kafka: &kafka::Kafka| {
                (kafka.checkpoints().ends().stable > barrier).then(|| kafka.contents())
            };
            if let Some(contents) = self.read(read).await? {
                return contents;
            }
            self.0.sleep(Duration::from_secs(1)).await;
        }
        Err(Fault::wait(Side::Kafka, "a transaction on the checkpoint topic is still open"))
    }
}

impl Restorer<SimProducer, SimKafka> for SimKafka {
    async fn newest_checkpoint(&self, ends: EndOffsets) -> Result<Option<StoredCheckpoint>, Fault> {
        let found = |kafka: &kafka::Kafka| {
            let open = &kafka.checkpoints().log[ends.stable as usize..ends.high as usize];
            let read = open.iter().filter_map(|(record, _)| {
                let offsets = record.header(OFFSETS_HEADER).map(str::as_bytes);
                StoredCheckpoint::read_transactional(
                    record.key_text(),
                    record.value.as_deref(),
                    offsets,
                )
            });
            read.collect()
        };
        StoredCheckpoint::newest(self.read(found).await?)
    }

    async fn last_visible(
        &self,
        isolation: Isolation,
        topic: &str,
        partitions: &Partitions,
    ) -> Result<Option<BTreeMap<i32, i64>>, Fault> {
        let last = |kafka: &kafka::Kafka| {
            let last = partitions.iter().filter_map(|(number, ranges)| {
                let partition = &kafka.topics[topic][*number as usize];
                let offsets: Vec<i64> = match isolation {
                    Isolation::ReadCommitted => {
                        partition.visible().map(|(offset, _)| offset).collect()
                    }
                    Isolation::ReadUncommitted => (0..partition.ends().high).collect(),
                };
                Some((*number, offsets.into_iter().rfind(|offset| ranges.contains(*offset))?))
            });
            Some(last.collect())
        };
        self.read(last).await
    }

    async fn copy(
        &self,
        mut producer: SimProducer,
        _: &SimKafka,
        aborted: WrittenOffsets,
        stored: &StoredCheckpoint,
    ) -> Result<(), Fault> {
        for (topic, partition, ranges) in aborted.iter() {
            let place = (topic.to_owned(), partition);
            let log = self.read(|kafka| kafka.partition(&place).log.clone()).await?;
            for (_, (record, status)) in
                (0..).zip(log).filter(|(offset, _)| ranges.contains(*offset))
            {
                assert!(status != Status::Marker, "a checkpoint names a marker's offset");
                producer.queue(place.clone(), None, record)?;
            }
        }
        let json = stored.checkpoint.to_json();
        producer.send_checkpoint((CHECKPOINT_TOPIC, &stored.key), json, 0, false)?;
        while producer.poll_commit()? == CommitProgress::Pending {
            producer.reports_arrived().await;
            producer.take_reports(&mut Vec::new());
        }
        self.0.world().hard_cases.insert(HardCase::RestoredAfterLostMarker);
        Ok(())
    }
}
