//! A replication client that discards everything: the upper bound for any relay on one slot.
//!
//! It shares no code with the relay, so that the relay's inefficiencies cannot lower that bound.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;

use crate::drain::{Point, window};
use crate::fixture::{Backlog, Fixture, PUBLICATION};
use crate::harness::WAIT_TIMEOUT;
use crate::meter;
use crate::results::{Figures, Metric};
use crate::rig::Rig;

/// The pauses between reads to try. Without pauses, each message costs the walsender a packet and a
/// wake-up. Pauses of up to 10 ms are fast at the start of a backlog and slower later, so they are
/// tried only for large events.
const PAUSES_MILLIS: [u64; 2] = [30, 50];
const PAUSES_FOR_LARGE_EVENTS_MILLIS: [u64; 3] = [1, 3, 10];
const LARGE_EVENT_BYTES: i64 = 1000;

/// A receive buffer small enough to close the TCP window during a pause, so that messages
/// accumulate at the sender.
const NARROW_BUFFER_BYTES: usize = 128 << 10;
/// The reader pauses only after a read smaller than this. After a larger one, the sender has more.
const LAST_READ_BYTES: usize = 16 << 10;

/// More than the kernel buffers for one connection.
const BUFFER_BYTES: usize = 32 << 20;

/// The offset of pgoutput's message tag in a CopyData body.
const OUTPUT_TAG: usize = 25;

/// Tries each pause on the start of the backlog, and returns the fastest.
pub fn best_pause(rig: &Rig, fixture: &Fixture, backlog: &Backlog) -> Duration {
    let events = backlog.events.min(rig.options.events).div_ceil(8);
    let is_large = backlog.payload_bytes > LARGE_EVENT_BYTES;
    let pauses = if is_large { &PAUSES_FOR_LARGE_EVENTS_MILLIS[..] } else { &PAUSES_MILLIS };
    let trials = pauses.iter().copied().map(Duration::from_millis).map(|pause| {
        let rate = read(rig, fixture, backlog, events, pause)[&Metric::EventsPerSecond];
        eprintln!("  the reader with pauses of {pause:?}: {rate:.0} events/s");
        (pause, rate)
    });
    trials.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0
}

pub fn read(
    rig: &Rig,
    fixture: &Fixture,
    backlog: &Backlog,
    events: u32,
    pause: Duration,
) -> Figures {
    let slot = backlog.copy_slot();
    let mut link = Link::open(rig, fixture);
    socket2::SockRef::from(&link.socket).set_recv_buffer_size(NARROW_BUFFER_BYTES).unwrap();
    let walsender = link.log_in(rig.postgres.password());
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '1', publication_names '{PUBLICATION}')",
        slot.name
    );
    link.send(|out| frontend::query(&command, out));
    let point = |events| Point {
        at: Instant::now(),
        events,
        cpu: vec![(Metric::WalsenderMicros, meter::cpu_seconds(walsender))],
    };
    let (mut points, mut inserts) = (vec![point(0)], 0);
    while inserts < events {
        let bytes = link.fill();
        while let Some((tag, body)) = link.next() {
            inserts += u32::from(tag == b'd' && body[0] == b'w' && body[OUTPUT_TAG] == b'I');
        }
        if inserts >= events || inserts - points[points.len() - 1].events > events / 100 {
            points.push(point(inserts));
        }
        if bytes < LAST_READ_BYTES {
            sleep(pause);
        }
    }
    let mut figures = window(&points);
    figures.insert(Metric::PauseMillis, pause.as_secs_f64() * 1e3);
    figures
}

struct Link {
    socket: TcpStream,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Link {
    fn open(rig: &Rig, fixture: &Fixture) -> Self {
        let socket = TcpStream::connect(rig.postgres.address()).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let mut link = Self { socket, buffer: vec![0; BUFFER_BYTES], unread: 0..0 };
        let parameters = [
            ("user", "postgres"),
            ("database", &fixture.db.name),
            ("replication", "database"),
            ("wal_sender_timeout", "0"),
        ];
        link.send(|out| frontend::startup_message(parameters, out));
        link
    }

    /// Authenticates, and returns the walsender's pid.
    fn log_in(&mut self, password: &str) -> u32 {
        let mut pid = 0;
        loop {
            match self.next() {
                None => drop(self.fill()),
                Some((b'R', &[0, 0, 0, 5, a, b, c, d])) => {
                    let hash = md5_hash(b"postgres", password.as_bytes(), [a, b, c, d]);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out));
                }
                Some((b'K', &[a, b, c, d, ..])) => pid = u32::from_be_bytes([a, b, c, d]),
                Some((b'Z', _)) => return pid,
                Some(_) => {}
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) {
        let mut message = BytesMut::new();
        write(&mut message).unwrap();
        self.socket.write_all(&message).unwrap();
    }

    fn fill(&mut self) -> usize {
        let kept = self.unread.len();
        self.buffer.copy_within(self.unread.clone(), 0);
        let bytes = self.socket.read(&mut self.buffer[kept..]).expect("the stream stalled");
        assert!(bytes > 0, "PostgreSQL closed the connection");
        self.unread = 0..kept + bytes;
        bytes
    }

    fn next(&mut self) -> Option<(u8, &[u8])> {
        let unread = &self.buffer[self.unread.clone()];
        let &[tag, length @ ..] = unread.first_chunk::<5>()?;
        let body = unread.get(5..1 + u32::from_be_bytes(length) as usize)?;
        assert_ne!(tag, b'E', "{}", String::from_utf8_lossy(body));
        self.unread.start += 5 + body.len();
        Some((tag, body))
    }
}
