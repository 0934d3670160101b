//! What a release offered or stored keeps working in every later one.

mod names;
mod stored_state;
mod upgrades;
