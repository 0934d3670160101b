//! Everything that can go wrong, other than a bad event, sorted by who has to act.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A server is down, slow or refusing us. The relay waits; a command exits with 1.
    Wait,
    /// Going on could lose events, so a person decides. Exit status 3.
    Block,
    /// The configuration or the usage is wrong. Exit status 2.
    Config,
    /// A command failed, or a check found a problem. Exit status 1.
    Failed,
}

/// What happened, what follows from it, and what to do. It holds no secret and no payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub what: String,
    pub why: Option<String>,
    pub fix: Option<String>,
}

impl Fault {
    fn new(kind: FaultKind, what: impl Into<String>) -> Self {
        Fault { kind, what: what.into(), why: None, fix: None }
    }

    pub fn wait(what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Wait, what)
    }

    pub fn block(what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Block, what)
    }

    pub fn config(what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Config, what)
    }

    pub fn failed(what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Failed, what)
    }

    pub fn why(mut self, why: impl Into<String>) -> Self {
        self.why = Some(why.into());
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }
}

/// One line, for logs.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        if let Some(why) = &self.why {
            write!(f, ". {}", why.trim_end_matches('.'))?;
        }
        if let Some(fix) = &self.fix {
            write!(f, ". Fix: {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
