//! A running replication stream: frames in, status updates out.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::task::{JoinHandle, unconstrained};

use super::connect::{RawConnection, Stream};
use super::pgoutput::EPOCH_UNIX_MICROS;
use super::wire::{self, Report};
use crate::model::{Durable, Fault, Lsn, Side};

/// A walsender that is shutting down asks again after each reply, without end.
const SHORTEST_STATUS_GAP: Duration = Duration::from_millis(20);
const CLOSE_DEADLINE: Duration = Duration::from_secs(1);

/// Why a stream ended.
pub enum StreamError {
    /// The server cannot decode what comes next, and will not on another try.
    Unreadable(String),
    Fault(Fault),
}

#[derive(Clone, Copy, Default)]
struct Status {
    flushed: Lsn,
    hang_up: bool,
}

pub struct ChangeStream {
    socket: ReadHalf<Stream>,
    buffer: BytesMut,
    is_drained: bool,
    status: watch::Sender<Status>,
    reporter: JoinHandle<()>,
}

/// Ends the stream from another task, and so frees the slot and lets the server shut down.
pub struct HangUp(watch::Sender<Status>);

impl HangUp {
    pub fn now(&self) {
        self.0.send_modify(|status| status.hang_up = true);
    }
}

impl ChangeStream {
    pub(super) fn new(connection: RawConnection, timeout: Duration) -> Self {
        let (socket, writer) = tokio::io::split(connection.stream);
        let (status, updates) = watch::channel(Status::default());
        let interval = (timeout / 4).min(Duration::from_secs(1));
        let reporter = tokio::spawn(async move {
            // A broken socket shows on the reading side too, which reports it.
            let _ = report(writer, updates, interval).await;
        });
        ChangeStream { socket, buffer: connection.buffer, is_drained: true, status, reporter }
    }

    /// The next frame that has already been read from the socket.
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, StreamError> {
        while let Some((tag, body)) =
            wire::take_message(&mut self.buffer).map_err(StreamError::Fault)?
        {
            match tag {
                b'd' => return Ok(Some(body)),
                b'E' => return Err(ended_by(&Report::parse(&body))),
                b'N' => {
                    // PostgreSQL 18 only warns of a missing publication, and leaves the rows out.
                    let notice = Report::parse(&body);
                    if notice.code == "55000" && notice.routine == "LoadPublications" {
                        return Err(StreamError::Unreadable(notice.describe()));
                    }
                }
                b'c' | b'C' => {
                    return Err(StreamError::Fault(Fault::wait(
                        Side::Postgres,
                        "PostgreSQL ended the stream",
                    )));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits for more bytes. Cancelling it loses nothing.
    pub async fn fill(&mut self) -> Result<(), Fault> {
        wire::fill(&mut self.socket, &mut self.buffer).await?;
        self.gulp_on(true).map(drop)
    }

    /// Reads what has arrived, up to a bound, and says whether anything had.
    pub fn gulp(&mut self) -> Result<bool, Fault> {
        self.gulp_on(false)
    }

    /// TLS gives one message at a time, so it takes more than one read.
    fn gulp_on(&mut self, mut has_read: bool) -> Result<bool, Fault> {
        self.is_drained = false;
        while !(has_read && self.buffer.len() >= wire::GULP_BYTES) {
            match unconstrained(wire::fill(&mut self.socket, &mut self.buffer)).now_or_never() {
                Some(Ok(_)) => has_read = true,
                // What came before may say why. The next read meets the failure again.
                Some(Err(_)) if has_read => break,
                Some(Err(fault)) => return Err(fault),
                None => {
                    self.is_drained = true;
                    break;
                }
            }
        }
        Ok(has_read)
    }

    /// Whether the last read took all that had arrived.
    pub fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Lets the server discard the WAL before `position`.
    pub fn confirm(&self, position: Durable) {
        self.status.send_if_modified(|status| {
            let before = status.flushed;
            status.flushed = before.max(position.lsn());
            status.flushed != before
        });
    }

    pub fn reply(&self) {
        self.status.send_modify(|_| {});
    }

    pub fn hang_up(&self) -> HangUp {
        HangUp(self.status.clone())
    }

    /// Sends a last status, and waits briefly for the server to take it and let go of the slot.
    pub async fn close(mut self) {
        self.hang_up().now();
        // Closing with unread bytes resets the connection, which may discard that status.
        let drain = async {
            while self.fill().await.is_ok() {
                self.buffer.clear();
            }
        };
        let _ = tokio::time::timeout(CLOSE_DEADLINE, drain).await;
    }
}

impl Drop for ChangeStream {
    fn drop(&mut self) {
        self.reporter.abort();
    }
}

fn ended_by(error: &Report) -> StreamError {
    match error.code.as_str() {
        // A publication that did not exist when the rows were written.
        "42704" => StreamError::Unreadable(error.describe()),
        // These messages quote the bytes.
        "22021" | "22P05" => StreamError::Unreadable(format!(
            "a row holds text that cannot be converted to UTF-8 (SQLSTATE {})",
            error.code
        )),
        _ => StreamError::Fault(Fault::wait(
            Side::Postgres,
            format!("the stream ended: {}", error.describe()),
        )),
    }
}

/// Runs on a timer of its own. Under back-pressure nobody reads the server's requests for a
/// reply, and it would take the silence for a dead client.
async fn report(
    mut socket: WriteHalf<Stream>,
    mut updates: watch::Receiver<Status>,
    interval: Duration,
) -> std::io::Result<()> {
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        // The reply that a timed update asks for proves the link, and tells of idle progress.
        let wants_reply = tokio::select! {
            _ = timer.tick() => true,
            _ = updates.changed() => false,
        };
        let status = *updates.borrow_and_update();
        socket.write_all(&status_update(status.flushed, wants_reply)).await?;
        if status.hang_up {
            socket.write_all(b"X\0\0\0\x04").await?;
            return socket.shutdown().await;
        }
        socket.flush().await?;
        tokio::time::sleep(SHORTEST_STATUS_GAP).await;
    }
}

fn status_update(flushed: Lsn, wants_reply: bool) -> BytesMut {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut message = BytesMut::with_capacity(39);
    message.put_u8(b'd');
    message.put_u32(38);
    message.put_u8(b'r');
    for _written_flushed_applied in 0..3 {
        message.put_u64(flushed.0);
    }
    message.put_i64(now.as_micros() as i64 - EPOCH_UNIX_MICROS);
    message.put_u8(wants_reply.into());
    message
}
