//! From Debezium to the relay, and back.

mod rig;
