//! The EventRouter's options, as an `[[outbox]]`.

use super::converters::Format;
use super::draft::{Draft, Section};
use super::lists::literal;
use super::options::Options;
use super::routers::Replacement;
use super::shared::Shared;
use crate::config::spelling::{self, identifier};
use crate::model::TableName;

const DEFAULT_KEY: &str = "aggregateid";
const WHOLE_VALUE: &str = "(?<routedByValue>.*)";
const DEFAULT_REPLACEMENT: &str = "outbox.event.${routedByValue}";

pub enum Source<'a> {
    Table(&'a TableName),
    /// A pattern between slashes.
    Pattern(&'a str),
    Messages {
        prefix: &'a str,
        keeps_nulls: bool,
    },
}

#[derive(Clone, Default)]
pub struct Router {
    /// The prefix of the router's options.
    prefix: String,
    topic: String,
    /// A pattern and its replacement, if a topic template cannot express the route.
    rewrite: Option<Replacement>,
    /// Each key under `columns`, and its column.
    columns: Vec<(&'static str, String)>,
    headers: Vec<String>,
    constant_headers: Vec<(String, String)>,
    envelope: Vec<String>,
    /// Every column that affects a record.
    pub used_columns: Vec<String>,
    ignores_missing: bool,
    tombstone_on_empty: bool,
    expands: bool,
    keeps: Vec<&'static str>,
    stops_at_update: bool,
}

impl Router {
    pub fn read(options: &mut Options, prefix: &str) -> Router {
        let named = |name: &str| format!("{prefix}{name}");
        let mut router = Router { prefix: prefix.to_owned(), ..Router::default() };
        let (key, old_key) =
            (named("table.field.event.key"), named("table.field.event.payload.id"));
        if options.is_first_release() {
            options.rename(&old_key, &key);
        }
        if !options.has(&key) && options.text(&old_key).is_some_and(|it| it != DEFAULT_KEY) {
            let fix = "name the key's column in table.field.event.key, or give --debezium-version";
            options.refuse(&old_key, "gives the key only in Debezium 1", fix);
        }
        for (role, default) in [("id", "id"), ("key", DEFAULT_KEY), ("payload", "payload")] {
            let column = options.text(&named(&format!("table.field.event.{role}")));
            router.set_column(role, Some(column.unwrap_or(default.into())));
        }
        router.set_column("timestamp", options.text(&named("table.field.event.timestamp")));
        router.read_route(options);
        router.read_placements(options);
        router.read_expansion(options);
        let version = named("table.field.event.schema.version");
        if router.envelope.is_empty() {
            options.ignore(&version);
        }
        router.set_column("schema_version", options.text(&version));
        if !options.names_below(&named("tracing.")).is_empty() {
            let column = options.text(&named("tracing.span.context.field"));
            router.set_column("trace_context", Some(column.unwrap_or("tracingspancontext".into())));
        }
        let missing = [("ignore", true), ("error", false)];
        let by_old_name = options.flag(&named("table.fields.additional.error.on.missing"));
        router.ignores_missing = options
            .choice(&named("table.field.additional.missing"), &missing)
            .unwrap_or(by_old_name == Some(false));
        router.tombstone_on_empty =
            options.flag(&named("route.tombstone.on.empty.payload")).unwrap_or(false);
        let on_update = [("warn", false), ("error", false), ("fatal", true)];
        router.stops_at_update =
            options.choice(&named("table.op.invalid.behavior"), &on_update).unwrap_or(false);
        for name in [
            "table.field.event.type",
            "table.field.event.payload.id",
            "debezium.op.invalid.behavior",
            "tracing.operation.name",
            "tracing.with.context.field.only",
        ] {
            options.ignore(&named(name));
        }
        router
    }

    fn set_column(&mut self, role: &'static str, column: Option<String>) {
        let Some(column) = column else { return };
        self.columns.retain(|(known, _)| *known != role);
        self.columns.push((role, identifier(&column)));
        self.used_columns.push(column);
    }

    fn read_route(&mut self, options: &mut Options) {
        let [by, regex, replacement] = ["by.field", "topic.regex", "topic.replacement"]
            .map(|name| format!("{}route.{name}", self.prefix));
        let column = options.text(&by).unwrap_or("aggregatetype".into());
        self.topic = format!("{{{}}}", identifier(&column));
        self.used_columns.push(column);
        let pattern = options.text(&regex).unwrap_or(WHOLE_VALUE.into());
        // Read the raw value, because `${group}` looks like a config provider's reference.
        let text = options.take(&replacement).unwrap_or(DEFAULT_REPLACEMENT.into());
        let template = text.replace("${routedByValue}", &self.topic);
        let is_plain = !template.contains(['$', '\\'])
            && !text.replace("${routedByValue}", "").contains(['{', '}']);
        if pattern == WHOLE_VALUE && is_plain {
            self.topic = template;
            return;
        }
        self.rewrite = Replacement::new(options, (&regex, pattern), (&replacement, text));
    }

    /// A name that stands for its topics, for the predicates of later transforms.
    pub fn topic(&self) -> &str {
        self.rewrite.as_ref().map_or(&self.topic, |rewrite| &rewrite.text)
    }

    /// Applies a later router to the topic. Returns false if the result is no template.
    pub fn reroute(&mut self, Replacement { pattern, rewrite, .. }: &Replacement) -> bool {
        let constant = self.topic.split('{').next().unwrap_or_default();
        let wildcard = ["(.*)", "(.+)", ".*"]
            .iter()
            .find_map(|it| pattern.trim_end_matches('$').strip_suffix(it));
        // Only then does the pattern treat the column's name as it would treat its value.
        let is_alike = constant == self.topic
            || wildcard.and_then(literal).is_some_and(|start| start.len() <= constant.len());
        self.topic = rewrite.apply(&self.topic).into();
        is_alike && self.rewrite.is_none()
    }

    pub fn add_header(&mut self, name: &str, text: &str) {
        self.constant_headers.push((name.into(), text.into()));
    }

    fn read_placements(&mut self, options: &mut Options) {
        let option = format!("{}table.fields.additional.placement", self.prefix);
        for (index, item) in options.list(&option).iter().enumerate() {
            let parts: Vec<_> = item.split(':').map(str::trim).collect();
            let (column, place, name) = match parts[..] {
                [column, place] => (column, place, column),
                [column, place, alias] => (column, place, alias),
                _ => ("", "", ""),
            };
            let placed = match identifier(column) {
                written if name == column => written,
                written => format!("{written}:{name}"),
            };
            self.used_columns.push(column.to_owned());
            match place.to_lowercase().as_str() {
                "header" => self.headers.push(placed),
                "envelope" => self.envelope.push(placed),
                "partition" => self.set_column("partition", Some(column.to_owned())),
                _ => options.refuse(
                    &option,
                    format!("has an item, number {}, that is not a valid placement", index + 1),
                    "write column:header, column:envelope or column:partition, and :alias if any",
                ),
            }
        }
    }

    fn read_expansion(&mut self, options: &mut Options) {
        let prefix = &self.prefix;
        self.expands = options.flag(&format!("{prefix}table.expand.json.payload")).unwrap_or(false);
        for (name, value, kept) in [
            ("null", "optional_bytes", "nulls"),
            ("empty.array", "optional_string", "empty-arrays"),
        ] {
            let option = format!("{prefix}table.json.payload.{name}.behavior");
            let keeps = options.choice(&option, &[("ignore", false), (value, true)]);
            self.keeps.extend((keeps == Some(true) && self.expands).then_some(kept));
        }
        let adjustment = format!("{prefix}field.name.adjustment.mode");
        if self.expands {
            options.allow_only(&adjustment, &["none"]);
        }
        options.ignore(&adjustment);
    }

    pub fn write(&self, options: &mut Options, draft: &mut Draft, shared: &Shared, source: Source) {
        self.check_formats(options, draft, shared);
        if self.stops_at_update {
            draft.note("The relay ignores an UPDATE of an outbox, where Debezium would stop.");
        }
        if matches!(source, Source::Table(table) if table.to_string().contains(char::is_uppercase))
        {
            draft.note("Debezium's lists ignore case. Check that outbox.table has the table's.");
        }
        if let Source::Pattern(pattern) = source {
            draft.assume(format!("that every table that {pattern} matches is an outbox, as the EventRouter takes them all. If you have only one, name it in outbox.table."));
        }
        if !self.envelope.is_empty() && shared.topic_prefix.is_none() {
            options.refuse_reference("topic.prefix");
        }
        let existing_rows = if shared.snapshots { "publish" } else { "skip" };
        let section = draft.add_outbox();
        let mut keeps = self.keeps.clone();
        match source {
            Source::Table(table) => {
                section.text("table", &spelling::table(table));
                section.text("existing_rows", existing_rows);
            }
            Source::Pattern(pattern) => {
                section.text("table", pattern).text("existing_rows", existing_rows);
            }
            Source::Messages { prefix, keeps_nulls } => {
                section.text("message_prefix", prefix);
                keeps.extend(keeps_nulls.then_some("message-nulls"));
            }
        }
        section.text("style", "debezium").text("topic", &self.topic);
        if let Some(Replacement { pattern, text, .. }) = &self.rewrite {
            section.text("topic_pattern", pattern).text("topic_replacement", text);
        }
        self.write_columns(section, shared);
        if self.tombstone_on_empty {
            section.plain("tombstone_on_empty", true);
        }
        if self.expands {
            section.plain("expand", true);
        }
        section.list("expand_keeps", &keeps);
        for mode in &shared.type_modes {
            section.text(mode.key, mode.value);
        }
        write_encoding(section, shared);
    }

    fn write_columns(&self, section: &mut Section, shared: &Shared) {
        for (role, column) in &self.columns {
            section.text(&format!("columns.{role}"), column);
        }
        section.plain("columns.type", false).plain("columns.headers", false);
        if self.headers.is_empty() {
            section.plain("headers", false);
        }
        section.list("headers", &self.headers).list("envelope", &self.envelope);
        if !self.envelope.is_empty() {
            section.text("schema_prefix", shared.topic_prefix.unwrap_or_default());
        }
        for (name, text) in &self.constant_headers {
            section.text(&format!("constant_headers.{}", spelling::quoted(name)), text);
        }
        if self.ignores_missing {
            section.text("missing_columns", "ignore");
        }
    }

    fn check_formats(&self, options: &mut Options, draft: &mut Draft, shared: &Shared) {
        let (prefix, value) = (&self.prefix, &shared.converters.value);
        let expansion = format!("{prefix}table.expand.json.payload");
        let placement = format!("{prefix}table.fields.additional.placement");
        if value.format == Format::Text {
            let problem = format!("makes a struct, which {} cannot write usefully", value.option);
            for (is_set, option) in
                [(self.expands, &expansion), (!self.envelope.is_empty(), &placement)]
            {
                if is_set {
                    options.refuse(option, &problem, "use the JSON converter");
                }
            }
        }
        for mode in shared.name_modes.iter().filter(|_| !self.envelope.is_empty()) {
            let fix =
                "remove it if the topic prefix, the table and the routes are legal Avro names";
            options.refuse(mode.option, "is not supported for an outbox's envelope", fix);
        }
        if value.format == Format::Avro && self.expands {
            if !self.envelope.is_empty() {
                let problem = "puts an envelope around a payload whose Avro schema is inferred";
                options.refuse(&placement, problem, "move its fields to headers or the payload");
            }
            draft.note(format!(
                "With {expansion}, Debezium infers an Avro schema from each payload. The relay \
                 needs a declared one: it takes the latest in each topic's subject, or else name \
                 a folder in encoding.schemas. Try sample payloads with `postrider schema validate`."
            ));
        }
    }
}

fn write_encoding(section: &mut Section, shared: &Shared) {
    let (key, value) = (&shared.converters.key, &shared.converters.value);
    let format = if value.format == Format::Text { "raw" } else { value.format.into() };
    section.text("encoding.format", format).text("encoding.key_format", key.format.into());
    let sides = [("key", key), ("value", value)].into_iter();
    let raw: Vec<_> = sides.filter(|(_, it)| it.passes_bytes).map(|(side, _)| side).collect();
    section.list("encoding.raw_bytes", &raw);
}
