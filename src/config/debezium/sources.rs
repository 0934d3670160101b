//! Decides which tables are outboxes, which are captured, and whether logical messages are read.

use super::draft::Draft;
use super::lists::{self, Captured, Pattern};
use super::options::{Options, is_reference};
use super::outbox::{Router, Source};
use super::shared::Shared;
use super::slot::Slot;
use super::tables::{self, TableSelection};
use super::transforms::{Chain, Step, Transform};
use crate::config::spelling;
use crate::model::TableName;

const INCLUDE: &str = "table.include.list";

/// PostGIS's table, which Debezium never captures.
const ALWAYS_EXCLUDED: &str = r"/.*\.spatial_ref_sys/";

pub fn translate(
    options: &mut Options,
    draft: &mut Draft,
    topic_prefix: Option<&str>,
    slot: &Slot,
) {
    let chain = Chain::read(options, draft);
    let shared = Shared::read(options, draft, topic_prefix, slot, !chain.predicates.is_empty());
    if topic_prefix.is_none() && shared.has_predicates {
        options.refuse_reference("topic.prefix");
    }
    let prefix = topic_prefix.unwrap_or_default();
    let has_router = chain.steps.iter().any(|step| matches!(step.transform, Transform::Route(_)));
    let is_list_unknown =
        options.peek(INCLUDE).is_some_and(is_reference) && !has_router && !shared.has_predicates;
    if is_list_unknown {
        options.take(INCLUDE);
    }
    let mut captured = Captured::read(options);
    add_tables_named_by_predicates(&chain, &mut captured, prefix);

    let is_by_publication = captured.is_by_publication && slot.publication.is_some();
    let mut selection = TableSelection { is_list_unknown, is_by_publication, ..Default::default() };
    let mut outboxes = Vec::new();
    for table in &captured.named {
        let (steps, _) = chain.for_topic(&format!("{prefix}.{table}"));
        match event_router(&steps) {
            Some((router, later)) => {
                followed_by(options, draft, router, &later).write(
                    options,
                    draft,
                    &shared,
                    Source::Table(table),
                );
                selection.left_out.push(spelling::table(table));
                outboxes.push((table, router));
            }
            None => selection.add_named(table_item(table), steps),
        }
    }
    if !captured.patterns.is_empty() {
        add_patterns(options, draft, &shared, &chain, &captured, &mut selection);
    }
    let has_messages = messages(options, draft, &chain, &shared);
    if selection.include.is_empty() && !draft.has_outbox() && !has_messages {
        options.refuse(INCLUDE, "leaves nothing to publish", "check the lists and the filters");
    }
    tables::translate(options, draft, &shared, &chain, &selection, &outboxes);
    shared.converters.write_registry(draft);
}

/// The EventRouter that makes outbox events of the records, and the other steps that affect those.
fn event_router<'a>(steps: &[&'a Step]) -> Option<(&'a Router, Vec<&'a Step>)> {
    if steps.iter().any(|step| step.drops_everything()) {
        return None;
    }
    let unwraps =
        |step: &&Step| matches!(step.transform, Transform::Route(_) | Transform::Unwrap(_));
    let at = steps.iter().position(unwraps)?;
    let Transform::Route(router) = &steps[at].transform else { return None };
    let headers =
        steps[..at].iter().filter(|it| matches!(it.transform, Transform::InsertHeader { .. }));
    Some((router, headers.chain(&steps[at + 1..]).copied().collect()))
}

/// The router with what the `later` steps add to it.
fn followed_by(
    options: &mut Options,
    draft: &mut Draft,
    router: &Router,
    later: &[&Step],
) -> Router {
    let mut router = router.clone();
    for step in later {
        let is_supported = match &step.transform {
            Transform::Reroute(next) => !next.is_by_logical_table && router.reroute(&next.topic),
            Transform::InsertHeader { name, text } => {
                router.add_header(name, text);
                true
            }
            Transform::Unwrap(_) | Transform::Filter => {
                draft.note(format!(
                    "The relay publishes an outbox row that has no payload. {} may have dropped those.",
                    step.option
                ));
                true
            }
            Transform::Route(_) | Transform::Decode { .. } => true,
            Transform::Fields(_) => false,
        };
        if !is_supported {
            let fix = "remove it, and shape the events with the keys of [[outbox]]";
            options.refuse(&step.option, "is not supported after this EventRouter", fix);
        }
    }
    router
}

fn add_patterns<'a>(
    options: &mut Options,
    draft: &mut Draft,
    shared: &Shared,
    chain: &'a Chain,
    captured: &Captured,
    selection: &mut TableSelection<'a>,
) {
    let prefix = shared.topic_prefix.unwrap_or_default();
    let mut by_predicate = None;
    for (index, predicate) in chain.predicates.iter().enumerate() {
        let is_about_tables = predicate.may_match_several_tables();
        let is_routed = chain.asks_after_routing(index) && !predicate.is_for_heartbeats();
        let tables = predicate.for_tables(prefix).as_deref().and_then(Pattern::new);
        match tables.filter(|_| by_predicate.is_none() && !is_routed) {
            _ if !is_about_tables && !is_routed => {}
            Some(tables) => by_predicate = Some((tables.item(), chain.for_predicate(Some(index)))),
            None => {
                let problem =
                    "may take some of the tables that a pattern in table.include.list takes";
                options.refuse(&predicate.option, problem, "name the tables in that list");
            }
        }
    }
    let rest = chain.for_predicate(None);
    let is_outbox = by_predicate.as_ref().is_some_and(|(_, steps)| event_router(steps).is_some());
    match (event_router(&rest), by_predicate.as_ref().filter(|_| is_outbox)) {
        (Some((router, later)), _)
            if by_predicate.is_none()
                && captured.excluded.is_empty()
                && selection.include.is_empty() =>
        {
            for pattern in &captured.patterns {
                followed_by(options, draft, router, &later).write(
                    options,
                    draft,
                    shared,
                    Source::Pattern(&pattern.item()),
                );
            }
            return;
        }
        (Some(_), _) => {
            let fix = "list them as schema.table; for messages alone, set table.exclude.list to .*";
            return options.refuse(INCLUDE, "does not name each outbox", fix);
        }
        (None, Some((item, steps))) => {
            let (router, later) = event_router(steps).expect("it is an outbox");
            followed_by(options, draft, router, &later).write(
                options,
                draft,
                shared,
                Source::Pattern(item),
            );
            selection.left_out.extend(by_predicate.take().map(|(item, _)| item));
        }
        (None, None) => {}
    }
    selection.exclude.extend(captured.excluded.iter().map(Pattern::item));
    selection.exclude.push(ALWAYS_EXCLUDED.into());
    let items = captured.patterns.iter().map(Pattern::item).collect();
    if !selection.add_patterns(items, by_predicate, rest) {
        options.refuse(INCLUDE, "has a pattern, and a filter drops most of it", "name the tables");
    }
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
fn add_tables_named_by_predicates(chain: &Chain, captured: &mut Captured, topic_prefix: &str) {
    let names = chain.predicates.iter().filter_map(|predicate| predicate.named(topic_prefix));
    for table in names.filter_map(|name| lists::table_name(&name)) {
        // Predicates are case-sensitive, so this one has the table's exact name.
        let is_same = |it: &&mut TableName| it.to_string().eq_ignore_ascii_case(&table.to_string());
        match captured.named.iter_mut().find(is_same) {
            Some(listed) => *listed = table,
            None => captured.add_if_matched(table),
        }
    }
}

/// Writes an outbox of logical messages if the connector routes them, and returns whether it
/// decodes any.
fn messages(options: &mut Options, draft: &mut Draft, chain: &Chain, shared: &Shared) -> bool {
    const INCLUDE: &str = "message.prefix.include.list";
    const EXCLUDE: &str = "message.prefix.exclude.list";
    let (steps, _) =
        chain.for_topic(&format!("{}.message", shared.topic_prefix.unwrap_or_default()));
    let decoding = steps.iter().enumerate().find_map(|(at, step)| match step.transform {
        Transform::Decode { keeps_nulls } => Some((keeps_nulls, &steps[at + 1..])),
        _ => None,
    });
    let Some((keeps_nulls, after)) = decoding else {
        options.unsupported(INCLUDE, "the relay publishes messages only as outbox events");
        options.ignore(EXCLUDE);
        return false;
    };
    let Some((router, later)) = event_router(after) else {
        let fix = "the relay publishes messages only as outbox events";
        options.refuse("transforms", "decodes messages without an EventRouter next", fix);
        return true;
    };
    options.unsupported(EXCLUDE, "list the prefixes that count in message.prefix.include.list");
    let patterns = Vec::from_iter(lists::patterns(options, INCLUDE).into_iter().map(|it| it.text));
    let prefix = if patterns.is_empty() {
        draft.note(
            "Every logical message counts as an event, whichever tool wrote it. Narrow \
             outbox.message_prefix if you can.",
        );
        "/.*/".to_owned()
    } else {
        format!("/{}/", patterns.join("|"))
    };
    followed_by(options, draft, router, &later).write(
        options,
        draft,
        shared,
        Source::Messages { prefix: &prefix, keeps_nulls },
    );
    true
}
