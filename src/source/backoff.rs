//! Exponential backoff between retries.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

pub struct Backoff {
    next: Duration,
    max_pause: Duration,
}

impl Backoff {
    pub fn up_to(max_pause: Duration) -> Self {
        Backoff { next: FIRST, max_pause }
    }

    /// Returns the next pause, which doubles each time. Jitter keeps relays from retrying together.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.max_pause);
        pause
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
