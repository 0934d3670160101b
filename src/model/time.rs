//! One reading of the clock.

use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub instant: Instant,
    /// The wall clock, in nanoseconds since 1970. It advances while a host is suspended.
    pub unix_ns: i64,
}

impl Time {
    pub fn unix_ms(self) -> i64 {
        self.unix_ns.div_euclid(1_000_000)
    }
}
