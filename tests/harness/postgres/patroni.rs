//! Patroni, managing one server.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;

use super::Postgres;
use crate::harness::process::{Kind, Process};
use crate::harness::{Etcd, Port, WAIT_TIMEOUT, http, installed, poll, sandbox};

pub struct Patroni {
    process: Process,
    server: Arc<Postgres>,
    api: Port,
    _etcd: Etcd,
}

impl Patroni {
    /// Stops the server, and has Patroni start it.
    pub fn take_over(server: &Arc<Postgres>) -> Patroni {
        server.stop();
        let (etcd, api) = (Etcd::start(), Port::reserve());
        let login = json!({"username": "postgres", "password": server.password()});
        let settings = json!({
            "scope": "shop",
            "name": "one",
            "restapi": {"listen": api.address(), "connect_address": api.address()},
            "etcd3": {"host": etcd.address()},
            "bootstrap": {"dcs": {"loop_wait": 1, "postgresql": {"parameters": {"wal_level": "logical"}}}},
            "postgresql": {
                "listen": server.address(),
                "data_dir": server.data_folder(),
                "bin_dir": server.version.program(""),
                "pgpass": server.folder.join("pgpass"),
                "authentication": {"superuser": login, "replication": login},
                "parameters": {"unix_socket_directories": server.socket_folder()},
            },
        });
        server.folder.write("patroni.yml", settings.to_string());
        let command = program(server, "patroni", &["patroni.yml"]);
        let process =
            Process::spawn_as(Kind::Postgres, &command, &server.folder.join("patroni.log"));
        let patroni = Patroni { process, server: server.clone(), api, _etcd: etcd };
        patroni.await_primary();
        // On an existing server, Patroni stores its configuration in one round and reads it in another.
        let url = format!("http://{}/config", patroni.api.address());
        let is_stored = || http::get(&url).is_some_and(|it| it.status == 200);
        patroni.process.wait_until("Patroni's configuration", is_stored);
        patroni.await_rounds(2);
        patroni
    }

    /// Merges this YAML into the cluster's configuration, and waits until Patroni has it.
    pub fn edit_config(&self, yaml: &str) {
        let applied = || std::fs::read(self.server.data_folder().join("patroni.dynamic.json")).ok();
        let before = applied();
        self.server.folder.write("edit.yml", yaml);
        self.control(&["edit-config", "--force", "--quiet", "--apply", "edit.yml"]);
        self.process.wait_until("Patroni to take the edit", || applied() != before);
    }

    pub fn restart_postgres(&self) {
        let started = || self.server.admin().text("SELECT pg_postmaster_start_time()");
        let before = started();
        self.postmaster().into_iter().for_each(sandbox::forget);
        self.control(&["restart", "shop", "--force"]);
        self.await_primary();
        assert_ne!(started(), before);
    }

    /// Waits until Patroni has gone through its loop this many more times.
    pub fn await_rounds(&self, rounds: usize) {
        let last_round = || {
            let status = http::get(&format!("http://{}/patroni", self.api.address()))?.text();
            status.parse::<serde_json::Value>().ok()?["dcs_last_seen"].as_u64()
        };
        for _ in 0..rounds {
            let before = last_round();
            self.process.wait_until("Patroni's next round", || last_round() > before);
        }
    }

    fn control(&self, arguments: &[&str]) {
        let arguments = [&["-c", "patroni.yml"], arguments].concat();
        Process::run(&program(&self.server, "patronictl", &arguments)).success();
    }

    fn await_primary(&self) {
        let url = format!("http://{}/primary", self.api.address());
        self.process
            .wait_until("Patroni to lead", || http::get(&url).is_some_and(|it| it.status == 200));
        // Patroni answers once it has asked for the promotion, which may not have ended.
        let is_promoted = || self.server.admin().is_true("SELECT NOT pg_is_in_recovery()");
        self.process.wait_until("the promotion", is_promoted);
        // Patroni starts the server in a session of its own, which the reaper must know too.
        let pid = self.postmaster().unwrap();
        writeln!(sandbox::reaper_pipe(), "watch {pid} QUIT").unwrap();
    }

    fn postmaster(&self) -> Option<u32> {
        let lock = std::fs::read_to_string(self.server.data_folder().join("postmaster.pid"));
        lock.ok()?.lines().next()?.parse().ok()
    }
}

fn program(server: &Postgres, name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(installed("patroni").join("bin").join(name));
    command
        .current_dir(&*server.folder)
        .env("LC_ALL", "C")
        .env("HOME", &*server.folder)
        .args(arguments);
    command
}

impl Drop for Patroni {
    fn drop(&mut self) {
        let postmaster = self.postmaster();
        self.process.signal(Signal::TERM);
        if poll(WAIT_TIMEOUT, || self.process.status()).is_some() {
            postmaster.into_iter().for_each(sandbox::forget);
        }
    }
}
