//! The registry settings of Confluent's and Apicurio's Avro converters.

use reqwest::Url;

use super::options::{Options, is_reference};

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

pub struct Registry {
    /// Contains no credentials. `None` if the URL must not be printed.
    pub url: Option<String>,
    pub subject: &'static str,
    pub registers: bool,
}

pub struct RegistryReader<'a> {
    pub options: &'a mut Options,
    /// `key` or `value`.
    pub side: &'a str,
    /// Each key that must be set in the environment, and what to set it to.
    pub env_keys: &'a mut Vec<(&'static str, String)>,
}

impl RegistryReader<'_> {
    /// The relay speaks to Apicurio through its Confluent API, and writes only that framing.
    pub fn apicurio(&mut self, option: &str) -> Registry {
        let prefix = format!("{option}.apicurio.registry.");
        let named = |name: &str| format!("{prefix}{name}");
        let is_third =
            self.options.peek(&named("url")).is_some_and(|it| it.contains("/registry/v3"));
        let url = self.url(&named("url"));
        let options = &mut *self.options;
        let handler = options.text(&named("id-handler")).map(|class| class.contains("4Byte"));
        let has_short_id =
            options.flag(&named("as-confluent")) == Some(true) || handler.unwrap_or(is_third);
        let by_content = options.text(&named("use-id")).map_or(is_third, |id| id == "contentId");
        let in_headers = options.flag(&named("headers.enabled")).unwrap_or(!is_third);
        if !has_short_id || !by_content || in_headers {
            let fix = "the relay writes Confluent's. Move the consumers to it first, with \
                       as-confluent=true, use-id=contentId and headers.enabled=false";
            options.refuse(option, "writes Apicurio's own form of a schema's id", fix);
        }
        let registers = options.flag(&named("auto-register")).unwrap_or(false);
        for start in ["auto-register.", "find-latest", "check-period", "retry-"] {
            options.ignore_all(&named(start));
        }
        options
            .unsupported(&named("artifact-resolver-strategy"), "name artifacts after their topics");
        for (name, key) in [("username", "registry.username"), ("password", "registry.password")] {
            self.require_env(&format!("{option}.apicurio.auth.{name}"), key, "the value of");
        }
        let base = |url: String| url.split("/apis/").next().unwrap_or_default().to_owned();
        let url = url.map(|url| format!("{}/apis/ccompat/v7", base(url).trim_end_matches('/')));
        Registry { url, subject: "topic", registers }
    }

    pub fn confluent(&mut self, prefix: &str) -> Registry {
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
