//! The release of Debezium that runs the connector, and the options that only some releases read.

use super::draft::Draft;
use super::options::Options;
use crate::config::release::Release;

/// The last release that reads `delete.handling.mode` and `drop.tombstones`.
pub const LAST_WITH_OLD_DELETES: Release = Release(3, 1);
const LAST_OF_FIRST: Release = Release(1, 9);

/// Sets `options.release`, from the file unless it is `given`.
pub fn settle(options: &mut Options, draft: &mut Draft, given: Option<Release>) {
    options.release = given.unwrap_or_else(|| {
        let (release, evidence) = guess(options);
        draft.assume(format!(
            "Debezium {release}{evidence}. The envelope, the names and the handling of deletes \
             depend on it. If yours is another, import again with --debezium-version."
        ));
        release
    });
    if options.is_first_release() {
        rename_old(options);
    }
}

fn guess(options: &Options) -> (Release, &'static str) {
    let names = options.names_below("transforms.");
    let has = |end: &str| names.iter().any(|name| name.ends_with(end) && options.has(name));
    if !options.has("topic.prefix") && options.has("database.server.name") {
        (LAST_OF_FIRST, ", since the connector has no topic.prefix")
    } else if (has(".delete.handling.mode") || has(".drop.tombstones"))
        && !has(".delete.tombstone.handling.mode")
    {
        (LAST_WITH_OLD_DELETES, ", the last that reads the connector's options for deletes")
    } else {
        (Release::NEWEST, "")
    }
}

/// Gives the options of Debezium 1 their later names, and fills in its defaults.
fn rename_old(options: &mut Options) {
    if options.has("database.server.name") {
        options.ignore("topic.prefix");
    }
    options.rename("database.server.name", "topic.prefix");
    options.rename("toasted.value.placeholder", "unavailable.value.placeholder");
    for subject in ["schema", "table", "column"] {
        options.rename(&format!("{subject}.whitelist"), &format!("{subject}.include.list"));
        options.rename(&format!("{subject}.blacklist"), &format!("{subject}.exclude.list"));
    }
    options.set_default("schema.name.adjustment.mode", "avro");
    if options.flag("sanitize.field.names") == Some(true) {
        options.set_default("field.name.adjustment.mode", "avro");
    }
    let truncates = [("skip", false), ("include", true)];
    if options.choice("truncate.handling.mode", &truncates) == Some(true) {
        options.set_default("skipped.operations", "none");
    }
}
