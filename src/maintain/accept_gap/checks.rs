//! The preconditions for accepting a gap. Nothing here changes a server.

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_identifier;

use crate::config::Config;
use crate::dead_letters::migrations;
use crate::kafka::checkpoint_topic::Reader;
use crate::kafka::{GRANT_ACLS, Observer, denied_transactional_id, topic_rights};
use crate::model::{Checkpoint, Delivery, Fault, Source};
use crate::ports::CheckpointReader;
use crate::postgres::Database;

/// Long enough for an idle relay, which stores its progress every three seconds.
const WATCH_TIME: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(200);
const UNCHANGED: &str = "The gap cannot be accepted, and nothing was changed.";

/// Checks the Kafka ACLs. Call only after making sure that no relay runs, since the probe of the
/// transactional id could fence it.
pub async fn kafka_rights(config: &Config, stored: &Checkpoint) -> Result<(), Fault> {
    let (observer, topic) = (Observer::new(&config.kafka)?, &config.kafka.checkpoint_topic);
    let denied = |resource: String| {
        Err(Fault::failed(format!("this user lacks the right Write on {resource}"))
            .why(UNCHANGED)
            .fix(GRANT_ACLS))
    };
    // If the broker reports no rights, a denial shows at the barrier write, before any change.
    if topic_rights(&observer, topic).await?.is_some_and(|rights| !rights.write) {
        return denied(format!("topic {topic}"));
    }
    if stored.delivery == Delivery::ExactlyOnce
        && let Some(id) = denied_transactional_id(&observer, Some(stored)).await?
    {
        return denied(format!("transactional id {id}"));
    }
    Ok(())
}

pub async fn letter_rights(config: &Config, database: &Database) -> Result<(), Fault> {
    let schema = &config.postgres.schema;
    let statement = "
        SELECT bool_and(has_table_privilege($1::text || name, privilege)), current_user::text
        FROM unnest(ARRAY['.relays', '.dead_letters']) name,
             unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege";
    let quoted = escape_identifier(schema);
    let row = database.query_one("read the role's rights", statement, &[&quoted]).await?;
    if row.get(0) {
        return Ok(());
    }
    let role: &str = row.get(1);
    Err(Fault::config(format!("role {role} may not use the relay's tables in schema {schema}"))
        .why(UNCHANGED)
        .fix(format!("use the relay's login, or:\n{}", migrations::grant_sql(schema, role))))
}

/// Fails if the checkpoint changes while it is watched. Staging may share production's cluster and
/// name, and as a restored copy its system id too. Accepting would replace production's checkpoint.
pub async fn no_relay_is_writing(reader: &mut Reader, stored: &Checkpoint) -> Result<(), Fault> {
    let deadline = Instant::now() + WATCH_TIME;
    while Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        if reader.peek().await?.checkpoint().as_ref() != Some(stored) {
            let Source { slot, database, system_id, .. } = &stored.source;
            return Err(Fault::failed(format!(
                "a relay named {} is running on slot {slot} in database {database} of system {system_id}",
                stored.relay
            ))
            .why("Accepting the gap would replace its checkpoint and block it. Nothing was changed.")
            .fix("give this relay another name; or, if it is to replace that one, stop that one first"));
        }
    }
    Ok(())
}
