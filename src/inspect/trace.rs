//! The `trace` command: finds where an event is.

mod changes;
mod outcome;
mod query;
mod search;

use futures_util::TryStreamExt;

pub use self::changes::trace_row;
pub use self::outcome::Trace;
use self::outcome::add_groups;
use self::query::RELAY_TIMEOUT;
pub use self::query::{DEFAULT_MAX_RECORDS, Query, TraceTarget};
use self::search::{Search, SearchSpec};
use super::outbox_row::{Placement, RecordIdentity, Row};
use super::source_state::SourceState;
use super::topic_retention::{KeyHistory, TopicRetention, unknown_settings};
use super::{EventStatus, KafkaView, Part, Unseen, now_ms, time_text, value_or_unseen};
use crate::config::{Config, KeyFormat};
use crate::dead_letters::{DeadLetterAdmin, Filter, Summary};
use crate::model::{Fault, POSITION_HEADER};
use crate::outbox::{Selection, Table, printed_id};
use crate::postgres::Database;
use crate::postgres::connect::Connector;

/// The maximum number of events that a trace by correlation id returns.
pub const MAX_EVENTS: usize = 100;

/// Returns a trace for each matching event, and at least one. Fails only on a wrong configuration.
pub async fn find(config: &Config, query: &Query) -> Result<Vec<Trace>, Fault> {
    let connector = Connector::new(&config.postgres, &config.name)?;
    let (database, kafka) =
        tokio::join!(Database::connect(&connector), KafkaView::with_checkpoint(config));
    let mut unseen = Vec::new();
    let (kafka, checkpoint) = value_or_unseen(Part::Kafka, kafka, &mut unseen).unzip();
    let source_state = match database {
        Ok(database) => SourceState::gather(config, database, checkpoint).await,
        Err(fault) => Err(fault),
    };
    let source_state = value_or_unseen(Part::Postgres, source_state, &mut unseen);
    let mut tracer = Tracer {
        config,
        query,
        source_state,
        kafka,
        unseen,
        spellings: Vec::new(),
        id_types: Vec::new(),
    };
    let mut traces = tracer.trace().await;
    for trace in &mut traces {
        tracer.describe_change(trace).await;
    }
    if let Some(kafka) = &tracer.kafka {
        add_groups(kafka, &mut traces, &mut tracer.unseen).await;
    }
    for trace in &mut traces {
        trace.unseen = tracer.unseen.clone();
    }
    Ok(traces)
}

/// Runs one query. A server that fails is listed in `unseen`, and not queried again.
struct Tracer<'a> {
    config: &'a Config,
    query: &'a Query,
    source_state: Option<SourceState<'a>>,
    kafka: Option<KafkaView<'a>>,
    unseen: Vec<Unseen>,
    /// The id as each outbox that could have it would store it, and as it would send it.
    spellings: Vec<String>,
    /// The type of the id column in each outbox that could not.
    id_types: Vec<String>,
}

impl<'a> Tracer<'a> {
    async fn trace(&mut self) -> Vec<Trace> {
        let mut traces = Vec::new();
        for outbox in self.config.table_outboxes() {
            let Some(source_state) = &self.source_state else { break };
            let table = Table::describe(&source_state.database, outbox).await;
            let Some(table) = self.unless_postgres_fails(table) else { break };
            let selection = match &self.query.target {
                TraceTarget::Id(id) => {
                    self.note_spellings(&table, id).await;
                    Selection { ids: Some(vec![id.clone()]), ..Selection::default() }
                }
                TraceTarget::Correlation(id) => {
                    Selection { correlation_id: Some(id.clone()), ..Selection::default() }
                }
            };
            let selection = Selection { topic: self.query.topic.clone(), ..selection };
            // Without an id column, a row cannot be matched to its record.
            let limit = if outbox.columns.id.is_some() { MAX_EVENTS - traces.len() } else { 0 };
            for row in self
                .rows(&table, &selection, &format!("ORDER BY {} LIMIT {limit}", table.order()))
                .await
            {
                traces.push(self.trace_row(&table, row).await);
            }
        }
        match &self.query.target {
            _ if traces.is_empty() => self.trace_without_row().await,
            TraceTarget::Correlation(id) => self.with_deleted_events(id, traces).await,
            TraceTarget::Id(_) => traces,
        }
    }

    async fn note_spellings(&mut self, table: &Table<'_>, id: &str) {
        let Some(source_state) = &self.source_state else { return };
        let printed = printed_id(&source_state.database, table, id).await;
        match self.unless_postgres_fails(printed) {
            Some(Ok(printed)) => {
                let sent = table.plan.id_and_key(Some(&printed), None);
                let sent = sent
                    .and_then(|it| RecordIdentity::new(table.outbox.encoding.key_format, it).id);
                self.spellings.extend([printed].into_iter().chain(sent));
            }
            Some(Err(id_type)) => self.id_types.push(id_type),
            None => {}
        }
    }

    /// Adds the events of this correlation id that only Kafka still has.
    async fn with_deleted_events(&mut self, id: &str, mut traces: Vec<Trace>) -> Vec<Trace> {
        let spec =
            self.spec_without_row((Selection::CORRELATION_HEADER, vec![id.into()]), MAX_EVENTS);
        let mut search = self.search(spec.clone()).await;
        let times =
            traces.iter().filter_map(|it| it.created_at.as_ref()?.parse::<jiff::Timestamp>().ok());
        if let Some(first) = times.min().filter(|_| !search.is_complete && spec.since_ms.is_none())
        {
            let around = SearchSpec { since_ms: Some(first.as_millisecond()), ..spec };
            search.hits.extend(self.search(around).await.hits);
        }
        for hit in search.hits {
            let is_same = |it: &Trace| {
                it.id == hit.id
                    || (it.topic.as_ref(), it.partition, it.offset)
                        == (Some(&hit.topic), Some(hit.partition), Some(hit.offset))
            };
            if traces.len() < MAX_EVENTS && !traces.iter().any(is_same) {
                traces.push(Trace { in_table: Some(false), ..Trace::of(None) }.published_at(hit));
            }
        }
        traces.sort_by_cached_key(|it| it.created_at.clone().or(it.timestamp.clone()));
        traces.iter_mut().for_each(|trace| trace.may_lack_events = !search.is_complete);
        traces
    }

    async fn rows(&mut self, table: &Table<'_>, selection: &Selection, rest: &str) -> Vec<Row> {
        let Some(source_state) = &self.source_state else { return Vec::new() };
        let rows = async {
            let condition =
                selection.resolve(&source_state.database, table).await?.condition(table)?;
            source_state.rows(table, &condition, rest).await?.try_collect().await
        };
        let rows = rows.await.map_err(|fault| table.explain(fault));
        self.unless_postgres_fails(rows).unwrap_or_default()
    }

    /// Returns the event's open dead letter, or else its latest.
    async fn letter(&mut self, id: &str, outbox: Option<&str>) -> Option<Summary> {
        let (config, database) = (self.config, &self.source_state.as_ref()?.database);
        let letters = async {
            let Some(admin) =
                DeadLetterAdmin::open(database, &config.postgres.schema, &config.name).await?
            else {
                return Ok(Vec::new());
            };
            admin
                .list(&Filter { ids: vec![id.replace('\0', "")], ..Filter::default() }, Some(1000))
                .await
        };
        let letters = letters.await;
        let letters = self.unless_postgres_fails(letters)?.into_iter();
        letters
            .filter(|letter| outbox.is_none_or(|outbox| letter.outbox == outbox))
            .max_by_key(|letter| letter.closed_at.is_none())
    }

    async fn trace_row(&mut self, table: &Table<'_>, mut row: Row) -> Trace {
        let format = table.outbox.encoding.key_format;
        let mut trace = Trace {
            outbox: Some(table.name()),
            in_table: Some(true),
            created_at: row.created_ms.and_then(time_text),
            topic: row.topic.clone(),
            key: row.key.clone(),
            event_type: row.event_type.clone(),
            ..Trace::of(Some(row.id.clone()))
        };
        let mut search = Search::default();
        // Most events are found at once. Only the others wait for the relay to pass their rows.
        for is_final in [false, true] {
            trace.dead_letter = self.letter(&row.id, Some(&table.name())).await;
            let letter = trace.dead_letter.as_ref();
            if letter.is_some_and(|letter| letter.closed_at.is_none()) {
                break;
            }
            // A corrected dead letter may have been replayed to another topic or with another key.
            let is_in_place = !letter.is_some_and(|letter| letter.corrected);
            let spec = SearchSpec {
                header: ("id", vec![row.sent_id().into()]),
                max_hits: 1,
                topic: row.topic.clone().filter(|_| is_in_place),
                key: row.sent_key().filter(|_| is_in_place).map(Into::into),
                placement: if is_in_place { row.placement(format) } else { Placement::Unknown },
                format,
                since_ms: row.time_ms,
                max_records: self.query.max_records,
                is_thorough: is_final && row.explanation.is_none() || !is_in_place,
            };
            search = self.search(spec).await;
            trace.records_read += search.records_read;
            if is_final || !search.hits.is_empty() {
                break;
            }
            if let Some(source_state) = &mut self.source_state {
                let waited = source_state.await_relay(RELAY_TIMEOUT).await;
                self.unless_postgres_fails(waited);
            }
            let same = Selection { ids: Some(vec![row.id.clone()]), ..Selection::default() };
            let again = self.rows(table, &same, "LIMIT 1").await;
            row.explanation = again.first().map_or(row.explanation, |again| again.explanation);
        }
        if let Some(hit) = search.hits.pop() {
            return trace.published_at(hit);
        }
        let state = match trace.letter_status().or(row.explanation) {
            Some(status) => status,
            None => {
                self.explain_absence(table, &row, &search).await.unwrap_or(EventStatus::Unknown)
            }
        };
        self.with_status(trace, state, search.is_complete)
    }

    async fn explain_absence(
        &mut self,
        table: &Table<'_>,
        row: &Row,
        search: &Search,
    ) -> Option<EventStatus> {
        let (kafka, topic) = (self.kafka.as_ref()?, row.topic.as_ref()?);
        let retention = async {
            let mut retention = TopicRetention::default();
            if let Some(offset_ranges) =
                kafka.observer.offset_ranges(&kafka.only(|it| it == topic)).await?.get(topic)
            {
                retention = TopicRetention::new(&kafka.observer.settings(topic).await?);
                retention.read_oldest_timestamps(&kafka.observer, topic, offset_ranges).await?;
            }
            Ok(retention)
        };
        let retention = retention.await;
        let retention = self.unless_kafka_fails(retention)?;
        if retention.is_unknown {
            if self.unseen.iter().all(|unseen| unseen.part != Part::Kafka) {
                self.unseen.push(Unseen::new(Part::Kafka, &unknown_settings(topic)));
            }
            return None;
        }
        let mut history =
            KeyHistory { last_record_ms: search.last_of_key_ms, ..KeyHistory::default() };
        if let (true, Some(time_column)) = (retention.compacts, &table.created_at) {
            let same_key = Selection {
                key: row.key.clone(),
                topic: row.topic.clone(),
                ..Selection::default()
            };
            let rest =
                format!("AND {} ORDER BY {} DESC LIMIT 1", table.is_tombstone(), time_column.sql);
            history.last_tombstone_row_ms =
                self.rows(table, &same_key, &rest).await.first().and_then(|it| it.time_ms);
        }
        let status =
            retention.explain_absence(row, table.outbox.encoding.key_format, history, now_ms());
        // "Missing" is certain only if the dead letters and the whole offset range were read.
        Some(status).filter(|status| {
            *status != EventStatus::Missing || search.is_complete && self.source_state.is_some()
        })
    }

    /// Traces an event that has no row. Some applications delete a row right after inserting it.
    async fn trace_without_row(&mut self) -> Vec<Trace> {
        let (header, id) = match &self.query.target {
            TraceTarget::Id(id) if self.seeks_change() => {
                ((POSITION_HEADER, vec![id.clone()]), Some(id))
            }
            TraceTarget::Id(id) => (
                ("id", [self.spellings.as_slice(), std::slice::from_ref(id)].concat()),
                self.spellings.first().or(Some(id)),
            ),
            TraceTarget::Correlation(id) => {
                ((Selection::CORRELATION_HEADER, vec![id.clone()]), None)
            }
        };
        let mut trace = Trace::of(id.cloned());
        for id in header.1.iter().filter(|_| trace.id.is_some()) {
            if trace.dead_letter.is_none() {
                trace.dead_letter = self.letter(id, None).await;
            }
        }
        let outboxes = &self.config.outboxes;
        // The search for a row does not see those that a filter leaves out.
        let has_ids = outboxes.iter().all(|it| it.columns.id.is_some() && it.filter.is_none())
            && self.config.table_outboxes().next().is_some();
        trace.in_table =
            self.source_state.as_ref().filter(|_| has_ids && !self.seeks_change()).map(|_| false);
        let mut spec =
            self.spec_without_row(header, if trace.id.is_some() { 1 } else { MAX_EVENTS });
        if let Some(letter) = &trace.dead_letter {
            (trace.outbox, trace.topic) = (Some(letter.outbox.clone()), Some(letter.topic.clone()));
            (trace.key, trace.event_type) = (letter.key.clone(), letter.event_type.clone());
            spec.since_ms = letter.committed_at.parse().ok().map(jiff::Timestamp::as_millisecond);
        }
        if let Some(status) = trace.letter_status() {
            return vec![self.with_status(trace, status, true)];
        }
        let search = self.search(spec).await;
        trace.records_read = search.records_read;
        if search.hits.is_empty() {
            let is_malformed = !self.seeks_change()
                && self.id_types.len() == self.config.outboxes.len()
                && !self.id_types.is_empty();
            let state = if is_malformed { EventStatus::Malformed } else { EventStatus::Unknown };
            return vec![self.with_status(trace, state, search.is_complete)];
        }
        trace.may_lack_events = trace.id.is_none() && !search.is_complete;
        search.hits.into_iter().map(|hit| trace.clone().published_at(hit)).collect()
    }

    fn spec_without_row(&self, header: (&'static str, Vec<String>), max_hits: usize) -> SearchSpec {
        let (query, outboxes) = (self.query, &self.config.outboxes);
        let format = outboxes.first().map_or(KeyFormat::Text, |it| it.encoding.key_format);
        // Only under these conditions does a key's text determine its partition.
        let places_by_text = !self.seeks_change()
            && outboxes.iter().all(|it| {
                it.debezium.is_none()
                    && it.columns.partition.is_none()
                    && it.encoding.key_format == format
            });
        SearchSpec {
            header,
            max_hits,
            topic: query.topic.clone(),
            key: query.key.clone(),
            format,
            placement: Placement::of_text(format, query.key.as_deref().filter(|_| places_by_text)),
            since_ms: query.since_ms,
            max_records: query.max_records,
            is_thorough: false,
        }
    }

    async fn search(&mut self, spec: SearchSpec) -> Search {
        let Some(kafka) = &self.kafka else { return Search::default() };
        let search = Search::run(kafka, spec).await;
        self.unless_kafka_fails(search).unwrap_or_default()
    }

    fn with_status(&self, trace: Trace, state: EventStatus, read_all: bool) -> Trace {
        let detail = match state {
            _ if let Some(detail) = trace.letter_detail(state) => detail,
            EventStatus::Malformed => {
                let of_change = if self.config.tables.is_some() { ", nor the position of a table's change" } else { "" };
                format!(
                    "That is no event's id: it is not a valid {}{of_change}. Look for quotes, or a missing or invisible character.",
                    self.id_types[0]
                )
            }
            EventStatus::Pending if self.kafka.is_none() => {
                "The slot is not known to have passed its row. Kafka was not seen, and may have it already.".into()
            }
            EventStatus::Pending => "It is committed, and the relay has not got to it yet.".into(),
            EventStatus::Skipped => "Its row was in the table before the relay began to read that table, and existing rows were skipped.".into(),
            EventStatus::Expired => "It is older than what the topic still keeps.".into(),
            EventStatus::Compacted => "The topic is compacted, and a later event with its key has replaced it.".into(),
            EventStatus::Missing => {
                "The relay has passed its row, and the topic does not have it. `postrider resend` sends it again, after any newer events with its key.".into()
            }
            _ if self.kafka.is_none() => "Kafka was not seen, and only it can tell.".into(),
            _ if !read_all => format!(
                "It is {} among the {} records that were read. `postrider trace` narrows the search with --topic, --key and --since, and reads more with --max-records.",
                if trace.in_table == Some(false) { "not in the table, nor" } else { "not" },
                trace.records_read
            ),
            _ if self.source_state.is_none() => "It is not in Kafka. PostgreSQL was not seen, and it may be there.".into(),
            _ if self.seeks_change() && !self.config.kafka.position_header => "It is not among the open dead letters, and with kafka.position_header off no record carries its id. Trace its row, with --table and --key.".into(),
            _ if self.seeks_change() => "It is not among the open dead letters or in Kafka. A compacted topic keeps only a row's last change.".into(),
            _ if trace.in_table == Some(true) => "It is not in Kafka, and nothing tells whether it once was.".into(),
            _ if self.config.table_outboxes().next().is_none() => "It is not among the open dead letters or in the topics that this user may see. It may still be in the WAL.".into(),
            _ => "It is not in the table, among the open dead letters or in the topics that this user may see. If its row was deleted, it may still be in the WAL.".into(),
        };
        Trace { state, detail, ..trace }
    }

    fn seeks_change(&self) -> bool {
        self.config.tables.is_some()
            && matches!(&self.query.target, TraceTarget::Id(id) if changes::is_position(id))
    }

    /// Decodes a table's record for its type and key: it has no type header and no plain-text key.
    async fn describe_change(&mut self, trace: &mut Trace) {
        let Some(kafka) = self.kafka.as_ref().filter(|_| self.seeks_change()) else { return };
        let key = changes::read_record(self.config, kafka, trace).await;
        let Some(key) = self.unless_kafka_fails(key).flatten() else { return };
        trace.key = Some(key);
        if let Some(source_state) = &self.source_state {
            let named = changes::name_row(self.config, &source_state.database, trace).await;
            self.unless_postgres_fails(named);
        }
    }

    fn unless_postgres_fails<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        self.source_state.take_if(|_| outcome.is_err());
        value_or_unseen(Part::Postgres, outcome, &mut self.unseen)
    }

    fn unless_kafka_fails<T>(&mut self, outcome: Result<T, Fault>) -> Option<T> {
        self.kafka.take_if(|_| outcome.is_err());
        value_or_unseen(Part::Kafka, outcome, &mut self.unseen)
    }
}
