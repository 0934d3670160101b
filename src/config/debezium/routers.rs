//! The options of the transforms that choose a topic by a pattern.

use super::options::Options;
use crate::config::rewrite::{Pattern, Rewrite};

const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";

/// A pattern and its replacement, as they are written and as they apply.
#[derive(Clone)]
pub struct Replacement {
    pub pattern: String,
    pub text: String,
    pub rewrite: Rewrite,
}

pub struct TopicRouter {
    pub topic: Replacement,
    /// Whether it is `ByLogicalTableRouter`, which also names the schemas after the new topic.
    pub is_by_logical_table: bool,
    /// The key's field that gets the old topic, and how that value is rewritten.
    pub table_field: Option<(String, Option<Replacement>)>,
}

impl Replacement {
    pub fn read(options: &mut Options, regex: &str, replacement: &str) -> Option<Replacement> {
        let pattern = options.required(regex);
        // Read the raw value, because `${group}` looks like a config provider's reference.
        let Some(text) = options.take(replacement) else {
            options.required(replacement);
            return None;
        };
        Replacement::new(options, (regex, pattern), (replacement, text))
    }

    /// Each argument is an option and its value.
    pub fn new(
        options: &mut Options,
        (regex, pattern): (&str, String),
        (replacement, text): (&str, String),
    ) -> Option<Replacement> {
        if text.contains("${") && text.contains(':') {
            options.refuse_reference(replacement);
            return None;
        }
        match Pattern::new(&pattern).map(|pattern| Rewrite::new(pattern, &text)) {
            Ok(Ok(rewrite)) => return Some(Replacement { pattern, text, rewrite }),
            Ok(Err(_)) if pattern.is_empty() => {}
            Ok(Err(invalid)) => {
                options.refuse(replacement, "names a group that is missing", invalid.fix)
            }
            Err(invalid) => options.refuse(regex, invalid.problem, invalid.fix),
        }
        None
    }
}

impl TopicRouter {
    pub fn by_regex(options: &mut Options, prefix: &str) -> Option<TopicRouter> {
        let topic =
            Replacement::read(options, &format!("{prefix}regex"), &format!("{prefix}replacement"))?;
        Some(TopicRouter { topic, is_by_logical_table: false, table_field: None })
    }

    pub fn by_logical_table(options: &mut Options, prefix: &str) -> Option<TopicRouter> {
        let named = |name: &str| format!("{prefix}{name}");
        let topic = Replacement::read(options, &named("topic.regex"), &named("topic.replacement"))?;
        options.ignore(&named("logical.table.cache.size"));
        let adjustment = "schema.name.adjustment.mode";
        let of_connector = options.peek(adjustment).unwrap_or("none").to_owned();
        options.allow_only(&named(adjustment), &[&of_connector]);
        let name = options.text(&named("key.field.name")).unwrap_or(TABLE_FIELD.into());
        let (regex, replacement) = (named("key.field.regex"), named("key.field.replacement"));
        let rewrite = options.has(&regex).then(|| Replacement::read(options, &regex, &replacement));
        options.ignore(&regex);
        options.ignore(&replacement);
        let is_added = options.flag(&named("key.enforce.uniqueness")) != Some(false);
        let table_field = is_added.then_some((name, rewrite.flatten()));
        Some(TopicRouter { topic, is_by_logical_table: true, table_field })
    }
}
