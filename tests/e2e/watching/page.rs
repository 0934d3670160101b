//! The status page, in Chromium.

use std::time::Duration;

use serde_json::json;

use super::browser::Browser;
use super::{await_metric, status_of};
use crate::commands::support::commit_offset;
use crate::harness::{Event, Proxy, Scenario, http, order, wait_until};
use crate::relaying::assert_has;

const MARKUP: &str = "<img src=x onerror=document.title=1337>";

#[test]
fn page_shows_the_relay_traces_events_and_keeps_users_text_as_text() {
    let scenario = Scenario::new();
    let topic = scenario.topic();
    scenario.db.execute("ALTER TABLE outbox ALTER id TYPE text");
    commit_offset(&scenario, &format!("{MARKUP}{}", scenario.name), 0, 0);
    let relay = scenario.start();
    let mut browser = Browser::open(&relay.url("/"));
    browser.wait_for_text("#state", "Streaming");
    assert_eq!(browser.text("#relay"), scenario.name);

    let private = |event: Event| Event { headers: Some(json!({"h": "private"})), ..event };
    let good = Event { correlation_id: Some("a&b=c +%".into()), ..private(order("private-key")) };
    let bad = Event {
        id: format!("{MARKUP}\u{202E}"),
        ..private(order("private-too").with_field(MARKUP, 1))
    };
    let ids = scenario.insert_all(&[good, bad, order("c"), order("d")]);
    let record = scenario.wait_for_records(3).into_iter().find(|it| it.id() == ids[0]).unwrap();

    wait_until("the topic's count", || browser.text("#topics td:nth-child(3)") == "3");
    assert_eq!(browser.text("#topics td"), topic);
    browser.wait_for_text("#open .value", "1");
    browser.wait_for_text("#wal", "B");
    let has_risen = "const rises = id => document.querySelector(`#${id} .area`).getBBox().y < 1;
        ['rate', 'latency'].every(id => document.querySelector(`#${id} .area`).getAttribute('d') && rises(id))";
    wait_until("the charts", || browser.evaluate(&format!("{{ {has_risen} }}")) == true);
    browser.wait_for_text("#letters", &format!("1 letter on {topic}"));
    browser.focus("#letters button");
    browser.press("Enter", 13);
    browser.wait_for_text("#letters td", &format!("{MARKUP}\\u{{202e}}"));
    browser.wait_for_text("#groups", &format!("{MARKUP}{} {topic} empty 3", scenario.name));

    let mut seen = String::new();
    let mut trace = |browser: &mut Browser, id: &str, wanted: &str| {
        browser.submit("#id", id);
        seen += &browser.wait_for_text("#traced", wanted);
    };
    let place = format!("partition {}, at offset {}", record.partition, record.offset);
    trace(&mut browser, &format!(" {} ", ids[0]), &place);
    assert!(browser.text("#traced").contains(&format!("Consumer groups still before it {MARKUP}")));
    assert!(browser.text("#traced").contains("As of "));
    browser.focus("#trace button");
    browser.press("Enter", 13);
    browser.wait_for_text("#traced", &place);
    assert_eq!(browser.evaluate("document.activeElement.textContent"), "Trace");
    browser.focus("#rate");
    browser.press("ArrowLeft", 37);
    browser.wait_for_text("#rate .axis", "2 s ago");
    trace(&mut browser, &ids[1], "dead-letter");
    trace(&mut browser, "'); DROP TABLE outbox; --", "unknown");
    browser.evaluate("document.querySelector('select').value = 'correlation'");
    trace(&mut browser, "a&b=c +%", &ids[0]);

    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    assert_eq!(browser.page_errors(), Vec::<&serde_json::Value>::new());
    let own = format!("GET {}", relay.url("/"));
    assert!(browser.requests().iter().all(|request| request.starts_with(&own)));
    for path in ["overview", "letters", "groups", &format!("trace?id={}", ids[0])] {
        let url = relay.url(&format!("/page/{path}"));
        seen += &http::send("GET", &url, "", Duration::from_secs(40)).unwrap().text();
    }
    assert!(!seen.contains("private"), "{seen}");

    let background = "getComputedStyle(document.body).backgroundColor";
    let [light, dark] = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        browser.evaluate(background)
    });
    assert_ne!(light, dark);
    browser.assert_fits("streaming");

    // Even a mistake in the page's own script could not turn text into markup.
    let attempt = "try { document.body.innerHTML = '<b>'; 'allowed' } catch { 'refused' }";
    assert_eq!(browser.evaluate(attempt), "refused");
    relay.stop();
    let banner = browser.wait_for_text("#banner", "No answer since ");
    assert_has(&banner, &["keep all new WAL", "`postrider status`", "`postrider run`"]);
    assert_has(&browser.text("main"), &["1 letter on", "empty"]);
    browser.assert_fits("stopped");
}

#[test]
fn requests_change_nothing_and_cost_the_servers_a_bounded_amount() {
    let scenario = Scenario::new();
    let link = Proxy::to(&scenario.postgres.address());
    let relay = scenario.set("postgres.url", scenario.db.at(&[link.address()]).url()).start();
    let id = scenario.insert(order("a"));
    scenario.insert(order("b").invalid());
    await_metric(&relay, "postrider_dead_letters_open", |open| open == 1.0);
    let send = |method, path: &str| {
        http::send(method, &relay.url(path), "", Duration::from_secs(40)).unwrap().status
    };
    for path in ["/", "/metrics", "/ready", "/page/letters", "/page/trace?id=1"] {
        assert_eq!([send("POST", path), send("DELETE", path)], [405, 405], "{path}");
    }
    let long = format!("id={}", "x".repeat(1025));
    for query in ["", "id=", "key=a", "id=%FF", "id=%00", &long] {
        assert_eq!(status_of(&relay, &format!("/page/trace?{query}")), 400, "{query}");
    }

    let before = link.accepted();
    assert!((0..50).all(|_| send("GET", "/page/letters") == 200));
    assert!((1..10).contains(&(link.accepted() - before)), "{}", link.accepted() - before);

    // A trace keeps running after its client disconnects, and no other can start meanwhile.
    link.stall();
    let trace = format!("/page/trace?id={id}");
    assert!(http::send("GET", &relay.url(&trace), "", Duration::from_millis(500)).is_none());
    assert_eq!((send("GET", &trace), send("GET", "/page/overview")), (429, 200));
    link.heal();
    wait_until("the next turn", || send("GET", &trace) == 200);
}

#[test]
fn a_token_protects_the_page_and_leaves_probes_and_metrics_open() {
    let scenario = Scenario::new();
    scenario.folder.write("token", "s3:cret\r\n");
    let relay = scenario.set("http.token_file", "token").start();
    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let status = |path: &str, authorization: &str| {
        agent
            .get(relay.url(path))
            .header("Authorization", authorization)
            .call()
            .unwrap()
            .status()
            .as_u16()
    };
    for path in [
        "/",
        "/page/overview",
        "/page/letters",
        "/page/letters/1/0",
        "/page/groups",
        "/page/trace?id=1",
    ] {
        let given = ["", "Bearer ", "Bearer s3", "Basic czM6Y3JldA==", "Bearer s3:cret"];
        assert_eq!(given.map(|it| status(path, it)), [401, 401, 401, 401, 200], "{path}");
    }
    assert_eq!(["/live", "/ready", "/metrics"].map(|path| status_of(&relay, path)), [200; 3]);

    let mut browser = Browser::open(&relay.url("/").replace("//", "//anyone:s3%3Acret@"));
    browser.wait_for_text("#state", "Streaming");
    scenario.folder.write("token", "");
    assert_eq!(["Bearer s3:cret", "Bearer "].map(|it| status("/", it)), [401; 2]);
    assert!(!relay.log().contains("s3:cret"));
}
