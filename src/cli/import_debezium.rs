//! `postrider import-debezium`: converts a Debezium connector's configuration to Postrider's.

use std::path::PathBuf;

use super::output;
use crate::config::Release;
use crate::config::debezium::{self, Request};
use crate::model::Fault;

#[derive(clap::Args)]
pub struct Args {
    /// The connector's JSON or properties, Strimzi's KafkaConnector, or Debezium Server's properties
    file: PathBuf,
    /// Kafka's brokers, with commas between them [default: the worker's, or a variable]
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// Kafka Connect's properties, or Strimzi's KafkaConnect, for the converters and the login
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// Which connector, if the file has several
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
    /// The release that runs the connector, such as 2.5 [default: a guess from its options]
    #[arg(long, value_name = "RELEASE")]
    debezium_version: Option<Release>,
}

pub fn run(args: &Args) -> Result<(), Fault> {
    let imported = debezium::import(&Request {
        file: &args.file,
        connector: args.connector.as_deref(),
        worker: args.worker.as_deref(),
        brokers: args.brokers.as_deref(),
        release: args.debezium_version,
    })?;
    output::bytes(imported.toml.as_bytes())?;
    for (kind, note) in imported.notes {
        output::note(format!("{kind}: {note}"));
    }
    Ok(())
}
