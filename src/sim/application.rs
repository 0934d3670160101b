//! What the application writes, and what an operator does with dead letters.

use std::collections::{BTreeMap, HashSet};

use super::frames::{Change, Event, ITEMS, Payload};
use super::scenario::EVENT_TOPICS;
use super::world::{Step, World};
use crate::model::{BadKind, ClosedAs};

const EVENT_KEYS: u32 = 5;
const ITEM_KEYS: u32 = 40;

/// Fills the tables before any relay starts.
pub fn write_existing_rows(world: &mut World) {
    let mut changes = Vec::new();
    for _ in 0..[0, 3, 20][world.rng.usize(..3)] {
        let key = world.rng.u32(..EVENT_KEYS);
        changes.push(Change::Event(new_event(world, key)));
    }
    if world.scenario.tables_since.is_some() {
        let keys = (0..ITEM_KEYS).filter(|_| world.rng.u8(..4) > 0);
        changes.extend(keys.map(|key| Change::Item { old_key: None, new: Some((key, 0)) }));
        changes.extend((0..world.rng.u32(..5)).map(Change::Log));
    }
    let xid = world.postgres.commit(changes, world.now, &mut world.rng);
    world.postgres.make_visible(xid);
}

fn new_event(world: &mut World, key: u32) -> usize {
    let payload = match world.rng.u8(..30) {
        0 => Payload::Large,
        1 | 2 if world.scenario.has_bad_events => Payload::InvalidJson,
        3 if world.scenario.has_bad_events => Payload::Refused,
        _ => Payload::Valid,
    };
    let topic = EVENT_TOPICS[usize::from(world.rng.u8(..4) == 0)];
    world.postgres.events.push(Event { topic, key, payload });
    world.postgres.events.len() - 1
}

/// Commits a transaction. It leaves alone the rows and keys that an invisible one has locked.
pub fn write(world: &mut World) {
    let locked =
        Vec::from_iter(world.postgres.invisible().flat_map(|it| it.changes.iter().copied()));
    let locked_events: HashSet<_> = locked
        .iter()
        .filter_map(|change| Some(world.postgres.events[change.event()?].key))
        .collect();
    let may_write_items =
        world.scenario.tables_since.is_some() && !locked.contains(&Change::Truncate);
    let (mut changes, mut items) = (Vec::new(), world.postgres.items(None));
    for _ in 0..[0, 1, 1, 2, 3, 8][world.rng.usize(..6)] {
        let (key, version) =
            (world.rng.u32(..EVENT_KEYS), (world.postgres.wal.len() * 100 + changes.len()) as u32);
        // A request is in the stream only if the slot is older.
        let has_slot = world.postgres.confirmed.is_some();
        match world.rng.u8(..100) {
            0..50 if may_write_items => {
                changes.extend(change_item(world, &mut items, &locked, version))
            }
            50..54 if may_write_items => changes.push(Change::Log(version)),
            54..56 if may_write_items && has_slot => {
                // As `audit --repair` does, it follows a removal with a snapshot.
                let removed = world.rng.bool().then(|| world.rng.u32(..ITEM_KEYS));
                let removal =
                    |key| [false, true].map(|is_tombstone| Change::Removal { key, is_tombstone });
                changes
                    .extend(removed.into_iter().flat_map(removal).chain([Change::SnapshotRequest]));
            }
            56 if may_write_items
                && world.scenario.has_truncates
                && locked.iter().all(|it| it.table() != ITEMS) =>
            {
                items.clear();
                changes.push(Change::Truncate);
            }
            _ if locked_events.contains(&key) => {}
            57..60 if has_slot => changes.push(Change::Resend(new_event(world, key))),
            _ => changes.push(Change::Event(new_event(world, key))),
        }
    }
    let xid = world.postgres.commit(changes, world.now, &mut world.rng);
    // A commit that waits for a synchronous standby is streamed before queries see it.
    match world.rng.u8(..6) {
        0 => {
            let delay = world.up_to_ms(300);
            world.schedule(delay, Step::MakeVisible(xid));
        }
        _ => world.postgres.make_visible(xid),
    }
    world.schedule_soon(Step::Send);
}

fn change_item(
    world: &mut World,
    items: &mut BTreeMap<u32, u32>,
    locked: &[Change],
    version: u32,
) -> Option<Change> {
    let (key, other) = (world.rng.u32(..ITEM_KEYS), world.rng.u32(..ITEM_KEYS));
    let is_locked = |key| {
        locked.iter().any(|change| {
            matches!(change, Change::Item { old_key, new } if *old_key == Some(key) || new.is_some_and(|it| it.0 == key))
        })
    };
    if is_locked(key) || is_locked(other) {
        return None;
    }
    let old_key = items.remove(&key).map(|_| key);
    let new = match world.rng.u8(..6) {
        0 if old_key.is_some() => None,
        1 if !items.contains_key(&other) => Some((other, version)),
        _ => Some((key, version)),
    };
    items.extend(new);
    Some(Change::Item { old_key, new })
}

/// Corrects, retries or discards some dead letters, and once the faults have ended corrects all.
/// Those that wait for a topic or behind another are left to the relay.
pub fn operate(world: &mut World) {
    let has_faults = world.has_faults();
    for letter in world.letters.heads().filter(|letter| letter.request.is_none()) {
        let is_flawed = matches!(letter.stored.kind, BadKind::InvalidJson | BadKind::RecordRefused);
        match if has_faults { world.rng.u8(..8) } else { 0 } {
            0..3 if is_flawed => {
                letter.corrected_payload = Some(b"{}".into());
                letter.ask(ClosedAs::Replayed);
            }
            3 => letter.ask(ClosedAs::Replayed),
            4 if letter.event().is_some() => letter.ask(ClosedAs::Discarded),
            _ => {}
        }
    }
}
