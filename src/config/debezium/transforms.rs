//! Reads the chain of transforms, and their predicates.

use super::draft::Draft;
use super::field_transforms::FieldTransform;
use super::lists::literal;
use super::options::{Options, is_class};
use super::outbox::Router;
use super::routers::TopicRouter;
use super::unwrap::Unwrap;
use crate::config::rewrite::Pattern;

pub const UNWRAP: &str = "io.debezium.transforms.ExtractNewRecordState";
const OLD_UNWRAP: &str = "io.debezium.transforms.UnwrapFromEnvelope";
const ROUTER: &str = "io.debezium.transforms.outbox.EventRouter";
const DECODE: &str =
    "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent";
const BY_REGEX: [&str; 2] = [
    "org.apache.kafka.connect.transforms.RegexRouter",
    "io.confluent.connect.cloud.transforms.TopicRegexRouter",
];
const BY_LOGICAL_TABLE: &str = "io.debezium.transforms.ByLogicalTableRouter";
const FILTER: &str = "org.apache.kafka.connect.transforms.Filter";
const INSERT_HEADER: &str = "org.apache.kafka.connect.transforms.InsertHeader";
const TOPIC_NAME_MATCHES: &str = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches";
const IS_TOMBSTONE: &str = "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone";

/// For a part of an unsupported class's name, the nearest thing that the relay has.
const NEAREST: [(&str, &str); 9] = [
    ("Filter", "the relay runs no scripts, but a rule's `where` filters rows in PostgreSQL"),
    ("ContentBasedRouter", "the relay runs no scripts, but a rule has topic_column"),
    ("ExtractTopic", "a rule's topic_column takes the topic from a column"),
    ("Router", "a rule's topic or topic_pattern chooses the topic"),
    ("Timestamp", "tables.times = \"iso\" writes times as text"),
    ("Timezone", "tables.times = \"iso\" writes times as text, in UTC"),
    ("Flatten", "a rule's record = \"row\" and fields give a flat record"),
    ("Header", "a rule's headers and outbox.headers add headers"),
    ("PartitionRouting", "a rule's key.columns keeps rows with the same values in one partition"),
];

pub enum Transform {
    Route(Box<Router>),
    Decode { keeps_nulls: bool },
    Unwrap(Unwrap),
    Reroute(Box<TopicRouter>),
    Fields(FieldTransform),
    InsertHeader { name: String, text: String },
    Filter,
}

pub struct Predicate {
    pub option: String,
    pub text: String,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// The index of a predicate in the chain.
    Topic(usize),
    HasNoValue,
}

pub struct Step {
    /// The option that names its class.
    pub option: String,
    pub transform: Transform,
    pub condition: Condition,
    pub negate: bool,
}

#[derive(Default)]
pub struct Chain {
    pub steps: Vec<Step>,
    pub predicates: Vec<Predicate>,
}

impl Chain {
    pub fn read(options: &mut Options, draft: &mut Draft) -> Chain {
        let mut chain = Chain::default();
        for alias in options.list("transforms") {
            let prefix = format!("transforms.{alias}.");
            let Some(transform) = transform(options, draft, &prefix) else {
                options.discard_all(&prefix);
                continue;
            };
            let negate = options.flag(&format!("{prefix}negate")).unwrap_or(false);
            let condition = match options.text(&format!("{prefix}predicate")) {
                Some(alias) => chain.condition(options, &alias),
                None => Some(Condition::Always),
            };
            options.ignore(&format!("{prefix}plugin.version"));
            let option = format!("{prefix}type");
            chain.steps.extend(condition.map(|condition| Step {
                option,
                transform,
                condition,
                negate,
            }));
            for option in options.names_below(&prefix) {
                options.pass_over_unknown(&option);
            }
        }
        // Kafka Connect never reads transforms or predicates that the chain does not name.
        options.take("predicates");
        options.ignore_all("transforms.");
        options.ignore_all("predicates.");
        chain
    }

    fn condition(&mut self, options: &mut Options, alias: &str) -> Option<Condition> {
        let [class, option] = ["type", "pattern"].map(|name| format!("predicates.{alias}.{name}"));
        if let Some(index) = self.predicates.iter().position(|known| known.option == option) {
            return Some(Condition::Topic(index));
        }
        if options.peek(&class).is_some_and(|class| is_class(class, IS_TOMBSTONE)) {
            return Some(Condition::HasNoValue);
        }
        if !options.text(&class).is_some_and(|class| is_class(&class, TOPIC_NAME_MATCHES)) {
            let fix = "the relay can do TopicNameMatches and RecordIsTombstone";
            options.refuse(&class, "is not supported", fix);
            return None;
        }
        let text = options.required(&option);
        let pattern =
            Pattern::new(&text).map_err(|it| options.refuse(&option, it.problem, it.fix)).ok()?;
        self.predicates.push(Predicate { option, text, pattern });
        Some(Condition::Topic(self.predicates.len() - 1))
    }

    /// The steps that a topic's records pass, and their topic at the end. Each predicate sees the
    /// topic that the steps before it have left.
    pub fn for_topic(&self, topic: &str) -> (Vec<&Step>, String) {
        let mut topic = topic.to_owned();
        let mut steps = Vec::new();
        for step in &self.steps {
            if !step.applies(|index| self.predicates[index].pattern.matches(&topic)) {
                continue;
            }
            match &step.transform {
                Transform::Reroute(router) => topic = router.topic.rewrite.apply(&topic).into(),
                Transform::Route(router) => topic = router.topic().into(),
                _ => {}
            }
            steps.push(step);
        }
        (steps, topic)
    }

    /// The steps for topics that the predicate at index `matching` takes, and no other.
    pub fn for_predicate(&self, matching: Option<usize>) -> Vec<&Step> {
        self.steps.iter().filter(|step| step.applies(|index| Some(index) == matching)).collect()
    }

    /// Whether a step asks the predicate at `index` about a topic that a router may have changed.
    pub fn asks_after_routing(&self, index: usize) -> bool {
        let mut later =
            self.steps.iter().skip_while(|it| !matches!(it.transform, Transform::Reroute(_)));
        later.next();
        later.any(|step| step.condition == Condition::Topic(index))
    }
}

impl Step {
    fn applies(&self, matches: impl Fn(usize) -> bool) -> bool {
        match self.condition {
            Condition::Topic(index) => matches(index) != self.negate,
            Condition::Always | Condition::HasNoValue => true,
        }
    }

    pub fn drops_everything(&self) -> bool {
        matches!(self.transform, Transform::Filter) && self.condition != Condition::HasNoValue
    }
}

impl Predicate {
    /// Returns the name after the topic prefix, usually `schema.table`, if the predicate is meant
    /// for a single topic of the connector.
    pub fn named(&self, topic_prefix: &str) -> Option<String> {
        Some(literal(&self.text)?.strip_prefix(topic_prefix)?.strip_prefix('.')?.to_owned())
    }

    pub fn is_for_heartbeats(&self) -> bool {
        self.text.trim_start_matches('^').starts_with("__debezium-heartbeat")
            && !self.text.contains('|')
    }

    pub fn may_match_several_tables(&self) -> bool {
        literal(&self.text).is_none() && !self.is_for_heartbeats()
    }

    /// A pattern for `schema.table` that takes the same tables, if there is one.
    pub fn for_tables(&self, topic_prefix: &str) -> Option<String> {
        let text = self.text.trim_start_matches('^');
        if text.contains('|') && !crate::config::selector::is_one_group(text) {
            return None;
        }
        let start = format!("{topic_prefix}.");
        let mut ends = text.char_indices().map(|(at, _)| at);
        if let Some(at) = ends.find(|at| literal(&text[..*at]).is_some_and(|it| it == start)) {
            return Some(&text[at..])
                .filter(|it| !it.starts_with(['*', '+', '?', '{']))
                .map(Into::into);
        }
        // What follows a wildcard is about the table, unless the prefix alone can match it.
        let depends_on_table = !self.pattern.matches(&format!("{start}-.-"));
        let rest = text.strip_prefix(".*").filter(|_| depends_on_table)?;
        let rest =
            rest.strip_prefix(r"\.").map_or(format!(".*{rest}"), |it| format!(r"(?:.*\.)?{it}"));
        Some(rest)
    }
}

fn transform(options: &mut Options, draft: &mut Draft, prefix: &str) -> Option<Transform> {
    let option = format!("{prefix}type");
    let class = options.required(&option);
    let is = |known: &str| is_class(&class, known);
    if is(ROUTER) {
        Some(Transform::Route(Router::read(options, prefix).into()))
    } else if is(UNWRAP) || is(OLD_UNWRAP) {
        Some(Transform::Unwrap(Unwrap::read(options, draft, prefix)))
    } else if is(DECODE) {
        let keeps_nulls = options.flag(&format!("{prefix}fields.null.include")).unwrap_or(false);
        Some(Transform::Decode { keeps_nulls })
    } else if BY_REGEX.into_iter().any(is) {
        Some(Transform::Reroute(TopicRouter::by_regex(options, prefix)?.into()))
    } else if is(BY_LOGICAL_TABLE) {
        Some(Transform::Reroute(TopicRouter::by_logical_table(options, prefix)?.into()))
    } else if is(FILTER) {
        Some(Transform::Filter)
    } else if is(INSERT_HEADER) {
        let [name, text] =
            ["header", "value.literal"].map(|it| options.required(&format!("{prefix}{it}")));
        Some(Transform::InsertHeader { name, text })
    } else {
        let found = FieldTransform::read(options, draft, prefix, &class);
        if found.is_none() && !class.is_empty() {
            let nearest = NEAREST.iter().find(|(part, _)| class.contains(part));
            let other = "the relay runs no plug-ins; its rules filter, mask, rename and route";
            options.refuse(&option, "is not supported", nearest.map_or(other, |(_, fix)| fix));
        }
        found.map(Transform::Fields)
    }
}
