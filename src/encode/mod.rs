//! An event becomes a record: schemas, the registry and the payload formats.

pub mod avro;
mod built_in;
pub mod connect;
pub mod contracts;
mod decoder;
mod encoder;
mod generated;
mod large;
mod registry;
mod resolver;
mod schema;
mod table;
pub mod template;
mod watch;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use decoder::{Decoded, Decoder, Shown};
pub use encoder::Encoder;
pub use large::{REFERENCE_HEADER, Reference};
pub(crate) use registry::Registry;
pub use schema::text_of;
pub use table::TableFormat;

/// What these locks guard is a cache, and stays usable whoever panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
