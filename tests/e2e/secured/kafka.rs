//! Logging in to Kafka, and refused logins.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::broker::{BROKER, Login, PASSWORD};
use super::issuer::{Endpoint, token};
use super::{assert_has_no_letter, assert_shows_no_secret, assert_waits, run, spawn};
use crate::harness::{
    Acceptor, CutTrigger, HttpRequest, Proxy, Scenario, WAIT_TIMEOUT, order, wait_until,
};

/// The compression codecs, in the order of their ids in a record batch.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

fn scenario() -> Scenario {
    let scenario = BROKER.scenario();
    scenario.set("kafka.topics", json!({"create": true, "partitions": 1}));
    scenario
}

/// Asserts that an event reaches a new topic, which needs both the admin client and the producer.
#[track_caller]
fn assert_relays_to(scenario: &Scenario, aggregate_type: &str) -> String {
    let event = order(&"compressible ".repeat(15)).with_aggregate_type(aggregate_type);
    let (id, topic) = (scenario.insert(event), scenario.topic_of(aggregate_type));
    wait_until("the topic", || scenario.kafka.partitions(&topic) > 0);
    assert_eq!(scenario.kafka.wait_for_records(&topic, 1)[0].id(), id);
    id
}

#[test]
fn each_login_and_each_codec_serves_the_relay_and_its_commands() {
    let (scenario, endpoint) = (scenario(), Endpoint::start(&BROKER.ca, 3600));
    scenario.set("delivery", "exactly-once");
    let mut system_store = BROKER.tls().with("ssl.ca.location", "");
    system_store.0.push(("SSL_CERT_FILE".into(), BROKER.file("ca.pem")));
    let logins = [
        system_store,
        BROKER.mutual_tls("relay"),
        BROKER.password("PLAIN", PASSWORD),
        BROKER.password("SCRAM-SHA-256", PASSWORD),
        BROKER.password("SCRAM-SHA-512", PASSWORD),
        BROKER.token_file("each", &token("relay", "kafka", 3600)),
        BROKER.client_credentials(&endpoint),
    ];
    for (number, login) in logins.into_iter().enumerate() {
        let (codec, name) = (number % CODECS.len(), format!("login{number}"));
        let Login(login) =
            login.with("compression.type", CODECS[codec]).with("debug", "security,conf");
        let relay = spawn(&scenario, &login);
        relay.wait_for_state("streaming");
        let (id, topic) = (assert_relays_to(&scenario, &name), scenario.topic_of(&name));
        assert_eq!(scenario.kafka.first_batch_codec(&topic), codec, "{}", CODECS[codec]);
        assert_shows_no_secret(&relay);
        relay.stop();

        let tail = ["tail", &topic, "--from-beginning", "--count", "1", "--json"];
        assert_eq!(run(&scenario, &login, &tail).success().json()["id"], id);
        let audit = run(&scenario, &login, &["audit", "--topic", &topic, "--json"]).success();
        assert_eq!(audit.json()["counts"]["published"], 1);
    }
    // Each of the three processes fetches one token, however many Kafka clients it has.
    assert_eq!(endpoint.state.issued.load(SeqCst), 3);
}

#[test]
fn a_refused_login_or_certificate_makes_the_relay_wait_and_say_why() {
    let (scenario, endpoint) = (scenario(), Endpoint::start(&BROKER.ca, 3600));
    let (broker, wrong) = (&*BROKER, "MARKED-wrong");
    let by_name = broker.kafka.listener("TLS").replace("127.0.0.1", "localhost");
    let credentials = || broker.client_credentials(&endpoint);
    let (untrusted, denied) = ("certificate verify failed", "SASL authentication error");
    let cases = [
        (broker.tls().with_file("ssl.ca.location", "other.pem"), untrusted, "ssl.ca.location"),
        (broker.tls().with("ssl.ca.location", ""), untrusted, "ssl.ca.location"),
        (broker.tls().at_address(&by_name), untrusted, "host names"),
        (broker.tls().at("MUTUAL"), "last error", "ssl.certificate.location"),
        (broker.mutual_tls("stranger"), "last error", "ssl.certificate.location"),
        (Login::default().at("TLS"), "last error", "their listener"),
        (broker.tls().at("SASL"), "last error", "their listener"),
        (broker.tls().at_address(&broker.kafka.brokers()), "last error", "their listener"),
        (broker.password("PLAIN", wrong), denied, "the login"),
        (broker.password("SCRAM-SHA-512", wrong), denied, "the login"),
        (broker.token_file("foreign", &token("relay", "other", 3600)), denied, "the login"),
        (
            credentials().with("sasl.oauthbearer.client.secret", wrong),
            "invalid_client",
            "client.id",
        ),
        (credentials().with_file("https.ca.location", "other.pem"), untrusted, "https.ca.location"),
    ];
    // Slow the reconnects down, since each costs the broker a handshake.
    scenario.set("kafka.properties", json!({"reconnect.backoff.ms": 1000}));
    let relays = cases.each_ref().map(|(login, ..)| spawn(&scenario, &login.0));
    for (relay, (_, reason, fix)) in relays.into_iter().zip(&cases) {
        assert_waits(&relay, reason, fix);
    }
    for arguments in [&["doctor", "--json"][..], &["tail"]] {
        let output = run(&scenario, &broker.password("PLAIN", wrong).0, arguments);
        let lines = output.stderr.lines().filter(|line| !line.contains(" DEBUG "));
        let said = lines.collect::<String>() + &output.stdout;
        assert!(output.status == 1 && said.contains(denied), "{output:#?}");
    }
    assert_eq!(scenario.slot_position(), None);
}

#[test]
fn tokens_are_renewed_before_they_expire_and_an_issuer_outage_is_waited_out() {
    let (scenario, endpoint) = (scenario(), Endpoint::start(&BROKER.ca, 8));
    let relay = spawn(&scenario, &BROKER.client_credentials(&endpoint).0);
    relay.wait_for_state("streaming");
    let session = || scenario.db.slot_value(&scenario.slot(), "active_pid");
    let (first_session, first_tokens) = (session(), endpoint.state.issued.load(SeqCst));
    // By then the broker has closed each connection that did not reauthenticate.
    wait_until("three more tokens", || endpoint.state.issued.load(SeqCst) >= first_tokens + 3);
    assert_relays_to(&scenario, "renewed");
    assert_eq!(session(), first_session);

    endpoint.state.is_down.store(true, SeqCst);
    relay.wait_for_log("cannot renew the token");
    wait_until("the last token to expire", || {
        scenario.insert(order("key"));
        relay.is_in("waiting")
    });
    assert_waits(&relay, "answers 503", "client.id");
    endpoint.state.is_down.store(false, SeqCst);
    assert_relays_to(&scenario, "resumed");
    scenario.wait_for_records(scenario.db.number("SELECT count(*) - 2 FROM outbox") as usize);
    assert_has_no_letter(&scenario);
}

#[test]
fn a_refused_token_is_replaced_long_before_it_expires() {
    let (scenario, endpoint) = (scenario(), Endpoint::start(&BROKER.ca, 3600));
    endpoint.state.names_another_audience.store(true, SeqCst);
    let relay = spawn(&scenario, &BROKER.client_credentials(&endpoint).0);
    wait_until("a token", || endpoint.state.issued.load(SeqCst) > 0);
    endpoint.state.names_another_audience.store(false, SeqCst);
    relay.wait_for_state("streaming");
}

#[test]
fn extensions_reach_the_broker_with_the_token() {
    static SEEN: AtomicBool = AtomicBool::new(false);
    let (scenario, endpoint) = (scenario(), Endpoint::start(&BROKER.ca, 3600));
    let link = Proxy::to(&BROKER.kafka.listener("CLEAR"));
    let is_match = |request: &[u8]| {
        let extensions = "\u{1}logicalCluster=lkc-1\u{1}identityPoolId=pool-1\u{1}";
        SEEN.fetch_or(String::from_utf8_lossy(request).contains(extensions), SeqCst)
    };
    link.cut_at(CutTrigger { is_match, delivers: false });
    let login = BROKER.client_credentials(&endpoint).with("security.protocol", "SASL_PLAINTEXT");
    let relay = spawn(&scenario, &login.at_address(&link.address()).0);
    relay.wait_until("the extensions", || SEEN.load(SeqCst));
}

#[test]
fn a_corrected_token_file_or_password_file_is_read_again() {
    let by_token = scenario();
    let first = spawn(&by_token, &BROKER.token_file("fixed", &token("relay", "kafka", -5)).0);
    let by_password = scenario();
    by_password.folder.write("password", "MARKED-wrong\n");
    let login = BROKER.password("SCRAM-SHA-256", "").with("sasl.password_file", "password");
    let second = spawn(&by_password, &login.0);
    assert_waits(&first, "has expired", "renews it");
    assert_waits(&second, "SASL authentication error", "the login");

    BROKER.token_file("fixed", &token("relay", "kafka", 3600));
    by_password.folder.write("password", PASSWORD);
    for (relay, scenario) in [(first, by_token), (second, by_password)] {
        relay.wait_for_state("streaming");
        assert_relays_to(&scenario, "fixed");
    }
}

#[test]
fn settings_that_cannot_log_in_are_refused_by_name() {
    let scenario = BROKER.scenario();
    let (url, pem) = ("sasl.oauthbearer.token.endpoint.url", "-----BEGIN PRIVATE KEY-----MARKED");
    let oauth = |more: Value| {
        let mut properties =
            json!({"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"});
        properties.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        properties
    };
    for (properties, named) in [
        (json!({"security.protocol": "SASL_SSL"}), "set sasl.mechanism to PLAIN"),
        (json!({"ssl.key.location": pem}), "ssl.key.pem"),
        (json!({"sasl.oauthbearer.scope": "kafka"}), "no use without OAUTHBEARER"),
        (oauth(json!({})), "names no token"),
        (oauth(json!({url: "https://127.0.0.1/token"})), "client.id is not set"),
        (oauth(json!({url: "https://relay:MARKED@127.0.0.1/token"})), "holds a login"),
        (oauth(json!({"sasl.oauthbearer.token_file": "MARKED"})), "token_file"),
        (oauth(json!({"sasl.oauthbearer.extensions": "a_b=MARKED"})), "only letters"),
        (oauth(json!({"sasl.oauthbearer.grant.type": "password"})), "client_credentials"),
    ] {
        let output = run(scenario.set("kafka.properties", properties), &Vec::new(), &["run"]);
        assert!(output.status == 2 && output.stderr.contains(named), "{named}: {output:#?}");
    }
}

#[test]
fn the_token_request_can_have_an_audience_and_an_encoded_login() {
    let (scenario, (heard, requests)) = (scenario(), std::sync::mpsc::channel());
    let provider = Acceptor::start(move |client| {
        let _ = HttpRequest::read(&client).map(|request| heard.send(request));
        let _ = HttpRequest::answer(&client, 401, r#"{"error": "MARKED+a or MARKED%2Ba"}"#);
    });
    let url = format!("http://{}", provider.port.address());
    let login = (BROKER.client_credentials(&Endpoint::start(&BROKER.ca, 60)))
        .with("sasl.oauthbearer.token.endpoint.url", &url)
        .with("sasl.oauthbearer.client.secret", "MARKED+a")
        .with("sasl.oauthbearer.audience", "a&b")
        .with("sasl.oauthbearer.header.urlencode", "true");
    let relay = spawn(&scenario, &login.0);
    let request = requests.recv_timeout(WAIT_TIMEOUT).unwrap();
    // The login is relay:MARKED%2Ba.
    assert_eq!(request.header("authorization"), Some("Basic cmVsYXk6TUFSS0VEJTJCYQ=="));
    assert!(request.body.ends_with(b"&audience=a%26b"));
    assert_waits(&relay, "<secret> or <secret>", "client.id");
}
