//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For state that stays usable whoever panicked, such as a cache or a count.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
