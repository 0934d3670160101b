//! Traces a change or a row of a captured table.

use std::pin::pin;

use futures_util::TryStreamExt;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::outcome::{Trace, add_groups};
use super::query::{Query, RELAY_TIMEOUT};
use crate::config::Config;
use crate::dead_letters::{DeadLetterAdmin, Filter};
use crate::inspect::kafka_view::carries_changes;
use crate::inspect::tables::{
    self, Baseline, KeyIndex, KeyShard, KeyState, Reader, RowEncoder, cells, key_values,
};
use crate::inspect::{EventStatus, KafkaView, time_text};
use crate::kafka::{ConsumerRecord, OffsetRange};
use crate::model::CapturedTable;
use crate::model::{Fault, POSITION_HEADER, TableSchema};
use crate::postgres::Database;
use crate::postgres::TableRows;
use crate::postgres::connect::Connector;

/// Whether `id` has the form of a change's id, which is its position.
pub fn is_position(id: &str) -> bool {
    let is_hex = |text: &str, digits| {
        text.len() == digits && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'A'..=b'F'))
    };
    id.split_once('-').is_some_and(|(lsn, ordinal)| is_hex(lsn, 16) && is_hex(ordinal, 12))
}

/// Decodes the table record that `trace` has found. Sets the trace's id and type; returns the key.
pub async fn read_record(
    config: &Config,
    kafka: &KafkaView<'_>,
    trace: &mut Trace,
) -> Result<Option<String>, Fault> {
    let topic = trace.topic.as_deref().filter(|topic| carries_changes(config, topic));
    let Some((topic, (partition, start))) = topic.zip(trace.partition.zip(trace.offset)) else {
        return Ok(None);
    };
    let visit = |(reader, found): &mut (Reader, Option<_>), record: &ConsumerRecord<'_>| {
        let id = record.header(POSITION_HEADER).map(|id| String::from_utf8_lossy(id).into_owned());
        // A rule's topic can look like an outbox's, whose records have an id.
        *found = record
            .header("id")
            .is_none()
            .then(|| (id, reader.operation(record), reader.key(record)));
        false
    };
    let (range, state) =
        (OffsetRange { partition, start, end: start + 1 }, Reader::new(config, topic)?);
    let (_, found) = kafka.observer.scan(topic, &[range], (state, None), visit).await?;
    let Some((id, operation, key)) = found else { return Ok(None) };
    trace.id = id;
    trace.event_type = operation.map(Into::into).or(trace.event_type.take());
    Ok(key)
}

/// For a change found by its id, sets its table and formats its key as a dead letter stores it.
pub async fn name_row(
    config: &Config,
    database: &Database,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let Some(settings) = &config.tables else { return Ok(()) };
    let tables = tables::select(config, database, &[]).await?;
    let own =
        Vec::from_iter(tables.iter().filter(|table| Some(&table.topic) == trace.topic.as_ref()));
    if let [table] = own[..] {
        trace.outbox = Some(table.name.to_string());
    }
    let mut fitting = Vec::new();
    for table in own {
        if let (Ok(row_encoder), Some(key)) =
            (RowEncoder::take(settings, database, table).await?, &trace.key)
        {
            fitting.extend(
                key_values(&row_encoder, key).map(|values| (table, row_encoder.key_text(&values))),
            );
        }
    }
    // Of the tables that share a topic, only one has a key with its table's field.
    if let [(table, key)] = &fitting[..] {
        (trace.outbox, trace.key) = (Some(table.name.to_string()), Some(key.clone()));
    }
    Ok(())
}

/// Traces the row of `table` with the query's key. Fails only on a wrong configuration or usage.
pub async fn trace_row(config: &Config, query: &Query, table: &str) -> Result<Trace, Fault> {
    let mut trace = Trace { key: query.key.clone(), ..Trace::of(None) };
    if let Err(fault) = follow_row(config, query, table, &mut trace).await {
        trace.unseen.push(tables::as_unseen(fault)?);
        trace.state = trace.letter_status().unwrap_or(EventStatus::Unknown);
    }
    trace.detail = detail(&trace);
    let has_filters =
        config.tables.iter().flat_map(|it| &it.rules).any(|rule| rule.filter.is_some());
    if has_filters && trace.in_table == Some(false) {
        trace.detail += " A row that a filter leaves out counts as absent.";
    }
    Ok(trace)
}

async fn follow_row(
    config: &Config,
    query: &Query,
    table: &str,
    trace: &mut Trace,
) -> Result<(), Fault> {
    let database = Database::connect(&Connector::new(&config.postgres, &config.name)?).await?;
    let captured = tables::select(config, &database, &[table.to_owned()]).await?;
    let (Some(settings), [table]) = (&config.tables, &captured[..]) else {
        return Err(Fault::config(format!("several tables go by the name {table}")));
    };
    let untraceable = |obstacle: &str| {
        Fault::config(format!("{} {obstacle}", table.name)).fix("trace a change by its id")
    };
    let row_encoder = RowEncoder::take(settings, &database, table).await?.map_err(untraceable)?;
    let values =
        read_key(&database, table, &row_encoder.table_schema, query.key.as_deref()).await?;
    trace.outbox = Some(table.name.to_string());
    trace.topic = Some(table.topic.clone());
    let stored = stored_key(&database, table, &row_encoder.table_schema, &values).await?;
    trace.in_table = Some(stored.is_some());
    let values = stored.unwrap_or(values);
    let text = row_encoder.key_text(&values);
    trace.key = Some(text.clone());
    add_letter(config, &database, trace).await?;

    let baseline = Baseline::take(config, settings, database, &captured, RELAY_TIMEOUT).await?;
    let mut comparison = baseline.compare_table(table).await?.map_err(|it| untraceable(&it))?;
    add_letter(config, &baseline.source_state.database, trace).await?;
    let row_encoder = comparison.row_encoder.clone();
    let row =
        find_row(baseline.source_state.snapshot_connection(), table, &row_encoder, &values).await?;
    trace.in_table = Some(row.is_some());
    let key = comparison.key_of(&row_encoder.key_cells(&values));

    let all = comparison.offset_ranges().await?;
    let share = (query.max_records / all.len().max(1) as u64).try_into().unwrap_or(i64::MAX);
    let newest: Vec<_> = all.iter().map(|range| range.last(share.max(1))).collect();
    let fold = comparison.fold(&newest, KeyIndex::new(KeyShard::only(key), 1)).await?;
    let last = fold.key_index.keys.get(&key);
    trace.records_read = fold.records_read;
    let status = match (&row, last) {
        (Some(row), _) => comparison.row_status(&text, row.as_deref(), last, &fold.key_index),
        (None, Some(last)) if last.key_state == KeyState::Deleted => EventStatus::Published,
        (None, Some(last)) => comparison.absent_row_status(&text, last, false),
        (None, None) => EventStatus::Unknown,
    };
    let is_guess = last.is_none() && newest != all && status != EventStatus::Pending;
    let open = trace.letter_status().filter(|status| *status != EventStatus::Discarded);
    trace.state = open.unwrap_or(if is_guess { EventStatus::Unknown } else { status });
    trace.is_cut_short = is_guess;
    if let Some(last) = last {
        (trace.partition, trace.offset) = (Some(last.partition), Some(fold.last_offset));
        trace.timestamp = time_text(last.time_ms);
        read_record(config, &baseline.kafka, trace).await?;
        let mut unseen = Vec::new();
        add_groups(&baseline.kafka, std::slice::from_mut(trace), &mut unseen).await;
        trace.unseen = unseen;
    }
    Ok(())
}

/// Parses `--key`, and returns its values in PostgreSQL's output form, however they were spelt.
async fn read_key(
    database: &Database,
    table: &CapturedTable,
    table_schema: &TableSchema,
    key: Option<&str>,
) -> Result<Vec<String>, Fault> {
    let (key, columns) = (key.unwrap_or_default(), &table.key_info.key);
    let invalid_key = || {
        let fix = match columns.len() {
            1 => "give its value as PostgreSQL writes it",
            _ => "give a JSON array of their values, such as '[\"7\", \"a\"]'",
        };
        let what =
            format!("--key does not fit ({}), the key of {}", columns.join(", "), table.name);
        Fault::config(what).fix(fix)
    };
    let values = match columns.len() {
        1 => vec![key.to_owned()],
        _ => {
            let items: Vec<Box<serde_json::value::RawValue>> =
                serde_json::from_str(key).map_err(|_| invalid_key())?;
            let text = |json: &str| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
            items.iter().map(|item| text(item.get())).collect()
        }
    };
    if values.len() != columns.len() || values.iter().any(|value| value.contains('\0')) {
        return Err(invalid_key());
    }
    let names: Vec<_> = table_schema.key_names().map(|name| escape_identifier(name)).collect();
    let literals: Vec<_> = values.iter().map(|value| escape_literal(value)).collect();
    let statement = format!(
        "SELECT {} FROM {} WHERE false UNION ALL SELECT {}",
        names.join(", "),
        table.name.quoted(),
        literals.join(", ")
    );
    let typed = async {
        let rows = database.stream(format!("read the rows of {}", table.name), &statement).await?;
        pin!(rows).try_next().await
    };
    match typed.await {
        Ok(Some(row)) => {
            Ok((0..row.len()).map(|at| row.get(at).unwrap_or_default().into()).collect())
        }
        Err(fault) if !fault.is_data_exception() => Err(fault),
        _ => Err(invalid_key()),
    }
}

/// Returns the key as its row stores it, if the row exists. Different spellings of a `citext` or a
/// `char(n)` compare equal.
async fn stored_key(
    database: &Database,
    table: &CapturedTable,
    table_schema: &TableSchema,
    key: &[String],
) -> Result<Option<Vec<String>>, Fault> {
    let mut rows = pin!(TableRows::of(database, table).find(table_schema, |_| false, key).await?);
    let row = rows.try_next().await?;
    Ok(row.map(|row| {
        table_schema.key.iter().map(|at| row.get(*at).unwrap_or_default().into()).collect()
    }))
}

/// Returns the row as JSON, if it exists. The inner `None` means that it cannot be encoded.
async fn find_row(
    database: &Database,
    table: &CapturedTable,
    row_encoder: &RowEncoder,
    key: &[String],
) -> Result<Option<Option<String>>, Fault> {
    let is_kept = |column: &str| row_encoder.plan.publishes(column);
    let mut rows =
        pin!(TableRows::of(database, table).find(&row_encoder.table_schema, is_kept, key).await?);
    Ok(rows.try_next().await?.map(|row| row_encoder.row.json(&cells(&row))))
}

/// Adds the key's first open dead letter to the trace, or else its latest closed one.
async fn add_letter(config: &Config, database: &Database, trace: &mut Trace) -> Result<(), Fault> {
    let Some(admin) =
        DeadLetterAdmin::open(database, &config.postgres.schema, &config.name).await?
    else {
        return Ok(());
    };
    let of_key = |closed| Filter {
        topic: trace.topic.clone(),
        key: trace.key.clone(),
        closed: Some(closed),
        ..Filter::default()
    };
    trace.dead_letter = match admin.list(&of_key(false), Some(1)).await?.pop() {
        Some(open) => Some(open),
        None => admin.list(&of_key(true), Some(1000)).await?.pop(),
    };
    Ok(())
}

fn detail(trace: &Trace) -> String {
    let reason = trace.dead_letter.as_ref().map_or("", |letter| &letter.reason);
    let location = trace.partition.zip(trace.offset).map(|(partition, offset)| {
        format!(" Its last record is in partition {partition}, at offset {offset}.")
    });
    let repair = "`postrider audit --repair` publishes the table again, and deletes surplus keys";
    let sentence = match trace.state {
        EventStatus::Published if trace.in_table == Some(false) => {
            "It is deleted, in Kafka too.".into()
        }
        EventStatus::Published => "Kafka has the row as it is.".into(),
        EventStatus::Pending => {
            "The relay has yet to pass its last change, or its table's snapshot.".into()
        }
        EventStatus::DeadLetter | EventStatus::Held => {
            format!("A change of it is a dead letter: {reason}.")
        }
        EventStatus::Discarded => {
            format!("A change of it was a dead letter, and was discarded: {reason}.")
        }
        EventStatus::Skipped if location.is_some() => {
            "It is deleted, and deletes are not published.".into()
        }
        EventStatus::Skipped => {
            "It has no record, and its table's existing rows are skipped.".into()
        }
        EventStatus::Expired | EventStatus::Compacted => {
            "The topic no longer keeps a record of it.".into()
        }
        EventStatus::Missing => format!("Kafka lacks the row; {repair}."),
        EventStatus::Stale => format!("Kafka has other values than the table; {repair}."),
        EventStatus::Surplus => format!("Kafka has a row that the table has not; {repair}."),
        EventStatus::Unknown if !trace.unseen.is_empty() => {
            "Its state is unknown, because a server could not be read.".into()
        }
        EventStatus::Unknown if trace.is_cut_short => format!(
            "It is not among the newest {} records. Raise --max-records.",
            trace.records_read
        ),
        EventStatus::Unknown if location.is_some() => "Its record cannot be read.".into(),
        EventStatus::Unknown | EventStatus::Malformed => {
            "Neither the table nor Kafka has this key.".into()
        }
    };
    sentence + &location.unwrap_or_default()
}
