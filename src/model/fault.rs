//! Every error other than a bad event, classified by who has to act.

use std::fmt;

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A server is down, slow or refusing us. The relay waits; a command exits with 1.
    Wait,
    /// Continuing could lose events, so an operator must decide. Exit status 3.
    Block,
    /// The configuration or the usage is wrong. Exit status 2.
    Config,
    /// A command failed, or a check found a problem. Exit status 1.
    Failed,
}

/// The server that a fault is about. Its name is a metric label, so it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Side {
    Postgres,
    Kafka,
    Registry,
    Storage,
    Other,
}

impl Side {
    /// What to check when a fault of this server has no fix of its own.
    pub fn usual_fix(self) -> Option<&'static str> {
        Some(match self {
            Side::Postgres => {
                "check that PostgreSQL is up, and that postgres.url leads to its primary"
            }
            Side::Kafka => "check that the brokers in kafka.brokers are up, and kafka.properties",
            Side::Registry => "check that the schema registry is up, and registry.url",
            Side::Storage => {
                "check that the object storage is up, and the keys of [large_payloads]"
            }
            Side::Other => return None,
        })
    }
}

/// PostgreSQL's five-character error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const CANNOT_CONNECT_NOW: SqlState = SqlState(*b"57P03");
    pub const LOCK_NOT_AVAILABLE: SqlState = SqlState(*b"55P03");
    pub const INSUFFICIENT_PRIVILEGE: SqlState = SqlState(*b"42501");
    pub const UNDEFINED_COLUMN: SqlState = SqlState(*b"42703");
    pub const FEATURE_NOT_SUPPORTED: SqlState = SqlState(*b"0A000");

    pub fn parse(code: &str) -> Option<SqlState> {
        code.as_bytes().try_into().ok().map(SqlState)
    }

    /// Class 22: a value does not fit its type.
    pub fn is_data_exception(self) -> bool {
        self.0.starts_with(b"22")
    }

    /// A table is undefined, or so is its entry in a publication.
    pub fn is_missing_object(self) -> bool {
        [b"42P01", b"42704"].contains(&&self.0)
    }

    /// Class 42: a statement is invalid, names something that does not exist, or lacks a privilege.
    pub fn is_syntax_or_access_error(self) -> bool {
        self.0.starts_with(b"42")
    }
}

/// An error with its cause, its effect and the fix. It contains no secret and no payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    pub side: Side,
    /// Set if PostgreSQL answered with an error.
    pub sqlstate: Option<SqlState>,
    pub what: String,
    pub why: Option<String>,
    pub fix: Option<String>,
}

impl Fault {
    fn new(kind: FaultKind, what: impl Into<String>) -> Self {
        Fault { kind, side: Side::Other, sqlstate: None, what: what.into(), why: None, fix: None }
    }

    pub fn wait(side: Side, what: impl Into<String>) -> Self {
        Fault::new(FaultKind::Wait, what).about(side)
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

    pub fn with_sqlstate(self, code: &str) -> Self {
        Fault { sqlstate: SqlState::parse(code), ..self }
    }

    pub fn is_data_exception(&self) -> bool {
        self.sqlstate.is_some_and(SqlState::is_data_exception)
    }

    /// Whether a value or a name is invalid, or a privilege is missing. The connection is sound.
    pub fn is_about_statement(&self) -> bool {
        self.sqlstate.is_some_and(|it| it.is_data_exception() || it.is_syntax_or_access_error())
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.sqlstate == Some(SqlState::LOCK_NOT_AVAILABLE)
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

#[test]
fn sides_keep_their_spelling() {
    let names: Vec<&str> = Side::VARIANTS.iter().map(Into::into).collect();
    assert_eq!(names, ["postgres", "kafka", "registry", "storage", "other"]);
}
