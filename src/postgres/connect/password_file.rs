//! libpq's password file: lines of `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password on the first line that matches `login`: host, port, database and user.
pub fn look_up(path: &Path, login: [&str; 4]) -> Option<String> {
    let metadata = std::fs::metadata(path).ok().filter(|metadata| metadata.is_file())?;
    if metadata.permissions().mode() & 0o077 != 0 {
        tracing::warn!("ignoring {path:?}, which is open to other users; run chmod 600 on it");
        return None;
    }
    find(&String::from_utf8_lossy(&std::fs::read(path).ok()?), login)
}

fn find(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for wanted in login {
            line = match line.strip_prefix("*:") {
                Some(rest) => rest,
                None => Some(field(line)).filter(|(value, _)| value == wanted)?.1?,
            };
        }
        Some(field(line).0)
    })
}

/// Returns the first field, unescaped, and the text after its colon.
fn field(line: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text =
            "# a:1:d:u:comment\r\na:1:d:u\r\na:2:*:u:other\r\n*:1:d:u:p\\:\\\\\r\n*:*:*:u:last";
        assert_eq!(find(text, ["a", "1", "d", "u"]).unwrap(), "p:\\");
        assert_eq!(find(text, ["a", "3", "d", "u"]).unwrap(), "last");
        assert_eq!(find(text, ["a", "1", "d", "v"]), None);
    }
}
