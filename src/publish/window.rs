//! The records from the oldest unacknowledged one on. Partitions acknowledge independently.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::item::ItemId;
use crate::model::Ticket;
use crate::telemetry::{Buffer, MeteredEvent};

/// The limit on the memory for records. One record may exceed it.
const WINDOW_BYTES: usize = 12 << 20;
/// The window sets the pace toward a distant broker. It then holds this much for each millisecond
/// of the fastest acknowledgement, which neither a backlog nor an outage makes slower.
const BYTES_PER_MILLISECOND: usize = 600 << 10;
/// librdkafka sends a request for each partition, so with many their batches need more room.
const BYTES_PER_PARTITION: usize = 64 << 10;
const MAX_WINDOW_BYTES: usize = 64 << 20;
/// So many acknowledgements tell the distance.
const SAMPLES: Ticket = 10_000;
/// The memory that librdkafka and the window use per record, besides its bytes.
const BOOKKEEPING_BYTES: usize = 1024;
/// What a record still counts for once it is acknowledged, while an older one is not. With its
/// whole size, the slowest partition would set the pace of all.
const CONFIRMED_BYTES: usize = 256;

pub struct InFlight {
    pub item_id: ItemId,
    pub queued_at: Instant,
    pub bytes: usize,
    /// `None` for a record that is not an event, such as a checkpoint.
    pub metered_event: Option<MeteredEvent>,
}

pub struct Window {
    /// Each record, with whether it is acknowledged.
    records: VecDeque<(InFlight, bool)>,
    first_ticket: Ticket,
    bytes: usize,
    limit_bytes: usize,
    fastest_ack: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Window {
            records: VecDeque::new(),
            first_ticket: 0,
            bytes: 0,
            limit_bytes: WINDOW_BYTES,
            fastest_ack: Duration::MAX,
        }
    }
}

impl Window {
    /// `share` is what the process's other relays leave to this one. `partitions` are those in use.
    pub fn update_limit(&mut self, share: usize, partitions: usize) {
        let millis =
            if self.first_ticket < SAMPLES { 0 } else { self.fastest_ack.as_millis() as usize };
        let wanted =
            millis.saturating_mul(BYTES_PER_MILLISECOND).max(partitions * BYTES_PER_PARTITION);
        self.limit_bytes = wanted.clamp(WINDOW_BYTES, MAX_WINDOW_BYTES).min(share);
    }

    pub fn has_room(&self) -> bool {
        self.bytes < self.limit_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn usage(&self) -> Buffer {
        Buffer { bytes: self.bytes, limit_bytes: self.limit_bytes }
    }

    pub fn first_ticket(&self) -> Ticket {
        self.first_ticket
    }

    pub fn next_ticket(&self) -> Ticket {
        self.first_ticket + self.records.len()
    }

    /// Adds a record that was queued under [`Self::next_ticket`].
    pub fn push(&mut self, record: InFlight) {
        self.bytes += record.bytes + BOOKKEEPING_BYTES;
        self.records.push_back((record, false));
    }

    pub fn get(&self, ticket: Ticket) -> &InFlight {
        &self.records[ticket - self.first_ticket].0
    }

    pub fn confirm(&mut self, ticket: Ticket, now: Instant) {
        let (record, is_confirmed) = &mut self.records[ticket - self.first_ticket];
        *is_confirmed = true;
        self.fastest_ack = self.fastest_ack.min(now - record.queued_at);
        self.bytes -= record.bytes + BOOKKEEPING_BYTES - CONFIRMED_BYTES;
        while self.records.pop_front_if(|(_, is_confirmed)| *is_confirmed).is_some() {
            self.bytes -= CONFIRMED_BYTES;
            self.first_ticket += 1;
        }
    }

    /// Oldest first.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &InFlight> {
        self.records.iter().filter(|(_, is_confirmed)| !is_confirmed).map(|(record, _)| record)
    }

    pub fn has_unconfirmed_events(&self) -> bool {
        self.unconfirmed().any(|record| record.metered_event.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stalled_record_fills_the_window_though_all_later_ones_are_confirmed() {
        let (item_id, queued_at, mut window) =
            (ItemId::Internal, Instant::now(), Window::default());
        let record = || InFlight { item_id, queued_at, bytes: 0, metered_event: None };
        window.push(record());
        while window.has_room() {
            let ticket = window.next_ticket();
            window.push(record());
            window.confirm(ticket, queued_at);
        }
        assert_eq!(window.first_ticket(), 0);
        assert!(window.next_ticket() <= WINDOW_BYTES / CONFIRMED_BYTES + 1);
        window.confirm(0, queued_at);
        assert!(window.has_room() && window.is_empty());
    }

    #[test]
    fn the_window_grows_for_a_distant_broker_and_not_for_a_slow_one() {
        let mebibytes = |millis: &dyn Fn(Ticket) -> u64, share| {
            let (queued_at, mut window) = (Instant::now(), Window::default());
            for ticket in 0..SAMPLES {
                window.push(InFlight {
                    item_id: ItemId::Internal,
                    queued_at,
                    bytes: 0,
                    metered_event: None,
                });
                window.confirm(ticket, queued_at + Duration::from_millis(millis(ticket)));
            }
            window.update_limit(share, 6);
            window.usage().limit_bytes >> 20
        };
        assert_eq!(mebibytes(&|ticket| if ticket == 7 { 1 } else { 5000 }, usize::MAX), 12);
        assert_eq!(mebibytes(&|_| 64, usize::MAX), 37);
        assert_eq!(mebibytes(&|_| 5000, usize::MAX), 64);
        assert_eq!(mebibytes(&|_| 5000, 2 << 20), 2);
    }
}
