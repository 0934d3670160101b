//! The leader's queries on the dead-letter table.
//!
//! Each write is one statement, so that a leader that freezes holds no lock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Row;

use super::columns::{STORED_LETTER, position_at, stored_letter};
use crate::model::{
    BATCH_LETTER_BYTES, BATCH_LETTERS, BadEvent, BadKind, Checkpoint, ClosedAs, Fault, Holds,
    LetterRequest, Lsn, MAX_TOPICS, NewLetter, Position, RequestBatch, Side, StoredLetter,
    escape_to_ascii,
};
use crate::ports::DeadLetterStore;
use crate::postgres::{Database, Params, ServerAddress};

const LOAD_BATCH_LETTERS: i64 = 20_000;

/// Proof of leadership: `holder` is the PID of the backend that holds this leader's advisory lock.
pub struct Claim<'a> {
    pub schema: &'a str,
    pub holder: i32,
    pub checkpoint: &'a Checkpoint,
}

pub struct Store {
    server: ServerAddress,
    /// Open only while it is needed, since most relays have no dead letter.
    database: RefCell<Option<Rc<Database>>>,
    letters: String,
    relays: String,
    relay: String,
    era: i32,
    leader: i64,
    writes: Cell<i64>,
}

impl Store {
    /// Returns the table's write count for this checkpoint's lineage.
    pub async fn writes_for(
        database: &Database,
        schema: &str,
        checkpoint: &Checkpoint,
    ) -> Result<i64, Fault> {
        let statement = format!(
            "SELECT coalesce(max(writes), 0) FROM {}.relays WHERE name = $1 AND lineage = $2",
            escape_identifier(schema)
        );
        let params: &Params = &[&checkpoint.relay, &checkpoint.lineage];
        Ok(database.query_one("check the dead letters", &statement, params).await?.get(0))
    }

    /// Fences earlier leaders off the table. Then closes the dead letters that the checkpoint lists
    /// as replayed, and deletes those of existing rows that will be read again.
    pub async fn claim(primary: &Database, claim: Claim<'_>) -> Result<Store, Fault> {
        let Claim { schema, holder, checkpoint } = claim;
        let (doing, server) = ("take over the dead letters", primary.address());
        let database = connect(&server).await?;
        let schema = escape_identifier(schema);
        let relays = format!("{schema}.relays");
        let statement = format!(
            "INSERT INTO {relays} AS r (name, lineage, era, leader, writes)
             SELECT $1, $2, 1, 1, 0 WHERE EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = $3)
             ON CONFLICT (name) DO UPDATE SET leader = r.leader + 1, lineage = excluded.lineage,
                 era = r.era + (r.lineage <> excluded.lineage)::int
             RETURNING era, leader, writes"
        );
        let params: &Params = &[&checkpoint.relay, &checkpoint.lineage, &holder];
        let row = database.query(doing, &statement, params).await?.pop().ok_or_else(superseded)?;
        let store = Store {
            server,
            database: Some(database).into(),
            letters: format!("{schema}.dead_letters"),
            relays,
            relay: checkpoint.relay.clone(),
            era: row.get(0),
            leader: row.get(1),
            writes: Cell::new(row.get(2)),
        };
        if !checkpoint.replayed_letters.is_empty() {
            store.close(&checkpoint.replayed_letters, ClosedAs::Replayed).await?;
        }
        if !checkpoint.pending_tables.is_empty() {
            store.delete_letters_of_existing_rows(checkpoint).await?;
        }
        Ok(store)
    }

    async fn database(&self) -> Result<Rc<Database>, Fault> {
        let open = self.database.borrow().clone();
        let database = match open {
            Some(database) => database,
            None => connect(&self.server).await?,
        };
        self.database.replace(Some(database.clone()));
        Ok(database)
    }

    /// Deletes the dead letters of the pending tables' existing rows. Those rows are about to be
    /// read again, and would be stored twice.
    async fn delete_letters_of_existing_rows(&self, checkpoint: &Checkpoint) -> Result<(), Fault> {
        let work = format!(
            "DELETE FROM {} WHERE relay = $1 AND era = $3 AND outbox = ANY($4)
               AND lsn < $5::text::pg_lsn AND EXISTS (SELECT FROM leader)",
            self.letters
        );
        let (era, start) = (self.era, checkpoint.position.lsn.to_string());
        self.write(
            "restart the existing rows",
            &work,
            &[&era, &checkpoint.pending_tables, &start],
            0,
        )
        .await
    }

    /// Runs a query whose first four parameters are the relay and a position in this era.
    async fn at(
        &self,
        position: Position,
        doing: &str,
        statement: &str,
        more: &Params<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let (lsn, ordinal) = (position.lsn.to_string(), position.ordinal.cast_signed());
        let first: &Params = &[&self.relay, &self.era, &lsn, &ordinal];
        self.database().await?.query(doing, statement, &[first, more].concat()).await
    }

    /// Runs `work` only if this process is still the leader. It must change nothing unless the
    /// `leader` CTE has a row. Its parameters start at `$3`, and have about that many `bytes`.
    async fn write(
        &self,
        doing: &str,
        work: &str,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<(), Fault> {
        let statement = format!(
            "WITH leader AS (UPDATE {} SET writes = writes + 1 WHERE name = $1 AND leader = $2
                             RETURNING writes),
             work AS ({work})
             SELECT writes FROM leader",
            self.relays
        );
        let first: &Params = &[&self.relay, &self.leader];
        let params = [first, params].concat();
        let rows = self.database().await?.query_large(doing, &statement, &params, bytes).await?;
        self.writes.set(rows.first().ok_or_else(superseded)?.get(0));
        Ok(())
    }
}

async fn connect(server: &ServerAddress) -> Result<Rc<Database>, Fault> {
    let database = server.connect().await?;
    let settings = "SET synchronous_commit = on; SET idle_session_timeout = 0";
    database.run("prepare for dead letters", settings).await?;
    Ok(Rc::new(database))
}

impl DeadLetterStore for Store {
    fn disconnect(&self) {
        self.database.take();
    }

    async fn load_holds(&self, position: Position) -> Result<Holds, Fault> {
        let statement = format!(
            "SELECT era, (lsn - '0/0')::int8, ordinal, lane FROM {}
             WHERE relay = $1 AND closed_at IS NULL
               AND (era, lsn, ordinal) > ($2, $3::text::pg_lsn, $4)
             ORDER BY era, lsn, ordinal LIMIT {LOAD_BATCH_LETTERS}",
            self.letters
        );
        let mut holds = Holds::default();
        let (mut era, mut at) = (0, Position::at(Lsn(0)));
        loop {
            let params: &Params =
                &[&self.relay, &era, &at.lsn.to_string(), &at.ordinal.cast_signed()];
            let rows =
                self.database().await?.query("load the dead letters", &statement, params).await?;
            for row in &rows {
                (era, at) = (row.get(0), position_at(row, 1));
                let ordering_key = row.get(3);
                if era == self.era && at >= position {
                    holds.add_ahead(at, ordering_key);
                } else {
                    holds.add(ordering_key);
                }
            }
            if rows.len() < LOAD_BATCH_LETTERS as usize {
                return Ok(holds);
            }
        }
    }

    async fn count_open(&self) -> Result<u64, Fault> {
        let statement =
            format!("SELECT count(*) FROM {} WHERE relay = $1 AND closed_at IS NULL", self.letters);
        let row = self
            .database()
            .await?
            .query_one("count the dead letters", &statement, &[&self.relay])
            .await?;
        Ok(row.get::<_, i64>(0).cast_unsigned())
    }

    async fn has_open(&self, topic: &str, position: Position) -> Result<bool, Fault> {
        let statement = format!(
            "SELECT FROM {} WHERE relay = $1 AND closed_at IS NULL AND topic = $5
               AND (era, lsn, ordinal) < ($2, $3::text::pg_lsn, $4) LIMIT 1",
            self.letters
        );
        Ok(!self.at(position, "look for dead letters", &statement, &[&topic]).await?.is_empty())
    }

    async fn reason_at(&self, position: Position) -> Result<Option<BadEvent>, Fault> {
        let statement = format!(
            "SELECT kind, reason FROM {} WHERE relay = $1 AND (era, lsn, ordinal) = ($2, $3::text::pg_lsn, $4)",
            self.letters
        );
        let rows = self.at(position, "read a dead letter", &statement, &[]).await?;
        Ok(rows.first().and_then(|row| {
            Some(BadEvent { kind: row.get::<_, &str>(0).parse().ok()?, reason: row.get(1) })
        }))
    }

    fn writes(&self) -> i64 {
        self.writes.get()
    }

    async fn insert(&self, new: &[NewLetter]) -> Result<(), Fault> {
        let work = format!(
            "INSERT INTO {} (relay, era, lsn, ordinal, lane, event_id, topic, event_key, event_type,
                             outbox, committed_at, columns, payload, kind, reason)
             SELECT $1, $3::int4, lsn::pg_lsn, ordinal, lane, id, topic, key, type, outbox,
                    'epoch'::timestamptz + ms * interval '1 ms', columns::json, payload, kind, reason
             FROM leader, unnest($4::text[], $5::int8[], $6::uuid[], $7::text[], $8::text[], $9::text[],
                     $10::text[], $11::text[], $12::int8[], $13::text[], $14::bytea[], $15::text[], $16::text[])
                 AS new (lsn, ordinal, lane, id, topic, key, type, outbox, ms, columns, payload, kind, reason)
             ON CONFLICT (relay, era, lsn, ordinal) DO NOTHING",
            self.letters
        );
        fn each<'a, T>(letters: &'a [NewLetter], field: impl Fn(&'a NewLetter) -> T) -> Vec<T> {
            letters.iter().map(field).collect()
        }
        let params: &Params = &[
            &self.era,
            &each(new, |letter| letter.position.lsn.to_string()),
            &each(new, |letter| letter.position.ordinal.cast_signed()),
            &each(new, |letter| letter.ordering_key),
            &each(new, |letter| &letter.event_id),
            &each(new, |letter| &letter.topic),
            &each(new, |letter| &letter.key),
            &each(new, |letter| &letter.event_type),
            &each(new, |letter| &letter.outbox),
            &each(new, |letter| letter.commit_time_ms),
            &each(new, |letter| &letter.columns),
            &each(new, |letter| &letter.payload),
            &each(new, |letter| letter.kind.name()),
            &each(new, |letter| &letter.reason),
        ];
        self.write("store dead letters", &work, params, new.iter().map(NewLetter::bytes).sum())
            .await
    }

    async fn requests(&self, position: Position) -> Result<RequestBatch, Fault> {
        let statement = format!(
            "SELECT number, lane, revision, request = 'discard' FROM {}
             WHERE relay = $1 AND request IS NOT NULL AND closed_as IS NULL
               AND (era, lsn, ordinal) < ($2, $3::text::pg_lsn, $4)
             ORDER BY era, lsn, ordinal LIMIT {BATCH_LETTERS}",
            self.letters
        );
        let mut batch = RequestBatch::default();
        for row in self.at(position, "look for requests", &statement, &[]).await? {
            let request = LetterRequest {
                number: row.get(0),
                ordering_key: row.get(1),
                revision: row.get(2),
            };
            if row.get(3) { &mut batch.discards } else { &mut batch.replays }.push(request);
        }
        Ok(batch)
    }

    async fn letters_to_replay(
        &self,
        requested: &[LetterRequest],
        position: Position,
    ) -> Result<Vec<StoredLetter>, Fault> {
        // Each ordering key stops at a dead letter with a discard request, which a later round
        // handles first.
        let statement = format!(
            "WITH first AS (
                 SELECT l.* FROM (SELECT DISTINCT unnest($5::uuid[]) AS lane) asked,
                 LATERAL (SELECT number, lane, era, lsn, ordinal, request,
                                 coalesce(octet_length(coalesce(corrected_payload, payload)), 0)
                                     + octet_length(columns::text) AS bytes
                          FROM {letters} WHERE relay = $1 AND lane = asked.lane AND closed_at IS NULL
                            AND (era, lsn, ordinal) < ($2, $3::text::pg_lsn, $4)
                          ORDER BY era, lsn, ordinal LIMIT $6) l),
             weighed AS (
                 SELECT number, sum(bytes) OVER (ORDER BY era, lsn, ordinal) - bytes AS bytes_before,
                        bool_or(request = 'discard') OVER (PARTITION BY lane ORDER BY era, lsn, ordinal) AS ended
                 FROM first)
             SELECT {STORED_LETTER} FROM {letters} JOIN weighed USING (number)
             WHERE bytes_before < {BATCH_LETTER_BYTES} AND ended IS NOT TRUE ORDER BY era, lsn, ordinal",
            letters = self.letters
        );
        let ordering_keys: Vec<_> =
            requested.iter().map(|requested| requested.ordering_key).collect();
        let per_key = (BATCH_LETTERS / requested.len().max(1)).max(1) as i64;
        let rows =
            self.at(position, "read dead letters", &statement, &[&ordering_keys, &per_key]).await?;
        Ok(rows.iter().map(stored_letter).collect())
    }

    async fn close(&self, numbers: &[i64], how: ClosedAs) -> Result<(), Fault> {
        let work = format!(
            "WITH heads AS (
                 SELECT head.number FROM (SELECT DISTINCT lane FROM {letters} WHERE number = ANY($3)) lanes,
                 LATERAL (SELECT number, kind, request FROM {letters}
                          WHERE relay = $1 AND lane = lanes.lane AND closed_at IS NULL AND number <> ALL($3)
                          ORDER BY era, lsn, ordinal LIMIT 1) head
                 WHERE head.kind = 'held' AND head.request IS NULL)
             UPDATE {letters} SET
                 closed_at = CASE WHEN number = ANY($3) THEN now() END,
                 closed_as = CASE WHEN number = ANY($3) THEN $4::text END,
                 request = CASE WHEN number <> ALL($3) THEN coalesce(request, 'replay') END
             WHERE number = ANY($3::int8[] || ARRAY(SELECT number FROM heads))
               AND relay = $1 AND closed_as IS NULL AND EXISTS (SELECT FROM leader)",
            letters = self.letters
        );
        self.write("close dead letters", &work, &[&numbers, &how.name()], 0).await
    }

    async fn record_failures(
        &self,
        failed: &[(i64, BadEvent)],
        answered: &[LetterRequest],
    ) -> Result<(), Fault> {
        let work = format!(
            "UPDATE {} l SET kind = coalesce(f.kind, l.kind), reason = coalesce(f.reason, l.reason),
                 attempts = attempts + (f.number IS NOT NULL)::int,
                 request = CASE WHEN l.revision = a.revision THEN NULL ELSE request END
             FROM leader, unnest($3::int8[], $4::text[], $5::text[]) f (number, kind, reason)
                 FULL JOIN unnest($6::int8[], $7::int4[]) a (number, revision) USING (number)
             WHERE l.number = coalesce(f.number, a.number)",
            self.letters
        );
        let numbers: Vec<_> = failed.iter().map(|(number, _)| *number).collect();
        let (kinds, reasons): (Vec<_>, Vec<_>) =
            failed.iter().map(|(_, bad)| (bad.kind.name(), escape_to_ascii(&bad.reason))).unzip();
        let (requested, revisions): (Vec<_>, Vec<_>) =
            answered.iter().map(|a| (a.number, a.revision)).unzip();
        self.write(
            "update dead letters",
            &work,
            &[&numbers, &kinds, &reasons, &requested, &revisions],
            0,
        )
        .await
    }

    async fn request_replays(&self, kinds: &[BadKind], topic: Option<&str>) -> Result<(), Fault> {
        let work = format!(
            "UPDATE {letters} SET request = 'replay', requested_by = NULL, revision = revision + 1
             WHERE number = ANY(ARRAY(
                     SELECT number FROM (
                         SELECT DISTINCT ON (lane) number, kind, topic, corrected_columns FROM {letters}
                         WHERE relay = $1 AND closed_at IS NULL ORDER BY lane, era, lsn, ordinal) heads
                     WHERE kind = ANY($3) AND (topic = coalesce($4, topic) OR corrected_columns <> '{{}}')))
               AND closed_as IS NULL AND request IS NULL AND EXISTS (SELECT FROM leader)",
            letters = self.letters
        );
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        self.write("ask for replays", &work, &[&kinds, &topic], 0).await
    }

    async fn missing_topics(&self) -> Result<Vec<String>, Fault> {
        let statement = format!(
            "SELECT DISTINCT topic FROM {} WHERE relay = $1 AND closed_at IS NULL AND kind = $2 LIMIT {MAX_TOPICS}",
            self.letters
        );
        let params: &Params = &[&self.relay, &BadKind::MissingTopic.name()];
        let rows =
            self.database().await?.query("load the dead letters", &statement, params).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }
}

fn superseded() -> Fault {
    Fault::wait(Side::Postgres, "another process has taken over the dead letters")
}
