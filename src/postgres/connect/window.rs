//! Limits the TCP receive window of the replication stream from a nearby server.
//!
//! By default the window grows until it never closes, and each stream message is sent in its own
//! packet. A small window closes while the relay pauses, so messages are sent in large segments, at
//! about half the cost to the walsender.
//!
//! The limit holds only during a read, which is when Linux would widen the window. Between reads
//! the buffer must be free to grow: small packets can fill it before the window closes, the next
//! one would be dropped, and after a long wait the server would take as long again to resend it.

use socket2::{SockRef, Socket};
use tokio::net::TcpStream;

/// The receive buffer size, which Linux doubles. It must not be less than the window that a new
/// socket has already advertised.
const BUFFER_BYTES: usize = 128 * 1024;
/// Up to this round-trip time, the limited window still carries over 200 MB a second.
const NEAR_MICROS: u32 = 600;

pub struct Window(Socket);

/// Keeps the window narrow until it is dropped.
pub struct Narrowed<'a>(&'a Socket);

impl Window {
    /// `None` if the server is far, or the kernel cannot lift the limit, as before Linux 5.15.
    pub fn if_near(socket: &TcpStream) -> Option<Window> {
        let socket = SockRef::from(socket);
        let is_near =
            system::round_trip_micros(&socket).is_some_and(|it| (1..=NEAR_MICROS).contains(&it));
        let is_small = socket.recv_buffer_size().is_ok_and(|size| size <= 2 * BUFFER_BYTES);
        (is_near && is_small && system::unlock_buffers(&socket))
            .then(|| socket.try_clone().ok().map(Window))?
    }

    pub fn narrow(&self) -> Narrowed<'_> {
        // A failure only costs speed.
        let _ = self.0.set_recv_buffer_size(BUFFER_BYTES);
        Narrowed(&self.0)
    }
}

impl Drop for Narrowed<'_> {
    fn drop(&mut self) {
        system::unlock_buffers(self.0);
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod system {
    use std::os::fd::AsRawFd;

    use socket2::Socket;

    /// Returns the kernel's round-trip time for the handshake, which machine load does not distort.
    pub fn round_trip_micros(socket: &Socket) -> Option<u32> {
        // SAFETY: the structure holds only integers, and the kernel writes at most `length` bytes.
        unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let mut length = size_of_val(&info) as libc::socklen_t;
            let (level, name) = (libc::IPPROTO_TCP, libc::TCP_INFO);
            let place = (&raw mut info).cast();
            let status = libc::getsockopt(socket.as_raw_fd(), level, name, place, &raw mut length);
            (status == 0).then_some(info.tcpi_rtt)
        }
    }

    /// Lets the kernel size the buffers again, and returns whether it can.
    pub fn unlock_buffers(socket: &Socket) -> bool {
        let locks: libc::c_int = 0;
        let (place, length) = ((&raw const locks).cast(), size_of_val(&locks) as libc::socklen_t);
        // SAFETY: the kernel reads `length` bytes of an integer that outlives the call.
        unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BUF_LOCK, place, length)
                == 0
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn round_trip_micros(_: &socket2::Socket) -> Option<u32> {
        None
    }

    pub fn unlock_buffers(_: &socket2::Socket) -> bool {
        false
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kernel_reports_a_new_connections_round_trip_time() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        assert!(system::round_trip_micros(&SockRef::from(&socket)) > Some(0));
    }
}
