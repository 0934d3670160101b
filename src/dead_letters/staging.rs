//! Collects corrections in a temporary table, so that all or none are applied, and no letter is locked
//! while the rest are still being read.

use super::{Corrections, DeadLetterAdmin};
use crate::model::Fault;
use crate::postgres::Params;

const DOING: &str = "store the corrections";

pub struct Staging<'a>(&'a DeadLetterAdmin<'a>);

impl<'a> Staging<'a> {
    pub async fn begin(admin: &'a DeadLetterAdmin<'a>) -> Result<Self, Fault> {
        let table = "CREATE TEMPORARY TABLE corrections (number int8 PRIMARY KEY, payload bytea, columns jsonb)";
        let created = admin.database.run(DOING, table).await;
        created.map_err(|fault| fault.fix("grant this role TEMPORARY on the database"))?;
        Ok(Staging(admin))
    }

    pub async fn add(&self, batch: &[(i64, Corrections)]) -> Result<(), Fault> {
        let statement = "INSERT INTO pg_temp.corrections
                         SELECT * FROM unnest($1::int8[], $2::bytea[], $3::text[]::jsonb[])";
        let numbers = Vec::from_iter(batch.iter().map(|(number, _)| *number));
        let payloads = Vec::from_iter(batch.iter().map(|(_, it)| it.payload.as_deref()));
        let columns =
            Vec::from_iter(batch.iter().map(|(_, it)| serde_json::json!(it.columns).to_string()));
        let bytes = payloads.iter().flatten().map(|payload| payload.len()).sum();
        let params: &Params = &[&numbers, &payloads, &columns];
        self.0.database.query_large(DOING, statement, params, bytes).await.map(drop)
    }

    pub async fn apply(self) -> Result<(), Fault> {
        let statement = format!(
            "ANALYZE pg_temp.corrections;
             UPDATE {} l SET corrected_payload = coalesce(c.payload, corrected_payload),
                             corrected_columns = corrected_columns || c.columns
             FROM pg_temp.corrections c WHERE l.number = c.number AND closed_as IS NULL",
            self.0.letters
        );
        self.0.database.run(DOING, &statement).await
    }
}
