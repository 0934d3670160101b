//! Tells who reads the slot: the relay's leader, or another program.

use super::{Database, Holder, SlotHealth, presence, slot};
use crate::model::{Fault, Side};

/// The warning if the holder is no Postrider. A leader has the lock, and is called `postrider`
/// unless its URL says otherwise.
pub async fn foreign(
    database: &Database,
    slot: &str,
    holder: &Holder,
) -> Result<Option<Fault>, Fault> {
    let Holder { process_id, application_name, address } = holder;
    if application_name.starts_with("postrider") || slot::is_locked(database, slot).await? {
        return Ok(None);
    }
    let from = address.as_ref().map(|address| format!(" from {address}")).unwrap_or_default();
    let what = format!("\"{application_name}\", which is no Postrider, reads slot {slot}{from}");
    Ok(Some(
        Fault::wait(Side::Other, what)
            .why("The relay never publishes what that program consumes.")
            .fix(format!(
                "unless it is the connector that the relay is to take over from, stop it; it is server \
                 process {process_id}. `postrider audit` then finds what is missing"
            )),
    ))
}

/// Why a standby waits.
pub async fn describe(database: &Database, relay: &str, slot: &str) -> Result<Fault, Fault> {
    let Some(holder) = SlotHealth::find(database, slot).await?.and_then(|it| it.holder) else {
        return Ok(Fault::wait(Side::Other, format!("slot {slot} has just become free")));
    };
    if let Some(fault) = foreign(database, slot, &holder).await? {
        return Ok(fault);
    }
    let processes = presence::list(database, relay).await?;
    let details = presence::leader(&processes).map(|it| it.details.clone()).unwrap_or_default();
    let place = presence::place(details.host.or(holder.address).as_deref(), details.pid);
    let what = format!(
        "the leader is on {place}, and server process {} has slot {slot}",
        holder.process_id
    );
    Ok(Fault::wait(Side::Other, what))
}
