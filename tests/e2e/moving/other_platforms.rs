//! Connectors that come without a worker: alone, from Debezium Server and from Confluent Cloud.

use super::{import, settings};
use crate::harness::{Folder, Output, Relay};

const DATABASE: &str = "database.hostname=db
database.user=relay
database.password=hunter2
database.dbname=depot
topic.prefix=depot
table.include.list=public.parcel
";
const CLASS: &str = "connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
";

#[track_caller]
fn assert_has(file: &[u8], lines: &[&str]) -> Output {
    let output = import(&[("connector", file)], &[]).success();
    for line in lines {
        assert!(settings(&output).lines().any(|it| it == *line), "{line}: {}", output.stdout);
    }
    output
}

#[test]
fn connector_alone_imports_with_variables_and_loud_assumptions() {
    let latin =
        [b"# Entrep\xF4t\n", format!("{CLASS}{DATABASE}slot.name=${{env:SLOT}}").as_bytes()]
            .concat();
    let output = assert_has(&latin, &["format = \"json-with-schema\"", "check_takeover = true"]);
    assert_eq!(output.stderr.matches("ASSUMED: ").count(), 4, "{}", output.stderr);

    // A variable that is forgotten must not leave the relay with a new slot.
    let folder = Folder::new("imported");
    folder.write("postrider.toml", &output.stdout);
    let mut command = Relay::command(&folder, &["preview"]);
    let refused = Relay::run(command.env("POSTRIDER_KAFKA__BROKERS", "127.0.0.1:1"), "");
    assert!(refused.status == 2 && refused.stderr.contains("postgres.slot"), "{refused:#?}");
}

#[test]
fn debezium_servers_properties_are_read() {
    let source = String::from_iter(
        format!("{CLASS}{DATABASE}").lines().map(|it| format!("debezium.source.{it}\n")),
    );
    let file = format!(
        "{source}debezium.source.offset.storage.file.filename=offsets
        debezium.sink.type=kafka
        debezium.sink.kafka.producer.bootstrap.servers=kafka:9092
        debezium.sink.kafka.producer.value.serializer=a.B
        debezium.format.schemas.enable=false
        debezium.format.key.schemas.enable=true
        debezium.transforms=u
        debezium.transforms.u.type=io.debezium.transforms.ExtractNewRecordState
        %dev.quarkus.log.level=DEBUG"
    );
    let lines = [
        "brokers = \"kafka:9092\"",
        "format = \"json\"",
        "key_format = \"json-with-schema\"",
        "record = \"row\"",
    ];
    assert!(assert_has(file.as_bytes(), &lines).stderr.contains("Stop Debezium Server"));
    let other = import(&[("connector", file.replace("type=kafka", "type=redis").as_bytes())], &[]);
    assert!(other.status == 2 && other.stderr.contains("other than kafka"), "{other:#?}");
}

#[test]
fn confluent_clouds_connector_is_read() {
    let file = format!(
        "connector.class=PostgresCdcSourceV2\n{DATABASE}kafka.api.key=hunter2\nkafka.api.secret=hunter2
        output.data.format=AVRO\noutput.key.format=JSON\nafter.state.only=true"
    );
    let lines = [
        "slot = \"debezium\"",
        "format = \"avro\"",
        "key_format = \"json\"",
        "record = \"row\"",
        "sasl.mechanism = \"PLAIN\"",
    ];
    let notes = assert_has(file.as_bytes(), &lines).stderr;
    assert!(
        notes.contains("SASL_PASSWORD") && notes.contains("POSTRIDER_REGISTRY__URL"),
        "{notes}"
    );
}

#[test]
fn apicurios_converter_is_imported_if_it_writes_confluents_framing() {
    let file = format!(
        "{CLASS}{DATABASE}value.converter=io.apicurio.registry.utils.converter.AvroConverter
        value.converter.apicurio.registry.url=http://registry:8080/apis/registry/v3"
    );
    assert_has(
        file.as_bytes(),
        &["format = \"avro\"", "url = \"http://registry:8080/apis/ccompat/v7\""],
    );
    let older = import(&[("connector", file.replace("v3", "v2").as_bytes())], &[]);
    assert!(older.status == 2 && older.stderr.contains("as-confluent=true"), "{older:#?}");
}
