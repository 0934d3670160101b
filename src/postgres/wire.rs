//! Backend messages on the replication connection.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::model::{Fault, Side};

const READ_BYTES: usize = 256 * 1024;
/// Once this many bytes are buffered, they are processed before more are read.
pub const READ_BATCH_BYTES: usize = READ_BYTES / 2;
const HEADER_BYTES: usize = 5;
/// PostgreSQL cannot build a longer message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// Takes one whole message, its tag and its body, off the front of `buffer`.
pub fn take_message(buffer: &mut BytesMut) -> Result<Option<(u8, Bytes)>, Fault> {
    let Some(&[tag, length @ ..]) = buffer.first_chunk::<HEADER_BYTES>() else {
        return Ok(None);
    };
    let body_bytes = (u32::from_be_bytes(length) as usize)
        .checked_sub(4)
        .filter(|bytes| *bytes <= MAX_MESSAGE_BYTES)
        .ok_or_else(|| {
            Fault::wait(Side::Postgres, "PostgreSQL sent a message with an impossible length")
        })?;
    if let Some(missing @ 1..) = (HEADER_BYTES + body_bytes).checked_sub(buffer.len()) {
        buffer.reserve(missing);
        return Ok(None);
    }
    buffer.advance(HEADER_BYTES);
    let body = buffer.split_to(body_bytes).freeze();
    if body_bytes > 4 * READ_BYTES {
        // Start a new buffer, so that an unusually large row's memory is freed with the row.
        *buffer = BytesMut::from(&buffer[..]);
    }
    Ok(Some((tag, body)))
}

/// Reads more into `buffer` and returns the number of bytes read. Cancel-safe.
pub async fn fill(
    socket: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> Result<usize, Fault> {
    if buffer.capacity() - buffer.len() < READ_BYTES / 4 && buffer.len() < READ_BYTES {
        buffer.reserve(READ_BYTES);
    }
    match socket.read_buf(buffer).await {
        Ok(0) => Err(Fault::wait(Side::Postgres, "PostgreSQL closed the replication connection")),
        Ok(bytes) => Ok(bytes),
        Err(error) => Err(broken(&error)),
    }
}

pub fn broken(error: &std::io::Error) -> Fault {
    Fault::wait(Side::Postgres, format!("the replication connection to PostgreSQL broke: {error}"))
}

/// An ErrorResponse or a NoticeResponse.
#[derive(Debug, Default)]
pub struct ErrorReport {
    pub code: String,
    pub message: String,
    /// The server's function that raised it. Unlike the message, it is never translated.
    pub routine: String,
}

impl ErrorReport {
    pub fn parse(body: &[u8]) -> ErrorReport {
        let mut report = ErrorReport::default();
        for (kind, value) in body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
            let field = match kind {
                b'C' => &mut report.code,
                b'M' => &mut report.message,
                b'R' => &mut report.routine,
                _ => continue,
            };
            *field = String::from_utf8_lossy(value).into_owned();
        }
        report
    }

    pub fn describe(&self) -> String {
        format!("{} (SQLSTATE {})", self.message, self.code)
    }
}

/// Returns the columns of a DataRow as text. NULL becomes an empty string.
pub fn text_columns(mut body: Bytes) -> Option<Vec<String>> {
    (0..body.try_get_u16().ok()?)
        .map(|_| {
            let length = usize::try_from(body.try_get_i32().ok()?).unwrap_or(0);
            let value = (length <= body.len()).then(|| body.split_to(length))?;
            Some(String::from_utf8_lossy(&value).into_owned())
        })
        .collect()
}
