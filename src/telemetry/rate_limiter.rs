//! Limits the rate of log lines from one source.

use std::time::{Duration, Instant};

const BURST: u32 = 40;
/// After a burst, one line is allowed this often.
const REFILL: Duration = Duration::from_secs(30);

pub struct RateLimiter {
    /// When the full burst will be available again.
    full_at: Instant,
}

impl RateLimiter {
    pub fn new(now: Instant) -> Self {
        RateLimiter { full_at: now }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.max(now) + REFILL;
        let is_allowed = full_at <= now + REFILL * BURST;
        if is_allowed {
            self.full_at = full_at;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_two_lines_a_minute() {
        let start = Instant::now();
        let mut rate_limiter = RateLimiter::new(start);
        assert_eq!((0..1000).filter(|_| rate_limiter.take(start)).count(), BURST as usize);
        let seconds = (1..=3600).map(|second| start + Duration::from_secs(second));
        assert_eq!(seconds.filter(|now| rate_limiter.take(*now)).count(), 120);
    }
}
