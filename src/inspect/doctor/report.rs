//! What the checks found.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::inspect::{Part, Unseen};
use crate::model::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The problem stops events from being published.
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub problem: String,
    pub why: Option<String>,
    pub fix: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// Whether there is no error.
    pub ok: bool,
    pub findings: Vec<Finding>,
    /// The checks that ran and found no problem.
    pub passed: BTreeSet<&'static str>,
    pub unseen: Vec<Unseen>,
    /// The checks that lacked some of their input, and so do not count as passed.
    #[serde(skip)]
    pub(super) incomplete: BTreeSet<&'static str>,
}

impl Report {
    /// Records that `check` ran, and its `fault` if it found one.
    pub(super) fn note(&mut self, check: &'static str, severity: Severity, fault: Option<Fault>) {
        self.passed.insert(check);
        let Some(Fault { what, why, fix, side, .. }) = fault else { return };
        let fix = fix
            .unwrap_or_else(|| side.usual_fix().unwrap_or("fix that, and run this again").into());
        if !self.findings.iter().any(|it| it.problem == what) {
            self.findings.push(Finding { check, severity, problem: what, why, fix });
        }
    }

    pub(super) fn error(&mut self, check: &'static str, fault: impl Into<Option<Fault>>) {
        self.note(check, Severity::Error, fault.into());
    }

    pub(super) fn warn(&mut self, check: &'static str, fault: impl Into<Option<Fault>>) {
        self.note(check, Severity::Warning, fault.into());
    }

    /// Returns the value, or records an error and returns `None`.
    pub(super) fn require<T>(
        &mut self,
        check: &'static str,
        outcome: Result<T, Fault>,
    ) -> Option<T> {
        self.error(check, outcome.as_ref().err().cloned());
        outcome.ok()
    }

    /// Like [`Self::require`], for a call to a server. A failure also lists `part` as unseen, since
    /// some or all of its other checks are skipped.
    pub(super) fn reach<T>(
        &mut self,
        part: Part,
        check: &'static str,
        outcome: Result<T, Fault>,
    ) -> Option<T> {
        self.unseen.extend(outcome.as_ref().err().map(|fault| Unseen::new(part, fault)));
        self.require(check, outcome)
    }
}

/// Starts a finding from its first line. The fault's kind is not used.
pub(super) fn problem(what: impl Into<String>) -> Fault {
    Fault::failed(what)
}
