//! A standalone Kafka Connect worker that has Debezium.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::{Folder, Kafka, PATIENCE, Port, Process, cache, http, installed};

pub struct Worker {
    pub process: Process,
    port: Port,
}

impl Worker {
    /// On the shared broker, for tests that leave it running.
    pub fn shared() -> &'static Self {
        static FOLDER: LazyLock<Folder> = LazyLock::new(|| Folder::new("connect"));
        static SHARED: LazyLock<Worker> = LazyLock::new(|| Worker::small(&FOLDER));
        &SHARED
    }

    /// Starts quickly, on the shared broker, and stores its offsets five times a second.
    pub fn small(folder: &Folder) -> Self {
        let properties = "offset.flush.interval.ms=200";
        Self::spawn(cache::java(512), &Kafka::shared(), folder, properties, None)
    }

    /// Does not wait. `folder` keeps the offsets from one start to the next.
    pub fn spawn(
        mut java: Command,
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
        java.arg("-cp").arg(installed("debezium").join("dependency/*"));
        java.arg("org.apache.kafka.connect.cli.ConnectStandalone");
        java.arg(folder.write("worker.properties", properties));
        java.args(connector.map(|it| folder.write("connector.json", it.to_string())));
        Self { process: Process::spawn(&java, &folder.join("log")), port }
    }

    /// A call to the REST API, once that answers. It must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, json: &str) -> http::Response {
        let is_up = || http::get(&self.url("/connectors")).is_some_and(|it| it.status == 200);
        self.process.wait_until("Kafka Connect to start", is_up);
        let response = http::send(method, &self.url(path), json, PATIENCE);
        let response = response.expect("Kafka Connect did not answer");
        assert!(response.status < 300, "Connect refused {method} {path}: {}", response.text());
        response
    }

    #[track_caller]
    pub fn add(&self, connector: &Value) {
        self.call("POST", "/connectors", &connector.to_string());
    }

    #[track_caller]
    pub fn remove(&self, connector: &str) {
        self.call("DELETE", &format!("/connectors/{connector}"), "");
    }

    /// For a destructor, which must not panic.
    pub fn try_remove(&self, connector: &str) {
        http::send("DELETE", &self.url(&format!("/connectors/{connector}")), "", PATIENCE);
    }

    /// The exceptions that ended the connector's task, without their frames.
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

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }
}
