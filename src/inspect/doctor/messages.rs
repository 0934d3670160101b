//! Checks who may write logical messages.

use super::postgres::Server;
use super::report::{Report, problem};
use crate::model::Fault;

pub async fn check(server: &Server<'_>, report: &mut Report) -> Result<(), Fault> {
    if !server.config.reads_messages() {
        return Ok(());
    }
    // The functions' signatures are looked up because they differ between PostgreSQL versions.
    let statement = "
        SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE proname = 'pg_logical_emit_message' AND pronamespace = 'pg_catalog'::regnamespace
          AND has_function_privilege('public', oid, 'EXECUTE')";
    let row = server.database.query_one("read the catalog", statement, &[]).await?;
    let fault = row.get::<_, Option<&str>>(0).map(|functions| {
        problem("any role that can connect may write a message, and so publish an event").fix(
            format!(
                "first grant EXECUTE on these to every role that writes messages, other programs' too, \
             or their transactions will fail. Then: \
             REVOKE EXECUTE ON FUNCTION {functions} FROM PUBLIC;"
            ),
        )
    });
    report.warn("messages", fault);
    Ok(())
}
