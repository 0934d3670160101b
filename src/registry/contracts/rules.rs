//! Checks the write rules of subjects without a local schema, whose schemas come from the registry
//! or from columns. The configuration determines which of the registry's subjects these are.

use super::report::{Entry, Report, Selection, Status};
use crate::codec;
use crate::codec::schema::matches_name;
use crate::config::{Config, Outbox, SubjectStrategy, Tables};
use crate::model::{Fault, TableName};
use crate::plan::{routed_topics, table_in_topic, template};
use crate::registry::client::Registry;
use crate::registry::subject_rules;

/// Checks only the write rules, for a configuration without local schemas.
pub async fn check_rules(config: &Config) -> Result<Report, Fault> {
    let mut report = Report::default();
    check_remote_subjects(
        config,
        &Registry::required_by(config)?,
        &Selection::default(),
        &mut report,
    )
    .await?;
    report.ok = report.schemas.is_empty();
    Ok(report)
}

/// Adds an entry for each subject that would block the relay, unless `report` has one for it.
pub async fn check_remote_subjects(
    config: &Config,
    registry: &Registry,
    selection: &Selection,
    report: &mut Report,
) -> Result<(), Fault> {
    let scope = Scope { strategy: registry.settings.subject, named: &selection.topics };
    for subject in registry.subjects().await? {
        let is_ours = config.outboxes.iter().any(|outbox| scope.serves_outbox(&subject, outbox))
            || config.tables.as_ref().is_some_and(|tables| scope.serves_table(&subject, tables));
        if !is_ours || report.schemas.iter().any(|entry| entry.subject.as_ref() == Some(&subject)) {
            continue;
        }
        let (_, rules) = subject_rules::latest(registry, &subject).await?;
        match subject_rules::evaluate(registry, &subject, &rules) {
            Ok(warning) => report.warn_of(warning),
            Err(block) => {
                let mut entry = Entry::new(Status::Blocked, None, None);
                entry.subject = Some(subject);
                entry.block(block);
                report.schemas.push(entry);
            }
        }
    }
    Ok(())
}

struct Scope<'a> {
    strategy: SubjectStrategy,
    /// The topics that the user named. If there are any, all others are ignored.
    named: &'a [String],
}

impl Scope<'_> {
    fn serves_outbox(&self, subject: &str, outbox: &Outbox) -> bool {
        let encoding = &outbox.encoding;
        let is_ours = |topic: &str| self.includes(topic) && template::fits(&outbox.topic, topic);
        if let Some(topic) = subject.strip_suffix("-key") {
            return codec::of(encoding.key_format).uses_registry() && is_ours(topic);
        }
        let is_generated =
            codec::of(encoding.format).language().is_some() && !outbox.has_declared_schemas();
        let is_declared = codec::languages().any(|(format, _)| outbox.declares(format));
        if !is_generated && (!is_declared || encoding.schemas.is_some()) {
            return false;
        }
        match (subject.strip_suffix("-value"), self.strategy) {
            (Some(topic), SubjectStrategy::Topic) => is_ours(topic),
            (Some(topic), _) => is_generated && has_bare_payload(outbox) && is_ours(topic),
            (None, SubjectStrategy::Topic) => false,
            (None, SubjectStrategy::TopicRecord) => topics_in(subject).any(is_ours),
            (None, SubjectStrategy::Record) => {
                let mut names = encoding.types.values().chain(encoding.versions.keys());
                names.any(|name| matches_name(subject, name))
            }
        }
    }

    fn serves_table(&self, subject: &str, tables: &Tables) -> bool {
        let is_ours = |topic: &str| {
            let rest = table_in_topic(tables, topic);
            rest.and_then(|rest| rest.split_once('.')).is_some_and(|(schema, name)| {
                let table = TableName { schema: schema.into(), name: name.into() };
                self.includes(topic) && tables.rank(&table).is_some()
            }) || self.includes(topic) && routed_topics(tables).any(|it| template::fits(&it, topic))
        };
        if let Some(topic) = subject.strip_suffix("-key") {
            return codec::of(tables.records.key_format).uses_registry() && is_ours(topic);
        }
        let kinds = [&tables.options]
            .into_iter()
            .chain(tables.rules.iter().map(|it| &it.options).filter(|it| it.kind.is_some()));
        let mut records =
            kinds.map(|options| if options.has_envelope() { ".Envelope" } else { ".Value" });
        codec::of(tables.records.format).uses_registry()
            && match self.strategy {
                SubjectStrategy::Topic => subject.strip_suffix("-value").is_some_and(is_ours),
                SubjectStrategy::Record => {
                    records.any(|record| subject.strip_suffix(record).is_some_and(is_ours))
                }
                SubjectStrategy::TopicRecord => {
                    records.any(|record| subject.ends_with(record))
                        && topics_in(subject).any(is_ours)
                }
            }
    }

    fn includes(&self, topic: &str) -> bool {
        self.named.is_empty() || self.named.iter().any(|name| name == topic)
    }
}

/// Whether the value is the bare payload. That is not a record, so its subject is `<topic>-value`.
fn has_bare_payload(outbox: &Outbox) -> bool {
    outbox.debezium.as_ref().is_some_and(|style| style.envelope.is_empty())
}

/// Every topic that a subject `<topic>-<record>` could be for, since both parts may have hyphens.
fn topics_in(subject: &str) -> impl Iterator<Item = &str> {
    subject.match_indices('-').map(|(at, _)| &subject[..at])
}
