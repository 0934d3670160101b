//! Decides which tables are outboxes, which are captured, and whether logical messages are read.

use super::draft::Draft;
use super::lists::{self, Captured};
use super::options::Options;
use super::outbox::{Router, Source};
use super::shared::Shared;
use super::tables::{self, TableSelection};
use super::transforms::{Chain, Transform};
use crate::config::spelling;
use crate::model::TableName;

pub fn translate(
    options: &mut Options,
    draft: &mut Draft,
    topic_prefix: &str,
    publication: Option<&str>,
) {
    let shared = Shared::read(options, draft, topic_prefix, publication);
    let chain = Chain::read(options, draft);
    let mut captured = Captured::read(options, draft);
    add_tables_named_by_predicates(options, &chain, &mut captured, topic_prefix);

    let mut selection = TableSelection::default();
    let mut outboxes = Vec::new();
    for table in &captured.named {
        match chain.first_unwrapper(Some(&format!("{topic_prefix}.{table}"))) {
            Some(Transform::Route(router)) => outboxes.push((table, router)),
            other => selection.add(options, table_item(table), other),
        }
    }
    for pattern in &captured.patterns {
        match chain.first_unwrapper(None) {
            Some(Transform::Route(_)) => options.refuse(
                "table.include.list",
                "does not name each outbox",
                "list them as schema.table, without patterns; for messages alone, set \
                 table.exclude.list to .*",
            ),
            other => selection.add(options, pattern.item(), other),
        }
    }
    for (table, router) in &outboxes {
        router.write(options, draft, &shared, Source::Table(table));
    }
    if chain.unwraps_after_routing() {
        draft.note(
            "The relay publishes an outbox row that has no payload. ExtractNewRecordState may \
             have dropped those.",
        );
    }
    let has_messages = messages(options, draft, &chain, &shared);
    if !captured.patterns.is_empty() {
        selection.exclude.extend(captured.excluded.iter().map(lists::Pattern::item));
        selection.exclude.extend(outboxes.iter().map(|(table, _)| spelling::table(table)));
    } else if captured.named.is_empty() && !has_messages {
        options.refuse("table.include.list", "leaves nothing to publish", "check the lists");
    }
    let outboxes: Vec<(&TableName, &Router)> = outboxes.iter().map(|it| (it.0, &**it.1)).collect();
    tables::translate(options, draft, &shared, &selection, &outboxes);
    shared.converters.write_registry(draft);
}

/// Formats a table for `tables.include`. A name with capitals becomes a pattern, because Debezium's
/// lists ignore case and the real name is often in lower case.
fn table_item(table: &TableName) -> String {
    match table.to_string() {
        name if name.contains(char::is_uppercase) => format!("/{}/", regex::escape(&name)),
        _ => spelling::table(table),
    }
}

/// Lists by name each table that a predicate names, because it gets other transforms than the rest
/// of the tables that a pattern matches.
fn add_tables_named_by_predicates(
    options: &mut Options,
    chain: &Chain,
    captured: &mut Captured,
    topic_prefix: &str,
) {
    for predicate in &chain.predicates {
        if !captured.patterns.is_empty() && predicate.may_match_several_tables() {
            let problem = "is a pattern, and so is table.include.list";
            options.refuse(&predicate.option, problem, "name the tables in one of the two");
        }
        if let Some(table) = predicate.named(topic_prefix).as_deref().and_then(lists::table_name) {
            // Predicates are case-sensitive, so this one has the table's exact name.
            let is_same =
                |it: &&mut TableName| it.to_string().eq_ignore_ascii_case(&table.to_string());
            match captured.named.iter_mut().find(is_same) {
                Some(listed) => *listed = table,
                None => captured.add_if_matched(table),
            }
        }
    }
}

/// Writes an outbox of logical messages if the connector routes them, and returns whether it
/// decodes any.
fn messages(options: &mut Options, draft: &mut Draft, chain: &Chain, shared: &Shared) -> bool {
    const INCLUDE: &str = "message.prefix.include.list";
    const EXCLUDE: &str = "message.prefix.exclude.list";
    let topic = format!("{}.message", shared.topic_prefix);
    let mut steps = chain.for_topic(Some(&topic));
    let decoding = steps.find_map(|transform| match transform {
        Transform::Decode { keeps_nulls } => Some(*keeps_nulls),
        _ => None,
    });
    let (keeps_nulls, router) = match (decoding, steps.next()) {
        (Some(keeps_nulls), Some(Transform::Route(router))) => (keeps_nulls, router),
        (Some(_), _) => {
            let fix = "the relay publishes messages only as outbox events";
            options.refuse("transforms", "decodes messages without an EventRouter next", fix);
            return true;
        }
        (None, _) => {
            options.unsupported(INCLUDE, "the relay publishes messages only as outbox events");
            options.ignore(EXCLUDE);
            return false;
        }
    };
    options.unsupported(EXCLUDE, "list the prefixes that count in message.prefix.include.list");
    let patterns: Vec<_> =
        lists::patterns(options, INCLUDE).into_iter().map(|it| it.text).collect();
    let prefix = if patterns.is_empty() {
        draft.note(
            "Every logical message counts as an event, whichever tool wrote it. Narrow \
             outbox.message_prefix if you can.",
        );
        "/.*/".to_owned()
    } else {
        format!("/{}/", patterns.join("|"))
    };
    router.write(options, draft, shared, Source::Messages { prefix: &prefix, keeps_nulls });
    true
}
