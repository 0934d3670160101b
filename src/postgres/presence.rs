//! Shows a relay's processes in `pg_stat_activity`, for commands that run on other hosts.
//!
//! Each process keeps one connection. Its `application_name` has the state, and a comment in its
//! last statement has the details. This needs no table, writes no WAL, and ends with the process.

use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::Database;
use crate::model::Fault;
use crate::telemetry::State;

const FORMAT_VERSION: u32 = 1;
const PREFIX: &str = "postrider is ";
const DETAILS_MARK: &str = " -- postrider ";
/// PostgreSQL keeps 63 bytes of a name, and by default 1,024 of a statement.
const NAME_BYTES: usize = 63;
const DETAILS_BYTES: usize = 860;
const MAX_PROCESSES: usize = 100;

/// Details visible only to the process's own role and to roles with `pg_read_all_stats`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub release: Option<String>,
    /// The age of the event being processed, or the duration of the current outage.
    pub lag_seconds: Option<f64>,
    pub reason: Option<String>,
    pub fix: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    details: Details,
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub state: String,
    pub address: Option<String>,
    #[serde(flatten)]
    pub details: Details,
}

impl Process {
    pub fn is_in(&self, states: &[State]) -> bool {
        states.iter().any(|state| state.name() == self.state)
    }
}

/// The process that is furthest along in the order of `ranks`.
pub fn first_of<'a>(processes: &'a [Process], ranks: &[State]) -> Option<&'a Process> {
    ranks.iter().find_map(|state| processes.iter().find(|it| it.is_in(&[*state])))
}

/// The process that is most likely to hold the slot, given that one does.
pub fn leader(processes: &[Process]) -> Option<&Process> {
    use State::*;
    first_of(processes, &[Streaming, Snapshotting, Paused, Blocked, Waiting, Starting])
}

pub fn place(host: Option<&str>, pid: Option<u32>) -> String {
    let pid = pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
    format!("{}{pid}", host.unwrap_or("an unknown host"))
}

fn application_name(relay: &str, state: &str) -> String {
    let name = format!("{PREFIX}{state}: {relay}");
    name[..name.floor_char_boundary(NAME_BYTES)].to_owned()
}

pub async fn announce(
    database: &Database,
    relay: &str,
    state: &str,
    details: Details,
) -> Result<(), Fault> {
    let name = escape_literal(&application_name(relay, state));
    let statement =
        format!("SET application_name = {name}{DETAILS_MARK}{}", to_bounded_json(details));
    database.run("show the relay's state", &statement).await
}

/// Serializes `details` as one line of JSON, truncating `reason` and `fix` to fit. The result is
/// ASCII, which is valid in every database encoding.
fn to_bounded_json(details: Details) -> String {
    let mut note = Versioned { version: FORMAT_VERSION, details };
    loop {
        let json = serde_json::to_string(&note).expect("the keys are text");
        let Details { reason, fix, .. } = &mut note.details;
        let longest = [reason, fix].into_iter().flatten().max_by_key(|text| text.len());
        match longest.filter(|text| json.len() > DETAILS_BYTES && !text.is_empty()) {
            Some(text) => text.truncate(text.floor_char_boundary(text.len() * 9 / 10)),
            None => return json.replace(|character: char| !character.is_ascii(), "?"),
        }
    }
}

/// The processes of this relay that can reach the database, oldest connection first.
pub async fn list(database: &Database, relay: &str) -> Result<Vec<Process>, Fault> {
    let statement =
        "SELECT application_name, host(client_addr), coalesce(query, '') FROM pg_stat_activity
                     WHERE datname = current_database() AND starts_with(application_name, $1)
                     ORDER BY backend_start";
    let rows = database.query("look for the relay's processes", statement, &[&PREFIX]).await?;
    let processes = rows.iter().filter_map(|row| {
        let name: &str = row.get(0);
        let (state, _) = name.strip_prefix(PREFIX)?.split_once(':')?;
        (name == application_name(relay, state)).then(|| Process {
            state: state.to_owned(),
            address: row.get(1),
            details: details_in(row.get(2)).unwrap_or_default(),
        })
    });
    let mut distinct: Vec<Process> = Vec::new();
    for process in processes.take(MAX_PROCESSES) {
        // A process has two connections for a moment while it replaces one.
        let Details { host, pid, .. } = &process.details;
        distinct.retain(|it| pid.is_none() || (&it.details.host, &it.details.pid) != (host, pid));
        distinct.push(process);
    }
    Ok(distinct)
}

fn details_in(statement: &str) -> Option<Details> {
    let note: Versioned = serde_json::from_str(statement.split_once(DETAILS_MARK)?.1).ok()?;
    (note.version == FORMAT_VERSION).then_some(note.details)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_reason_stays_inside_its_comment_and_is_read_back() {
        let reason = format!("a\r\n; DROP TABLE t; é\0{}", "\"".repeat(5000));
        let json = to_bounded_json(Details {
            reason: Some(reason),
            fix: Some("fix it".into()),
            ..Details::default()
        });
        assert!(
            json.len() <= DETAILS_BYTES && json.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        );
        let read = details_in(&format!("SET x{DETAILS_MARK}{json}")).unwrap();
        assert!(read.reason.unwrap().starts_with("a\r\n; DROP TABLE t; ?\0\""));
        assert_eq!(read.fix.as_deref(), Some("fix it"));
    }
}
