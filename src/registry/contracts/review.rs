//! Checking local schemas against their subjects, and registering them.

use super::assignment::{LocalSchema, assign_subjects};
use super::report::{Entry, Problem, Report, Selection, Status, WarningKind, no_schemas};
use super::rules;
use crate::codec::schema::{Document, Finding};
use crate::config::Config;
use crate::model::{Fault, FaultKind};
use crate::registry::client::{Registry, other_language};
use crate::registry::compatibility;
use crate::registry::http::RegistryError;
use crate::registry::mode::Mode;
use crate::registry::subject_rules;
use crate::registry::submission::Submission;
use crate::registry::{imports, lookup};

/// Checks local schemas against the registry, and changes nothing. A record without a subject
/// passes, since it cannot break a consumer.
pub async fn check(config: &Config, selection: &Selection) -> Result<Report, Fault> {
    let registry = Registry::required_by(config)?;
    let mut report = Report::default();
    let assigned = match assign_subjects(config, &registry, selection, &mut report).await {
        Err(fault) if fault == no_schemas() => None,
        assigned => Some(assigned?),
    };
    for (subject, local) in assigned.iter().flatten() {
        let entry = check_schema(&registry, subject, local, None, &mut report).await?;
        if !registry.settings.register && matches!(entry.status, Status::New | Status::Compatible) {
            report.warn(
                WarningKind::Unregistered,
                format!("subject {subject} lacks this schema, and registry.register is false"),
                "run `postrider schema register` before the deploy",
            );
        }
        report.schemas.push(entry);
    }
    if selection.types.is_empty() {
        rules::check_remote_subjects(config, &registry, selection, &mut report).await?;
    }
    if assigned.is_none() && report.schemas.is_empty() {
        return Err(no_schemas());
    }
    report.ok = report.schemas.iter().all(|entry| entry.problems.is_empty());
    Ok(report)
}

/// Registers nothing unless every schema passes, under `mode` if one is given.
pub async fn register(
    config: &Config,
    selection: &Selection,
    mode: Option<Mode>,
    dry_run: bool,
) -> Result<Report, Fault> {
    let registry = Registry::required_by(config)?;
    let mut report = Report::default();
    let assigned = assign_subjects(config, &registry, selection, &mut report).await?;
    for entry in report.schemas.iter_mut().filter(|entry| entry.problems.is_empty()) {
        entry.problems.push(Problem::general(
            "cannot determine which topic this schema is for",
            "name the topic with --topic, and its records with --type",
        ));
    }
    let first = report.schemas.len();
    for (subject, local) in &assigned {
        let entry = check_schema(&registry, subject, local, mode, &mut report).await?;
        report.schemas.push(entry);
    }
    report.ok = report.schemas.iter().all(|entry| entry.problems.is_empty());
    if dry_run || !report.ok {
        return Ok(report);
    }
    for ((subject, local), entry) in assigned.iter().zip(&mut report.schemas[first..]) {
        match apply(&registry, subject, local, mode, entry).await {
            Ok(()) => {}
            Err(RegistryError::Unavailable(fault)) => return Err(fault),
            Err(RegistryError::Refused(reason)) => {
                refuse(entry, format!("the registry refuses it: {reason}"));
                report.ok = false;
                break;
            }
        }
    }
    Ok(report)
}

async fn apply(
    registry: &Registry,
    subject: &str,
    local: &LocalSchema,
    mode: Option<Mode>,
    entry: &mut Entry,
) -> Result<(), RegistryError> {
    // The mode is set first, so that it applies to this schema. For a new subject it is set last,
    // since some registries keep no mode for a subject that does not exist.
    let is_first = entry.status == Status::New;
    if let Some(mode) = mode.filter(|_| !is_first) {
        compatibility::set_mode(&registry.http, subject, mode).await?;
    }
    if entry.status != Status::Unchanged {
        entry.id = Some(imports::register(registry, subject, &local.document).await?);
        let found = imports::find(registry, subject, &local.document).await?;
        entry.version = found.map(|found| found.version);
        entry.status = Status::Registered;
    }
    if let Some(mode) = mode.filter(|_| is_first) {
        compatibility::set_mode(&registry.http, subject, mode).await?;
    }
    Ok(())
}

async fn check_schema(
    registry: &Registry,
    subject: &str,
    local: &LocalSchema,
    mode: Option<Mode>,
    report: &mut Report,
) -> Result<Entry, Fault> {
    let mut entry = Entry { subject: Some(subject.to_owned()), ..local.entry(Status::New) };
    let warning = async {
        check_compatibility(registry, subject, local, mode, &mut entry, report).await?;
        subject_rules::review(registry, subject, entry.id).await
    };
    match warning.await {
        Ok(warning) => report.warn_of(warning),
        Err(RegistryError::Refused(reason)) => refuse(&mut entry, reason),
        Err(RegistryError::Unavailable(fault)) if fault.kind == FaultKind::Block => {
            entry.block(fault);
        }
        Err(RegistryError::Unavailable(fault)) => return Err(fault),
    }
    Ok(entry)
}

async fn check_compatibility(
    registry: &Registry,
    subject: &str,
    local: &LocalSchema,
    new_mode: Option<Mode>,
    entry: &mut Entry,
    report: &mut Report,
) -> Result<(), RegistryError> {
    entry.compatibility = new_mode;
    let versions = registry.versions(subject).await?;
    let (found, warning) = match local.is_key() {
        true => lookup::find_key(registry, subject, &local.document).await?,
        false if versions.is_empty() => (None, None),
        false => (imports::find(registry, subject, &local.document).await?, None),
    };
    report.warn_of(warning);
    if let Some(found) = found {
        entry.status = Status::Unchanged;
        (entry.id, entry.version) = (Some(found.id), Some(found.version));
    }
    if versions.is_empty() {
        return Ok(());
    }
    let own_mode = compatibility::mode(&registry.http, subject).await?;
    let mode = *entry.compatibility.get_or_insert(own_mode);
    if found.is_some() {
        return Ok(());
    }
    entry.status = Status::Compatible;
    let document = &local.document;
    let conflicts = conflicts(registry, subject, document, &versions).await?;
    if mode.directions.is_empty() {
        report.warn(
            WarningKind::Other,
            format!("subject {subject} has compatibility NONE, so any change passes"),
            "set a mode with `postrider schema register --compatibility BACKWARD`",
        );
        conflicts.into_iter().for_each(|(finding, _)| warn_of(report, subject, finding));
        return Ok(());
    }
    for &version in if mode.is_transitive() { &versions } else { &versions[..1] } {
        let old = registry.fetch(subject, Some(version)).await?;
        let old = old.ok_or_else(|| registry.http.missing_version(subject, version))?;
        if !document.is_in(old.language) {
            entry.status = Status::Incompatible;
            let problem = format!(
                "cannot follow the subject's schema: {}",
                other_language(old.language, document.language)
            );
            let fix = "give the type a new topic or a new name; or, once every consumer reads both formats, register it with --compatibility NONE";
            entry
                .problems
                .push(Problem { version: Some(version), ..Problem::general(problem, fix) });
            return Ok(());
        }
        for &direction in mode.directions {
            let found = document.language.compare(&old.normalized, &document.normalized, direction);
            found.breaks.into_iter().for_each(|finding| add_finding(entry, finding, version));
            found.hazards.into_iter().for_each(|finding| warn_of(report, subject, finding));
        }
    }
    conflicts.into_iter().for_each(|(finding, version)| add_finding(entry, finding, version));
    // The registry can be asked only once it has the imports, which are checked on their own.
    if entry.problems.is_empty()
        && mode == own_mode
        && let Some(references) = &imports::references(registry, document).await?
        && !compatibility::accepts(
            &registry.http,
            subject,
            versions[0],
            Submission { document, references },
        )
        .await?
    {
        let language = document.language.title();
        refuse(entry, format!("{language}'s rules allow this change, but the registry's do not"));
    }
    Ok(())
}

/// What the document breaks in the events of recent versions, each with its version.
async fn conflicts(
    registry: &Registry,
    subject: &str,
    document: &Document,
    versions: &[u32],
) -> Result<Vec<(Finding, u32)>, RegistryError> {
    let Some(conflicts) = document.language.conflicts() else { return Ok(Vec::new()) };
    let recent = &versions[..versions.len().min(lookup::MAX_VERSIONS_COMPARED)];
    let history = lookup::history(registry, subject, document.language, recent).await?;
    if let Some(unknown) = history.missing {
        return Err(unknown.into());
    }
    let Some((latest, earlier)) = history.versions.split_first() else { return Ok(Vec::new()) };
    let mut found = Vec::from_iter(
        conflicts(&latest.normalized, &document.normalized)
            .into_iter()
            .map(|it| (it, latest.found.version)),
    );
    for old in earlier {
        // What the latest version has changed already is no fault of this one.
        let known = conflicts(&old.normalized, &latest.normalized);
        let new = conflicts(&old.normalized, &document.normalized)
            .into_iter()
            .filter(|it| !known.contains(it));
        found.extend(new.map(|finding| (finding, old.found.version)));
    }
    Ok(found)
}

fn warn_of(report: &mut Report, subject: &str, Finding { field, problem, fix }: Finding) {
    report.warn(WarningKind::Other, format!("subject {subject}: {field} {problem}"), &fix);
}

fn add_finding(entry: &mut Entry, Finding { field, problem, fix }: Finding, version: u32) {
    entry.status = Status::Incompatible;
    let field = Some(field);
    if !entry.problems.iter().any(|known| known.field == field && known.problem == problem) {
        entry.problems.push(Problem { field, version: Some(version), problem, fix });
    }
}

fn refuse(entry: &mut Entry, reason: String) {
    entry.status = Status::Incompatible;
    let fix = "look at the subject's versions, mode and rules in the registry";
    entry.problems.push(Problem::general(reason, fix));
}
