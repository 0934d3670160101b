//! The text of a new configuration file.

use super::mapping::OutboxMapping;
use crate::config::Format;
use crate::config::spelling::{identifier, quoted};

pub struct Draft {
    pub name: String,
    pub url: String,
    pub table: String,
    pub brokers: String,
    pub registry: String,
    pub mapping: OutboxMapping,
}

impl Draft {
    pub fn render(&self) -> String {
        let Draft { name, url, table, brokers, registry, mapping } = self;
        let [name, url, table, brokers, registry, topic] =
            [name, url, table, brokers, registry, &mapping.topic].map(|text| quoted(text));
        let mut text = format!(
            "# A variable such as POSTRIDER_POSTGRES__URL overrides any key here.\n\
             \n\
             # Unique on the Kafka cluster. Processes that share it are one relay.\n\
             name = {name}\n\
             \n\
             [postgres]\n\
             # The password goes in POSTRIDER_POSTGRES__PASSWORD, or in a file named by password_file.\n\
             url = {url}\n\
             \n\
             [outbox]\n\
             table = {table}\n\
             topic = {topic}\n"
        );
        if let Some(headers) = &mapping.headers {
            let items: Vec<_> = headers.iter().map(|item| quoted(item)).collect();
            text += &format!("headers = [{}]\n", items.join(", "));
        }
        if mapping.has_rows {
            text += "# For the first start. Or \"skip\", if these rows have been published.\n\
                     existing_rows = \"publish\"\n";
        }
        if !mapping.columns.is_empty() {
            text += "\n[outbox.columns]\n";
        }
        for (key, column) in &mapping.columns {
            let value = column.as_ref().map_or("false".into(), |name| quoted(&identifier(name)));
            text += &format!("{key} = {value}\n");
        }
        text += &format!("\n[kafka]\nbrokers = {brokers}\n\n[kafka.topics]\ncreate = true\n");
        text += &format!("\n[registry]\nurl = {registry}\n\n[encoding]\n");
        text + match mapping.format {
            Format::Avro => "schemas = \"schemas\"\n",
            Format::AvroWrapped => {
                "# Change to \"avro\" once each event type has its schema.\n\
                 format = \"avro-wrapped\"\nschemas = \"schemas\"\n"
            }
            Format::Json => "format = \"json\"\n",
            Format::JsonWithSchema => "format = \"json-with-schema\"\n",
            Format::Raw => "format = \"raw\"\n",
        }
    }
}
