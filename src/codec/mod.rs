//! Turns keys and values into bytes and back. Nothing here does I/O.

pub mod avro;
pub(crate) mod built_in;
pub(crate) mod connect;
mod encoder;
pub(crate) mod generated;
pub(crate) mod schema;
mod writer;
mod writer_cache;

pub use encoder::Encoder;
pub(crate) use encoder::{Buffers, options};
pub use writer::{EncodeError, Part, RuleCheck, RuleGuard, Schemas, Writer, WriterSpec};
pub(crate) use writer::{MAX_WRITERS, find_writer, no_registry};
