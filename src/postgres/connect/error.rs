//! Why a connection attempt failed.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(String),
    #[error("the answer is not PostgreSQL's")]
    NotPostgres,
    /// A connection pooler was detected. Holds the evidence.
    #[error("a connection pooler is in the way: {0}")]
    Pooler(String),
    /// The names of the session settings that lack the requested values.
    #[error(
        "the session does not have the relay's value for {0}, so values could be published \
         wrongly or timeouts fail"
    )]
    Settings(String),
    #[error("it is a standby")]
    Standby,
    #[error("it is read-only")]
    ReadOnly,
    #[error("the server does not offer TLS")]
    NoTls,
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("its certificate is not trusted: {0}")]
    Certificate(&'static str),
    #[error("cannot use {key} {path}: {problem}")]
    File { key: &'static str, path: PathBuf, problem: String },
    #[error("it asks for a password, and none is set")]
    NoPassword,
    /// The client rejected the authentication that the server offered.
    #[error("{0}")]
    Login(String),
    #[error("{message} (SQLSTATE {sqlstate})")]
    Server { sqlstate: String, message: String },
}

impl ConnectError {
    pub fn from_response(response: &ErrorResponseBody) -> ConnectError {
        let field = |tag| match response.fields().find(|field| Ok(field.type_() == tag)) {
            Ok(Some(field)) => String::from_utf8_lossy(field.value_bytes()).into_owned(),
            _ => String::new(),
        };
        ConnectError::from_server(field(b'C'), field(b'M'))
    }

    /// Only a pooler rejects a startup parameter that is one of PostgreSQL's settings.
    fn from_server(sqlstate: String, message: String) -> ConnectError {
        if message.contains("unsupported startup parameter") {
            return ConnectError::Pooler(message);
        }
        ConnectError::Server { sqlstate, message }
    }

    /// Higher for an error that says more about the cause.
    pub fn specificity(&self) -> u8 {
        match self {
            ConnectError::Standby => 0,
            ConnectError::Unreachable(_) | ConnectError::NotPostgres => 1,
            ConnectError::ReadOnly | ConnectError::NoTls => 2,
            ConnectError::Server { sqlstate, .. } if sqlstate == "28000" => 3,
            _ => 4,
        }
    }

    /// Whether the same server might answer otherwise with TLS turned on, or off.
    pub fn may_depend_on_tls(&self) -> bool {
        match self {
            ConnectError::Tls(_) | ConnectError::Certificate(_) | ConnectError::File { .. } => true,
            ConnectError::Server { sqlstate, .. } => sqlstate.starts_with("28"),
            _ => false,
        }
    }
}

/// Under TLS 1.3 a server rejects a client certificate only after the handshake.
fn tls_alert(error: &io::Error) -> Option<ConnectError> {
    let error = error.get_ref()?.downcast_ref::<openssl::ssl::Error>()?;
    Some(error.ssl_error()?.clone().into())
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> ConnectError {
        if let Some(alert) = tls_alert(&error) {
            return alert;
        }
        ConnectError::Unreachable(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the connection was closed".into(),
            _ => error.to_string(),
        })
    }
}

impl From<tokio_postgres::Error> for ConnectError {
    fn from(error: tokio_postgres::Error) -> ConnectError {
        if let Some(error) = error.as_db_error() {
            return ConnectError::from_server(error.code().code().into(), error.message().into());
        }
        if let Some(alert) = error.source().and_then(|cause| tls_alert(cause.downcast_ref()?)) {
            return alert;
        }
        // tokio-postgres distinguishes its error kinds only by their text.
        let kind = error.to_string();
        match error.source().map(ToString::to_string) {
            Some(cause) if cause == "password missing" => ConnectError::NoPassword,
            Some(cause) if kind.starts_with("authentication") => ConnectError::Login(cause),
            cause => ConnectError::Unreachable(cause.unwrap_or(kind)),
        }
    }
}
