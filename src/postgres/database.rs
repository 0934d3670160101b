//! An SQL connection that applies a timeout to queries and converts errors to `Fault`.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::sync::OnceCell;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Row, SimpleQueryMessage, SimpleQueryRow, Statement};

use super::connect::{Connector, Server, SqlConnection};
use crate::model::{Fault, Side, SqlState, lock};

/// Ends the wait on a half-open connection, yet allows for writing many dead letters.
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
/// A statement gets one more second for so many bytes of parameters.
const BYTES_PER_SECOND: usize = 4 << 20;

pub type Params<'a> = [&'a (dyn ToSql + Sync)];

pub struct Database {
    pub(super) sql: SqlConnection,
    connector: Connector,
    pub(super) deadline: Duration,
    /// Opened at the first need. `None` inside means that there is no standby to read from.
    pub(super) replica: OnceCell<Option<Box<Database>>>,
    prepared: Mutex<HashMap<String, Statement>>,
}

/// The way to a server that a connection has reached. It outlives that connection.
pub struct ServerAddress {
    connector: Connector,
    server: Server,
    deadline: Duration,
}

impl ServerAddress {
    pub async fn connect(&self) -> Result<Database, Fault> {
        let sql = self.connector.sql_to(&self.server).await?;
        Ok(Database::on(sql, &self.connector, self.deadline))
    }
}

impl Database {
    pub async fn connect(connector: &Connector) -> Result<Self, Fault> {
        Ok(Database::on(connector.sql().await?, connector, ANSWER_DEADLINE))
    }

    fn on(sql: SqlConnection, connector: &Connector, deadline: Duration) -> Self {
        let (replica, prepared) = Default::default();
        Database { sql, connector: connector.clone(), deadline, replica, prepared }
    }

    /// Opens another connection to the same server, which a multi-host URL would not guarantee.
    pub async fn another(&self) -> Result<Self, Fault> {
        self.address().connect().await
    }

    pub fn address(&self) -> ServerAddress {
        let (connector, server) = (self.connector.clone(), self.sql.server.clone());
        ServerAddress { connector, server, deadline: self.deadline }
    }

    /// Detects a smart shutdown, which keeps open sessions and shows only by refusing new ones.
    pub async fn check_not_shutting_down(&self) -> Result<(), Fault> {
        match self.another().await {
            Err(fault) if fault.sqlstate == Some(SqlState::CANNOT_CONNECT_NOW) => Err(fault),
            _ => Ok(()),
        }
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    pub fn with_deadline(self, deadline: Duration) -> Self {
        Database { deadline, ..self }
    }

    /// `doing` completes "cannot …" in the message of a failure.
    pub async fn query(
        &self,
        doing: &str,
        statement: &str,
        params: &Params<'_>,
    ) -> Result<Vec<Row>, Fault> {
        match params {
            // With no parameter's type to learn, one round trip is enough.
            [] => self.answer(doing, self.sql.query_typed(statement, &[])).await,
            _ => self.answer(doing, self.sql.query(statement, params)).await,
        }
    }

    /// Like `query`, in one round trip from the second call on. The statement stays prepared, so it
    /// must be one of a fixed few, with a result whose types never change.
    pub async fn poll(
        &self,
        doing: &str,
        statement: &str,
        params: &Params<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let known = lock(&self.prepared).get(statement).cloned();
        let request = async {
            let prepared = match known {
                Some(prepared) => prepared,
                None => {
                    let prepared = self.sql.prepare(statement).await?;
                    lock(&self.prepared).insert(statement.to_owned(), prepared.clone());
                    prepared
                }
            };
            self.sql.query(&prepared, params).await
        };
        self.answer(doing, request).await
    }

    /// Like `query`, with time for parameters of that many `bytes`.
    pub async fn query_large(
        &self,
        doing: &str,
        statement: &str,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, Fault> {
        let deadline = self.deadline + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64);
        answer_within(deadline, doing, self.sql.query(statement, params)).await
    }

    pub async fn query_one(
        &self,
        doing: &str,
        statement: &str,
        params: &Params<'_>,
    ) -> Result<Row, Fault> {
        match params {
            [] => self.answer(doing, self.sql.query_typed_one(statement, &[])).await,
            _ => self.answer(doing, self.sql.query_one(statement, params)).await,
        }
    }

    /// Returns the first column of the only row.
    pub async fn query_value<T: FromSqlOwned>(
        &self,
        doing: &str,
        statement: &str,
        params: &Params<'_>,
    ) -> Result<T, Fault> {
        Ok(self.query_one(doing, statement, params).await?.get(0))
    }

    /// Streams the rows as text. There is no timeout, and read-ahead is small.
    pub async fn stream(
        &self,
        doing: String,
        statement: &str,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<>, Fault> {
        let messages = self.sql.simple_query_raw(statement).await;
        let messages = messages.map_err(|error| sql_fault(&doing, &error))?;
        Ok(messages.map_err(move |error| sql_fault(&doing, &error)).try_filter_map(|message| {
            std::future::ready(Ok(match message {
                SimpleQueryMessage::Row(row) => Some(row),
                _ => None,
            }))
        }))
    }

    /// Runs statements in one round trip, and so in one transaction.
    pub async fn run(&self, doing: &str, statements: &str) -> Result<(), Fault> {
        self.answer(doing, self.sql.batch_execute(statements)).await
    }

    async fn answer<T>(
        &self,
        doing: &str,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        answer_within(self.deadline, doing, request).await
    }
}

async fn answer_within<T>(
    deadline: Duration,
    doing: &str,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Fault> {
    match tokio::time::timeout(deadline, request).await {
        Ok(answer) => answer.map_err(|error| sql_fault(doing, &error)),
        Err(_) => Err(Fault::wait(
            Side::Postgres,
            format!("cannot {doing}: PostgreSQL did not answer within {} s", deadline.as_secs()),
        )),
    }
}

/// Converts an error to a `Fault`, omitting its DETAIL field, which can quote a row.
pub(super) fn sql_fault(doing: &str, error: &tokio_postgres::Error) -> Fault {
    let Some(refusal) = error.as_db_error() else {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        return Fault::wait(Side::Postgres, format!("cannot {doing}: PostgreSQL: {error}{cause}"));
    };
    let code = refusal.code();
    // The message of a data exception can quote the value too.
    let message =
        if code.code().starts_with("22") { "a value was refused" } else { refusal.message() };
    let what = format!("cannot {doing}: {message} (SQLSTATE {})", code.code());
    let fault = if *code == tokio_postgres::error::SqlState::INSUFFICIENT_PRIVILEGE {
        Fault::config(what).fix("have an administrator run what `postrider setup --print` prints")
    } else {
        Fault::wait(Side::Postgres, what)
    };
    fault.with_sqlstate(code.code())
}
