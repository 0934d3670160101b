//! The chain of transforms, and which of them apply to each topic.

use super::draft::Draft;
use super::lists::literal;
use super::options::{Options, is_class};
use super::outbox::Router;
use crate::config::rewrite::Pattern;

const ROUTER: &str = "io.debezium.transforms.outbox.EventRouter";
const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";
const DECODE: &str =
    "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent";
const TOPIC_NAME_MATCHES: &str = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches";

pub enum Transform {
    Route(Box<Router>),
    Unwrap { tombstones: bool },
    Decode { keeps_nulls: bool },
}

pub struct Predicate {
    pub option: String,
    pub text: String,
    pattern: Pattern,
}

struct Step {
    transform: Transform,
    predicate: Option<usize>,
    negate: bool,
}

pub struct Chain {
    steps: Vec<Step>,
    pub predicates: Vec<Predicate>,
}

impl Chain {
    pub fn read(options: &mut Options, draft: &mut Draft) -> Chain {
        let mut chain = Chain { steps: Vec::new(), predicates: Vec::new() };
        for alias in options.list("transforms") {
            let prefix = format!("transforms.{alias}.");
            let Some(transform) = transform(options, draft, &prefix) else {
                options.discard_all(&prefix);
                continue;
            };
            let negate = options.flag(&format!("{prefix}negate")).unwrap_or(false);
            let predicate = options.text(&format!("{prefix}predicate"));
            let predicate = predicate.and_then(|alias| chain.predicate(options, &alias));
            options.ignore(&format!("{prefix}plugin.version"));
            chain.steps.push(Step { transform, predicate, negate });
            for option in options.names_below(&prefix) {
                options.refuse_unknown(&option);
            }
        }
        // Kafka Connect never reads transforms or predicates that the chain does not name.
        options.take("predicates");
        options.ignore_all("transforms.");
        options.ignore_all("predicates.");
        chain
    }

    fn predicate(&mut self, options: &mut Options, alias: &str) -> Option<usize> {
        let [class, option] = ["type", "pattern"].map(|name| format!("predicates.{alias}.{name}"));
        if let Some(index) = self.predicates.iter().position(|known| known.option == option) {
            return Some(index);
        }
        if !options.text(&class).is_some_and(|class| is_class(&class, TOPIC_NAME_MATCHES)) {
            options.refuse(&class, "is not supported", "the relay can do TopicNameMatches");
            return None;
        }
        let text = options.required(&option);
        let pattern =
            Pattern::new(&text).map_err(|it| options.refuse(&option, it.problem, it.fix)).ok()?;
        self.predicates.push(Predicate { option, text, pattern });
        Some(self.predicates.len() - 1)
    }

    /// The transforms that apply to a topic's records. `None` is a topic that no predicate matches.
    pub fn for_topic(&self, topic: Option<&str>) -> impl Iterator<Item = &Transform> {
        let applies = move |step: &&Step| {
            step.predicate.is_none_or(|index| {
                let pattern = &self.predicates[index].pattern;
                topic.is_some_and(|topic| pattern.matches(topic)) != step.negate
            })
        };
        self.steps.iter().filter(applies).map(|step| &step.transform)
    }

    /// Whether ExtractNewRecordState follows an EventRouter, and so may drop its tombstones.
    pub fn unwraps_after_routing(&self) -> bool {
        let transforms = self.steps.iter().map(|step| &step.transform);
        let mut later = transforms.skip_while(|it| !matches!(it, Transform::Route(_)));
        later.any(|it| matches!(it, Transform::Unwrap { .. }))
    }

    /// Returns the first transform that unwraps a change's envelope. Later ones pass its output on.
    pub fn first_unwrapper(&self, topic: Option<&str>) -> Option<&Transform> {
        self.for_topic(topic).find(|transform| !matches!(transform, Transform::Decode { .. }))
    }
}

impl Predicate {
    /// Returns the name after the topic prefix, usually `schema.table`, if the predicate is meant
    /// for a single topic of the connector.
    pub fn named(&self, topic_prefix: &str) -> Option<String> {
        Some(literal(&self.text)?.strip_prefix(topic_prefix)?.strip_prefix('.')?.to_owned())
    }

    pub fn may_match_several_tables(&self) -> bool {
        let is_heartbeat = self.text.trim_start_matches('^').starts_with("__debezium-heartbeat");
        literal(&self.text).is_none() && (!is_heartbeat || self.text.contains('|'))
    }
}

fn transform(options: &mut Options, draft: &mut Draft, prefix: &str) -> Option<Transform> {
    let option = format!("{prefix}type");
    let class = options.required(&option);
    if is_class(&class, ROUTER) {
        Some(Transform::Route(Router::read(options, prefix).into()))
    } else if is_class(&class, UNWRAP) {
        Some(Transform::Unwrap { tombstones: unwrap_keeps_tombstones(options, draft, prefix) })
    } else if is_class(&class, DECODE) {
        let keeps_nulls = options.flag(&format!("{prefix}fields.null.include")).unwrap_or(false);
        Some(Transform::Decode { keeps_nulls })
    } else {
        if !class.is_empty() {
            let fix = "the relay can do EventRouter, ExtractNewRecordState and \
                       DecodeLogicalDecodingMessageContent";
            options.refuse(&option, "is not supported", fix);
        }
        None
    }
}

/// Reads the options of ExtractNewRecordState.
fn unwrap_keeps_tombstones(options: &mut Options, draft: &mut Draft, prefix: &str) -> bool {
    for name in ["add.fields", "add.headers", "route.by.field", "drop.fields.header.name"] {
        options.unsupported(
            &format!("{prefix}{name}"),
            "the relay gives the envelope or the row alone",
        );
    }
    for start in ["add.fields.prefix", "add.headers.prefix", "drop.fields."] {
        options.ignore_all(&format!("{prefix}{start}"));
    }
    options.ignore(&format!("{prefix}replace.null.with.default"));
    let [mode, old_mode, old_flag] =
        ["delete.tombstone.handling.mode", "delete.handling.mode", "drop.tombstones"]
            .map(|name| format!("{prefix}{name}"));
    if options.has(&mode) {
        options.ignore(&old_mode);
        options.ignore(&old_flag);
    } else {
        draft.note(format!(
            "{mode} is not set, so deletes are published as in Debezium 3.7. Older releases drop \
             them unless drop.tombstones is false; for the same, set tables.tombstones = false."
        ));
    }
    // Newer releases ignore the old options, so other values would differ by release.
    for (option, harmless) in [(old_mode, "drop"), (old_flag, "false")] {
        if options.text(&option).is_some_and(|value| !value.eq_ignore_ascii_case(harmless)) {
            let fix = "say what yours does with delete.tombstone.handling.mode";
            options.refuse(&option, "is read only by older releases of Debezium", fix);
        }
    }
    // delete-to-tombstone is not supported: its tombstone bypasses the converter.
    let modes = [("tombstone", true), ("drop", false)];
    options.choice(&mode, &modes).unwrap_or(true)
}
