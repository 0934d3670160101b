//! `postrider trace`

use std::path::Path;

use super::configuration;
use super::report::{self, field, say};
use super::{output, time};
use crate::inspect::trace::{self, DEFAULT_MAX_RECORDS, Query, Trace, TraceTarget};
use crate::model::Fault;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// The event's id, or the position of a table's change
    #[arg(group = "subject")]
    id: Option<String>,
    /// Trace every event with this correlation id, up to 100
    #[arg(long, value_name = "ID", group = "subject")]
    correlation_id: Option<String>,
    /// Trace the row of this table that has --key
    #[arg(long, value_name = "NAME", group = "subject", requires = "key", conflicts_with_all = ["topic", "since"])]
    table: Option<String>,
    /// Look only in this topic
    #[arg(long, value_parser = super::flags::topic_name)]
    topic: Option<String>,
    /// The key of an event whose row is gone, used to find its partition. With --table, the row's
    /// key: its value, or a JSON array of several
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// The earliest time at which an event whose row is gone was written, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::millis)]
    since: Option<i64>,
    /// Read no more records than this in one search
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_RECORDS, value_parser = clap::value_parser!(u64).range(1..1 << 40))]
    max_records: u64,
    /// Print one JSON document: an object, or for a correlation id an array
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, config_file: Option<&Path>) -> Result<(), Fault> {
    let config = configuration::load_if_reachable(config_file).await?;
    let is_by_id = args.correlation_id.is_none();
    let target = args.id.map_or_else(
        || TraceTarget::Correlation(args.correlation_id.unwrap_or_default()),
        TraceTarget::Id,
    );
    let query = Query {
        topic: args.topic,
        key: args.key,
        since_ms: args.since,
        max_records: args.max_records,
        ..Query::new(target)
    };
    let search = async {
        match &args.table {
            Some(table) => trace::trace_row(&config, &query, table).await.map(|it| vec![it]),
            None => trace::find(&config, &query).await,
        }
    };
    let traces = report::with_progress(search, || "searching".into()).await?;
    if is_by_id && traces.len() > 1 {
        tracing::warn!("{} events have this id; --topic chooses among them", traces.len());
    }
    match args.json {
        true if is_by_id => return output::json(&traces[0]),
        true => return output::json(&traces),
        false => traces.iter().try_for_each(show)?,
    }
    if traces.iter().any(|trace| !trace.consumer_groups.is_empty()) {
        say("A committed offset is no proof that a consumer processed the event.")?;
    }
    if traces[0].may_lack_events {
        say(
            "Not every record was read, so events whose rows are deleted may be missing. Give --since, or raise --max-records.",
        )?;
    }
    report::unseen(&traces[0].unseen)
}

fn show(trace: &Trace) -> Result<(), Fault> {
    let name = trace.id.as_ref().or(trace.key.as_ref());
    say(format!("{}: {}", name.map_or("no event", String::as_str), trace.state))?;
    say(format!("  {}", trace.detail))?;
    let row = trace.in_table.map(|is_there| match (is_there, &trace.outbox, &trace.created_at) {
        (true, Some(outbox), Some(time)) => format!("in {outbox}, created {time}"),
        (true, Some(outbox), None) => format!("in {outbox}"),
        _ => "not in the table".to_owned(),
    });
    field("  row", row)?;
    field("  topic", trace.topic.as_ref())?;
    field("  key", trace.key.as_ref())?;
    field("  type", trace.event_type.as_ref())?;
    let copy = if trace.resent { ", sent again on request" } else { "" };
    field("  timestamp", trace.timestamp.as_ref().map(|time| format!("{time}{copy}")))?;
    let letter = trace.dead_letter.as_ref();
    field(
        "  dead letter",
        letter.map(|it| format!("number {}, {}, {}", it.number, it.kind, it.state)),
    )?;
    for group in &trace.consumer_groups {
        let offset =
            group.committed.map_or("nothing in this partition".into(), |it| format!("offset {it}"));
        let progress = if group.passed { "has committed past it" } else { "has not got past it" };
        field("  group", Some(format!("{} {progress} ({offset})", group.group)))?;
    }
    Ok(())
}
