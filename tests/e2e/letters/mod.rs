//! Bad events and dead letters.
