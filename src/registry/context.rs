//! Registry contexts: separate sets of subjects in one registry, each with its own schema ids.
//!
//! When the default context lacks what is asked for, Confluent's registry answers from another.
//! Only the subject in the response shows that: it reads `:.context:subject`.

use percent_encoding::percent_decode_str;

/// The context that `registry.url` names after `/contexts/`. The default one is empty.
pub struct Context(String);

impl Context {
    pub fn of_url(url: &str) -> Context {
        let name = url.rsplit_once("/contexts/").map_or("", |(_, name)| name);
        let name = percent_decode_str(name).decode_utf8_lossy();
        let name = name.trim_matches(':');
        Context(name.strip_prefix('.').unwrap_or(name).to_owned())
    }

    /// `subject` without its context. `None` if it is in another context.
    pub fn own_name<'a>(&self, subject: &'a str) -> Option<&'a str> {
        let qualified = subject.strip_prefix(":.").and_then(|rest| rest.split_once(':'));
        let (context, name) = qualified.unwrap_or(("", subject));
        (context.is_empty() || context == self.0).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_context_in_the_url_is_the_relays_own() {
        let subjects = ["a-key", ":.:a-key", ":.staging:a-key", ":.test:a-key"];
        let own = |url| subjects.map(|subject| Context::of_url(url).own_name(subject));
        let name = Some("a-key");
        assert_eq!(own("http://registry"), [name, name, None, None]);
        for url in ["http://r/contexts/.staging", "http://r/x/contexts/%3A.staging%3A"] {
            assert_eq!(own(url), [name, name, name, None], "{url}");
        }
    }
}
