//! The promises that every schedule must keep.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::frames::{Change, OUTBOX};
use super::kafka::{Record, Status};
use super::scenario::{EVENT_TOPICS, ITEMS_TOPIC, LOG_TOPIC, Modes};
use super::world::{HardCase, World};
use crate::model::{BadKind, ClosedAs, Lsn};

#[derive(Debug, PartialEq)]
pub enum Violation {
    /// An event is neither committed in Kafka nor a dead letter, though the slot has passed it.
    Lost(usize),
    Duplicated(usize),
    OutOfOrder(usize),
    /// A row of `items` went back to an older version.
    RowWentBack(u32),
    /// The compacted topic differs from `items` at this key.
    RowDiffers(u32),
    LogRowMissing(u32),
    SentWithoutLease,
    SentInPause,
    BlockedWithoutCause(String),
    /// The relays did not catch up once the faults had ended. Each one's state follows.
    Stuck(String),
}

fn event_id(record: &Record) -> usize {
    record.header("id").unwrap().parse().unwrap()
}

/// What a consumer of these topics gets, partition by partition.
fn visible<'a>(world: &'a World, topics: &'a [&str]) -> impl Iterator<Item = &'a Record> {
    let partitions = topics.iter().filter_map(|topic| world.kafka.topics.get(*topic)).flatten();
    partitions.flat_map(|partition| partition.visible().map(|(_, record)| record))
}

/// The events with a dead letter that is open or was discarded.
fn open_or_discarded(world: &World) -> impl Iterator<Item = usize> {
    let letters = world.letters.letters.values();
    letters
        .filter(|letter| letter.closed != Some(ClosedAs::Replayed))
        .filter_map(|letter| letter.event())
}

/// Call when the slot has moved from `before`. The WAL in between is gone.
pub fn check_slot(world: &World, before: Lsn) -> Result<(), Violation> {
    let passed = before..world.postgres.confirmed.unwrap();
    let passed =
        world.postgres.wal.iter().filter(|transaction| passed.contains(&transaction.commit));
    let mut events =
        BTreeSet::from_iter(passed.flat_map(|it| &it.changes).filter_map(|it| it.event()));
    if events.is_empty() {
        return Ok(());
    }
    let partitions =
        EVENT_TOPICS.iter().filter_map(|topic| world.kafka.topics.get(*topic)).flatten();
    let committed =
        partitions.flat_map(|it| &it.log).filter(|(_, status)| *status == Status::Committed);
    for event in committed.map(|(record, _)| event_id(record)).chain(open_or_discarded(world)) {
        events.remove(&event);
    }
    events.first().map_or(Ok(()), |event| Err(Violation::Lost(*event)))
}

/// Checks the event topics for repeats and order, and once the relay `is_done` for losses. Ignores
/// events that a promotion lost.
pub fn check_events(world: &World, is_done: bool) -> Result<(), Violation> {
    let kept =
        BTreeSet::from_iter(world.postgres.changes(None).filter_map(|change| change.event()));
    let unpublished = BTreeSet::from_iter(open_or_discarded(world));
    // Without held keys, a dead letter's event is overtaken.
    let dead_lettered = world.letters.ever_stored.iter().filter(|_| !world.scenario.holds_keys);
    let mut unordered = BTreeSet::from_iter(dead_lettered.copied().chain(open_or_discarded(world)));
    unordered.extend(&world.letters.ever_discarded);
    // A snapshot that is newer than the slot has rows that follow a resend still in the stream.
    let resends = world.postgres.changes(None).filter(|change| change.table() != OUTBOX);
    unordered
        .extend(resends.filter(|_| !world.reread_events.is_empty()).filter_map(|it| it.event()));
    let (mut seen, mut newest) = (BTreeSet::new(), BTreeMap::new());
    for id in visible(world, &EVENT_TOPICS).map(event_id).filter(|id| kept.contains(id)) {
        let (is_first, event) = (seen.insert(id), &world.postgres.events[id]);
        if !is_first
            && world.scenario.modes == Modes::ExactlyOnce
            && !world.reread_events.contains(&id)
        {
            return Err(Violation::Duplicated(id));
        }
        if is_first
            && !unordered.contains(&id)
            && newest.insert((event.topic, event.key), id) > Some(id)
        {
            return Err(Violation::OutOfOrder(id));
        }
    }
    match kept.iter().find(|id| is_done && !seen.contains(id) && !unpublished.contains(id)) {
        Some(lost) => Err(Violation::Lost(*lost)),
        None => Ok(()),
    }
}

#[derive(Deserialize)]
struct Envelope {
    op: char,
    after: Option<Row>,
}

#[derive(Deserialize)]
struct Row {
    id: Option<u32>,
    version: Option<u32>,
}

/// Compares each table with its topic.
pub fn check_tables(world: &World) -> Result<(), Violation> {
    let envelope =
        |record: &Record| Some(serde_json::from_slice::<Envelope>(record.value.as_ref()?).unwrap());
    let logged = visible(world, &[LOG_TOPIC]).filter_map(|record| envelope(record)?.after?.version);
    let logged = BTreeSet::from_iter(logged);
    for change in world.postgres.changes(None) {
        if let Change::Log(version) = change
            && !logged.contains(version)
        {
            return Err(Violation::LogRowMissing(*version));
        }
    }
    let (mut compacted, mut newest) = (BTreeMap::new(), BTreeMap::new());
    for record in visible(world, &[ITEMS_TOPIC]) {
        let Some(key) = &record.key else {
            compacted.clear();
            continue;
        };
        let key = serde_json::from_slice::<Row>(key).unwrap().id.unwrap();
        let Some(version) = envelope(record).and_then(|it| it.after?.version) else {
            compacted.remove(&key);
            continue;
        };
        compacted.insert(key, version);
        if newest.insert(key, version) > Some(version) && world.scenario.modes == Modes::ExactlyOnce
        {
            return Err(Violation::RowWentBack(key));
        }
    }
    let items = world.postgres.items(None);
    match items.keys().chain(compacted.keys()).find(|key| items.get(key) != compacted.get(key)) {
        Some(key) if !world.kafka.has_late_records => Err(Violation::RowDiffers(*key)),
        _ => Ok(()),
    }
}

/// The hard cases that show only in what a schedule has left behind.
pub fn hard_cases(world: &World) -> impl Iterator<Item = HardCase> {
    let mut letters = world.letters.letters.values();
    let was_held =
        letters.any(|it| it.stored.kind == BadKind::Held && it.closed == Some(ClosedAs::Replayed));
    // A row that goes out of turn is followed by a change at the next position, one byte on.
    let records = Vec::from_iter(visible(world, &[ITEMS_TOPIC]));
    let was_overtaken = records.windows(2).any(|pair| {
        let op = |record: &Record| {
            Some(serde_json::from_slice::<Envelope>(record.value.as_ref()?).ok()?.op)
        };
        let lsn = |record: &Record| {
            u64::from_str_radix(&record.header("postrider.position")?[..16], 16).ok()
        };
        pair[0].key == pair[1].key
            && lsn(pair[0]).map(|it| it + 1) == lsn(pair[1])
            && op(pair[0]) == Some('r')
    });
    let hard_cases = [
        was_held.then_some(HardCase::HeldLetterReplayed),
        was_overtaken.then_some(HardCase::RowOvertaken),
        world.kafka.has_lost_commit_response.then_some(HardCase::CommitResponseLost),
        world.kafka.has_lost_marker_in_overlap.then_some(HardCase::MarkerLostInOverlap),
    ];
    hard_cases.into_iter().flatten()
}
