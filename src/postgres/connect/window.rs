//! Limits the TCP receive window on connections to a nearby server.
//!
//! By default the window grows until it never closes, and each stream message is sent in its own
//! packet. A small window closes while the relay pauses, so messages are sent in large segments, at
//! about half the cost to the walsender.

use std::io;
use std::os::fd::AsRawFd;

use socket2::SockRef;
use tokio::net::TcpStream;

/// The receive buffer size, which Linux doubles. It must not be less than the window that a new
/// socket has already advertised.
const BUFFER_BYTES: usize = 128 * 1024;
/// Up to this round-trip time, the limited window still carries over 200 MB a second.
const NEAR_MICROS: u32 = 600;

pub fn narrow_if_near(socket: &TcpStream) -> io::Result<()> {
    let is_near = round_trip_micros(socket).is_some_and(|time| (1..=NEAR_MICROS).contains(&time));
    let socket = SockRef::from(socket);
    if is_near && socket.recv_buffer_size()? <= 2 * BUFFER_BYTES {
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
    }
    Ok(())
}

/// Returns the kernel's round-trip time for the handshake, which machine load does not distort.
#[allow(unsafe_code)]
fn round_trip_micros(socket: &TcpStream) -> Option<u32> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kernel_reports_a_new_connections_round_trip_time() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        assert!(round_trip_micros(&socket) > Some(0));
    }
}
