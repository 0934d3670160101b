//! Each framework's table, with rows as the framework writes them, through `init` and `run`.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::configuring::init::{first_record, init, read, start};
use crate::harness::*;

const ID: &str = "7f9c24e8-3b12-4fef-91e0-56a2d5a246ec";
const NO_ORDER: &str = "their order is lost";

pub const QUARKUS: &str =
    "CREATE TABLE outboxevent (id uuid PRIMARY KEY, aggregatetype varchar(255),
    aggregateid varchar(255), type varchar(255), timestamp timestamptz, payload varchar(8000),
    tracingspancontext varchar(256))";
pub const EVENTUATE: &str = "CREATE SCHEMA eventuate;
    CREATE TABLE eventuate.message (id varchar(255) PRIMARY KEY, destination text, headers text,
        payload text, published smallint DEFAULT 0, message_partition smallint, creation_time bigint)";
pub const SPRING_MODULITH: &str = "CREATE TABLE event_publication (id uuid PRIMARY KEY, listener_id text,
        event_type text, serialized_event text, publication_date timestamptz, completion_date timestamptz);
    CREATE TABLE event_publication_archive (LIKE event_publication)";
pub const CAP: &str = r#"CREATE SCHEMA cap;
    CREATE TABLE cap.published ("Id" bigint PRIMARY KEY, "Name" varchar(200), "Content" text,
        "Version" varchar(20), "Retries" int, "Added" timestamp DEFAULT now(), "ExpiresAt" timestamp,
        "StatusName" varchar(50) DEFAULT 'Scheduled');
    CREATE TABLE cap.received (LIKE cap.published, "Group" varchar(200))"#;
pub const MASSTRANSIT: &str = r#"CREATE TABLE "OutboxState" ("OutboxId" uuid PRIMARY KEY, "Created" timestamptz);
    CREATE TABLE "OutboxMessage" ("SequenceNumber" bigserial PRIMARY KEY, "MessageId" uuid,
        "CorrelationId" uuid, "SentTime" timestamptz, "Body" text, "EnqueueTime" timestamptz,
        "ConversationId" uuid, "InitiatorId" uuid, "SourceAddress" varchar(256), "Headers" text,
        "MessageType" text, "ContentType" varchar(256), "OutboxId" uuid)"#;
pub const DJANGO: &str = "CREATE TABLE published (id uuid PRIMARY KEY, destination varchar(255), body jsonb,
        headers jsonb, version varchar(100), added timestamptz DEFAULT now(), expires_at timestamptz,
        retry int, status int);
    CREATE TABLE received (id uuid PRIMARY KEY, msg_id varchar(100), headers jsonb, body jsonb,
        added timestamptz, expires_at timestamptz, retry int, status int)";

pub fn watermill(topic: &str) -> String {
    format!(
        r#"CREATE TABLE "watermill_{topic}" (uuid varchar(36), payload json, metadata json,
               "offset" bigserial, created_at timestamp DEFAULT now(),
               transaction_id xid8 DEFAULT pg_current_xact_id(), PRIMARY KEY (transaction_id, "offset"));
           CREATE TABLE "watermill_offsets_{topic}" (consumer_group varchar(255), offset_acked bigint);"#
    )
}

/// Replaces the scenario's outbox by `tables`, runs `init` without a hint, and starts the relay.
/// Each of the `limits` must be on the terminal and in the file.
#[track_caller]
fn relay_for(scenario: &Scenario, tables: &str, limits: &[&str]) -> Relay {
    scenario.db.execute(&format!("DROP TABLE outbox; {tables}"));
    assert_mentions(&init(scenario, &[]).success().stdout, limits);
    assert_mentions(&read(&scenario.folder, "new/postrider.toml").replace("\n# ", " "), limits);
    start(scenario)
}

fn sql(value: &Value) -> String {
    literal(&value.to_string())
}

#[test]
fn quarkus_rows_that_are_deleted_at_once_arrive_with_their_trace() {
    let scenario = Scenario::new();
    let relay = relay_for(&scenario, QUARKUS, &["audit and resend find none"]);
    scenario.db.execute(&format!(
        r#"INSERT INTO outboxevent VALUES ('{ID}', '{}', 'k', 'Created', now(), '{{"a":1}}',
               E'#Thu Jan 01\ntraceparent=00-a-b-01\n');
           DELETE FROM outboxevent"#,
        scenario.name
    ));
    let record = first_record(&scenario, &relay, &format!("outbox.event.{}", scenario.name));
    assert_eq!((record.key_text(), record.value_text()), (Some("k"), Some(r#"{"a":1}"#)));
    assert_eq!(
        headers_of(&record),
        json!({"id": ID, "type": "Created", "traceparent": "00-a-b-01"})
    );
}

#[test]
fn eventuate_messages_have_their_headers_in_the_value_and_the_partition_id_as_key() {
    let scenario = with_row_filters();
    let _relay = relay_for(&scenario, EVENTUATE, &["Stop the Eventuate CDC service"]);
    let headers = [
        json!({"ID": "1", "PARTITION_ID": "order-7", "event-type": "shop.Created"}),
        json!({"ID": "2"}),
    ];
    let (topic, first, second) = (scenario.topic(), sql(&headers[0]), sql(&headers[1]));
    scenario.db.execute(&format!(
        r#"INSERT INTO eventuate.message VALUES ('0', '{topic}', '{{}}', 'sent', 1),
               ('1', '{topic}', {first}, '{{"a":"é"}}', 0), ('2', '{topic}', {second}, 'plain', 0)"#
    ));
    let records = in_order(&scenario, 2);
    assert_eq!(Vec::from_iter(records.iter().map(Record::key_text)), [Some("order-7"), Some("2")]);
    assert_eq!(records[0].value_json(), json!({"payload": r#"{"a":"é"}"#, "headers": headers[0]}));
    assert_eq!(records[1].value_json(), json!({"payload": "plain", "headers": headers[1]}));
}

#[test]
fn a_spring_modulith_event_with_three_listeners_gives_one_record() {
    let scenario = with_row_filters();
    let _relay = relay_for(&scenario, SPRING_MODULITH, &["a row for each listener", NO_ORDER]);
    let class = format!("{}$order", scenario.name);
    for externalizer in ["DelegatingEventExternalizer", "EventExternalizerModuleListener"] {
        scenario.db.execute(&format!(
            r#"INSERT INTO event_publication SELECT gen_random_uuid(), listener, '{class}', '{{"a":1}}', now()
               FROM unnest(ARRAY['shop.Stock.on(shop.Created)', 'shop.Mail.externalize(shop.Created)',
                   'org.springframework.modulith.events.support.{externalizer}.externalize(java.lang.Object)']) listener;
               UPDATE event_publication SET completion_date = now()"#
        ));
    }
    let records = in_order(&scenario, 2);
    let expected =
        "SELECT id FROM event_publication WHERE listener_id LIKE 'org.%' ORDER BY listener_id";
    assert_eq!(ids(&records), scenario.db.column(expected));
    assert_eq!(
        (records[0].value_text(), records[0].header("__TypeId__")),
        (Some(r#"{"a":1}"#), Some(&*class))
    );
}

#[test]
fn cap_messages_are_split_into_value_and_headers() {
    let scenario = Scenario::new();
    let _relay = relay_for(&scenario, CAP, &["PublishDelay", "and so no order", "sent twice"]);
    let topic = scenario.topic();
    let keyed = json!({"cap-msg-id": "1", "cap-msg-name": topic, "cap-kafka-key": "k", "cap-callback-name": null});
    let first = sql(&json!({"Headers": keyed, "Value": {"Total": 1.5}}));
    let second = sql(&json!({"headers": {"cap-msg-id": "2"}, "value": "text"}));
    scenario.db.execute(&format!(
        r#"INSERT INTO cap.published VALUES (1, '{topic}', {first}), (2, '{topic}', {second});
           UPDATE cap.published SET "StatusName" = 'Succeeded'"#
    ));
    let records = in_order(&scenario, 2);
    assert_eq!(
        (records[0].key_text(), records[0].value_text()),
        (Some("k"), Some(r#"{"Total":1.5}"#))
    );
    assert_eq!((records[1].key_text(), records[1].value_text()), (Some("2"), Some("\"text\"")));
    let mut expected = keyed;
    expected["id"] = "1".into();
    assert_eq!(headers_of(&records[0]), expected);
}

#[test]
fn masstransit_messages_lose_their_envelope_and_keep_their_ids() {
    let scenario = Scenario::new();
    let _relay = relay_for(&scenario, MASSTRANSIT, &["EnqueueTime", NO_ORDER]);
    let types = [format!("urn:message:{}:order", scenario.name), "urn:message:Shop:IEvent".into()];
    let body = sql(
        &json!({"messageId": ID, "messageType": types, "message": {"total": 1}, "headers": {"tenant": "t"}}),
    );
    scenario.db.execute(&format!(
        r#"INSERT INTO "OutboxMessage" VALUES (1, '{ID}', '{ID}', '2020-01-01 00:00Z', {body})"#
    ));
    let record = in_order(&scenario, 1).remove(0);
    assert_eq!(
        (record.value_text(), record.timestamp),
        (Some(r#"{"total":1}"#), 1_577_836_800_000)
    );
    assert_eq!(
        headers_of(&record),
        json!({"id": ID, "MessageId": ID, "CorrelationId": ID, "tenant": "t"})
    );
}

#[test]
fn watermill_has_a_table_for_each_topic_and_one_for_the_forwarder() {
    let scenario = Scenario::new();
    let topic = scenario.topic();
    // Only its row shows that the table `events` is the forwarder's.
    let envelope = json!({"destination_topic": topic, "uuid": "inner", "payload": "AP8=", "metadata": {"a": "1"}});
    let tables = format!(
        "{} {} INSERT INTO watermill_events VALUES ('outer', {}, '{{}}')",
        watermill(&topic),
        watermill("events"),
        sql(&envelope)
    );
    let _relay = relay_for(&scenario, &tables, &["_watermill_delayed_until", NO_ORDER]);
    scenario.db.execute(&format!(
        r#"INSERT INTO "watermill_{topic}" VALUES ('direct', '[1]', '{{"b": "2"}}')"#
    ));
    let records = in_order(&scenario, 2);
    assert_eq!(records[0].value.as_deref(), Some(&b"\0\xff"[..]));
    assert_eq!(
        headers_of(&records[0]),
        json!({"id": "inner", "_watermill_message_uuid": "inner", "a": "1"})
    );
    assert_eq!(records[1].value_text(), Some("[1]"));
    assert_eq!(
        headers_of(&records[1]),
        json!({"id": "direct", "_watermill_message_uuid": "direct", "b": "2"})
    );
}

#[test]
fn django_destinations_become_topics() {
    let scenario = Scenario::new();
    let _relay = relay_for(&scenario, DJANGO, &["STOMP", NO_ORDER]);
    let topic = scenario.topic();
    scenario.db.execute(&format!(
        r#"INSERT INTO published SELECT gen_random_uuid(), prefix || '{topic}', '{{"a": 1}}', '{{"dop-msg-id": "m"}}'
           FROM unnest(ARRAY['/topic/', '/queue/', '/exchange/shop/', '']) prefix"#
    ));
    for record in in_order(&scenario, 4) {
        assert_eq!(
            (record.value_json(), record.header("dop-msg-id")),
            (json!({"a": 1}), Some("m"))
        );
    }
}
