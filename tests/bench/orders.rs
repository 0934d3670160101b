//! The event that every benchmark uses. The templates are for PostgreSQL's `format`.

/// Takes an order's id, a number for its customer, its time and its items.
pub const ORDER: &str = concat!(
    r#"{"order_id":"%1$s","customer":{"id":%2$s,"name":"Customer %2$s","tier":"GOLD"},"#,
    r#""amount_cents":%2$s,"currency":"BRL","created_at":%3$s,"coupon":null,"items":[%4$s]}"#,
);

/// Takes a number for the product, and its price.
pub const ITEM: &str = r#"{"sku":"SKU-%1$s","quantity":2,"cents":%2$s}"#;

pub const ITEMS_IN_10_KB: u32 = 215;

pub fn schema(name: &str) -> String {
    r#"{"type": "record", "name": "NAME", "namespace": "bench", "fields": [
        {"name": "order_id", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "customer", "type": {"type": "record", "name": "NAMECustomer", "fields": [
            {"name": "id", "type": "long"},
            {"name": "name", "type": "string"},
            {"name": "tier", "type": {"type": "enum", "name": "NAMETier", "symbols": ["BASIC", "GOLD"]}}
        ]}},
        {"name": "amount_cents", "type": "long"},
        {"name": "currency", "type": "string"},
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "coupon", "type": ["null", "string"], "default": null},
        {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "NAMEItem", "fields": [
            {"name": "sku", "type": "string"},
            {"name": "quantity", "type": "int"},
            {"name": "cents", "type": "long"}
        ]}}}
    ]}"#
    .replace("NAME", name)
}
