//! Filters on outbox rows, and their SQL conditions.

use postgres_protocol::escape::escape_literal;

use super::Table;
use crate::config::Column;
use crate::model::Fault;
use crate::plan::template;
use crate::postgres::Database;

/// Limits the distinct topic values that are read to find those that rewrite to a given topic.
const MAX_ROUTES: usize = 100_000;

/// A row is selected if it meets every condition that is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub ids: Option<Vec<String>>,
    pub topic: Option<String>,
    /// The topic values that rewrite to `topic`. Set by [`Selection::resolve`] if the outbox
    /// rewrites topics.
    pub routes: Option<Vec<String>>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub correlation_id: Option<String>,
    /// Bounds on `created_at`, in milliseconds since 1970.
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

impl Selection {
    /// The header that carries a correlation id.
    pub const CORRELATION_HEADER: &str = "correlation_id";

    /// Fills in `routes`, and drops ids that are invalid for the id column's type, such as a word
    /// for a `uuid`. `database` must not be in a transaction, which an invalid id would abort.
    pub async fn resolve(
        &self,
        database: &Database,
        table: &Table<'_>,
    ) -> Result<Selection, Fault> {
        let routes = self.routes(database, table).await?;
        let Some(asked) = &self.ids else { return Ok(Selection { routes, ..self.clone() }) };
        let mut ids = Vec::from_iter(asked.iter().filter(|id| !id.contains('\0')).cloned());
        if !fit_column(database, table, &ids).await? {
            for id in std::mem::take(&mut ids) {
                if fit_column(database, table, std::slice::from_ref(&id)).await? {
                    ids.push(id);
                }
            }
        }
        Ok(Selection { ids: Some(ids), routes, ..self.clone() })
    }

    /// Finds the values that rewrite to `topic`. SQL cannot apply a Java regular expression, so the
    /// relay tries each distinct value.
    async fn routes(
        &self,
        database: &Database,
        table: &Table<'_>,
    ) -> Result<Option<Vec<String>>, Fault> {
        let Some(topic) = self.topic.as_ref().filter(|_| table.outbox.topic_rewrite.is_some())
        else {
            return Ok(None);
        };
        let statement = format!(
            "SELECT DISTINCT {} FROM {} LIMIT {}",
            table.topic(),
            table.source(),
            MAX_ROUTES + 1
        );
        let rows =
            database.query(&format!("read the rows of {}", table.name()), &statement, &[]).await?;
        if rows.len() > MAX_ROUTES {
            return Err(Fault::config(format!(
                "--topic cannot be used, as the topic's column in {} has over {MAX_ROUTES} values",
                table.name()
            ))
            .fix("choose the rows by key, type or time"));
        }
        let routes = rows.iter().filter_map(|row| row.get::<_, Option<String>>(0));
        Ok(Some(
            routes.filter(|route| template::rewritten(table.outbox, route) == *topic).collect(),
        ))
    }

    /// Builds the SQL condition for a WHERE clause.
    pub fn condition(&self, table: &Table<'_>) -> Result<String, Fault> {
        let columns = &table.outbox.columns;
        let mut conditions = vec![table.filter()];
        if let Some(ids) = &self.ids {
            // Untyped literals take the column's type, so its index can be used.
            let list: Vec<_> = ids.iter().map(|id| escape_literal(id)).collect();
            conditions.push(match table.find(&columns.id).filter(|_| !list.is_empty()) {
                Some(column) => format!("{} IN ({})", table.sql(&column.name), list.join(", ")),
                None => "false".into(),
            });
        }
        let equals = |column: &Option<Column>, value: &str| match table.find(column) {
            Some(column) => {
                format!("{}::text = {}", table.sql(&column.name), escape_literal(value))
            }
            None => "false".into(),
        };
        conditions.extend(self.key.iter().map(|key| equals(&columns.key, key)));
        conditions.extend(self.event_type.iter().map(|name| equals(&columns.event_type, name)));
        if let Some(topic) = &self.topic {
            let routes = self.routes.as_deref().unwrap_or(std::slice::from_ref(topic));
            let list: Vec<_> = routes.iter().map(|route| escape_literal(route)).collect();
            conditions.push(format!("{} = ANY(ARRAY[{}]::text[])", table.topic(), list.join(", ")));
        }
        if let Some(id) = &self.correlation_id {
            let own = table.outbox.headers.iter().find(|it| it.header == Self::CORRELATION_HEADER);
            let own = own.map(|it| it.column.clone()).filter(|it| table.named(&it.name).is_some());
            let object = table
                .find(&columns.headers)
                .filter(|it| it.is_json() || columns.derived(&it.name).is_some());
            // If the id has its own column, skip the JSON headers: searching both would rule out
            // the column's index.
            conditions.push(match object.filter(|_| own.is_none()) {
                Some(object) => {
                    let cast = if object.is_json() { "" } else { "::json" };
                    let (object, member) = (table.sql(&object.name), Self::CORRELATION_HEADER);
                    format!("{object}{cast} ->> '{member}' = {}", escape_literal(id))
                }
                None => equals(&own, id),
            });
        }
        for (bound, operator) in [(self.since_ms, ">="), (self.until_ms, "<")] {
            if let Some(time_ms) = bound {
                let time_column = table.require_created_at("a filter by time")?;
                conditions.push(format!(
                    "{} {operator} {}",
                    time_column.sql,
                    time_column.literal(time_ms)
                ));
            }
        }
        Ok(conditions.join(" AND "))
    }
}

async fn fit_column(database: &Database, table: &Table<'_>, ids: &[String]) -> Result<bool, Fault> {
    let alone = Selection { ids: Some(ids.to_vec()), ..Selection::default() };
    let probe = format!("SELECT FROM {} WHERE {} LIMIT 0", table.source(), alone.condition(table)?);
    match database.run(&format!("read the rows of {}", table.name()), &probe).await {
        Err(fault) if fault.is_data_exception() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// The id as the outbox's id column would print it. The inner error is that column's type, if the id
/// is no value of it.
pub async fn printed_id(
    database: &Database,
    table: &Table<'_>,
    id: &str,
) -> Result<Result<String, String>, Fault> {
    let Some(column) = table.find(&table.outbox.columns.id) else { return Ok(Ok(id.into())) };
    let no_value = format!("(SELECT {} FROM {} LIMIT 0)", table.sql(&column.name), table.source());
    let doing = format!("read the rows of {}", table.name());
    if id.contains('\0') || !fit_column(database, table, &[id.into()]).await? {
        return database
            .query_value(&doing, &format!("SELECT pg_typeof({no_value})::text"), &[])
            .await
            .map(Err);
    }
    let statement = format!("SELECT format('%s', coalesce({no_value}, {}))", escape_literal(id));
    database.query_value(&doing, &statement, &[]).await.map(Ok)
}
