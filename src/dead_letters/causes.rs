//! The open dead letters, grouped by why they are open.
//!
//! This reads no payload, so the status page can ask it often. `dlq summary` groups by what is wrong
//! with each letter instead, for which it encodes the held ones.

use serde::Serialize;

use super::{DeadLetterAdmin, Filter, Summary};
use crate::model::{CAUSE_PATTERN, Fault};
use crate::postgres::Params;

const DOING: &str = "group the dead letters";

/// The letters of one topic that failed for one cause, and those that they hold.
pub struct Cause {
    /// For `letters_of`.
    pub id: i64,
    pub kind: String,
    pub reason: String,
    pub topic: String,
    pub failed: i64,
    pub held: i64,
}

/// A key whose later events are held.
#[derive(Serialize)]
pub struct HeldKey {
    pub topic: String,
    pub key: Option<String>,
    pub held: i64,
    /// The id of the letter that holds them, and its reason.
    pub held_by: String,
    pub reason: String,
}

/// The open letters as `open`. A held one has the cause of its key's first letter.
fn with_causes(admin: &DeadLetterAdmin<'_>) -> String {
    format!(
        r"WITH blamed AS (
             SELECT number, era, lsn, ordinal, topic, kind = 'held' AS is_held,
                    CASE WHEN kind = 'held' THEN first_value(kind) OVER key ELSE kind END AS kind,
                    regexp_replace(CASE WHEN kind = 'held' THEN first_value(reason) OVER key ELSE reason END,
                                   $2, '\1\2', 'g') AS reason
             FROM {} WHERE relay = $1 AND closed_at IS NULL
             WINDOW key AS (PARTITION BY lane ORDER BY era, lsn, ordinal)),
         open AS (SELECT *, hashtextextended(concat_ws(' ', kind, topic, reason), 0) AS cause FROM blamed)",
        admin.letters
    )
}

/// The `limit` largest groups, and the number of all.
pub async fn largest(admin: &DeadLetterAdmin<'_>, limit: i64) -> Result<(Vec<Cause>, i64), Fault> {
    let statement = format!(
        "{} SELECT cause, kind, reason, topic, count(*) FILTER (WHERE NOT is_held),
                   count(*) FILTER (WHERE is_held), count(*) OVER ()
            FROM open GROUP BY 1, 2, 3, 4 ORDER BY count(*) DESC, min(number) LIMIT $3",
        with_causes(admin)
    );
    let rows =
        admin.database.query(DOING, &statement, &[&admin.relay, &CAUSE_PATTERN, &limit]).await?;
    let causes = rows.iter().map(|row| Cause {
        id: row.get(0),
        kind: row.get(1),
        reason: row.get(2),
        topic: row.get(3),
        failed: row.get(4),
        held: row.get(5),
    });
    Ok((causes.collect(), rows.first().map_or(0, |row| row.get(6))))
}

/// One page of a group's letters, oldest first.
pub async fn letters_of(
    admin: &DeadLetterAdmin<'_>,
    cause: i64,
    offset: i64,
    limit: i64,
) -> Result<Vec<Summary>, Fault> {
    let statement = format!(
        "{} SELECT ARRAY(SELECT number FROM open WHERE cause = $3 ORDER BY era, lsn, ordinal OFFSET $4 LIMIT $5)",
        with_causes(admin)
    );
    let params: &Params = &[&admin.relay, &CAUSE_PATTERN, &cause, &offset, &limit];
    let numbers: Vec<i64> = admin.database.query_value(DOING, &statement, params).await?;
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    admin.list(&Filter { numbers, ..Filter::default() }, None).await
}

/// The `limit` keys with the most held events, and the number of all that have any.
pub async fn held_keys(
    admin: &DeadLetterAdmin<'_>,
    limit: i64,
) -> Result<(Vec<HeldKey>, i64), Fault> {
    let statement = format!(
        "SELECT topic, event_key, held, event_id, reason, keys FROM (
             SELECT lane, count(*) AS held, count(*) OVER () AS keys FROM {letters}
             WHERE relay = $1 AND closed_at IS NULL AND kind = 'held'
             GROUP BY lane ORDER BY held DESC, min(number) LIMIT $2) most,
         LATERAL (SELECT * FROM {letters} WHERE relay = $1 AND lane = most.lane AND closed_at IS NULL
                  ORDER BY era, lsn, ordinal LIMIT 1) head
         ORDER BY held DESC, number",
        letters = admin.letters
    );
    let rows = admin.database.query(DOING, &statement, &[&admin.relay, &limit]).await?;
    let keys = rows.iter().map(|row| HeldKey {
        topic: row.get(0),
        key: row.get(1),
        held: row.get(2),
        held_by: row.get(3),
        reason: row.get(4),
    });
    Ok((keys.collect(), rows.first().map_or(0, |row| row.get(5))))
}
