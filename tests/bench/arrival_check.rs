//! The check that every event arrived.

use crate::destination::Arrival;
use crate::fixture::{DataSpec, Source};
use crate::harness::Delivery;
use crate::plan::{Contender, Program};

pub struct ArrivalCheck {
    contender: Contender,
    spec: DataSpec,
    seen: Vec<bool>,
    pub missing: u32,
}

impl ArrivalCheck {
    /// Expects the good events among `0..events`.
    pub fn new(contender: Contender, spec: DataSpec, events: u32) -> Self {
        let missing = (0..events).filter(|&number| !spec.is_bad(number)).count() as u32;
        Self { contender, spec, seen: vec![false; events as usize], missing }
    }

    /// Records an arrival, and returns whether the event is new. Panics on an unexpected event, or
    /// on a duplicate in exactly-once mode.
    pub fn record(&mut self, arrival: &Arrival) -> bool {
        let (number, program) = (arrival.number, self.contender.program());
        let is_expected = (number as usize) < self.seen.len() && !self.spec.is_bad(number);
        assert!(is_expected, "event {number} arrived, and should not have");
        let is_avro =
            matches!(program, Program::Postrider(_)) && self.spec.source == Source::Outbox;
        assert_eq!(arrival.is_avro, is_avro, "whether event {number} is Avro");
        let is_new = !std::mem::replace(&mut self.seen[number as usize], true);
        let may_repeat = !matches!(program, Program::Postrider(Delivery::ExactlyOnce));
        assert!(is_new || may_repeat, "event {number} arrived twice");
        self.missing -= u32::from(is_new);
        is_new
    }
}
