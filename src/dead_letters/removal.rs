//! Removes closed dead letters, and erases the content of a key's letters.

use std::time::Duration;

use serde::Serialize;

use super::DeadLetterAdmin;
use crate::model::{ERASED_COLUMN, Fault, escape_to_ascii};
use crate::postgres::Params;

/// Each delete is a transaction of at most this many letters, so that none runs long.
const BATCH_LETTERS: usize = 5000;
const IS_OLD: &str = "relay = $1 AND closed_at < now() - $2::float8 * interval '1 second'";

#[derive(Default, Serialize)]
pub struct Closed {
    pub replayed: i64,
    pub discarded: i64,
}

/// Counts the letters that were closed longer than `age` ago.
pub async fn count_closed(admin: &DeadLetterAdmin<'_>, age: Duration) -> Result<Closed, Fault> {
    let statement = format!(
        "SELECT count(*) FILTER (WHERE closed_as = 'replayed'), count(*) FILTER (WHERE closed_as = 'discarded')
         FROM {} WHERE {IS_OLD}",
        admin.letters
    );
    let row = admin
        .database
        .query_one("count the closed letters", &statement, &[&admin.relay, &age.as_secs_f64()])
        .await?;
    Ok(Closed { replayed: row.get(0), discarded: row.get(1) })
}

/// Removes them. A checkpoint has passed each closed letter, so none of their events is read again.
pub async fn purge(admin: &DeadLetterAdmin<'_>, age: Duration) -> Result<Closed, Fault> {
    let statement = format!(
        "DELETE FROM {letters} WHERE number = ANY(ARRAY(SELECT number FROM {letters} WHERE {IS_OLD} LIMIT {BATCH_LETTERS}))
         RETURNING closed_as = 'replayed'",
        letters = admin.letters
    );
    let mut removed = Closed::default();
    loop {
        let rows = admin
            .database
            .query("remove closed letters", &statement, &[&admin.relay, &age.as_secs_f64()])
            .await?;
        for row in &rows {
            *if row.get(0) { &mut removed.replayed } else { &mut removed.discarded } += 1;
        }
        if rows.len() < BATCH_LETTERS {
            return Ok(removed);
        }
    }
}

/// The numbers of the open letters with this key, and of the closed ones. A correction of one of the
/// `key_columns` counts too.
pub async fn of_key(
    admin: &DeadLetterAdmin<'_>,
    key: &str,
    topic: Option<&str>,
    key_columns: &[&str],
) -> Result<(Vec<i64>, Vec<i64>), Fault> {
    let statement = format!(
        "SELECT coalesce(array_agg(number) FILTER (WHERE closed_at IS NULL), '{{}}'),
                coalesce(array_agg(number) FILTER (WHERE closed_at IS NOT NULL), '{{}}')
         FROM {} WHERE relay = $1 AND topic = coalesce($4, topic) AND (event_key IN ($2, $3)
             OR EXISTS (SELECT FROM unnest($5::text[]) name WHERE corrected_columns ->> name = $2))",
        admin.letters
    );
    // A logical message's key is stored escaped.
    let params: &Params = &[&admin.relay, &key, &escape_to_ascii(key), &topic, &key_columns];
    let row = admin.database.query_one("look for the key's letters", &statement, params).await?;
    Ok((row.get(0), row.get(1)))
}

/// Empties the letters, and requests the discard of the open ones. Each keeps its id and its state,
/// so that `audit --repair` does not send a discarded event.
pub async fn erase(admin: &DeadLetterAdmin<'_>, numbers: &[i64]) -> Result<(), Fault> {
    let statement = format!(
        "UPDATE {} SET event_key = NULL, columns = json_build_object('{ERASED_COLUMN}', 'true'), payload = NULL,
             corrected_payload = NULL, corrected_columns = '{{}}', reason = 'its content was erased',
             request = CASE WHEN closed_at IS NULL THEN 'discard' END, revision = revision + 1,
             requested_by = CASE WHEN closed_at IS NULL THEN current_user ELSE requested_by END
         WHERE relay = $1 AND number = ANY($2)",
        admin.letters
    );
    admin.database.query("erase the letters", &statement, &[&admin.relay, &numbers]).await.map(drop)
}

/// Replaces the ordering key of each erased letter that is closed, since it is a digest of the key.
pub async fn erase_ordering_keys(admin: &DeadLetterAdmin<'_>) -> Result<(), Fault> {
    let statement = format!(
        "UPDATE {} SET lane = gen_random_uuid()
         WHERE relay = $1 AND closed_at IS NOT NULL AND event_key IS NULL AND columns ->> '{ERASED_COLUMN}' IS NOT NULL",
        admin.letters
    );
    admin.database.query("erase the letters", &statement, &[&admin.relay]).await.map(drop)
}
