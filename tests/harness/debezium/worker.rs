//! A standalone Kafka Connect worker with Debezium on its class path.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::{Folder, Kafka, Port, Process, WAIT_TIMEOUT, cache, http, installed};

pub struct Worker {
    pub process: Process,
    port: Port,
}

impl Worker {
    /// The shared worker, on the shared broker. Tests must leave it running.
    pub fn shared() -> &'static Self {
        static FOLDER: LazyLock<Folder> = LazyLock::new(|| Folder::new("connect"));
        static SHARED: LazyLock<Worker> = LazyLock::new(|| Worker::small(&FOLDER));
        &SHARED
    }

    /// Like `small`, with Debezium 2.5.
    pub fn of_earlier_release(folder: &Folder) -> Self {
        let java = (cache::java(512), "debezium-2.5");
        Self::launch(java, &Kafka::shared(), folder, "offset.flush.interval.ms=200", None)
    }

    /// Starts a small, quick-starting worker on the shared broker. It flushes offsets every 200 ms.
    pub fn small(folder: &Folder) -> Self {
        let properties = "offset.flush.interval.ms=200";
        Self::spawn(cache::java(512), &Kafka::shared(), folder, properties, None)
    }

    /// Starts a worker and does not wait for it. `folder` keeps the offsets across restarts.
    pub fn spawn(
        java: Command,
        kafka: &Kafka,
        folder: &Folder,
        properties: &str,
        connector: Option<Value>,
    ) -> Self {
        Self::launch((java, "debezium"), kafka, folder, properties, connector)
    }

    fn launch(
        (mut java, part): (Command, &str),
        kafka: &Kafka,
        folder: &Folder,
        properties: &str,
        connector: Option<Value>,
    ) -> Self {
        let port = Port::reserve();
        let properties = format!(
            "bootstrap.servers={}
            listeners=http://{}
            plugin.discovery=service_load
            offset.storage.file.filename=offsets
            key.converter=org.apache.kafka.connect.storage.StringConverter
            value.converter=org.apache.kafka.connect.storage.StringConverter
            {properties}",
            kafka.brokers(),
            port.address()
        );
        java.current_dir(&**folder).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        // In a backlog 3.7.1 warns of each measurement that it drops, even with statistics off.
        java.arg("-Dorg.slf4j.simpleLogger.log.io.debezium.metrics.stats.MeasurementCollector=off");
        java.arg("-cp").arg(installed(part).join("dependency/*"));
        java.arg("org.apache.kafka.connect.cli.ConnectStandalone");
        java.arg(folder.write("worker.properties", properties));
        java.args(connector.map(|it| folder.write("connector.json", it.to_string())));
        Self { process: Process::spawn(&java, &folder.join("log")), port }
    }

    /// Waits for the REST API to come up, sends a request, and asserts that it succeeds.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, json: &str) -> http::Response {
        let is_up = || http::get(&self.url("/connectors")).is_some_and(|it| it.status == 200);
        self.process.wait_until("Kafka Connect to start", is_up);
        let response = http::send(method, &self.url(path), json, WAIT_TIMEOUT);
        let response = response.expect("Kafka Connect did not answer");
        assert!(response.status < 300, "Connect refused {method} {path}: {}", response.text());
        response
    }

    #[track_caller]
    pub fn add(&self, connector: &Value) {
        self.call("POST", "/connectors", &connector.to_string());
    }

    #[track_caller]
    pub fn stop(&self, connector: &str) {
        self.call("PUT", &format!("/connectors/{connector}/stop"), "");
        self.wait_until_stopped(connector);
    }

    /// A standalone worker can hang on a request that overlaps a change of state.
    #[track_caller]
    pub fn wait_until_stopped(&self, connector: &str) {
        self.process.wait_until("the connector to stop", || {
            let status = self.call("GET", &format!("/connectors/{connector}/status"), "").json();
            status["connector"]["state"] == "STOPPED"
        });
    }

    #[track_caller]
    pub fn remove(&self, connector: &str) {
        self.call("DELETE", &format!("/connectors/{connector}"), "");
    }

    /// Removes a connector and ignores failure, for destructors, which must not panic.
    pub fn try_remove(&self, connector: &str) {
        http::send("DELETE", &self.url(&format!("/connectors/{connector}")), "", WAIT_TIMEOUT);
    }

    /// The exceptions that failed the connector's task, without their stack frames.
    pub fn failure(&self, connector: &str) -> Option<String> {
        let status = http::get(&self.url(&format!("/connectors/{connector}/status")))?.json();
        let trace = status["tasks"][0]["trace"].as_str()?;
        Some(trace.lines().filter(|line| !line.starts_with('\t')).collect::<Vec<_>>().join("\n"))
    }

    /// Waits for `condition`, and fails with the connector's own error if it has one.
    #[track_caller]
    pub fn wait_until(&self, connector: &str, what: &str, mut condition: impl FnMut() -> bool) {
        self.process.wait_until(what, || {
            if let Some(failure) = self.failure(connector) {
                panic!("Debezium failed:\n{failure}");
            }
            condition()
        });
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }
}
