//! Why a connection attempt failed, and the fix for each cause.

use std::error::Error;
use std::io;
use std::path::PathBuf;

use fallible_iterator::FallibleIterator;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::backend::ErrorResponseBody;

use super::target::{Host, Target};
use crate::model::{Fault, Side, SqlState, printable};

const BYPASS_POOLER_FIX: &str =
    "point postgres.url at PostgreSQL itself, not at a connection pooler";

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

/// Builds one fault for all hosts tried, with the fix for the most specific error.
pub fn fault(doing: &str, target: &Target, errors: &[(Host, ConnectError)]) -> Fault {
    let each: Vec<_> = errors.iter().map(|(host, why)| format!("at {host}: {why}")).collect();
    let closest = errors.iter().map(|(_, error)| error).max_by_key(|why| why.specificity());
    let sqlstate = errors.iter().find_map(|(_, error)| match error {
        ConnectError::Server { sqlstate, .. } => SqlState::parse(sqlstate),
        _ => None,
    });
    Fault {
        sqlstate,
        fix: closest.map(|error| printable(&error.fix(target))),
        ..Fault::wait(Side::Postgres, printable(&format!("cannot {doing} {}", each.join("; "))))
    }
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

    fn fix(&self, target: &Target) -> String {
        let fix = match self {
            ConnectError::Server { sqlstate, message } => {
                return server_fix(sqlstate, message, target);
            }
            ConnectError::File { key, .. } => {
                return format!(
                    "point {key} in postgres.url at a PEM file that this user may read"
                );
            }
            ConnectError::Unreachable(_) | ConnectError::NotPostgres => {
                "check that PostgreSQL is running, and the host and port in postgres.url"
            }
            ConnectError::Pooler(_) => BYPASS_POOLER_FIX,
            ConnectError::Settings(_) => {
                "point postgres.url at PostgreSQL itself, or have the proxy pass the startup \
                 parameter `options` unchanged and add no settings; a login trigger must not set \
                 these for this role"
            }
            ConnectError::Standby => "list the primary among the hosts of postgres.url",
            ConnectError::ReadOnly => {
                "turn default_transaction_read_only off for this role, or add \
                 target_session_attrs=primary to postgres.url if the relay need not write"
            }
            ConnectError::NoTls => {
                "set ssl = on at the server; a lower sslmode in postgres.url sends the login and all rows unencrypted"
            }
            ConnectError::Tls(_) => {
                "check the server's TLS settings, and sslcert and sslkey in postgres.url"
            }
            ConnectError::Certificate(_) => {
                "point sslrootcert in postgres.url at the CA that signed the server's certificate, \
                 and use a host name that the certificate lists"
            }
            ConnectError::NoPassword => "set postgres.password or postgres.password_file",
            ConnectError::Login(_) => {
                "use scram-sha-256 for this role in pg_hba.conf; channel_binding=require also \
                 needs TLS"
            }
        };
        fix.to_owned()
    }
}

/// Messages may be translated, but the names of settings and files in them are not.
fn server_fix(sqlstate: &str, message: &str, target: &Target) -> String {
    let (role, database) = (escape_identifier(&target.user), escape_identifier(&target.database));
    match sqlstate {
        _ if message.contains("max_wal_senders") => {
            "raise max_wal_senders and restart PostgreSQL, or stop a reader that \
             pg_stat_replication lists and that is no standby"
                .into()
        }
        _ if message.contains("wal_level") => {
            "ALTER SYSTEM SET wal_level = logical; then restart PostgreSQL".into()
        }
        "28P01" => format!("check that role {role} exists, and its password in postgres.password"),
        "28000" if message.contains("pg_hba.conf") => format!(
            "let role {role} reach database {database} from this host in pg_hba.conf, then \
             reload; a hostssl line needs TLS"
        ),
        "28000" => format!(
            "check that role {role} exists and may log in, and how pg_hba.conf says it must"
        ),
        "3D000" => "check the database's name in postgres.url".into(),
        "42501" if message.contains("walsender") || message.contains("WAL") => {
            format!(
                "ALTER ROLE {role} REPLICATION; on Amazon RDS, GRANT rds_replication TO {role};"
            )
        }
        "42501" => format!(
            "GRANT CONNECT ON DATABASE {database} TO {role}; the role also needs REPLICATION"
        ),
        "53300" => {
            "raise max_connections or the role's CONNECTION LIMIT, or end some sessions".into()
        }
        "57P01" | "57P02" | "57P03" => "wait for the server to come up".into(),
        "08P01" => BYPASS_POOLER_FIX.into(),
        _ => "see PostgreSQL's log, and check postgres.url".into(),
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
