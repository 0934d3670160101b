//! libpq's service files: sections of `keyword=value` lines, each under a `[name]`.

use std::path::PathBuf;

use super::connection_string::{Parameters, keyword};
use crate::model::Fault;

/// Where Debian's packages keep the system's file.
const SYSTEM_FOLDER: &str = "/etc/postgresql-common";

/// Looks in the user's file, then the system's. No error quotes a line, which may hold a password.
pub fn look_up(
    service: &str,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Parameters, Fault> {
    let at_home = || Some(PathBuf::from(variable("HOME")?).join(".pg_service.conf"));
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(at_home);
    let system = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or(SYSTEM_FOLDER.into()));
    for path in own.into_iter().chain([system.join("pg_service.conf")]).filter(|it| it.exists()) {
        // Do not skip an unreadable file: the same service in the next may be another server.
        let text = std::fs::read_to_string(&path).map_err(|error| {
            Fault::config(format!("cannot read the service file {path:?}: {error}"))
                .fix("make it a file in UTF-8 that this user may read")
        })?;
        if let Some(section) = section(&text, service) {
            return section.map_err(|line| {
                Fault::config(format!("line {line} of {path:?} is not a supported keyword=value"))
                    .fix("correct it, or take it out")
            });
        }
    }
    Err(Fault::config("no service file has the service that postgres.url or PGSERVICE names")
        .fix("add it to ~/.pg_service.conf, or point PGSERVICEFILE at a file that has it"))
}

/// Parses the service's section, if there is one. The error is the number of the invalid line.
fn section(text: &str, service: &str) -> Option<Result<Parameters, usize>> {
    let mut lines = text.lines().map(str::trim).zip(1..);
    let heading = format!("[{service}]");
    lines.find(|(line, _)| line.starts_with(&heading))?;
    let mut parameters = Parameters::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.split_once('=').map(|(name, value)| (keyword(name), value)) {
            Some((Ok(name), value)) if name != "service" && !value.contains('\0') => {
                parameters.entry(name).or_insert_with(|| value.to_owned());
            }
            _ => return Some(Err(number)),
        }
    }
    Some(Ok(parameters))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_section_counts() {
        let text = "[a]\nnonsense\n[b]\r\n # note\n\nhost=h\npassword=x=y\nhost=i\n[c]\nservice=b";
        let expected = Parameters::from([("host", "h".into()), ("password", "x=y".into())]);
        assert_eq!(section(text, "b"), Some(Ok(expected)));
        assert_eq!([section(text, "a"), section(text, "c")], [Some(Err(2)), Some(Err(10))]);
        assert_eq!(section(text, "d"), None);
    }

    #[test]
    fn an_unreadable_file_is_not_skipped() {
        let folder = |_: &str| Some(env!("CARGO_MANIFEST_DIR").to_owned());
        assert!(look_up("a", &folder).unwrap_err().what.contains("cannot read the service file"));
    }
}
