//! Everything that can go wrong, other than a bad event, sorted by who has to act.

use std::fmt;
use std::panic::Location;
use std::path::Path;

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

/// The server that a fault is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Postgres,
    Kafka,
    Registry,
    Storage,
    Other,
}

impl Side {
    pub const ALL: [Side; 5] =
        [Side::Postgres, Side::Kafka, Side::Registry, Side::Storage, Side::Other];

    /// Each of these speaks to one server. A fault raised elsewhere names its side itself.
    const SOURCES: [(&str, Side); 5] = [
        ("src/postgres", Side::Postgres),
        ("src/dead_letters", Side::Postgres),
        ("src/kafka", Side::Kafka),
        ("src/encode/registry", Side::Registry),
        ("src/encode/large.rs", Side::Storage),
    ];

    fn of(raised_at: &Location<'_>) -> Side {
        let holds_it = |source: &str| {
            Path::new(raised_at.file()).ancestors().any(|path| path.ends_with(source))
        };
        let found = Side::SOURCES.into_iter().find(|(source, _)| holds_it(source));
        found.map_or(Side::Other, |(_, side)| side)
    }

    /// A metric's label, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Side::Postgres => "postgres",
            Side::Kafka => "kafka",
            Side::Registry => "registry",
            Side::Storage => "storage",
            Side::Other => "other",
        }
    }
}

/// What happened, what follows from it, and what to do. It holds no secret and no payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub side: Side,
    pub what: String,
    pub why: Option<String>,
    pub fix: Option<String>,
}

impl Fault {
    fn new(kind: FaultKind, what: impl Into<String>) -> Self {
        Fault { kind, side: Side::Other, what: what.into(), why: None, fix: None }
    }

    #[track_caller]
    pub fn wait(what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Wait, what).about(Side::of(Location::caller()))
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

    pub fn about(self, side: Side) -> Self {
        Fault { side, ..self }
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
