//! A Debezium connector's configuration, and the relay configuration imported from it.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::Worker;
use crate::harness::{Database, Folder, Kafka, Postgres, Relay, unique};

const DEFAULTS: &str = "
    connector.class=io.debezium.connector.postgresql.PostgresConnector
    database.hostname=127.0.0.1
    database.user=postgres
    plugin.name=pgoutput
    slot.name={name}
    publication.name={name}
    topic.prefix={name}
    publication.autocreate.mode=filtered
    snapshot.mode=no_data
    topic.creation.default.partitions=3
    topic.creation.default.replication.factor=1
    poll.interval.ms=50
    status.update.interval.ms=200
    key.converter=org.apache.kafka.connect.json.JsonConverter
    key.converter.schemas.enable=false
    value.converter=org.apache.kafka.connect.json.JsonConverter
    value.converter.schemas.enable=false";

#[derive(Clone)]
pub struct Connector {
    /// The connector's name. Also its slot name, publication name and topic prefix.
    pub name: String,
    pub options: BTreeMap<String, String>,
    pub db: Database,
}

impl Connector {
    /// `lines` are `option=value`, without escapes, and `{name}` is the connector's name. A line
    /// that sets a converter also drops the default converter's options.
    pub fn new(postgres: &Postgres, db: &Database, lines: &str) -> Self {
        let name = unique("debezium");
        let mut connector = Self { name, options: BTreeMap::new(), db: db.clone() };
        connector.set(DEFAULTS);
        connector.set(&format!(
            "database.port={}\ndatabase.password={}\ndatabase.dbname={}",
            postgres.port(),
            postgres.password(),
            db.name
        ));
        for converter in ["key.converter", "value.converter"] {
            if lines.contains(&format!("{converter}=")) {
                connector.options.retain(|option, _| !option.starts_with(converter));
            }
        }
        connector.set(lines);
        connector
    }

    pub fn set(&mut self, lines: &str) {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (option, value) = line.split_once('=').expect("a line without '='");
            self.options.insert(option.into(), value.replace("{name}", &self.name));
        }
    }

    pub fn json(&self) -> Value {
        json!({"name": self.name, "config": self.options})
    }

    /// Adds the connector to `worker`, and waits until it has finished its snapshot and streams.
    #[track_caller]
    pub fn start(&self, worker: &Worker) {
        worker.add(&self.json());
        self.wait_until_streaming(worker);
    }

    #[track_caller]
    pub fn wait_until_streaming(&self, worker: &Worker) {
        let streams = "EXISTS (SELECT FROM pg_stat_replication
            WHERE pid = active_pid AND state IN ('catchup', 'streaming'))";
        worker.wait_until(&self.name, "Debezium to stream", || {
            self.db.slot_value(&self.options["slot.name"], streams).as_deref() == Some("t")
        });
    }

    /// Writes `postrider.toml` as `import-debezium` prints it.
    #[track_caller]
    pub fn import_into(&self, folder: &Folder) {
        self.import_with(folder, &[]);
    }

    #[track_caller]
    pub fn import_with(&self, folder: &Folder, flags: &[&str]) {
        folder.write("connector.json", self.json().to_string());
        let arguments =
            ["import-debezium", "connector.json", "--brokers", &Kafka::shared().brokers()];
        let output =
            Relay::run(&Relay::command(folder, &[&arguments, flags].concat()), "").success();
        folder.write("postrider.toml", output.stdout);
    }

    /// Builds a command for the imported relay. The password is passed in the environment, as
    /// `import-debezium` instructs.
    pub fn relay_command(&self, folder: &Folder, arguments: &[&str]) -> Command {
        let mut command = Relay::command(folder, arguments);
        command.env("POSTRIDER_POSTGRES__PASSWORD", &self.options["database.password"]);
        command
    }
}
