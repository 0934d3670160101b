//! Compares a captured table's rows with its topic, while both change.
//!
//! This notes the topics' end offsets, takes a snapshot, and waits for the relay to pass it. A key
//! with no record past those offsets must then be the same in Kafka and in the snapshot. Any other
//! key has changed meanwhile, so a difference proves nothing.

mod image;
mod keys;
mod ledger;
mod records;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::SimpleQueryRow;

pub(super) use self::image::{Image, cells};
pub(super) use self::keys::key_values;
pub(super) use self::ledger::{Last, Ledger, Mark, Says, Slice};
pub(super) use self::records::{Fold, Reader};
use super::evidence::Evidence;
use super::{Fate, KafkaView, Part, Unseen};
use crate::config::{Config, Tables};
use crate::dead_letters::Register;
use crate::kafka::{Extent, Extents};
use crate::model::{Checkpoint, Fault, FaultKind, Side, TableName, nearest};
use crate::postgres::Database;
use crate::postgres::connect::Connector;
use crate::relay::tables::{Chosen, Survey};

/// Returns the captured tables with these `names`, or all of them if `names` is empty.
pub async fn choose(
    config: &Config,
    database: &Database,
    names: &[String],
) -> Result<Vec<Chosen>, Fault> {
    let mut tables = Survey::look(config, database).await?.map_or(Vec::new(), |it| it.found());
    let answers_to = |table: &TableName, name: &String| {
        table.to_string() == *name || table.schema == "public" && table.name == *name
    };
    if let Some(name) = names.iter().find(|it| !tables.iter().any(|t| answers_to(&t.name, it))) {
        let known: Vec<_> = tables.iter().map(|table| table.name.to_string()).collect();
        let whole = if name.contains('.') { name.clone() } else { format!("public.{name}") };
        let near = nearest(&whole, known.iter().map(String::as_str));
        return Err(Fault::config(format!("the relay does not publish the changes of {name}"))
            .fix(near.map_or("name a table that tables.include chooses".into(), |near| {
                format!("did you mean {near}?")
            })));
    }
    tables.retain(|table| names.is_empty() || names.iter().any(|it| answers_to(&table.name, it)));
    Ok(tables)
}

/// Converts a server's failure to an [`Unseen`]. A wrong configuration or usage stays an error.
pub(super) fn as_unseen(fault: Fault) -> Result<Unseen, Fault> {
    let part = match fault.side {
        Side::Kafka => Part::Kafka,
        Side::Registry => Part::Registry,
        Side::Postgres => Part::Postgres,
        _ if fault.kind == FaultKind::Config => return Err(fault),
        _ => Part::Postgres,
    };
    Ok(Unseen::new(part, &fault))
}

/// A database snapshot, with Kafka's end offsets from before it and the checkpoints around it.
pub(super) struct Moment<'a> {
    config: &'a Config,
    settings: &'a Tables,
    pub kafka: KafkaView<'a>,
    pub evidence: Evidence<'a>,
    extents_before: Extents,
    /// The checkpoints from before the snapshot, and from after the wait for the relay.
    checkpoints: [Option<Checkpoint>; 2],
}

impl<'a> Moment<'a> {
    pub async fn take(
        config: &'a Config,
        settings: &'a Tables,
        database: Database,
        tables: &[Chosen],
        patience: Duration,
    ) -> Result<Moment<'a>, Fault> {
        let connector = Connector::new(&config.postgres, &config.name)?;
        let (kafka, before) = KafkaView::with_checkpoint(config).await?;
        let topics: Vec<_> = tables.iter().map(|table| settings.topic(&table.name)).collect();
        let topics = kafka.only(|topic| topics.iter().any(|it| it == topic));
        let extents_before = kafka.observer.extents(&topics).await?;
        let mut evidence =
            Evidence::gather(config, &connector, database, Some(before.clone())).await?;
        evidence.await_slot(patience).await?;
        // Topics may have been created meanwhile.
        let kafka = KafkaView::through(config, kafka.observer).await?;
        let checkpoints = [before, kafka.settled_checkpoint().await?]
            .map(|checkpoint| checkpoint.filter(|it| it.relay == config.name));
        Ok(Moment { config, settings, kafka, evidence, extents_before, checkpoints })
    }

    /// Starts comparing one table. The inner error says why that is impossible, as a phrase to
    /// follow the table's name.
    pub async fn examine<'m>(
        &'m self,
        table: &'m Chosen,
    ) -> Result<Result<Examination<'m>, &'static str>, Fault> {
        let (name, topic) = (table.name.to_string(), self.settings.topic(&table.name));
        let states = self.checkpoints.each_ref().map(|it| it.as_ref()?.tables.get(&name));
        // Only the checkpoint has the earlier names of an excluded column.
        let mut published = table.clone();
        published.withheld.extend(states.iter().flatten().flat_map(|it| it.withheld.clone()));
        let image = match Image::take(self.settings, self.evidence.reader(), &published).await? {
            Ok(image) => Arc::new(image),
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        if !self.kafka.topics.contains_key(&topic) {
            self.kafka.observer.check_absent(&topic).await?;
        }
        Ok(Ok(Examination {
            moment: self,
            table,
            // Read before Kafka, so that a dead letter replayed meanwhile is in one or the other.
            letters: self.letters(&name, &image).await?,
            is_behind: !self.evidence.is_passed || states.iter().any(Option::is_none),
            is_being_read: states.iter().flatten().any(|state| state.snapshot.is_some()),
            has_lost_records: false,
            image,
            topic,
        }))
    }

    /// Returns, for each key, the dead letter that may explain why Kafka differs from the table.
    async fn letters(&self, table: &str, image: &Image) -> Result<HashMap<u64, Letter>, Fault> {
        let (database, mut found) = (&self.evidence.database, HashMap::new());
        let Some(Register { source }) = Register::open(database, self.config).await? else {
            return Ok(found);
        };
        let statement = format!(
            "SELECT DISTINCT ON (event_key) event_key, coalesce(closed_as, 'open'), kind,
                    (extract(epoch FROM committed_at) * 1000)::int8
             FROM {source} AND outbox = {}
               AND (closed_as IS DISTINCT FROM 'replayed' OR corrected_columns <> '{{}}')
             ORDER BY event_key, closed_at IS NULL DESC, closed_at IS NULL AND kind <> 'held' DESC,
                      era DESC, lsn DESC, ordinal DESC",
            escape_literal(table)
        );
        let mut letters = pin!(database.stream("read the dead letters".into(), &statement).await?);
        while let Some(letter) = letters.try_next().await? {
            let [key, state, kind, time] =
                [0, 1, 2, 3].map(|at| letter.get(at).unwrap_or_default());
            let fate = Fate::of_letter(state, kind).unwrap_or(Fate::Published);
            let closed_one_ms = time.parse().ok().filter(|_| state != "open");
            found.insert(image.digest_key(key), Letter { fate, closed_one_ms });
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
struct Letter {
    /// A dead letter that was corrected and replayed counts as published.
    fate: Fate,
    /// The commit time of a closed dead letter's change. `None` while it is open.
    closed_one_ms: Option<i64>,
}

/// The comparison of one table with its topic, at a [`Moment`].
pub(super) struct Examination<'m> {
    pub moment: &'m Moment<'m>,
    pub table: &'m Chosen,
    pub image: Arc<Image>,
    pub topic: String,
    letters: HashMap<u64, Letter>,
    is_behind: bool,
    is_being_read: bool,
    has_lost_records: bool,
}

impl<'m> Examination<'m> {
    /// Returns the topic's current offset ranges, after waiting for open transactions.
    pub async fn extents(&self) -> Result<Vec<Extent>, Fault> {
        let kafka = &self.moment.kafka;
        let extents = kafka.observer.settled_extents(&kafka.only(|it| it == self.topic)).await?;
        Ok(extents.into_values().flatten().collect())
    }

    /// Applies the records in `extents` to `ledger`.
    pub async fn fold(&mut self, extents: &[Extent], ledger: Ledger) -> Result<Fold, Fault> {
        let Moment { config, settings, kafka, extents_before, .. } = self.moment;
        let before = extents_before.get(&self.topic).map_or(&[][..], Vec::as_slice);
        let reader = Reader::new(config, &self.topic)?;
        let mut fold = Fold::new(reader, self.image.clone(), before, ledger);
        if settings.truncates {
            fold = kafka.observer.scan(&self.topic, extents, fold, Fold::note_truncate).await?;
        }
        fold = kafka.observer.scan(&self.topic, extents, fold, Fold::apply).await?;
        fold.reader.conclude()?;
        // Offsets are read after the scan, so that records deleted during it count as expired.
        let now = kafka.observer.extents(&kafka.only(|it| it == self.topic)).await?;
        if now.values().flatten().any(|extent| extent.start > 0) {
            let policy = kafka.observer.settings(&self.topic).await?;
            if policy.0.is_empty() {
                return Err(super::fate::unknown_settings(&self.topic));
            }
            self.has_lost_records = policy.has("cleanup.policy", "delete");
        }
        Ok(fold)
    }

    /// Streams the table's rows, in no particular order.
    pub async fn rows(
        &self,
        database: &Database,
    ) -> Result<impl Stream<Item = Result<SimpleQueryRow, Fault>> + use<'m>, Fault> {
        let (settings, table) = (self.moment.settings, self.table);
        let is_kept = move |column: &str| settings.keeps_column(&table.name, column);
        table.rows(database).find(&self.image.shape, is_kept, &[]).await
    }

    /// Returns the status of a row in the snapshot. `row` is `None` if it cannot be encoded, and
    /// `key` is in the form that a dead letter stores.
    pub fn judge_row(
        &self,
        key: &str,
        row: Option<&str>,
        last: Option<&Last>,
        ledger: &Ledger,
    ) -> Fate {
        if let Some((row, Says::Row { digest, mask })) = row.zip(last.map(|last| last.says))
            && self.image.digest_row(row, ledger.mask(mask)) == Some(digest)
        {
            return Fate::Published;
        }
        let excuse = self.excuse(key, last).or(self.is_being_read.then_some(Fate::Pending));
        excuse.unwrap_or(match last.map(|last| last.says) {
            Some(Says::Unreadable) => Fate::Unknown,
            Some(Says::Row { .. }) => Fate::Stale,
            None if !self.moment.settings.snapshots => Fate::Skipped,
            None if self.has_lost_records => Fate::Expired,
            None | Some(Says::Gone) => Fate::Missing,
        })
    }

    /// Returns the status of a key that has a row in Kafka but none in the snapshot.
    pub fn judge_absence(&self, key: &str, last: &Last) -> Fate {
        let Tables { bare_rows, tombstones, .. } = self.moment.settings;
        let fate = match last.says {
            Says::Unreadable => Fate::Unknown,
            // With these settings, a delete produces no record.
            _ if *bare_rows && !tombstones => Fate::Skipped,
            _ => Fate::Surplus,
        };
        self.excuse(key, Some(last)).unwrap_or(fate)
    }

    /// Returns the status that explains a difference for this key: a dead letter's, or pending.
    fn excuse(&self, key: &str, last: Option<&Last>) -> Option<Fate> {
        let is_last_word = |letter: &&Letter| {
            letter.closed_one_ms.zip(last).is_none_or(|(time_ms, last)| time_ms >= last.time_ms)
        };
        let letter = self.letters.get(&self.image.digest_key(key)).filter(is_last_word);
        let is_moving = self.is_behind || last.is_some_and(|last| last.is_recent);
        letter.map(|letter| letter.fate).or(is_moving.then_some(Fate::Pending))
    }
}
