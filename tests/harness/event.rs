//! Rows for the outbox table of a scenario.

use serde_json::{Value, json};
use uuid::Uuid;

pub const OUTBOX_TABLE: &str = "CREATE TABLE outbox (
    id uuid PRIMARY KEY,
    aggregatetype varchar(255),
    aggregateid varchar(255),
    type varchar(255),
    payload jsonb,
    created_at timestamptz NOT NULL DEFAULT now(),
    correlation_id text,
    headers jsonb
)";

pub const ORDER_CREATED: &str = r#"{"type":"record","name":"OrderCreated","namespace":"shop","fields":[
{"name":"order_id","type":"string"},
{"name":"customer_id","type":"string"},
{"name":"amount_cents","type":"long"},
{"name":"currency","type":"string","default":"BRL"},
{"name":"created_at","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#;

/// One outbox row. `None` is SQL's NULL.
#[derive(Clone, Debug)]
pub struct Event {
    pub id: String,
    pub aggregate_type: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub payload: Option<String>,
    pub correlation_id: Option<String>,
    pub headers: Option<Value>,
}

/// A valid `OrderCreated` with a new id, which is also its `order_id`.
pub fn order(key: &str) -> Event {
    order_with_id(fastrand::u128(..), key)
}

pub(super) fn order_with_id(id: u128, key: &str) -> Event {
    let id = Uuid::from_u128(id).to_string();
    let payload = json!({
        "order_id": id,
        "customer_id": key,
        "amount_cents": 1990,
        "created_at": "2026-01-02T03:04:05Z",
    });
    Event {
        id,
        aggregate_type: Some("order".into()),
        key: Some(key.into()),
        event_type: Some("OrderCreated".into()),
        payload: Some(payload.to_string()),
        correlation_id: None,
        headers: None,
    }
}

impl Event {
    /// Sets the payload to any text, or to a `serde_json::Value`.
    pub fn with_payload(mut self, payload: impl ToString) -> Self {
        self.payload = Some(payload.to_string());
        self
    }

    /// Sets one member of the payload.
    pub fn with_field(self, name: &str, value: impl Into<Value>) -> Self {
        let mut payload: Value = serde_json::from_str(self.payload.as_deref().unwrap()).unwrap();
        payload[name] = value.into();
        self.with_payload(payload)
    }

    pub fn with_type(mut self, event_type: &str) -> Self {
        self.event_type = Some(event_type.into());
        self
    }

    /// Sets the aggregate type, which determines the topic.
    pub fn with_aggregate_type(mut self, aggregate_type: &str) -> Self {
        self.aggregate_type = Some(aggregate_type.into());
        self
    }

    /// Makes this a bad event: its amount no longer matches the schema.
    pub fn invalid(self) -> Self {
        self.with_field("amount_cents", "plenty")
    }
}

/// One INSERT for these rows, in their order.
pub fn insert_sql(events: &[Event]) -> String {
    let row = |event: &Event| {
        let (id, headers) = (Some(event.id.clone()), event.headers.as_ref().map(Value::to_string));
        let Event { aggregate_type, key, event_type, payload, correlation_id, .. } = event;
        let values = [&id, aggregate_type, key, event_type, payload, correlation_id, &headers];
        format!(
            "({})",
            values.map(|value| value.as_deref().map_or("NULL".into(), literal)).join(", ")
        )
    };
    format!(
        "INSERT INTO outbox (id, aggregatetype, aggregateid, type, payload, correlation_id, headers) VALUES {}",
        events.iter().map(row).collect::<Vec<_>>().join(", ")
    )
}

/// Text as an SQL literal.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
