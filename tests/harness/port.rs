//! Loopback ports that stay reserved while their server is down.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// Below Linux's ephemeral range, so no outgoing connection takes a stopped server's port.
const RANGE: std::ops::Range<u16> = 12_000..32_000;

/// A reserved TCP port. The UDP port of the same number is bound as a lock against every other
/// harness on the machine. The kernel releases it when this program dies.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        (0..1000)
            .find_map(|_| {
                let address = (Ipv4Addr::LOCALHOST, fastrand::u16(RANGE));
                let lock = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok().map(|_| Self(lock))
            })
            .expect("no free port on loopback")
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// `127.0.0.1:port`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{self}")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.number().fmt(formatter)
    }
}
