//! Connections to PostgreSQL, ordinary and for replication, by libpq's rules for hosts and TLS.

mod advice;
mod connection_string;
mod error;
mod login;
mod password_file;
mod service_file;
mod settings;
mod stream;
mod target;
mod tls;
mod window;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

pub use connection_string::without_passwords;
use error::ConnectError;
use login::Login;
pub use login::RawConnection;
use settings::SessionSettings;
pub use stream::{Server, Stream};
use target::{Host, Target};
pub use window::Window;

use crate::config;
use crate::model::{Fault, FaultKind, lock};

/// The key that messages name. For the replica it is replaced.
const URL_KEY: &str = "postgres.url";

/// Checks for a writable primary, and disables two timeouts. Some versions lack those, so they
/// cannot be startup parameters. They are set only if the startup parameters reached the server,
/// because a pooler's session is shared and must keep its settings. A bare `count(…)` would be a cast
/// in a database that has a type of that name.
const SESSION_SETUP: &str = "
    SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool,
           (SELECT pg_catalog.count(set_config(name, '0', false)) FROM pg_settings
            WHERE name IN ('idle_session_timeout', 'transaction_timeout') AND pinned.source = 'client')
    FROM pg_settings pinned WHERE name = 'bytea_output'";

#[derive(Clone)]
pub struct Connector {
    settings: Arc<config::Postgres>,
    /// Whether it follows `postgres.replica_url`, and so accepts a standby.
    is_for_replica: bool,
    application_name: String,
    last_good_host: Arc<Mutex<Option<Host>>>,
}

/// An ordinary connection. Dropping it closes the socket, even under a query that hangs.
pub struct SqlConnection {
    client: Client,
    driver: AbortHandle,
    pub server: Server,
}

impl Connector {
    pub fn new(settings: &config::Postgres, relay_name: &str) -> Result<Connector, Fault> {
        let connector = Connector {
            settings: Arc::new(settings.clone()),
            is_for_replica: false,
            application_name: format!("postrider {relay_name}"),
            last_good_host: Arc::default(),
        };
        for connector in std::iter::once(&connector).chain(&connector.for_replica()) {
            let target =
                connector.target().map_err(|fault| Fault { kind: FaultKind::Config, ..fault })?;
            if connector.is_for_replica && target.hosts.len() > 1 {
                return Err(Fault::config("postgres.replica_url has several hosts")
                    .fix("name one replica, since the slot is on that one alone"));
            }
        }
        Ok(connector)
    }

    /// `None` unless this one is for the primary, and a replica is configured.
    pub fn for_replica(&self) -> Option<Connector> {
        (self.settings.replica_url.is_some() && !self.is_for_replica).then(|| Connector {
            is_for_replica: true,
            last_good_host: Arc::default(),
            ..self.clone()
        })
    }

    pub fn is_for_replica(&self) -> bool {
        self.is_for_replica
    }

    pub fn settings(&self) -> &config::Postgres {
        &self.settings
    }

    /// The role that it logs in as.
    pub fn user(&self) -> Result<String, Fault> {
        Ok(self.target()?.user)
    }

    /// Connects to the first host that is a writable primary or, for the replica, that answers.
    pub async fn sql(&self) -> Result<SqlConnection, Fault> {
        let target = self.target()?;
        let last_good = lock(&self.last_good_host).clone();
        let mut hosts = target.hosts.clone();
        hosts.sort_by_key(|host| Some(host) != last_good.as_ref());

        let mut errors = Vec::new();
        for host in hosts {
            match self.at_any_address(&Login::new(&target, &host).await?, &host).await {
                Ok(sql) => {
                    *lock(&self.last_good_host) = Some(host);
                    return Ok(sql);
                }
                Err(error) => errors.push((host, error)),
            }
        }
        Err(advice::fault("connect to PostgreSQL", &target, &errors))
    }

    /// An ordinary connection to this very server.
    pub async fn sql_to(&self, server: &Server) -> Result<SqlConnection, Fault> {
        let target = self.target()?;
        let login = Login::new(&target, &server.host).await?;
        within(target.connect_timeout, self.log_in(&login, server)).await.map_err(|error| {
            advice::fault("connect to PostgreSQL", &target, &[(server.host.clone(), error)])
        })
    }

    /// A replication connection to the same server as `existing`, with more session settings.
    pub async fn replication(
        &self,
        existing: &SqlConnection,
        settings: &[(&str, String)],
    ) -> Result<RawConnection, Fault> {
        let target = self.target()?;
        let server = &existing.server;
        let settings = SessionSettings::pinned_and(settings);
        let login = Login::new(&target, &server.host).await?;
        let attempt =
            stream::open_and_log_in(&target, server, |stream| login.replication(stream, &settings));
        within(target.connect_timeout, attempt).await.map_err(|error| {
            let doing = "open a replication connection to PostgreSQL";
            advice::fault(doing, &target, &[(server.host.clone(), error)])
        })
    }

    /// Resolves the settings again for each connection, to pick up a rotated secret.
    fn target(&self) -> Result<Target, Fault> {
        let url = match self.settings.replica_url.as_ref().filter(|_| self.is_for_replica) {
            Some(url) => ("postgres.replica_url", url),
            None => (URL_KEY, &self.settings.url),
        };
        let variable = |name: &str| std::env::var(name).ok();
        Target::new(&self.settings, url, &self.application_name, &variable).map_err(|fault| Fault {
            kind: FaultKind::Wait,
            what: fault.what.replace(URL_KEY, url.0),
            ..fault
        })
    }

    async fn at_any_address(
        &self,
        login: &Login<'_>,
        host: &Host,
    ) -> Result<SqlConnection, ConnectError> {
        let timeout = login.target.connect_timeout;
        let mut most_specific: Option<ConnectError> = None;
        for server in within(timeout, Server::resolve(host)).await? {
            match within(timeout, self.log_in(login, &server)).await {
                Ok(sql) => return Ok(sql),
                Err(error) => {
                    most_specific = most_specific
                        .into_iter()
                        .chain([error])
                        .max_by_key(ConnectError::specificity)
                }
            }
        }
        Err(most_specific
            .unwrap_or_else(|| ConnectError::Unreachable("the name has no address".into())))
    }

    async fn log_in(
        &self,
        login: &Login<'_>,
        server: &Server,
    ) -> Result<SqlConnection, ConnectError> {
        let (target, settings) = (login.target, SessionSettings::pinned_and(&[]));
        let (client, driver) =
            stream::open_and_log_in(target, server, |stream| login.ordinary(stream, &settings))
                .await?;
        let sql = SqlConnection { client, driver, server: server.clone() };
        let mut rows =
            text_rows(&sql.simple_query(&format!("{}; {SESSION_SETUP}", settings.query())).await?);
        let server_state = rows.pop().unwrap_or_default();
        settings.verify(&rows)?;
        let [is_primary, is_writable] =
            [0, 1].map(|at| server_state.get(at).is_some_and(|it| it == "f"));
        match self.is_for_replica {
            false if !is_primary => Err(ConnectError::Standby),
            false if !is_writable && target.must_be_writable => Err(ConnectError::ReadOnly),
            _ => Ok(sql),
        }
    }
}

/// Returns the rows as text. NULL becomes an empty string.
fn text_rows(answer: &[SimpleQueryMessage]) -> Vec<Vec<String>> {
    let rows = answer.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let text = |row: &SimpleQueryRow, at| row.try_get(at).ok().flatten().unwrap_or("").to_owned();
    rows.map(|row| (0..row.len()).map(|at| text(row, at)).collect()).collect()
}

async fn within<T>(
    limit: Duration,
    attempt: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::time::timeout(limit, attempt).await.unwrap_or_else(|_| {
        Err(ConnectError::Unreachable(format!("no answer within {} s", limit.as_secs())))
    })
}

impl Deref for SqlConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for SqlConnection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for SqlConnection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
