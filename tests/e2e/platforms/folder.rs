//! `run --config-dir`: several relays in one process.

use std::fs;

use serde_json::json;

use crate::commands::support::texts;
use crate::harness::*;
use crate::tables::fixtures::add_tables;
use crate::watching::browser::Browser;

/// Copies the scenario's configuration into the folder.
fn add(folder: &Folder, file: &str, scenario: &Scenario) {
    scenario.set("encoding.schemas", json!(scenario.folder.join("schemas")));
    folder.write(file, fs::read(scenario.folder.join("postrider.toml")).unwrap());
}

fn spawn(folder: &Folder) -> Relay {
    Relay::spawn(&mut Relay::command(folder, &["run", "--config-dir", ".", "--log-format", "json"]))
}

#[track_caller]
fn await_state(process: &Relay, scenario: &Scenario, state: &str) {
    let sample = format!("postrider_state{{relay=\"{}\",state=\"{state}\"}}", scenario.name);
    process.wait_until(&sample, || process.metric(&sample) == Some(1.0));
}

#[track_caller]
fn await_file(process: &Relay, file: &str, has_error: Option<bool>) {
    let sample = format!("postrider_config_error{{file=\"{file}\"}}");
    process.wait_until(&sample, || process.metric(&sample) == has_error.map(f64::from));
}

#[track_caller]
fn assert_relays(scenario: &Scenario) {
    let count = scenario.records().len();
    scenario.insert(order("key"));
    scenario.wait_for_records(count + 1);
}

#[test]
fn files_come_change_and_go_while_the_other_relays_run_on() {
    let (folder, [steady, changing]) = (Folder::new("relays"), [(); 2].map(|()| Scenario::new()));
    steady.db.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    add_tables(&steady, &["public.items"]);
    add(&folder, "steady.toml", &steady);
    for ignored in [".#steady.toml", "steady.toml~", "notes.txt"] {
        folder.write(ignored, "not TOML");
    }
    let process = spawn(&folder);
    await_state(&process, &steady, "streaming");
    add(&folder, "changing.toml", &changing);
    await_state(&process, &changing, "streaming");
    assert_relays(&changing);

    folder.write("changing.toml", "name = ");
    await_file(&process, "changing.toml", Some(true));
    assert_relays(&changing);
    add(&folder, "changing.toml", changing.set("delivery", "exactly-once"));
    process.wait_until("the new setting", || {
        process.get("/metrics").unwrap().text().contains("delivery=\"exactly-once\"")
    });
    await_file(&process, "changing.toml", Some(false));

    add(&folder, "copy.toml", &changing);
    process.wait_for_log("changing.toml has the name");
    fs::remove_file(folder.join("changing.toml")).unwrap();
    await_file(&process, "changing.toml", None);
    await_file(&process, "copy.toml", Some(false));
    await_state(&process, &changing, "streaming");
    assert_relays(&changing);
    fs::remove_file(folder.join("copy.toml")).unwrap();
    let sessions = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%{}'",
        changing.name
    );
    wait_until("the relay's connections to end", || changing.db.number(&sessions) == 0);

    assert_relays(&steady);
    let led = format!("postrider_leaderships_total{{relay=\"{}\"}}", steady.name);
    assert_eq!((process.metric(&led), changing.records().len()), (Some(1.0), 3));
    let line: serde_json::Value = process.wait_for_log("leading in term").parse().unwrap();
    assert_eq!(line["relay"], steady.name);
    process.stop();
    assert!(!process.log().contains("not TOML") && !process.log().contains(".#"));
}

#[test]
fn two_files_can_exchange_their_relays_and_a_dangling_link_is_named() {
    let (folder, [first, second]) = (Folder::new("relays"), [(); 2].map(|()| Scenario::new()));
    add(&folder, "a.toml", &first);
    add(&folder, "b.toml", &second);
    std::os::unix::fs::symlink("absent", folder.join("c.toml")).unwrap();
    let process = spawn(&folder);
    process.wait_for_log("c.toml is a link to nothing");
    add(&folder, "a.toml", &second);
    add(&folder, "b.toml", &first);
    for (scenario, file) in [(&second, "a.toml"), (&first, "b.toml")] {
        process.wait_for_log(&format!("starting relay {}, from {file}", scenario.name));
        await_file(&process, file, Some(false));
        assert_relays(scenario);
    }
}

#[test]
fn a_block_a_bad_file_and_an_outage_show_in_one_place_and_fail_no_probe() {
    let (folder, [good, blocked, cut_off]) =
        (Folder::new("relays"), [(); 3].map(|()| Scenario::new()));
    let closed = Port::reserve();
    add(&folder, "good.toml", &good);
    add(&folder, "blocked.toml", blocked.set("outbox.table", "absent"));
    add(
        &folder,
        "cut-off.toml",
        cut_off.set("postgres.url", cut_off.db.at(&[closed.address()]).url()),
    );
    folder.write("<b>bad.toml", "nmae = 'x'");
    let process = spawn(&folder);
    for (scenario, state) in [(&good, "streaming"), (&blocked, "blocked"), (&cut_off, "waiting")] {
        await_state(&process, scenario, state);
    }
    assert_relays(&good);
    let status_of = |path: &str| process.get(path).unwrap().status;
    let own_probe = format!("/relays/{}/ready", blocked.name);
    assert_eq!(
        ["/ready", "/live", &own_probe, "/relays/other/"].map(status_of),
        [200, 200, 503, 404]
    );
    let mut promtool = std::process::Command::new(installed("promtool").join("promtool"));
    Relay::run(promtool.args(["check", "metrics"]), &process.get("/metrics").unwrap().text())
        .success();

    let status = |more: &[&str]| {
        Relay::run(Relay::command(&folder, &["status", "--config-dir", "."]).args(more), "")
            .success()
    };
    let reports = status(&["--json"]).json();
    assert_eq!(
        texts(&reports, "file"),
        ["<b>bad.toml", "blocked.toml", "cut-off.toml", "good.toml"]
    );
    assert!(reports[0]["error"].as_str().unwrap().contains("did you mean name"), "{reports:#}");
    assert_eq!([&reports[1]["state"], &reports[3]["state"]], ["blocked", "streaming"]);
    let table = status(&[]).stdout;
    assert!(
        ["bad file", "public.absent", "not seen", "streaming"].iter().all(|it| table.contains(it)),
        "{table}"
    );

    let mut browser = Browser::open(&process.url("/"));
    browser.wait_for_text("#about", "relays: 4 · need attention: 3");
    assert!(browser.text("#relays section").starts_with("<b>bad.toml"));
    browser.assert_fits("relays");
    browser.evaluate("document.querySelector('#relays section:last-child a').click()");
    browser.wait_for_text("#state", "Streaming");
    assert_eq!((browser.text("#relay"), browser.page_errors().len()), (good.name.clone(), 0));

    blocked.db.execute("ALTER TABLE outbox RENAME TO absent");
    await_state(&process, &blocked, "streaming");
}

#[test]
fn an_idle_relay_keeps_three_connections_also_after_a_dead_letter() {
    let scenario = Scenario::new();
    let _relay = scenario.start();
    let bad = scenario.insert(order("bad").with_field("unknown", 1));
    scenario.wait_until_caught_up();
    scenario.run(&["dlq", "discard", &bad, "--yes"]).success();
    let sessions = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%{}'",
        scenario.name
    );
    wait_until("three connections", || scenario.db.number(&sessions) == 3);
}

#[test]
fn a_process_that_reaches_no_server_is_not_ready_and_a_missing_folder_is_refused() {
    let (folder, scenario, closed) = (Folder::new("relays"), Scenario::new(), Port::reserve());
    add(&folder, "a.toml", scenario.set("postgres.url", scenario.db.at(&[closed.address()]).url()));
    let process = spawn(&folder);
    await_state(&process, &scenario, "waiting");
    assert_eq!(["/ready", "/live"].map(|path| process.get(path).unwrap().status), [503, 200]);
    for arguments in [
        &["run", "--config-dir", "absent"][..],
        &["--config", "a.toml", "status", "--config-dir", "."],
    ] {
        assert_eq!(Relay::run(&Relay::command(&folder, arguments), "").status, 2);
    }
}
