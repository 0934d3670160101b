//! Looking at what a slot has yet to send, without taking or moving it.

use postgres_protocol::escape::escape_identifier;

use super::Database;
use crate::model::Fault;

/// The oldest transaction with an insert that is still to come, among those on disk.
///
/// It decodes all the WAL that the slot retains, on a temporary copy of the slot. That takes the
/// right to replicate, and a free slot.
pub async fn oldest_unsent_xid(
    database: &Database,
    slot: &str,
    publication: &str,
) -> Result<Option<u32>, Fault> {
    let (doing, copy) =
        ("look into the slot", format!("postrider_look_{:016x}", fastrand::u64(..)));
    database
        .query(
            doing,
            "SELECT pg_copy_logical_replication_slot($1::text, $2::text, true)",
            &[&slot, &copy],
        )
        .await?;
    let statement = "
        SELECT xid::text::int8
        FROM pg_logical_slot_peek_binary_changes($1::text, NULL, NULL, 'proto_version', '1', 'publication_names', $2)
        WHERE get_byte(data, 0) = ascii('I') ORDER BY age(xid) DESC LIMIT 1";
    // After an error the server drops the copy by itself.
    let oldest =
        database.query(doing, statement, &[&copy, &escape_identifier(publication)]).await?;
    database.query(doing, "SELECT pg_drop_replication_slot($1::text)", &[&copy]).await?;
    Ok(oldest.first().map(|row| row.get::<_, i64>(0) as u32))
}
