//! Reads the replication stream at the pace that `pace` sets.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::pace::Pace;
use crate::model::Fault;
use crate::ports::{ChangeStream, StreamError};
use crate::source::pgoutput;

/// The longest that a pause between reads blocks the other tasks on this thread.
const MAX_BLOCK: Duration = Duration::from_millis(5);

pub struct StreamReader<S> {
    pub stream: S,
    pace: Pace,
    started: Instant,
    /// The server's send time of the last frame, until it is passed to `Pace::note`.
    sent_at_us: Option<i64>,
    state: State,
}

enum State {
    /// Bytes were read, and may hold more frames.
    Reading,
    /// The socket is read once the pause is over, and again after each of the `retries`.
    Pausing { left: Duration, retries: &'static [Duration] },
    /// The socket is read once it is readable.
    Waiting { since: Instant },
}

impl<S: ChangeStream> StreamReader<S> {
    pub fn new(stream: S, now: Instant) -> Self {
        StreamReader {
            stream,
            pace: Pace::default(),
            started: now,
            sent_at_us: None,
            state: State::Reading,
        }
    }

    /// The next frame that has already been read. `commit_time_ms` is that of the last one's
    /// transaction.
    pub fn next_frame(
        &mut self,
        commit_time_ms: i64,
        now: Instant,
    ) -> Result<Option<Bytes>, StreamError> {
        if let Some(sent_at_us) = self.sent_at_us.take() {
            self.pace.note(sent_at_us, commit_time_ms);
        }
        let frame = self.stream.next_frame()?;
        if let Some(frame) = &frame {
            self.sent_at_us = pgoutput::sent_at_us(frame);
        } else if let State::Reading = self.state {
            let is_drained = self.stream.is_drained();
            let pause =
                if is_drained { self.pace.pause(now - self.started) } else { Some(Duration::ZERO) };
            let retries = self.pace.retry_pauses();
            self.state = pause
                .map_or(State::Waiting { since: now }, |left| State::Pausing { left, retries });
        }
        Ok(frame)
    }

    /// Whether queued records should go out now. In a backlog, full batches matter more.
    pub fn wants_flush(&self) -> bool {
        !self.pace.is_behind() || matches!(self.state, State::Waiting { .. })
    }

    /// Whether nothing more can be read just now.
    pub fn is_idle(&self) -> bool {
        self.wants_flush()
            && (self.stream.is_drained() || matches!(self.state, State::Waiting { .. }))
    }

    /// Takes the next part of the pause before a read. `None` if `read` waits for the socket.
    pub fn take_pause(&mut self) -> Option<Duration> {
        let State::Pausing { left, .. } = &mut self.state else { return None };
        let part = MAX_BLOCK.min(*left);
        *left -= part;
        Some(part)
    }

    /// Call when there is no frame. It may return without having read anything. Cancel-safe.
    pub async fn read(&mut self, now: Instant) -> Result<(), Fault> {
        self.state = match self.state {
            State::Pausing { left, .. } if !left.is_zero() => return Ok(()),
            State::Pausing { .. } if self.stream.try_read()? => State::Reading,
            State::Pausing { retries: [left, retries @ ..], .. } => {
                State::Pausing { left: *left, retries }
            }
            State::Pausing { .. } => State::Waiting { since: now },
            State::Waiting { .. } | State::Reading => {
                self.stream.fill().await.map(|()| State::Reading)?
            }
        };
        Ok(())
    }

    pub fn is_silent_for(&self, timeout: Duration, now: Instant) -> bool {
        matches!(self.state, State::Waiting { since } if now - since > timeout)
    }

    /// Starts timing the silence anew, and returns whether bytes have arrived after all.
    pub fn end_silence(&mut self) -> Result<bool, Fault> {
        self.state = State::Reading;
        self.stream.try_read()
    }
}
