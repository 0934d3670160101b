//! PgBouncer between the relay and PostgreSQL.

use super::{assert_waits, run, spawn};
use crate::harness::{Pooler, Scenario};

/// A setting that is often added to let a driver connect. PgBouncer then accepts the relay's login.
const LENIENT: &str = "ignore_startup_parameters = options,replication,extra_float_digits";

#[test]
fn a_pooler_is_named_as_the_cause_in_either_mode() {
    let scenario = Scenario::new();
    for mode in ["session", "transaction"] {
        for leniency in ["", LENIENT] {
            let settings = format!("pool_mode = {mode}\n{leniency}");
            let pooler = Pooler::in_front_of(&scenario.postgres, &settings);
            let pooled = scenario.db.at(&[pooler.address()]);
            assert_eq!(pooled.number("SELECT count(*) FROM outbox"), 0);

            scenario.set("postgres.url", pooled.url());
            let (cause, fix) = ("a connection pooler is in the way", "PostgreSQL itself");
            assert_waits(&spawn(&scenario, &Vec::new()), cause, fix);
            let output = run(&scenario, &Vec::new(), &["dlq", "list"]);
            assert!(output.status == 1 && output.stderr.contains(cause), "{output:#?}");
        }
    }
}
