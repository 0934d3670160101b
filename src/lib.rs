//! The library behind the `postrider` binary. It serves that binary, its tests and its
//! benchmarks, and is not a public API.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod encode;
#[doc(hidden)]
pub mod kafka;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod postgres;
#[doc(hidden)]
pub mod scaffold;
