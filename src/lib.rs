//! The library behind the `postrider` binary. It serves that binary, its tests and its
//! benchmarks, and is not a public API.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod config;
mod dead_letters;
mod http;
mod https;
mod inspect;
mod kafka;
#[cfg(test)]
mod layers;
mod maintain;
#[doc(hidden)]
pub mod model;
mod monitor;
mod outbox;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod postgres;
mod registry;
mod relay;
mod scaffold;
mod storage;
mod telemetry;
