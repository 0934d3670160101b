//! Parses both forms of a libpq connection string: a URL, and `keyword=value` pairs.
//!
//! No error quotes any part of the text. A password with an unescaped character can end up in any
//! position, even in a parameter's name.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::{Fault, nearest};

pub type Parameters = BTreeMap<&'static str, String>;

/// Each parameter, with the environment variable that gives its default.
pub const KEYWORDS: [(&str, Option<&str>); 33] = [
    ("service", Some("PGSERVICE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslsni", Some("PGSSLSNI")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    // These are accepted and have no effect: the relay decides them itself.
    ("client_encoding", None),
    ("fallback_application_name", None),
    ("load_balance_hosts", None),
    ("replication", None),
    ("sslcompression", None),
];

/// libpq's other parameters, which are rejected. Ignoring one could connect to another server, or
/// less securely than requested.
pub const UNSUPPORTED: [(&str, Option<&str>); 9] = [
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    // PGREQUIRESSL is supported, as a default for sslmode.
    ("requiressl", None),
    // The environment variables of these can be ignored safely.
    ("ssl_max_protocol_version", None),
    ("krbsrvname", None),
    ("gsslib", None),
    ("gssdelegation", None),
];

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn parse(text: &str) -> Result<Parameters, Fault> {
    let text = text.trim();
    let parameters = match after_scheme(text) {
        Some(rest) => parse_url(rest)?,
        None if text.starts_with("jdbc:") => return Err(malformed("is a JDBC URL")),
        None => parse_keywords(text)?,
    };
    if parameters.values().any(|value| value.contains('\0')) {
        return Err(malformed("holds a zero byte"));
    }
    Ok(parameters)
}

/// Returns the connection string without its passwords, and whether it had any.
pub fn without_passwords(text: &str) -> Result<(String, bool), Fault> {
    let mut parameters = parse(text)?;
    let removed = [parameters.remove("password"), parameters.remove("sslpassword")];
    if removed.iter().all(Option::is_none) {
        return Ok((text.trim().to_owned(), false));
    }
    let escape = |value: &str| utf8_percent_encode(value, ESCAPED).to_string();
    let mut url = String::from("postgres://");
    if let Some(user) = parameters.remove("user") {
        url += &format!("{}@", escape(&user));
    }
    let is_one_name = |key| parameters.get(key).is_none_or(|value| escape(value) == *value);
    if parameters.contains_key("host") && is_one_name("host") && is_one_name("port") {
        url.extend(parameters.remove("host"));
        url.extend(parameters.remove("port").map(|port| format!(":{port}")));
    }
    url += &format!("/{}", escape(&parameters.remove("dbname").unwrap_or_default()));
    for (index, (key, value)) in parameters.iter().enumerate() {
        url += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, escape(value));
    }
    Ok((url, true))
}

fn after_scheme(text: &str) -> Option<&str> {
    text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"))
}

fn parse_url(text: &str) -> Result<Parameters, Fault> {
    let mut parameters = Parameters::new();
    // A password may hold a bare '?' or '@', and so may a parameter's value.
    let starts_query =
        |at: &usize| text[at + 1..].split_once('=').is_some_and(|(name, _)| keyword(name).is_ok());
    let query_start = text.match_indices('?').map(|(at, _)| at).find(starts_query);
    let login_limit = text.find('/').into_iter().chain(query_start).min().unwrap_or(text.len());
    let (login, rest) = match text[..login_limit].rfind('@') {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    };
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(malformed("has an '@' after a '/'"));
    }

    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in servers.split(',') {
        let (host, port) = match server.strip_prefix('[').map(|inner| inner.split_once(']')) {
            Some(Some((host, ""))) => (host, ""),
            Some(Some((host, port))) if port.starts_with(':') => (host, &port[1..]),
            Some(_) => return Err(malformed("has a malformed IPv6 address")),
            None => server.split_once(':').unwrap_or((server, "")),
        };
        hosts.push(host);
        ports.push(port);
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", if ports.bytes().all(|byte| byte == b',') { "" } else { &ports }),
        ("dbname", database),
    ];
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        parameters.insert(key, decode(value)?);
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("ssl", "true")) => parameters.insert("sslmode", "require".into()),
            Some((name, value)) => parameters.insert(keyword(&decode(name)?)?, decode(value)?),
            None => return Err(malformed("has a parameter without '='")),
        };
    }
    Ok(parameters)
}

fn decode(text: &str) -> Result<String, Fault> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) => Ok(decoded.into_owned()),
        _ => Err(malformed("has a '%' that starts no valid escape")),
    }
}

fn parse_keywords(mut text: &str) -> Result<Parameters, Fault> {
    let mut parameters = Parameters::new();
    while !text.is_empty() {
        let (name, rest) = text
            .split_once('=')
            .filter(|(name, _)| !name.contains("://"))
            .ok_or_else(|| malformed("is neither a postgres:// URL nor keyword=value pairs"))?;
        let rest = rest.trim_start();
        let quoted = rest.starts_with('\'');
        let mut characters = rest[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                None if quoted => return Err(malformed("has a quote that is never closed")),
                None => break,
                Some('\'') if quoted => break,
                Some(space) if !quoted && space.is_ascii_whitespace() => break,
                Some('\\') => value.extend(characters.next()),
                Some(character) => value.push(character),
            }
        }
        parameters.insert(keyword(name.trim())?, value);
        text = characters.as_str().trim_start();
    }
    Ok(parameters)
}

pub fn keyword(name: &str) -> Result<&'static str, Fault> {
    let names = || KEYWORDS.iter().map(|(name, _)| *name);
    if let Some(known) = names().find(|known| *known == name) {
        return Ok(known);
    }
    if UNSUPPORTED.iter().any(|(unsupported, _)| *unsupported == name) {
        return Err(Fault::config(format!("postgres.url sets {name}, which is not supported"))
            .fix(format!("take {name} out of postgres.url")));
    }
    let fault = malformed("has a parameter that libpq does not know");
    Err(match nearest(name, names()) {
        Some(near) => fault.fix(format!("did you mean {near}?")),
        None => fault,
    })
}

pub fn malformed(problem: &str) -> Fault {
    Fault::config(format!("postgres.url {problem}")).fix(
        "write it as postgres://user@host:5432/database, and give the password in \
         postgres.password, where it needs no escaping",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> String {
        let parameters = parse(text).unwrap();
        parameters.iter().map(|(key, value)| format!("{key}={value};")).collect()
    }

    #[test]
    fn urls_and_keywords_give_the_same_parameters() {
        for (text, expected) in [
            ("postgres://", ""),
            ("postgresql://u:p%40@h:1/d", "dbname=d;host=h;password=p@;port=1;user=u;"),
            ("user = u password='a \\'b' host=h", "host=h;password=a 'b;user=u;"),
            ("postgres://a,[::1]:2/d?ssl=true", "dbname=d;host=a,::1;port=,2;sslmode=require;"),
            ("postgres://%2Frun%2Fpg/d", "dbname=d;host=/run/pg;"),
            ("postgres:///d?host=/run/pg", "dbname=d;host=/run/pg;"),
            ("postgres://u:a@b?c@h", "host=h;password=a@b?c;user=u;"),
            ("postgres://h:1?password=a@b", "host=h;password=a@b;port=1;"),
        ] {
            assert_eq!(pairs(text), expected, "{text}");
        }
    }

    #[test]
    fn no_error_repeats_a_piece_of_the_password() {
        for text in [
            "postgres://u:1/hunter2@h/d",
            "postgres://u:%hunter2@h/d",
            "postgres://h/d?password=a&hunter2=b",
            "postgres://h/d?password=a&hunter2",
            "password=a hunter2=b",
            "password='hunter2",
            "mysql://u:hunter2@h/d?a=b",
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains("postgres.url") && !message.contains("hunter"), "{message}");
        }
    }

    #[test]
    fn only_passwords_are_left_out() {
        for text in [
            "postgres://u:hunter2@h:1/d?sslmode=require",
            "host=/run/pg,b port=1,2 password=hunter2 user='a b' options='-c x=y'",
            "postgres://[::1]/d?sslpassword=hunter2",
        ] {
            let mut expected = parse(text).unwrap();
            expected.retain(|_, value| value != "hunter2");
            let (stripped, had_password) = without_passwords(text).unwrap();
            assert!(had_password);
            assert_eq!(parse(&stripped).unwrap(), expected);
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let pieces =
            ["host=", "é", "'", "\\", "%", "%41", "@", ":", "/", "?", "&", "[", "]", ",", " ", "="];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for round in 0..20_000 {
            let mut text = String::from(if round % 2 == 0 { "postgres://" } else { "" });
            text.extend((0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]));
            accepted += usize::from(parse(&text).is_ok());
        }
        assert!((1..20_000).contains(&accepted));
    }
}
