//! Translates Kafka Connect's converters, and the Avro converter's registry settings.

use reqwest::Url;

use super::draft::Draft;
use super::options::{Options, WORKER, is_class, is_reference};
pub use crate::config::table_records::Converter as Format;

const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const HEADERS: &str = "org.apache.kafka.connect.storage.SimpleHeaderConverter";
const BINARY: [&str; 4] = [
    "io.debezium.converters.BinaryDataConverter",
    "io.debezium.converters.ByteBufferConverter",
    "io.debezium.converters.ByteArrayConverter",
    "org.apache.kafka.connect.converters.ByteArrayConverter",
];
const SUBJECTS: [(&str, &str); 3] = [
    ("io.confluent.kafka.serializers.subject.TopicNameStrategy", "topic"),
    ("io.confluent.kafka.serializers.subject.RecordNameStrategy", "record"),
    ("io.confluent.kafka.serializers.subject.TopicRecordNameStrategy", "topic-record"),
];

/// The Avro converter's options that are supported only at their defaults.
const AVRO_DEFAULTS: [(&str, &str); 9] = [
    ("connect.meta.data", "true"),
    ("enhanced.avro.schema.support", "false"),
    ("scrub.invalid.names", "false"),
    ("generalized.sum.type.support", "false"),
    ("allow.optional.map.keys", "false"),
    ("normalize.schemas", "false"),
    ("use.latest.version", "false"),
    ("use.schema.id", "-1"),
    ("schema.registry.ssl.endpoint.identification.algorithm", "https"),
];
const AVRO_HARMLESS: &str = "
    schemas. max. retries. http. latest. id.compatibility.strict schema.registry.ssl.protocol
    schema.registry.ssl.enabled. schema.registry.url.randomize";

const SCHEMA_ONLY_OPTIONS: [&str; 3] =
    ["include.schema.comments", "column.propagate.source.type", "datatype.propagate.source.type"];

pub struct Converter {
    /// The option that names the converter's class.
    pub option: String,
    pub format: Format,
    /// Whether bytes are passed through unconverted. `format` then applies to the other types.
    pub passes_bytes: bool,
    pub replaces_nulls: bool,
    registry: Option<Registry>,
}

struct Registry {
    /// Contains no credentials. `None` if the URL must not be printed.
    url: Option<String>,
    subject: &'static str,
    registers: bool,
}

pub struct Converters {
    pub key: Converter,
    pub value: Converter,
    /// Each key that must be set in the environment, and what to set it to.
    env_keys: Vec<(&'static str, String)>,
}

impl Converters {
    pub fn read(options: &mut Options) -> Converters {
        let mut env_keys = Vec::new();
        let [value, key] = ["value", "key"].map(|side| {
            let option = effective_option(options, &format!("{side}.converter"));
            let mut reader = Reader { options, side, env_keys: &mut env_keys };
            reader.converter(&option)
        });
        let headers = effective_option(options, "header.converter");
        if options.text(&headers).is_some_and(|class| !is_class(&class, HEADERS)) {
            options.refuse(&headers, "is not supported", "the relay can do SimpleHeaderConverter");
        }
        options.ignore_all(&format!("{headers}."));
        if let (Some(of_key), Some(of_value)) = (&key.registry, &value.registry)
            && (&of_key.url, of_key.registers) != (&of_value.url, of_value.registers)
        {
            let problem = "has another registry or auto.register.schemas than the value's";
            options.refuse(&key.option, problem, "give keys and values the same");
        }
        // These options affect only schemas, which these formats do not write.
        if [&key, &value].iter().all(|it| matches!(it.format, Format::Text | Format::Json)) {
            SCHEMA_ONLY_OPTIONS.iter().for_each(|option| options.ignore(option));
        }
        Converters { key, value, env_keys }
    }

    pub fn write_registry(&self, draft: &mut Draft) {
        let Some(registry) = self.value.registry.as_ref().or(self.key.registry.as_ref()) else {
            return;
        };
        let section = draft.section("registry");
        if let Some(url) = &registry.url {
            section.text("url", url);
        }
        section.text("subject", registry.subject).plain("register", registry.registers);
        for (key, content) in &self.env_keys {
            draft.require_env(key, content);
        }
    }
}

/// Returns the option that selects a converter: the connector's, or else the worker's. The
/// converter's other options count only if they are set in the same place.
fn effective_option(options: &mut Options, name: &str) -> String {
    let in_worker = format!("{WORKER}{name}");
    if options.has(name) {
        options.discard_all(&in_worker);
        return name.to_owned();
    }
    options.ignore_all(name);
    in_worker
}

struct Reader<'a> {
    options: &'a mut Options,
    side: &'a str,
    env_keys: &'a mut Vec<(&'static str, String)>,
}

impl Reader<'_> {
    fn converter(&mut self, option: &str) -> Converter {
        let mut converter = Converter {
            option: option.to_owned(),
            format: Format::Json,
            passes_bytes: false,
            replaces_nulls: true,
            registry: None,
        };
        if !self.options.has(option) {
            let fix = "add --worker with the worker's properties, or set it in the connector to \
                       what the worker has; in Debezium's container image that is JsonConverter";
            self.options.refuse(&format!("{}.converter", self.side), "is not set", fix);
        }
        let mut option = option.to_owned();
        let mut class = self.options.text(&option).unwrap_or_default();
        self.options.ignore(&format!("{option}.plugin.version"));
        if BINARY.iter().any(|binary| is_class(&class, binary)) {
            option += ".delegate.converter.type";
            class = self.options.text(&option).unwrap_or(STRING.into());
            converter.passes_bytes = !is_class(&class, STRING);
        }
        let prefix = format!("{option}.");
        if is_class(&class, STRING) {
            converter.format = Format::Text;
            self.options.allow_only(&format!("{prefix}encoding"), &["UTF-8", "UTF8"]);
        } else if is_class(&class, JSON) {
            if self.options.flag(&format!("{prefix}schemas.enable")) != Some(false) {
                converter.format = Format::JsonWithSchema;
            }
            converter.replaces_nulls =
                self.options.flag(&format!("{prefix}replace.null.with.default")) != Some(false);
            self.options.allow_only(&format!("{prefix}decimal.format"), &["BASE64"]);
        } else if is_class(&class, AVRO) {
            converter.format = Format::Avro;
            converter.replaces_nulls =
                self.options.flag(&format!("{prefix}ignore.default.for.nullables")) != Some(true);
            converter.registry = Some(self.registry(&prefix));
        } else {
            if !class.is_empty() {
                let fix = "the relay can do the String, JSON and binary converters, and \
                           Confluent's for Avro";
                self.options.refuse(&option, "is not supported", fix);
            }
            self.options.discard_all(&prefix);
        }
        // Ignore options left over from another converter, which this one does not read.
        let side = self.side;
        for start in ["schemas.", "schema.registry.", "basic.auth.", "auto.register.", side] {
            if converter.format != Format::Avro {
                self.options.ignore_all(&format!("{prefix}{start}"));
            }
        }
        self.options.ignore_all(&format!("{}.schemas.", converter.option));
        converter
    }

    fn registry(&mut self, prefix: &str) -> Registry {
        let url = self.url(&format!("{prefix}schema.registry.url"));
        self.login(prefix);
        self.tls(&format!("{prefix}schema.registry.ssl."));
        let options = &mut *self.options;
        for (name, default) in AVRO_DEFAULTS {
            options.allow_only(&format!("{prefix}{name}"), &[default]);
        }
        // The relay names a key's subject after its topic.
        let subjects = if self.side == "key" { &SUBJECTS[..1] } else { &SUBJECTS };
        let subject =
            options.choice(&format!("{prefix}{}.subject.name.strategy", self.side), subjects);
        // The converter reads only its own side's strategy, not the other's or one without a side.
        for unread in ["key.", "value.", ""] {
            options.ignore(&format!("{prefix}{unread}subject.name.strategy"));
        }
        for start in AVRO_HARMLESS.split_whitespace() {
            options.ignore_all(&format!("{prefix}{start}"));
        }
        let registers = options.flag(&format!("{prefix}auto.register.schemas")).unwrap_or(true);
        Registry { url, subject: subject.unwrap_or("topic"), registers }
    }

    /// Reads the registry's URL. If several are listed, it returns the first.
    fn url(&mut self, option: &str) -> Option<String> {
        let Some(text) = self.options.take(option) else {
            self.options.required(option);
            return None;
        };
        if is_reference(&text) || text.contains(['@', '?', '#']) {
            self.env_keys.push(("registry.url", format!("the value of {option}")));
            return None;
        }
        let first = text.split(',').next().unwrap_or_default().trim();
        if !Url::parse(first).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            self.options.refuse(option, "is not an http or https URL", "correct it");
        }
        Some(first.to_owned())
    }

    fn login(&mut self, prefix: &str) {
        for prefix in [prefix.to_owned(), format!("{prefix}schema.registry.")] {
            self.options.allow_only(
                &format!("{prefix}basic.auth.credentials.source"),
                &["USER_INFO", "URL"],
            );
            self.options
                .allow_only(&format!("{prefix}bearer.auth.credentials.source"), &["STATIC_TOKEN"]);
            let user_info = format!("{prefix}basic.auth.user.info");
            if self.options.take(&user_info).is_some() {
                self.env_keys.push(("registry.username", format!("the user in {user_info}")));
                self.env_keys.push(("registry.password", format!("the password in {user_info}")));
            }
            self.require_env(
                &format!("{prefix}bearer.auth.token"),
                "registry.token",
                "the value of",
            );
        }
    }

    fn tls(&mut self, prefix: &str) {
        let (trusted, own) =
            (format!("{prefix}truststore.location"), format!("{prefix}keystore.location"));
        self.require_env(&trusted, "registry.tls.ca", "a PEM file with the CAs in");
        if self.options.take(&own).is_some() {
            for (key, part) in
                [("registry.tls.certificate", "certificate"), ("registry.tls.key", "key")]
            {
                self.env_keys.push((key, format!("a PEM file with the {part} in {own}")));
            }
        }
        for name in [
            "truststore.type",
            "truststore.password",
            "keystore.type",
            "keystore.password",
            "key.password",
        ] {
            self.options.ignore(&format!("{prefix}{name}"));
        }
    }

    fn require_env(&mut self, option: &str, key: &'static str, content: &str) {
        if self.options.take(option).is_some() {
            self.env_keys.push((key, format!("{content} {option}")));
        }
    }
}
