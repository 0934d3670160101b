//! Names the topic of a captured table, and recognises such names.

use std::borrow::Cow;

use super::template;
use crate::codec::connect::escaped;
use crate::config::{NewTopic, Route, Rule, Selector, Tables, TopicPart};
use crate::model::TableName;

const TABLE_FIELD: &str = "__table";

/// Where a table's records go, and how they differ from others there.
pub struct Routing {
    pub topic: String,
    pub default_topic: String,
    /// What the names of the key's schema and of the value's start with.
    pub schema_prefixes: [String; 2],
    /// The name and the value of the key's field that tells the topic's tables apart.
    pub table_field: Option<(String, String)>,
    /// Whether the rules allow for another table in the topic.
    pub may_share: bool,
}

impl Routing {
    /// `rules` are those that match the table or an ancestor.
    pub(super) fn new(
        tables: &Tables,
        rules: &[&Rule],
        database: &str,
        table: &TableName,
    ) -> Routing {
        let default = legal(tables, &format!("{}.{table}", tables.topic_prefix));
        let mut routing = Routing {
            topic: default.clone(),
            schema_prefixes: [default.clone(), default.clone()],
            default_topic: default,
            table_field: None,
            may_share: false,
        };
        for (rule, route) in rules.iter().filter_map(|rule| Some((rule, rule.route.as_ref()?))) {
            let (topic, is_shared) = match &route.topic {
                NewTopic::Template(template) => {
                    // A template replaces all that the earlier rules did to the topic.
                    (routing.topic, routing.table_field, routing.may_share) =
                        (routing.default_topic.clone(), None, false);
                    let topic = filled(tables, template, database, table);
                    let is_shared = takes_other_tables(rule, template, table)
                        || is_given_to_another(tables, (database, table), rule, &topic);
                    (topic, is_shared)
                }
                NewTopic::Rewrite(rewrite) if rewrite.matches(&routing.topic) => {
                    (rewrite.apply(&routing.topic).into(), true)
                }
                NewTopic::Rewrite(_) => continue,
            };
            routing.follow(route, topic, is_shared);
        }
        routing
    }

    fn follow(&mut self, route: &Route, topic: String, is_shared: bool) {
        let earlier = std::mem::replace(&mut self.topic, topic);
        if !route.has_unique_keys && (is_shared || route.table_field.is_some()) {
            let value =
                route.table_rewrite.as_ref().map_or(Cow::from(&earlier), |it| it.apply(&earlier));
            self.table_field.get_or_insert((
                route.table_field.clone().unwrap_or(TABLE_FIELD.into()),
                value.into(),
            ));
        }
        self.may_share |= route.has_unique_keys || self.table_field.is_some();
        for (prefix, _) in
            self.schema_prefixes.iter_mut().zip(route.renames_schemas).filter(|it| it.1)
        {
            prefix.clone_from(&self.topic);
        }
    }

    pub fn is_routed(&self) -> bool {
        self.topic != self.default_topic
    }
}

fn has(template: &[TopicPart], placeholder: &str) -> bool {
    template.contains(&TopicPart::Column(placeholder.into()))
}

/// Whether the rule may give this table's topic to one that it matches by a pattern or as a relative.
/// It depends on the configuration alone, so that a new table changes no other table's keys.
fn takes_other_tables(rule: &Rule, template: &[TopicPart], table: &TableName) -> bool {
    match (has(template, "schema"), has(template, "table")) {
        (_, false) => {
            !rule.matches(table) || rule.matches.iter().any(|it| matches!(it, Selector::Pattern(_)))
        }
        (false, true) => {
            let mut patterns = rule.matches.iter().filter(|it| matches!(it, Selector::Pattern(_)));
            patterns.next().is_some_and(|first| first.may_span_schemas() || rule.matches.len() > 1)
        }
        (true, true) => false,
    }
}

/// Whether a rule gives the topic to another table by name, or a rule other than `own` to a pattern.
fn is_given_to_another(
    tables: &Tables,
    (database, table): (&str, &TableName),
    own: &Rule,
    topic: &str,
) -> bool {
    tables.rules.iter().any(|rule| {
        let Some(Route { topic: NewTopic::Template(template), .. }) = &rule.route else {
            return false;
        };
        rule.matches.iter().any(|selector| match selector {
            Selector::Name(other) => {
                other != table && filled(tables, template, database, other) == topic
            }
            Selector::Pattern(_) => {
                rule.number != own.number
                    && !has(template, "table")
                    && filled(tables, template, database, table) == topic
            }
        })
    })
}

fn filled(tables: &Tables, template: &[TopicPart], database: &str, table: &TableName) -> String {
    let parts = template.iter().map(|part| match part {
        TopicPart::Text(text) => text.clone(),
        TopicPart::Column(name) if name == "database" => legal(tables, database),
        TopicPart::Column(name) if name == "schema" => legal(tables, &table.schema),
        TopicPart::Column(_) => legal(tables, &table.name),
    });
    parts.collect()
}

/// Replaces each character that is illegal in a topic's name by `_`, or by its code.
fn legal(tables: &Tables, text: &str) -> String {
    if tables.records.unicode_topic_names {
        return escaped(text, is_legal);
    }
    text.chars()
        .map(|it| if it.is_ascii_alphanumeric() || ".-".contains(it) { it } else { '_' })
        .collect()
}

/// Templates that the topics from the rules fit, whichever tables exist.
pub fn routed_topics(tables: &Tables) -> impl Iterator<Item = Vec<TopicPart>> {
    let of_rule = |rule: &Rule| match (&rule.topic_column, &rule.route.as_ref().map(|it| &it.topic))
    {
        (Some(column), _) => Some(vec![TopicPart::Column(column.clone())]),
        (_, Some(NewTopic::Template(template))) => Some(template.clone()),
        (_, Some(NewTopic::Rewrite(rewrite))) => Some(rewrite.template()),
        (_, None) => None,
    };
    let of_transactions =
        tables.transaction_topic.iter().map(|topic| vec![TopicPart::Text(topic.clone())]);
    tables.rules.iter().filter_map(of_rule).chain(of_transactions)
}

/// Whether a table's changes, or their transactions, may go to `topic`.
pub fn may_be_table_topic(tables: &Tables, topic: &str) -> bool {
    table_in_topic(tables, topic).is_some_and(|table| table.contains('.'))
        || routed_topics(tables).any(|it| template::fits(&it, topic))
}

/// What the name of each table's topic starts with, before a dot.
pub fn topic_prefix(tables: &Tables) -> Cow<'_, str> {
    match tables.records.unicode_topic_names {
        true => escaped(&tables.topic_prefix, is_legal).into(),
        false => tables.topic_prefix.as_str().into(),
    }
}

fn is_legal(_index: usize, byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".-".contains(&byte)
}

/// The part of `topic` that would name a table. `None` if no table's topic starts as it does.
pub fn table_in_topic<'t>(tables: &Tables, topic: &'t str) -> Option<&'t str> {
    topic.strip_prefix(&*topic_prefix(tables))?.strip_prefix('.')
}
