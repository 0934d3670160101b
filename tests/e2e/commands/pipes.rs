//! Commands whose output pipe is closed early, as by `head`.

use crate::harness::{Process, Scenario, order, shell};

/// Runs a command with stdout and stderr on a pipe that has no reader. Returns its exit status.
fn run_with_closed_pipe(scenario: &Scenario, arguments: &[&str]) -> i32 {
    // `wait` fails if Bash has already reaped the reader.
    let script =
        format!("exec 3> >(:); wait $! || :; exec postrider {} >&3 2>&3", arguments.join(" "));
    Process::run(&shell(&scenario.folder, &script)).status
}

#[test]
fn a_command_finishes_and_keeps_its_exit_status_when_its_output_pipe_closes() {
    let scenario = Scenario::new();
    assert_eq!(run_with_closed_pipe(&scenario, &["setup"]), 0);
    assert_eq!(scenario.run(&["setup", "--dry-run"]).success().stdout, "Nothing is missing.\n");

    let relay = scenario.start();
    scenario.insert(order("a"));
    scenario.wait_for_records(1);
    assert_eq!(run_with_closed_pipe(&scenario, &["resend", "--key", "a", "--json"]), 0);
    scenario.wait_for_records(2);
    assert_eq!(run_with_closed_pipe(&scenario, &["tail", "--from-beginning"]), 0);
    assert_eq!(run_with_closed_pipe(&scenario, &["status", "--watch"]), 0);
    relay.stop();

    scenario.write_schema("OrderCreated", "{");
    assert_eq!(run_with_closed_pipe(&scenario, &["schema", "check"]), 1);
}
