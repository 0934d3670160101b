//! The real registry, behind proxies that require TLS, a client certificate and a login.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Variables, assert_has_no_letter, assert_waits, run, spawn, variables};
use crate::harness::{HttpProxy, Identity, Scenario, TlsProxy, order};

const SECRET: &str = "MARKED-registry-secret";

struct Secured {
    scenario: Scenario,
    gate: HttpProxy,
    url: String,
    _tls_proxy: TlsProxy,
}

impl Secured {
    fn new() -> Secured {
        let (scenario, ca, other) = (Scenario::new(), Identity::ca("ca"), Identity::ca("other"));
        let gate = HttpProxy::to(&scenario.registry.url());
        let tls_proxy = TlsProxy::to(&gate.address(), &ca.issue("127.0.0.1"), Some(&ca));
        let url =
            gate.url().replace("http:", "https:").replace(&gate.address(), &tls_proxy.address());
        let (relay, stranger) = (ca.issue("relay"), other.issue("relay"));
        for (name, content) in [
            ("ca.pem", ca.pem()),
            ("other.pem", other.pem()),
            ("relay.pem", relay.pem()),
            ("relay.key", relay.encrypted_key_pem(SECRET)),
            ("whole.pem", [relay.pem(), relay.key_pem()].concat()),
            ("stranger.pem", [stranger.pem(), stranger.key_pem()].concat()),
        ] {
            scenario.folder.write(name, content);
        }
        scenario.set("registry.url", url.as_str());
        Secured { scenario, gate, url, _tls_proxy: tls_proxy }
    }
}

/// Working registry settings, overridden by `changes`.
fn settings(changes: &[(&str, &str)]) -> Variables {
    let working = [("tls.ca", "ca.pem"), ("tls.certificate", "whole.pem")];
    variables("REGISTRY", &[&working, changes].concat())
}

#[test]
fn a_private_ca_a_client_certificate_and_either_login_reach_the_registry() {
    let Secured { scenario, gate, .. } = &Secured::new();
    let basic = settings(&[
        ("tls.certificate", "relay.pem"),
        ("tls.key", "relay.key"),
        ("tls.key_password", SECRET),
        ("username", "relay"),
        ("password", SECRET),
    ]);
    let login = BASE64_STANDARD.encode(format!("relay:{SECRET}"));
    gate.require_authorization(&format!("Basic {login}"));
    let relay = spawn(scenario, &basic);
    relay.wait_for_state("streaming");
    let id = scenario.insert(order("key"));
    assert_eq!(scenario.decode(&scenario.wait_for_records(1)[0])["order_id"], id);

    let mut bearer = settings(&[("token", SECRET), ("tls.ca", "")]);
    bearer.push(("SSL_CERT_FILE".into(), "ca.pem".into()));
    gate.require_authorization(&format!("Bearer {SECRET}"));
    let tail = ["tail", "--from-beginning", "--count", "1", "--json"];
    assert_eq!(run(scenario, &bearer, &tail).success().json()["value"]["order_id"], id);
}

#[test]
fn a_wrong_certificate_or_host_name_gets_no_request_through() {
    let Secured { scenario, gate, url, .. } = &Secured::new();
    let by_name = url.replace("127.0.0.1", "localhost");
    for (changes, status, reason) in [
        (&[("tls.ca", "other.pem")][..], 1, "certificate verify failed"),
        (&[("tls.ca", "")], 1, "certificate verify failed"),
        (&[("url", &by_name)], 1, "hostname mismatch"),
        (&[("tls.certificate", "")], 1, "set registry.tls.certificate"),
        (&[("tls.certificate", "stranger.pem")], 1, "set registry.tls.certificate"),
        (&[("tls.key", "relay.key"), ("tls.key_password", "MARKED")], 1, "use registry.tls.key"),
        (&[("tls.key", "stranger.pem")], 1, "belong together"),
        (&[("tls.ca", "postrider.toml")], 1, "use registry.tls.ca"),
        (&[("tls.key", "MARKED")], 2, "registry.tls.key"),
        (&[("url", &gate.url())], 2, "does not use TLS"),
    ] {
        let output = run(scenario, &settings(changes), &["schema", "check"]);
        assert!(output.status == status && output.stderr.contains(reason), "{reason}: {output:#?}");
    }
    assert_eq!(gate.requests(), [""; 0]);
}

#[test]
fn events_wait_for_a_renewed_ca_and_token_and_are_not_dead_lettered() {
    let Secured { scenario, gate, .. } = &Secured::new();
    let file = |name: &str| std::fs::read(scenario.folder.join(name)).unwrap();
    gate.require_authorization(&format!("Bearer {SECRET}"));
    scenario.folder.write("trusted.pem", file("other.pem"));
    scenario.folder.write("token", "MARKED-stale");
    let relay = spawn(scenario, &settings(&[("tls.ca", "trusted.pem"), ("token_file", "token")]));
    relay.wait_until("the slot", || scenario.slot_is_active());
    let id = scenario.insert(order("key"));
    assert_waits(&relay, "certificate verify failed", "registry.tls.ca");
    scenario.folder.write("trusted.pem", file("ca.pem"));
    assert_waits(&relay, "401", "login");
    scenario.folder.write("token", SECRET);
    assert_eq!(scenario.wait_for_records(1)[0].id(), id);
    assert_has_no_letter(scenario);
}
