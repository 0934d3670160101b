//! The real binary on real servers. All these tests are one program, so that they share servers.

#[path = "../harness/mod.rs"]
mod harness;

mod harness_checks;
