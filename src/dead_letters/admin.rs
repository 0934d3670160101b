//! The operator's queries on dead letters: listing them, and storing requests for the leader.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio_postgres::Row;

use super::columns::{STORED_LETTER, position_at, stored_letter};
use super::migrations::Installed;
use crate::config::Config;
use crate::model::{BATCH_LETTER_BYTES, BadKind, ERASED_COLUMN, Fault, OrderingKey, StoredLetter};
use crate::postgres::connect::Connector;
use crate::postgres::{Database, Params};

const MATCHING: &str = "
    WHERE relay = $1
      AND (cardinality($2::text[]) = 0 OR event_id = ANY($2))
      AND (cardinality($3::int8[]) = 0 OR number = ANY($3))
      AND ($4::text IS NULL OR topic = $4) AND ($5::text IS NULL OR event_key = $5)
      AND ($6::text IS NULL OR event_type = $6) AND ($7::text IS NULL OR kind = $7)
      AND ($8::int8 IS NULL OR extract(epoch FROM committed_at) * 1000 >= $8)
      AND ($9::int8 IS NULL OR extract(epoch FROM committed_at) * 1000 < $9)
      AND ($10::bool IS NULL OR (closed_at IS NOT NULL) = $10)
    ORDER BY era, lsn, ordinal LIMIT $11";

/// A dead letter matches if it meets every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub ids: Vec<String>,
    pub numbers: Vec<i64>,
    pub topic: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub kind: Option<BadKind>,
    /// Bounds on the commit time, in milliseconds since 1970.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    /// `None` matches both open and closed dead letters.
    pub closed: Option<bool>,
}

/// The JSON of `dlq list`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub id: String,
    pub number: i64,
    /// `open`, `replayed` or `discarded`.
    pub state: String,
    pub topic: String,
    pub key: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub kind: String,
    pub reason: String,
    /// For an open letter that is only held, the id of the first open one of its key.
    pub held_by: Option<String>,
    pub outbox: String,
    pub position: String,
    pub committed_at: String,
    pub stored_at: String,
    pub attempts: i32,
    pub corrected: bool,
    pub request: Option<String>,
    pub requested_by: Option<String>,
    pub closed_at: Option<String>,
}

/// The row that a dead letter stores, and the corrections to it.
pub struct Contents {
    pub columns: Value,
    pub corrected_columns: Value,
    pub payload: Option<Vec<u8>>,
    pub corrected_payload: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Corrections {
    pub payload: Option<Vec<u8>>,
    /// Each value is text or null.
    pub columns: Map<String, Value>,
}

impl Corrections {
    pub fn is_empty(&self) -> bool {
        self.payload.is_none() && self.columns.is_empty()
    }
}

/// Runs `query` on a connection of its own. Without the relay's tables it gives the default.
pub async fn with_letters<T: Default>(
    config: &Config,
    connector: &Connector,
    query: impl AsyncFnOnce(&Database, &DeadLetterAdmin<'_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let database = Database::connect(connector).await?.with_deadline(config.postgres.timeout);
    match DeadLetterAdmin::open(&database, &config.postgres.schema, &config.name).await? {
        Some(admin) => query(&database, &admin).await,
        None => Ok(T::default()),
    }
}

pub struct DeadLetterAdmin<'a> {
    pub(super) database: &'a Database,
    pub(super) letters: String,
    pub(super) relay: &'a str,
}

impl<'a> DeadLetterAdmin<'a> {
    /// Returns `None` if the relay's own tables do not exist, in which case it has no dead letters.
    pub async fn open(
        database: &'a Database,
        schema: &str,
        relay: &'a str,
    ) -> Result<Option<Self>, Fault> {
        let letters = format!("{}.dead_letters", escape_identifier(schema));
        let installed = Installed::find(database, schema).await?;
        Ok(installed.has_tables().then_some(DeadLetterAdmin { database, letters, relay }))
    }

    /// Lists the matching dead letters, oldest first.
    pub async fn list(&self, filter: &Filter, limit: Option<i64>) -> Result<Vec<Summary>, Fault> {
        let time = |column| format!("to_char({column}, 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"')");
        let statement = format!(
            "SELECT event_id, number, coalesce(closed_as, 'open'), topic, event_key, event_type, kind,
                    reason, outbox, (lsn - '0/0')::int8, ordinal, {}, {}, attempts,
                    corrected_payload IS NOT NULL OR corrected_columns <> '{{}}', request, requested_by, {},
                    CASE WHEN kind = 'held' AND closed_as IS NULL THEN
                        (SELECT CASE WHEN head.number <> l.number THEN head.event_id END FROM {letters} head
                         WHERE head.relay = $1 AND head.lane = l.lane AND head.closed_at IS NULL
                         ORDER BY head.era, head.lsn, head.ordinal LIMIT 1) END
             FROM {letters} l {MATCHING}",
            time("committed_at"),
            time("stored_at"),
            time("closed_at"),
            letters = self.letters
        );
        Ok(self.matching(&statement, filter, limit).await?.iter().map(summary).collect())
    }

    /// Like `list`, for their numbers alone.
    pub async fn numbers(&self, filter: &Filter, limit: Option<i64>) -> Result<Vec<i64>, Fault> {
        let statement = format!("SELECT ARRAY(SELECT number FROM {} {MATCHING})", self.letters);
        Ok(self.matching(&statement, filter, limit).await?[0].get(0))
    }

    async fn matching(
        &self,
        statement: &str,
        filter: &Filter,
        limit: Option<i64>,
    ) -> Result<Vec<Row>, Fault> {
        let params: &Params = &[
            &self.relay,
            &filter.ids,
            &filter.numbers,
            &filter.topic,
            &filter.key,
            &filter.event_type,
            &filter.kind.map(BadKind::name),
            &filter.since_ms,
            &filter.until_ms,
            &filter.closed,
            &limit,
        ];
        self.database.query("list the dead letters", statement, params).await
    }

    pub async fn contents(&self, number: i64) -> Result<Contents, Fault> {
        let statement = format!(
            "SELECT columns::text, corrected_columns::text, payload, corrected_payload
             FROM {} WHERE number = $1",
            self.letters
        );
        let row = self.database.query_one("read the dead letter", &statement, &[&number]).await?;
        let json = |column| serde_json::from_str(row.get(column)).unwrap_or_default();
        Ok(Contents {
            columns: json(0),
            corrected_columns: json(1),
            payload: row.get(2),
            corrected_payload: row.get(3),
        })
    }

    /// Splits the letters into batches of a bounded size, in their order.
    pub async fn batches(&self, numbers: &[i64]) -> Result<Vec<Vec<i64>>, Fault> {
        let statement = format!(
            "SELECT array_agg(number ORDER BY place) FROM (
                 SELECT number, row_number() OVER ordered AS place,
                        sum(coalesce(octet_length(coalesce(corrected_payload, payload)), 0)
                            + octet_length(columns::text)) OVER ordered / {BATCH_LETTER_BYTES} AS batch
                 FROM {} WHERE relay = $1 AND number = ANY($2)
                 WINDOW ordered AS (ORDER BY era, lsn, ordinal)) weighed
             GROUP BY batch ORDER BY batch",
            self.letters
        );
        let rows = self
            .database
            .query("read the dead letters", &statement, &[&self.relay, &numbers])
            .await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// The letters of one of the `batches`, with their corrections applied.
    pub async fn read(&self, batch: &[i64]) -> Result<Vec<(Summary, StoredLetter)>, Fault> {
        let statement =
            format!("SELECT {STORED_LETTER} FROM {} WHERE number = ANY($1)", self.letters);
        let rows = self.database.query("read the dead letters", &statement, &[&batch]).await?;
        let mut stored =
            HashMap::<_, _>::from_iter(rows.iter().map(stored_letter).map(|it| (it.number, it)));
        let listed =
            self.list(&Filter { numbers: batch.to_vec(), ..Filter::default() }, None).await?;
        Ok(listed
            .into_iter()
            .filter_map(|it| stored.remove(&it.number).map(|stored| (it, stored)))
            .collect())
    }

    pub async fn ordering_keys(&self, numbers: &[i64]) -> Result<Vec<OrderingKey>, Fault> {
        let statement = format!(
            "SELECT ARRAY(SELECT DISTINCT lane FROM {} WHERE number = ANY($1))",
            self.letters
        );
        self.database.query_value("read the dead letters", &statement, &[&numbers]).await
    }

    pub async fn check_may_request(&self) -> Result<(), Fault> {
        let (database, letters) = (self.database, &self.letters);
        let statement =
            "SELECT has_column_privilege($1::text, 'request', 'UPDATE'), quote_ident(current_user)";
        let row = database.query_one("read the role's rights", statement, &[letters]).await?;
        let role: &str = row.get(1);
        match row.get(0) {
            true => Ok(()),
            false => Err(Fault::config(format!("role {role} may not change the dead letters"))
                .why("Nothing was changed.")
                .fix(format!("use the relay's login, or: GRANT UPDATE ON {letters} TO {role};"))),
        }
    }

    /// Requests a replay. The request goes on the first dead letter of each ordering key, where a
    /// replay starts. A held one needs no request: it follows the one before it.
    pub async fn request_replay(
        &self,
        numbers: &[i64],
        ordering_keys: &[OrderingKey],
        corrections: &Corrections,
    ) -> Result<(), Fault> {
        let (doing, letters) = ("ask for a replay", &self.letters);
        // An erased letter keeps its request to be discarded.
        let not_erased = format!("columns ->> '{ERASED_COLUMN}' IS NULL");
        let statement = format!(
            "SELECT ARRAY(SELECT DISTINCT ON (lane) number FROM {letters}
             WHERE relay = $1 AND closed_at IS NULL AND lane = ANY($2)
               AND (number = ANY($3) OR request IS DISTINCT FROM 'discard') AND {not_erased}
             ORDER BY lane, era, lsn, ordinal)"
        );
        let heads: Vec<i64> = self
            .database
            .query_value(doing, &statement, &[&self.relay, &ordering_keys, &numbers])
            .await?;
        let statement = format!(
            "UPDATE {letters} SET
                 request = CASE WHEN number = ANY($1) OR kind <> 'held' THEN 'replay' END,
                 requested_by = current_user, revision = revision + 1,
                 corrected_payload = coalesce(CASE WHEN number = ANY($2) THEN $3::bytea END, corrected_payload),
                 corrected_columns = corrected_columns
                     || CASE WHEN number = ANY($2) THEN $4::text::jsonb ELSE '{{}}' END
             WHERE number = ANY($1::int8[] || $2::int8[]) AND closed_as IS NULL AND {not_erased}"
        );
        let columns = serde_json::json!(corrections.columns).to_string();
        let params: &Params = &[&heads, &numbers, &corrections.payload, &columns];
        self.database.query(doing, &statement, params).await.map(drop)
    }

    pub async fn request_discard(&self, numbers: &[i64]) -> Result<(), Fault> {
        let statement = format!(
            "UPDATE {} SET request = 'discard', requested_by = current_user, revision = revision + 1
             WHERE relay = $1 AND number = ANY($2) AND closed_as IS NULL",
            self.letters
        );
        self.database
            .query("ask for a discard", &statement, &[&self.relay, &numbers])
            .await
            .map(drop)
    }

    /// Counts the open dead letters of those `ordering_keys` that still have a pending request.
    pub async fn pending_letters(&self, ordering_keys: &[OrderingKey]) -> Result<i64, Fault> {
        let statement = format!(
            "SELECT coalesce(sum(count), 0)::int8 FROM (
                 SELECT count(*) FROM {} WHERE relay = $1 AND closed_at IS NULL AND lane = ANY($2)
                 GROUP BY lane HAVING bool_or(request IS NOT NULL)) busy",
            self.letters
        );
        let params: &Params = &[&self.relay, &ordering_keys];
        Ok(self.database.query_one("follow the request", &statement, params).await?.get(0))
    }
}

fn summary(row: &Row) -> Summary {
    Summary {
        id: row.get(0),
        number: row.get(1),
        state: row.get(2),
        topic: row.get(3),
        key: row.get(4),
        event_type: row.get(5),
        kind: row.get(6),
        reason: row.get(7),
        held_by: row.get(18),
        outbox: row.get(8),
        position: position_at(row, 9).to_string(),
        committed_at: row.get(11),
        stored_at: row.get(12),
        attempts: row.get(13),
        corrected: row.get(14),
        request: row.get(15),
        requested_by: row.get(16),
        closed_at: row.get(17),
    }
}
