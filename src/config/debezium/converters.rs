//! Translates Kafka Connect's converters.

use super::draft::Draft;
use super::options::{Options, WORKER, is_class};
use super::registry::{Registry, RegistryReader};
pub use crate::config::table_records::Converter as Format;

pub const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
pub const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
pub const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
pub const APICURIO: &str = "io.apicurio.registry.utils.converter.AvroConverter";
const HEADERS: &str = "org.apache.kafka.connect.storage.SimpleHeaderConverter";
pub const BINARY: [&str; 4] = [
    "io.debezium.converters.BinaryDataConverter",
    "io.debezium.converters.ByteBufferConverter",
    "io.debezium.converters.ByteArrayConverter",
    "org.apache.kafka.connect.converters.ByteArrayConverter",
];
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

pub struct Converters {
    pub key: Converter,
    pub value: Converter,
    /// Each key that must be set in the environment, and what to set it to.
    env_keys: Vec<(&'static str, String)>,
}

impl Converters {
    pub fn read(options: &mut Options, draft: &mut Draft) -> Converters {
        let mut env_keys = Vec::new();
        let [value, key] = ["value", "key"].map(|side| {
            let option = effective_option(options, &format!("{side}.converter"));
            if !options.has(&option) {
draft.assume(format!("JsonConverter with schemas for the {side}s, as in Debezium's container image, since no file names {side}.converter. Another would change every byte: if the worker has one, import again with --worker."));
options.set_default(&option, JSON);
}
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
    fn registry(&mut self) -> RegistryReader<'_> {
        RegistryReader { options: self.options, side: self.side, env_keys: self.env_keys }
    }

    fn converter(&mut self, option: &str) -> Converter {
        let mut converter = Converter {
            option: option.to_owned(),
            format: Format::Json,
            passes_bytes: false,
            replaces_nulls: true,
            registry: None,
        };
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
            converter.registry = Some(self.registry().confluent(&prefix));
        } else if class == APICURIO {
            converter.format = Format::Avro;
            converter.registry = Some(self.registry().apicurio(&option));
            self.options.ignore_all(&format!("{prefix}schemas."));
        } else {
            if !class.is_empty() {
                let fix = "the relay can do the String, JSON and binary converters, and \
                           Confluent's and Apicurio's for Avro";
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
}
