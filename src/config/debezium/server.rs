//! Converts Debezium Server's properties to those of a connector on Kafka Connect.

use super::converters::{APICURIO, AVRO, BINARY, JSON, STRING};
use super::options::Properties;

pub const CLASS: &str = "debezium.source.connector.class";

pub fn connector(properties: &Properties) -> Result<Properties, String> {
    if properties.get("debezium.sink.type").is_none_or(|sink| sink.trim() != "kafka") {
        return Err("has a debezium.sink.type other than kafka, where the relay publishes".into());
    }
    let below = |prefix: &str, new: &str| {
        let found = properties.iter().filter_map(|(name, value)| {
            Some((format!("{new}{}", name.strip_prefix(prefix)?), value.clone()))
        });
        Vec::from_iter(found)
    };
    let mut connector = Properties::from_iter(below("debezium.source.", ""));
    // The formats choose the converters, and the server keeps its offsets itself.
    connector.retain(|name, _| {
        !["key.converter", "value.converter", "offset.storage"]
            .iter()
            .any(|it| name.starts_with(it))
    });
    connector.extend(below("debezium.transforms", "transforms"));
    connector.extend(below("debezium.predicates", "predicates"));
    connector.extend(below("debezium.sink.kafka.producer.", "producer.override."));
    for side in ["key", "value"] {
        let option = format!("{side}.converter");
        let is_shared = |(name, _): &(String, String)| {
            let name = &name[option.len() + 1..];
            !["key", "value", "header"].contains(&name.split('.').next().unwrap_or_default())
        };
        let prefix = format!("{option}.");
        connector.extend(below("debezium.format.", &prefix).into_iter().filter(is_shared));
        connector.extend(below(&format!("debezium.format.{side}."), &prefix));
        let format = properties.get(&format!("debezium.format.{side}"));
        let class = match format.map_or("json".into(), |it| it.trim().to_lowercase()).as_str() {
            "json" | "jsonbytearray" => JSON,
            "avro" if connector.contains_key(&format!("{prefix}apicurio.registry.url")) => APICURIO,
            "avro" => AVRO,
            "binary" => BINARY[0],
            "simplestring" => STRING,
            _ => "another",
        };
        connector.insert(option, class.into());
    }
    Ok(connector)
}
