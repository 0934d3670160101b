//! Answers the leader's requests from the ports.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;

use super::snapshot_reader::SnapshotReader;
use crate::config::Config;
use crate::item::{
    Answer, LetterQuery, LetterWork, Request, RereadQuery, RowQuery, TopicAnswer, TopicQuery,
};
use crate::model::{
    CapturedTable, EndOffsets, Exclusions, Failure, Fault, LeaderPids, Relation, RequestBatch,
    Rows, Side, SqlState, lock,
};
use crate::plan::{Removal, TablePlan};
use crate::ports::{Catalog, Cluster, DeadLetterStore, Env, RouteQuery, RowReader, within};
use crate::publish::MANY_TOPICS;

/// A term's connections other than the stream, and a second producer until the sink takes it.
pub struct Lookups<'a, E: Env> {
    pub config: &'a Config,
    pub env: &'a E,
    pub database: E::Database,
    pub cluster: E::Cluster,
    /// `None` if the relay has no dead-letter table. Nothing asks for it then.
    pub letters: Option<<E::Database as Catalog>::Letters>,
    pub snapshot_reader: tokio::sync::Mutex<SnapshotReader<E::Database>>,
    pub pids: LeaderPids,
    pub outboxes: Vec<Relation>,
    pub exclusions: Mutex<Exclusions>,
    pub second_producer: Cell<Option<E::Producer>>,
}

impl<E: Env> Lookups<'_, E> {
    /// An error ends the term. A failure that only concerns one item is part of the answer.
    pub async fn answer(&self, request: Request) -> Result<Answer, Fault> {
        let Lookups { config, env, database, outboxes, exclusions, .. } = self;
        Ok(match request {
            Request::Route { relation, xid, selection, past } => {
                let captured = selection.as_ref().map(|it| &it.captured[..]);
                let query = RouteQuery {
                    relation: &relation,
                    xid,
                    outboxes,
                    captured,
                    past: &past,
                    exclusions,
                };
                let (route, gaps) = database.route(query).await?;
                Answer::Route(relation, route, gaps)
            }
            Request::XidSnapshot => Answer::XidSnapshot(database.xid_snapshot(&[]).await?),
            Request::Definitions(index) => Answer::Definitions(
                index,
                database.current_definitions(&config.outboxes[index]).await?,
            ),
            Request::Removal { table, plan, removal } => match self
                .unless_row_exists(&table, plan, &removal)
                .await
            {
                Err(fault) if fault.is_about_statement() || fault.is_lock_timeout() => {
                    tracing::warn!("cannot remove a key from the topic of {}: {fault}", table.name);
                    Answer::Removal(None)
                }
                plan => Answer::Removal(plan?),
            },
            Request::Reread(query) => Answer::Reread(self.reread(&query).await?),
            Request::LastRecord(topic) => {
                Answer::LastRecord(self.cluster.last_record(&topic).await)
            }
            Request::Writers(known) => {
                let writers = match known {
                    Some(writers) => writers,
                    None => database.writers(None).await?,
                };
                let now = database.xid_snapshot(&[]).await?;
                let ended_before = now.sees_all(&writers).then_some(now.lsn);
                if let Some(lsn) = ended_before {
                    database.flush_wal(lsn).await?;
                }
                Answer::Writers(writers, ended_before)
            }
            Request::Rows(query) => Answer::Rows(
                self.snapshot_reader.lock().await.answer(config, database, query).await?,
            ),
            Request::Chunk(query) => {
                let mut reader = self.snapshot_reader.lock().await;
                Answer::Chunk(reader.answer(config, database, RowQuery::Chunk(query)).await?)
            }
            Request::OutboxColumns(index) => {
                let outbox = &config.outboxes[index];
                let columns = async {
                    Ok((
                        database.outbox_columns(outbox).await?,
                        database.current_definitions(outbox).await?,
                    ))
                };
                Answer::OutboxColumns(index, columns.await)
            }
            Request::Topic(query) => {
                let answer = self.topic(&query).await;
                Answer::Topic(query.topic, answer)
            }
            Request::Schema(spec) => Answer::Schema(env.resolve(&spec).await),
            Request::Upload(value) => Answer::Upload(env.upload(&value).await),
            Request::Letters(query) => self.letters(query).await?,
            // Asks for the lock and not the slot. PostgreSQL frees the slot when the stream ends in
            // an error, and the leader still has a checkpoint to store then.
            Request::Lease => {
                let asked_ms = env.now().unix_ms();
                self.check_lock().await?;
                Answer::Lease { asked_ms, slot: None }
            }
            Request::Slot { checks_shutdown } => {
                let asked_ms = env.now().unix_ms();
                let Some(slot) =
                    database.slot().await?.filter(|it| it.holder == Some(self.pids.walsender))
                else {
                    let what =
                        format!("PostgreSQL ended our hold on slot {}", config.postgres.slot);
                    return Err(Fault::wait(Side::Postgres, what));
                };
                if database.reads_replica() {
                    self.check_lock().await?;
                }
                lock(exclusions).forget_dropped(&slot);
                if checks_shutdown {
                    database.check_not_shutting_down().await?;
                }
                Answer::Lease { asked_ms, slot: Some(slot) }
            }
            Request::Pause => Answer::IsPaused(database.pause().await?.is_some()),
            Request::WalsenderIsBusy => {
                Answer::WalsenderIsBusy(database.walsender_is_busy(self.pids.walsender).await?)
            }
            Request::CatalogScan(published) => {
                let (coverage, selection) = database.scan(exclusions, &published).await?;
                Answer::CatalogScan(coverage, selection)
            }
            Request::TopicPoll(topics) => Answer::TopicPoll(self.poll_topics(topics).await),
            Request::SecondProducer => {
                let id = config.kafka.second_transactional_id();
                match env.fence_second_id(false).await {
                    Ok(Some((producer, _))) => self.second_producer.set(Some(producer)),
                    Ok(None) => tracing::info!(
                        "each Kafka transaction waits for the one before it. For lower latency, \
                         grant this user Write on transactional id {id}"
                    ),
                    Err(fault) => tracing::info!("not using transactional id {id}: {fault}"),
                }
                Answer::SecondProducer
            }
        })
    }

    async fn check_lock(&self) -> Result<(), Fault> {
        let what = match self.database.is_locked_by(self.pids.lock).await? {
            true => return Ok(()),
            false if self.database.reads_replica() => "the leader has lost its lock on the primary",
            false => "PostgreSQL ended the leader's replication connection",
        };
        Err(Fault::wait(Side::Postgres, what))
    }

    /// The inner error is a reason to try again.
    async fn reread(&self, query: &RereadQuery) -> Result<Result<Rows, Fault>, Fault> {
        let RereadQuery { table, table_schema, key, columns, xid } = query;
        let waiting = |cause| {
            Fault::wait(
                Side::Other,
                format!("reading a large value of {} again waits for {cause}", table.name),
            )
        };
        // Until then the table has the value from before the transaction.
        if !self.database.xid_snapshot(&[*xid]).await?.sees(*xid) {
            return Ok(Err(waiting("its commit to reach a synchronous standby")));
        }
        let lookup = self.database.find_row(table, table_schema, key, columns);
        Ok(
            match within(self.env, self.config.postgres.timeout, lookup)
                .await
                .ok_or_else(|| waiting("PostgreSQL"))?
            {
                Err(fault) if fault.is_lock_timeout() => Err(waiting("a lock on the table")),
                Err(fault) if fault.sqlstate == Some(SqlState::INSUFFICIENT_PRIVILEGE) => {
                    Err(fault)
                }
                // The table or the column is gone, or the key has another type.
                Err(fault) if fault.is_about_statement() => Ok(Rows::default()),
                row => Ok(row?),
            },
        )
    }

    async fn unless_row_exists(
        &self,
        table: &CapturedTable,
        mut plan: Option<Rc<TablePlan>>,
        removal: &Removal,
    ) -> Result<Option<Rc<TablePlan>>, Fault> {
        let (name, Some(tables)) = (&table.name, &self.config.tables) else { return Ok(None) };
        if plan.is_none() {
            let table_schema = self.database.table_schema(table).await?;
            plan = table_schema.map(|it| Rc::new(TablePlan::for_table(tables, it)));
        }
        let Some(table_schema) = plan.as_ref().and_then(|plan| plan.table_schema()) else {
            return Ok(None);
        };
        let Some(key) = removal.values(table_schema) else {
            tracing::warn!("cannot remove a key from the topic of {name}: its key has changed");
            return Ok(None);
        };
        let lookup = self.database.find_row(table, table_schema, &key, &[]);
        let found = match within(self.env, self.config.postgres.timeout, lookup).await {
            // No row has a label that has since been renamed.
            Some(Err(fault))
                if fault.is_data_exception() && removal.has_unknown_label(table_schema) =>
            {
                return Ok(plan);
            }
            Some(found) => found?,
            None => {
                let what = format!("cannot look for a row of {name}, which may be locked");
                return Err(Fault::wait(Side::Other, what));
            }
        };
        let is_absent =
            found.count() == 0 || removal.differs_from(tables, table_schema, &found.cells(0));
        Ok(plan.filter(|_| is_absent))
    }

    async fn topic(&self, query: &TopicQuery) -> Result<TopicAnswer, Failure> {
        let (cluster, topic) = (&self.cluster, &query.topic);
        let partitions = match cluster.partitions(topic).await? {
            Some(_) if query.was_missing => cluster.await_leaders(topic).await?,
            Some(count) => count,
            None if query.creates => cluster.create_topic(topic).await?,
            None if query.lists => {
                return Ok(TopicAnswer::Missing(Some(cluster.available_topics(false).await?)));
            }
            None => return Ok(TopicAnswer::Missing(None)),
        };
        if query.checks_transactions {
            let all = (0..partitions as i32).map(|partition| (topic.clone(), partition));
            if cluster.ends(all.collect()).await?.values().any(EndOffsets::has_open_transaction) {
                return Ok(TopicAnswer::HasOpenTransaction);
            }
        }
        Ok(TopicAnswer::Found { partitions, limits: cluster.limits(topic).await? })
    }

    /// Fails if Kafka cannot be reached. Leaves out a topic whose own lookup fails.
    async fn poll_topics(
        &self,
        topics: Vec<(String, bool)>,
    ) -> Result<Vec<(String, Option<usize>)>, Fault> {
        self.cluster.partitions(&self.config.kafka.checkpoint_topic).await?;
        let (cluster, creates) = (&self.cluster, self.config.kafka.topics.create);
        let listing = match topics.iter().filter(|(_, was_missing)| *was_missing).count() {
            ..MANY_TOPICS => None,
            _ => Some(cluster.available_topics(false).await?),
        };
        let (mut found, mut appeared) = (Vec::new(), 0);
        for (topic, was_missing) in topics {
            let is_absent = listing.as_ref().is_some_and(|it| !it.contains_key(&topic));
            if was_missing && (appeared == MANY_TOPICS || is_absent && !creates) {
                continue;
            }
            let count = match cluster.partitions(&topic).await {
                Ok(Some(_)) if was_missing => cluster.await_leaders(&topic).await.map(Some).ok(),
                Ok(None) if was_missing && creates => match cluster.create_topic(&topic).await {
                    // The replay of its dead letters finds what is wrong with it.
                    Err(Failure::Bad(_)) => Some(Some(0)),
                    created => created.map(Some).ok(),
                },
                other => other.ok(),
            };
            appeared += usize::from(was_missing && count.flatten().is_some());
            found.extend(count.map(|count| (topic, count)));
        }
        Ok(found)
    }

    async fn letters(&self, query: LetterQuery) -> Result<Answer, Fault> {
        let store =
            self.letters.as_ref().expect("without the table no key is held and no letter made");
        Ok(match query {
            LetterQuery::Insert(letters) => {
                if !letters.is_empty() {
                    store.insert(&letters).await?;
                }
                Answer::LettersInserted
            }
            LetterQuery::Close(letters) => {
                store
                    .close(&Vec::from_iter(letters.iter().map(|it| it.number)), letters[0].how)
                    .await?;
                Answer::LettersClosed(letters)
            }
            LetterQuery::ReasonAt(position) => Answer::ReasonAt(store.reason_at(position).await?),
            LetterQuery::HasOpen { topic, before } => {
                Answer::HasOpenLetters(store.has_open(&topic, before).await?)
            }
            LetterQuery::RequestReplays(replay) => {
                store.request_replays(replay.kinds, replay.topic.as_deref()).await?;
                Answer::ReplaysRequested(replay)
            }
            LetterQuery::Recount { known, read } => match store.count_open().await? {
                stored if stored == known => Answer::Recounted(None),
                stored => {
                    tracing::warn!(
                        "the table has {stored} open dead letters in place of {known}, so someone has changed it. \
                         A letter that is gone counts as discarded; `postrider dlq discard` keeps a record"
                    );
                    Answer::Recounted(Some(store.load_holds(read).await?))
                }
            },
            LetterQuery::Work { before } => {
                Answer::LetterWork(match store.requests(before).await? {
                    RequestBatch { discards, replays }
                        if discards.is_empty() && !replays.is_empty() =>
                    {
                        LetterWork {
                            letters: store.letters_to_replay(&replays, before).await?,
                            discards,
                            replays,
                        }
                    }
                    RequestBatch { discards, .. } => {
                        LetterWork { discards, ..LetterWork::default() }
                    }
                })
            }
            LetterQuery::RecordFailures { failed, answered } => {
                store.record_failures(&failed, &answered).await?;
                Answer::FailuresRecorded(failed.iter().map(|(number, _)| *number).collect())
            }
        })
    }
}
