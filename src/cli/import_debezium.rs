//! `postrider import-debezium`: converts a Debezium connector's configuration to Postrider's.

use std::path::PathBuf;

use super::output;
use crate::config::debezium::{self, Request};
use crate::model::Fault;

#[derive(clap::Args)]
pub struct Args {
    /// The connector's JSON or properties, or Strimzi's KafkaConnector
    file: PathBuf,
    /// Kafka's brokers, with commas between them [default: the worker's]
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// Kafka Connect's properties, or Strimzi's KafkaConnect, for the converters and the login
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// Which connector, if the file has several
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
}

pub fn run(args: &Args) -> Result<(), Fault> {
    let imported = debezium::import(&Request {
        file: &args.file,
        connector: args.connector.as_deref(),
        worker: args.worker.as_deref(),
        brokers: args.brokers.as_deref(),
    })?;
    output::bytes(imported.toml.as_bytes())?;
    for note in imported.notes {
        output::note(format!("note: {note}"));
    }
    Ok(())
}
