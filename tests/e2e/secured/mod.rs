//! TLS, logins and least privilege. Every secret in these tests starts with [`MARK`].

mod broker;
mod issuer;
mod kafka;
mod least_rights;
mod pooler;
mod registry;
mod rights;
mod secrets;
mod withheld_rights;

use std::process::Command;

use crate::harness::{Output, Relay, Scenario};

const MARK: &str = "MARKED";

/// Settings as environment variables.
type Variables = Vec<(String, String)>;

fn variables(section: &str, settings: &[(&str, &str)]) -> Variables {
    let name =
        |key: &str| format!("POSTRIDER_{section}__{}", key.replace('.', "__").to_uppercase());
    settings.iter().map(|(key, value)| (name(key), value.to_string())).collect()
}

/// A command that logs at the debug level.
fn command(scenario: &Scenario, variables: &Variables, arguments: &[&str]) -> Command {
    let mut command = scenario.command(arguments);
    command.args(["--log-level", "debug"]).envs(variables.iter().cloned());
    command
}

fn spawn(scenario: &Scenario, variables: &Variables) -> Relay {
    Relay::spawn(&mut command(scenario, variables, &["run"]))
}

#[track_caller]
fn run(scenario: &Scenario, variables: &Variables, arguments: &[&str]) -> Output {
    let output = Relay::run(&command(scenario, variables, arguments), "");
    assert_no_secret(&output.stdout);
    assert_no_secret(&output.stderr);
    output
}

/// Looks for `MARK`, and for the start of a JWT, of a private key, and of a basic login as `relay`.
#[track_caller]
fn assert_no_secret(text: &str) {
    for sign in [MARK, "eyJ", "PRIVATE KEY", "cmVsYXk6"] {
        assert_eq!(text.lines().find(|line| line.contains(sign)), None);
    }
}

#[track_caller]
fn assert_shows_no_secret(relay: &Relay) {
    for path in ["/", "/ready", "/metrics", "/page/overview"] {
        assert_no_secret(&crate::harness::wait_for(path, || relay.get(path)).text());
    }
    assert_no_secret(&relay.log());
}

/// Waits for a `waiting` log line with `reason` and `fix`. librdkafka's own lines do not count,
/// since they show only at the debug level.
#[track_caller]
fn assert_waits(relay: &Relay, reason: &str, fix: &str) {
    relay.wait_until(&format!("waiting because of {reason:?}, with the fix {fix:?}"), || {
        let says_it = |line: &str| ["waiting", reason, fix].iter().all(|it| line.contains(it));
        relay.log().lines().any(|line| !line.contains(" DEBUG ") && says_it(line))
    });
    assert_shows_no_secret(relay);
}

#[track_caller]
fn assert_has_no_letter(scenario: &Scenario) {
    assert_eq!(scenario.db.number("SELECT count(*) FROM postrider.dead_letters"), 0);
}
