//! The library behind the `postrider` binary. It serves that binary, its tests and its
//! benchmarks, and is not a public API.

mod capture;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
mod dead_letters;
#[doc(hidden)]
pub mod encode;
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
pub mod postgres;
mod relay;
mod scaffold;
mod telemetry;
