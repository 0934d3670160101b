//! Builds writers by looking up, registering or fetching schemas in the registry.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::choice::{Access, choose, choose_subject};
use super::client::{Registered, Registry, other_language, unusable};
use super::http::RegistryError;
use super::rule_guards::RuleGuards;
use super::rules::Rules;
use super::subject;
use super::subject_rules;
use super::{imports, lookup};
use crate::codec::generated::Candidates;
use crate::codec::schema::{
    CompiledSchema, Language, Schema, Selected, Unselected, is_short_name, matches_name, short_name,
};
use crate::codec::{MAX_WRITERS, RuleGuard, Writer};
use crate::config::{Encoding, SubjectStrategy};
use crate::model::{BadEvent, BadKind, Failure, Fault, lock, printable};

const MAX_SHARED_PLANS: NonZeroUsize = NonZeroUsize::new(1_000).unwrap();

/// A subject whose latest version has no rule that blocks.
struct CheckedSubject<'a> {
    subject: &'a str,
    latest_id: Option<u32>,
    rule_guard: Arc<RuleGuard>,
    warning: Option<Fault>,
}

/// Identifies a schema to fetch from the registry.
pub struct Query<'a> {
    pub language: &'static dyn Language,
    pub topic: &'a str,
    /// The record's short or full name. `None` if only the topic identifies the record.
    pub record: Option<&'a str>,
    /// The version that the row asks for. It overrides the configuration.
    pub version: Option<u32>,
    pub encoding: &'a Encoding,
}

/// The version that `encoding.versions` pins for a subject, or for the record in it.
pub fn pinned_version(encoding: &Encoding, subject: &str, record: Option<&str>) -> Option<u32> {
    let names = [Some(subject), record, record.map(short_name)];
    names.into_iter().flatten().find_map(|name| encoding.versions.get(name).copied())
}

pub struct Writers {
    pub registry: Registry,
    pub rule_guards: RuleGuards,
    /// Compiled plans by schema text and type, since many topics tend to share a few schemas.
    plans: Mutex<LruCache<(String, Option<String>), Selected>>,
    /// Maps the subject that a short name would have to the full name that it was found under.
    full_names: Mutex<LruCache<String, String>>,
}

impl Writers {
    pub fn new(registry: Registry) -> Writers {
        let plans = Mutex::new(LruCache::sparse(MAX_SHARED_PLANS));
        Writers {
            registry,
            rule_guards: RuleGuards::default(),
            plans,
            full_names: Mutex::new(LruCache::sparse(MAX_WRITERS)),
        }
    }

    pub async fn look_up(&self, subject: &str, schema: &Schema) -> Result<Writer, Failure> {
        let checked = self.check_subject(subject).await?;
        let found = imports::find(&self.registry, subject, &schema.document).await;
        let found = found.map_err(failure(subject))?.ok_or_else(|| unregistered(subject))?;
        self.writer(checked, found.id, schema).await
    }

    /// Looks the schema up, and registers it if it is missing. The lookup comes first, so that a
    /// read-only subject or login works for schemas that are already registered.
    pub async fn declare(&self, subject: &str, schema: &Schema) -> Result<Writer, Failure> {
        let checked = self.check_subject(subject).await?;
        let id = match imports::find(&self.registry, subject, &schema.document).await {
            Ok(Some(found)) => found.id,
            Ok(None) => self.register(subject, schema).await?,
            Err(RegistryError::Refused(_)) if self.registry.settings.register => {
                self.register(subject, schema).await?
            }
            Err(error) => return Err(failure(subject)(error)),
        };
        self.writer(checked, id, schema).await
    }

    pub async fn declare_key(&self, subject: &str, schema: &Schema) -> Result<Writer, Failure> {
        let checked = self.check_subject(subject).await?;
        let (found, warning) = lookup::find_key(&self.registry, subject, &schema.document)
            .await
            .map_err(failure(subject))?;
        let id = match found {
            Some(found) => found.id,
            None => self.register(subject, schema).await?,
        };
        let mut writer = self.writer(checked, id, schema).await?;
        writer.warnings.extend(warning);
        Ok(writer)
    }

    pub async fn declare_generated(
        &self,
        topic: &str,
        candidates: &Candidates,
    ) -> Result<Writer, Failure> {
        let own = subject::own(self.registry.settings.subject, topic, candidates);
        let subject =
            choose_subject(candidates, &self.registry, topic).await.map_err(failure(&own))?;
        let checked = self.check_subject(&subject).await?;
        let choice = match choose(candidates, &self.registry, &subject, Access::Register).await {
            Ok(choice) => choice,
            Err(RegistryError::Unavailable(fault)) => return Err(fault.into()),
            Err(RegistryError::Refused(refusal)) => {
                let reason = format!(
                    "subject {subject} does not take the schema of the columns: {refusal}; register \
                     the schema that the relay has logged, or relax the subject's compatibility"
                );
                return Err(bad(BadKind::SchemaRefused, reason));
            }
        };
        let id = choice.id.expect("only a dry run chooses a schema that has no id");
        let mut writer = self.writer(checked, id, &choice.schema).await?;
        writer.optional_fields = choice.optional_fields;
        writer.warnings.extend(choice.warning);
        Ok(writer)
    }

    async fn register(&self, subject: &str, schema: &Schema) -> Result<u32, Failure> {
        if !self.registry.settings.register {
            return Err(unregistered(subject));
        }
        imports::register(&self.registry, subject, &schema.document).await.map_err(failure(subject))
    }

    /// Checks the rules of the subject's latest version. Call it before registering, so that a
    /// blocked relay adds no version to the subject.
    async fn check_subject<'a>(&self, subject: &'a str) -> Result<CheckedSubject<'a>, Failure> {
        let (id, rules) =
            subject_rules::latest(&self.registry, subject).await.map_err(failure(subject))?;
        Ok(self.check_subject_with(subject, id, &rules)?)
    }

    fn check_subject_with<'a>(
        &self,
        subject: &'a str,
        latest_id: Option<u32>,
        rules: &Rules,
    ) -> Result<CheckedSubject<'a>, Fault> {
        let rule_check = subject_rules::evaluate(&self.registry, subject, rules);
        let rule_guard = self.rule_guards.update_or_create(subject, rule_check.clone());
        Ok(CheckedSubject { subject, latest_id, rule_guard, warning: rule_check? })
    }

    /// Builds the writer for schema `id`. Unless that is the latest version, its rules are checked
    /// too: an older version has its own, and a new one gets the registry's default rules.
    async fn writer(
        &self,
        checked: CheckedSubject<'_>,
        id: u32,
        schema: &Schema,
    ) -> Result<Writer, Failure> {
        let subject = checked.subject;
        let rules = match checked.latest_id == Some(id) {
            true => Rules::default(),
            false => {
                subject_rules::of_id(&self.registry, subject, id).await.map_err(failure(subject))?
            }
        };
        Ok(self.writer_with_rules(checked, id, &rules, schema.plan.clone())?)
    }

    fn writer_with_rules(
        &self,
        CheckedSubject { subject, rule_guard, warning, .. }: CheckedSubject<'_>,
        id: u32,
        rules: &Rules,
        plan: Arc<dyn CompiledSchema>,
    ) -> Result<Writer, Fault> {
        Ok(Writer {
            warnings: Vec::from_iter(warning.or(subject_rules::evaluate(
                &self.registry,
                subject,
                rules,
            )?)),
            rule_guard,
            ..Writer::new(subject, id, plan)
        })
    }

    pub async fn fetch(&self, query: &Query<'_>) -> Result<Writer, Failure> {
        let strategy = self.registry.settings.subject;
        let topic = query.topic;
        if strategy == SubjectStrategy::Topic {
            return self.fetch_from(&subject::of_value(strategy, topic, ""), query).await;
        }
        let name = query.record.unwrap_or(topic);
        let exact = subject::of_value(strategy, topic, name);
        if !is_short_name(name) {
            return self.fetch_from(&exact, query).await;
        }
        let remembered = lock(&self.full_names).pop(&exact);
        if let Some(record) = remembered {
            match self.fetch_record(&exact, &record, query).await {
                Err(Failure::Bad(BadEvent { kind: BadKind::UnknownType, .. })) => {}
                outcome => return outcome,
            }
        }
        if !self.versions(&exact).await?.is_empty() {
            return self.fetch_record(&exact, name, query).await;
        }
        // Subjects have full names, and an event type may leave out the namespace.
        let prefix = exact.strip_suffix(name).unwrap_or_default();
        let subjects = self.registry.subjects_starting(prefix).await.map_err(failure(&exact))?;
        let records =
            subjects.iter().filter_map(|known| subject::record_in(strategy, topic, known));
        match records.filter(|record| matches_name(record, name)).collect::<Vec<_>>()[..] {
            [] => Err(not_in_registry(&exact, None)),
            [record] => self.fetch_record(&exact, record, query).await,
            [first, second, ..] => Err(bad(
                BadKind::UnknownType,
                format!("{name} could be {first} or {second}; map it to one in encoding.types"),
            )),
        }
    }

    /// Fetches the record that was found for the subject `exact`, and remembers it for the next time.
    async fn fetch_record(
        &self,
        exact: &str,
        record: &str,
        query: &Query<'_>,
    ) -> Result<Writer, Failure> {
        lock(&self.full_names).put(exact.into(), record.into());
        let subject = subject::of_value(self.registry.settings.subject, query.topic, record);
        let is_exact = subject == exact;
        self.fetch_from(
            &subject,
            &Query { record: if is_exact { query.record } else { Some(record) }, ..*query },
        )
        .await
    }

    async fn versions(&self, subject: &str) -> Result<Vec<u32>, Failure> {
        self.registry.versions(subject).await.map_err(failure(subject))
    }

    async fn fetch_version(
        &self,
        subject: &str,
        version: Option<u32>,
    ) -> Result<Registered, Failure> {
        let found = self.registry.fetch(subject, version).await.map_err(failure(subject))?;
        found.ok_or_else(|| not_in_registry(subject, version))
    }

    async fn fetch_from(&self, subject: &str, query: &Query<'_>) -> Result<Writer, Failure> {
        let version = query.version.or(pinned_version(query.encoding, subject, query.record));
        let mut found = self.fetch_version(subject, version).await?;
        let checked = match version {
            Some(_) => self.check_subject(subject).await?,
            None => self.check_subject_with(subject, Some(found.id), &found.rules)?,
        };
        if version.is_none() {
            // A version may be pinned by the record's full name, which is known only now.
            let record = found.language.name_in(&found.normalized);
            if let Some(pin) = pinned_version(query.encoding, subject, record.as_deref()) {
                found = self.fetch_version(subject, Some(pin)).await?;
            }
        }
        let Selected { prefix, plan } = self.select(subject, &found, query)?;
        let mut writer = self.writer_with_rules(checked, found.id, &found.rules, plan)?;
        writer.prefix.extend(prefix);
        Ok(writer)
    }

    fn select(
        &self,
        subject: &str,
        found: &Registered,
        query: &Query<'_>,
    ) -> Result<Selected, Failure> {
        let refused = |reason: &str| failure(subject)(unusable(reason));
        if found.language.registry_type() != query.language.registry_type() {
            return Err(refused(&other_language(found.language, query.language)));
        }
        let key = (found.normalized.to_string(), query.record.map(String::from));
        if let Some(selected) = lock(&self.plans).get(&key) {
            return Ok(selected.clone());
        }
        let how_many = match found.language.select(&found.normalized, query.record) {
            Ok(selected) => return Ok(lock(&self.plans).get_or_insert(key, || selected).clone()),
            Err(Unselected::Unusable(reason)) => return Err(refused(&reason)),
            Err(Unselected::NoSuchType) => "no",
            Err(Unselected::SeveralTypes) => "more than one",
        };
        let named = query.record.map(|name| format!(" named \"{name}\"")).unwrap_or_default();
        let reason = format!(
            "subject {subject} holds {how_many} record{named}; \
             map the event's type to a record in encoding.types"
        );
        Err(bad(BadKind::UnknownType, reason))
    }
}

fn bad(kind: BadKind, reason: String) -> Failure {
    BadEvent::new(kind, printable(&reason)).into()
}

fn unregistered(subject: &str) -> Failure {
    let reason = format!(
        "subject {subject} lacks this schema, and registry.register is false; \
         run `postrider schema register`"
    );
    bad(BadKind::SchemaRefused, reason)
}

fn not_in_registry(subject: &str, version: Option<u32>) -> Failure {
    let what = version.map_or("subject".to_owned(), |version| format!("version {version} of"));
    bad(
        BadKind::UnknownType,
        format!(
            "the registry has no {what} {subject}; register it, or let the relay's login read it"
        ),
    )
}

fn failure(subject: &str) -> impl Fn(RegistryError) -> Failure {
    move |error| match error {
        RegistryError::Unavailable(fault) => fault.into(),
        RegistryError::Refused(reason) => bad(
            BadKind::SchemaRefused,
            format!(
                "the schema for subject {subject} is refused: {reason}; \
                 `postrider schema check` shows what to fix"
            ),
        ),
    }
}
