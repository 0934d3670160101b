//! The keys of an outbox whose records are CloudEvents.

use super::columns::Columns;
use super::values::{Values, invalid};
use crate::model::Fault;

#[derive(Clone, Debug)]
pub struct CloudEvents {
    /// Whether the attributes are in the value, around the payload. Otherwise they are headers.
    pub is_structured: bool,
    pub source: String,
}

pub fn read(values: Values, relay: &str, columns: &Columns) -> Result<Option<CloudEvents>, Fault> {
    let (key, source_key) = ("outbox.cloudevents", "outbox.cloudevents_source");
    let modes = [("binary", Some(false)), ("structured", Some(true)), ("false", None)];
    let source =
        values.parsed(source_key, |text| match text.bytes().all(|it| it.is_ascii_graphic()) {
            true => Ok(text.to_owned()),
            false => {
                invalid("is not a URI", "write it as in \"/shop/orders\" or \"urn:shop:orders\"")
            }
        })?;
    let Some(is_structured) = values.choice(key, &modes)?.flatten() else {
        let fix = "set outbox.cloudevents to \"binary\" or \"structured\"";
        return source.map_or(Ok(None), |_| Err(values.fault(source_key, "has no effect", fix)));
    };
    if columns.event_type.is_none() {
        return Err(values.fault(
            key,
            "needs each event's type",
            "name its column in outbox.columns.type",
        ));
    }
    Ok(Some(CloudEvents { is_structured, source: source.unwrap_or_else(|| format!("/{relay}")) }))
}
