//! Commands whose output pipe is closed early, as by `head`.

use crate::harness::{Process, Scenario, order, shell};

/// Runs a command with stdout and stderr on a pipe that has no reader. Returns its exit status.
fn unread(scenario: &Scenario, arguments: &[&str]) -> i32 {
    let script = format!("exec 3> >(:); wait $!; exec postrider {} >&3 2>&3", arguments.join(" "));
    Process::run(&shell(&scenario.folder, &script)).status
}

#[test]
fn a_command_finishes_and_keeps_its_exit_status_when_its_reader_leaves() {
    let scenario = Scenario::new();
    assert_eq!(unread(&scenario, &["setup"]), 0);
    assert_eq!(scenario.run(&["setup", "--dry-run"]).success().stdout, "Nothing is missing.\n");

    let relay = scenario.start();
    scenario.insert(order("a"));
    scenario.wait_for_records(1);
    assert_eq!(unread(&scenario, &["resend", "--key", "a", "--json"]), 0);
    scenario.wait_for_records(2);
    assert_eq!(unread(&scenario, &["tail", "--from-beginning"]), 0);
    assert_eq!(unread(&scenario, &["status", "--watch"]), 0);
    relay.stop();

    scenario.write_schema("OrderCreated", "{");
    assert_eq!(unread(&scenario, &["schema", "check"]), 1);
}
