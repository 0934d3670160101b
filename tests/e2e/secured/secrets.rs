//! No secret is printed, whichever command runs and however its servers answer.

use serde_json::json;

use super::broker::{BROKER, PASSWORD};
use super::{assert_no_secret, assert_shows_no_secret, assert_waits, run, spawn, variables};
use crate::harness::{Acceptor, HttpRequest, Login, order, wait_for};
use crate::letters::letter_fixtures::wait_for_letters;

/// A server that fails each request, and quotes its headers.
fn echo_server() -> Acceptor {
    Acceptor::start(|client| {
        let Ok(request) = HttpRequest::read(&client) else { return };
        let answer = json!({"error_code": 500, "message": format!("bad: {:?}", request.head)});
        let _ = HttpRequest::answer(&client, 500, &answer.to_string());
    })
}

#[test]
fn no_command_page_or_log_shows_a_secret() {
    let (scenario, echo_server) = (BROKER.scenario(), echo_server());
    let echo_url = format!("http://{}", echo_server.port.address());
    let role = scenario.postgres.create_role(Login::Md5, "MARKED-postgres", "SUPERUSER");
    let url = scenario.db.as_user(&role, "MARKED-postgres").url();
    let registry = scenario.registry.url().replace("//", "//relay:MARKED-registry@");
    scenario
        .set("postgres.url", format!("{url}?sslpassword=MARKED-key"))
        .set("registry.url", registry)
        .set("otlp", json!({"url": echo_url, "headers": {"authorization": "MARKED-otlp"}}))
        .set("large_payloads.url", "s3://bucket")
        .set("large_payloads.endpoint", echo_url.as_str())
        .set("large_payloads.access_key_id", "id")
        .set("large_payloads.secret_access_key", "MARKED-storage");
    let login = BROKER.password("PLAIN", PASSWORD).with("debug", "conf,security,broker").0;
    let relay = spawn(&scenario, &login);
    relay.wait_for_state("streaming");
    let ids = scenario.insert_all(&[order("good"), order("bad").invalid()]);
    wait_for_letters(&scenario, 1);
    for path in ["groups".into(), "letters".into(), format!("trace?id={}", ids[0])] {
        assert_no_secret(&wait_for(&path, || relay.get(&format!("/page/{path}"))).text());
    }
    let commands = [
        &["doctor", "--json"][..],
        &["status", "--json"],
        &["trace", &ids[0], "--json"],
        &["audit", "--json"],
        &["resend", &ids[0], "--yes", "--json"],
        &["dlq", "show", &ids[1], "--json"],
        &["schema", "check", "--json"],
        &["setup", "--print"],
        &["init", "new", "--dry-run", "--database", &url],
    ];
    for arguments in commands {
        run(&scenario, &login, arguments).success();
    }
    scenario.insert(order("large").with_field("customer_id", "x".repeat(600_000)));
    assert_waits(&relay, "bucket", "");
    assert_shows_no_secret(&relay);
    drop(relay);

    let wrong = variables("POSTGRES", &[("password", "MARKED-wrong")]);
    for registry_login in
        [&[("username", "relay"), ("password", "MARKED")][..], &[("token", "MARKED")]]
    {
        let registry = variables("REGISTRY", &[&[("url", &*echo_url)], registry_login].concat());
        let output = run(&scenario, &[&login[..], &wrong, &registry].concat(), commands[0]);
        assert!(
            output.stdout.contains("28P01") && output.stdout.contains("<secret>"),
            "{output:#?}"
        );
    }
}
