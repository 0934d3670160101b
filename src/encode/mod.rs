//! An event becomes a record: schemas, the registry and the payload formats.

pub mod avro;
mod built_in;
mod encoder;
mod large;
mod registry;
mod resolver;
pub mod schema;
mod watch;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use encoder::Encoder;
pub use registry::{Registered, Registry};

/// What these locks guard is a cache, and stays usable whoever panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
