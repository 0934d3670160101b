//! Typed access to the flattened keys. Environment variables are text, so every type can be given
//! as text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::VariantArray;
use toml::Value;

use super::document::{Entries, Entry};
use super::secret::Secret;
use crate::model::{Fault, nearest};

#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub entries: &'a Entries,
    /// The base of relative paths.
    pub folder: &'a Path,
}

/// What is wrong with a value and how to fix it. Neither text repeats the value.
pub struct InvalidValue {
    pub problem: String,
    pub fix: String,
}

pub fn invalid<T>(problem: impl Into<String>, fix: impl Into<String>) -> Result<T, InvalidValue> {
    Err(InvalidValue { problem: problem.into(), fix: fix.into() })
}

/// Pairs each variant of an enum with its name in the configuration, for [`Values::choice`].
pub fn variants<T: VariantArray + Copy + Into<&'static str>>() -> Vec<(&'static str, T)> {
    T::VARIANTS.iter().map(|&variant| (variant.into(), variant)).collect()
}

pub fn variable(key: &str) -> String {
    format!("POSTRIDER_{}", key.replace('.', "__").to_uppercase())
}

pub fn missing(key: &str, example: &str) -> Fault {
    let variable = variable(key);
    let line = match key.rsplit_once('.') {
        Some((section, name)) => format!("{name} = \"{example}\" under [{section}]"),
        None => format!("{key} = \"{example}\" at the top of the file"),
    };
    Fault::config(format!("{key} is not set")).fix(format!("add {line}, or set {variable}"))
}

impl<'a> Values<'a> {
    pub fn shown<'k>(&self, key: &'k str) -> &'k str
    where
        'a: 'k,
    {
        self.entries.get(key).map_or(key, |entry| &entry.shown)
    }

    pub fn fault(&self, key: &str, problem: impl Display, fix: impl Into<String>) -> Fault {
        Fault::config(format!("{} {problem}", self.shown(key))).fix(fix)
    }

    pub fn item_fault(&self, key: &str, index: usize, invalid: InvalidValue) -> Fault {
        let problem = format!("has an item, number {}, that {}", index + 1, invalid.problem);
        self.fault(key, problem, invalid.fix)
    }

    /// Returns each key under `section`, both in full and without the section.
    pub fn below<'s>(
        &self,
        section: &'s str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a, 's> {
        self.entries.keys().filter_map(move |key| {
            Some((key.as_str(), key.strip_prefix(section)?.strip_prefix('.')?))
        })
    }

    /// Reads each key under `section` with `read`.
    pub fn map<T>(
        &self,
        section: &str,
        read: impl Fn(&str) -> Result<Option<T>, Fault>,
    ) -> Result<BTreeMap<String, T>, Fault> {
        let mut map = BTreeMap::new();
        for (key, name) in self.below(section) {
            map.extend(read(key)?.map(|value| (name.to_owned(), value)));
        }
        Ok(map)
    }

    fn read<T>(
        &self,
        key: &str,
        convert: impl FnOnce(&'a Value) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, Fault> {
        let converted = self.entries.get(key).map(|entry| convert(&entry.value)).transpose();
        converted.map_err(|invalid| self.fault(key, invalid.problem, invalid.fix))
    }

    /// Reads text, trims it and passes it to `parse`.
    pub fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, InvalidValue>,
    ) -> Result<Option<T>, Fault> {
        self.read(key, |value| parse(text(value)?.trim()))
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, Fault> {
        self.parsed(key, |text| Ok(text.to_owned()))
    }

    /// Reads text, a number or a boolean, for a setting that is passed on as text.
    pub fn scalar(&self, key: &str) -> Result<Option<String>, Fault> {
        self.read(key, scalar)
    }

    pub fn is_false(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|entry| match &entry.value {
            Value::Boolean(value) => !value,
            Value::String(text) => text.trim().eq_ignore_ascii_case("false"),
            _ => false,
        })
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>, Fault> {
        self.read(key, |value| match scalar(value)?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => invalid("is neither true nor false", "write true or false"),
        })
    }

    pub fn number<T>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>, Fault>
    where
        T: std::str::FromStr + PartialOrd + Display,
    {
        let fix = format!("write a whole number from {} to {}", range.start(), range.end());
        self.read(key, |value| match scalar(value)?.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => invalid("is not a number in range", fix),
        })
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Fault> {
        let names = || choices.iter().map(|(name, _)| *name);
        self.read(key, |value| {
            let given = scalar(value)?.trim().to_ascii_lowercase().replace('_', "-");
            if let Some((_, chosen)) = choices.iter().find(|(name, _)| *name == given) {
                return Ok(*chosen);
            }
            let listed = names().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
            match nearest(&given, names()) {
                Some(near) => {
                    invalid(format!("is none of {listed}"), format!("did you mean \"{near}\"?"))
                }
                None => invalid("has a value that is not known", format!("write one of {listed}")),
            }
        })
    }

    /// Reads a choice between a default and one other name, and returns whether it is the other.
    pub fn is_second(&self, key: &str, [default, other]: [&str; 2]) -> Result<bool, Fault> {
        Ok(self.choice(key, &[(default, false), (other, true)])?.unwrap_or(false))
    }

    pub fn duration(
        &self,
        key: &str,
        range: RangeInclusive<Duration>,
    ) -> Result<Option<Duration>, Fault> {
        let [min, max] = [*range.start(), *range.end()].map(humantime::format_duration);
        self.read(key, |value| match humantime::parse_duration(scalar(value)?.trim()) {
            Ok(duration) if range.contains(&duration) => Ok(duration),
            Ok(_) => invalid("is out of range", format!("write from \"{min}\" to \"{max}\"")),
            Err(_) => {
                invalid("is not a duration", "give it a unit: \"500ms\", \"10s\", \"5m\", \"7d\"")
            }
        })
    }

    pub fn size_bytes(&self, key: &str) -> Result<Option<usize>, Fault> {
        self.read(key, |value| match scalar(value)?.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if (1..=1 << 30).contains(&size.0) => Ok(size.0 as usize),
            Ok(_) => invalid("is out of range", "write from \"1B\" to \"1GiB\""),
            Err(_) => invalid("is not a size", "write it as \"512kB\" or \"16MB\""),
        })
    }

    /// Reads a TOML list, or comma-separated text. The text may also be a JSON array of strings.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>, Fault> {
        self.read(key, |value| {
            let items: Vec<String> = match value {
                Value::Array(items) => items.iter().map(text).collect::<Result<_, _>>()?,
                other => {
                    let text = text(other)?;
                    serde_json::from_str(&text)
                        .unwrap_or_else(|_| text.split(',').map(str::to_owned).collect())
                }
            };
            let items = items.iter().map(|item| item.trim().to_owned());
            Ok(items.filter(|item| !item.is_empty()).collect())
        })
    }

    /// Reads a list, and passes each item to `parse` with the results for the earlier ones.
    pub fn parsed_list<T>(
        &self,
        key: &str,
        parse: impl Fn(&str, &[T]) -> Result<T, InvalidValue>,
    ) -> Result<Option<Vec<T>>, Fault> {
        let Some(items) = self.list(key)? else { return Ok(None) };
        let mut parsed = Vec::new();
        for (index, item) in items.iter().enumerate() {
            parsed.push(parse(item, &parsed).map_err(|it| self.item_fault(key, index, it))?);
        }
        Ok(Some(parsed))
    }

    /// Returns whether the list contains each of `names`.
    pub fn flags<const N: usize>(&self, key: &str, names: [&str; N]) -> Result<[bool; N], Fault> {
        let fix = format!("write any of \"{}\"", names.join("\", \""));
        let items =
            self.parsed_list(key, |item, _| match names.iter().find(|it| **it == item) {
                Some(name) => Ok(*name),
                None => invalid("is not known", &fix),
            })?;
        Ok(names.map(|name| items.as_ref().is_some_and(|items| items.contains(&name))))
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, Fault> {
        self.parsed(key, |path| Ok(self.folder.join(path)))
    }

    /// Reads the path of a file whose contents are secret.
    pub fn file(&self, key: &str) -> Result<Option<Secret>, Fault> {
        Ok(self.path(key)?.map(|path| Secret::File { key: self.shown(key).to_owned(), path }))
    }

    /// Reads a secret from `key`, or from the file that `<key>_file` names.
    pub fn secret(&self, key: &str) -> Result<Option<Secret>, Fault> {
        match self.secret_file(key)? {
            Some(file) => Ok(Some(file)),
            None => self.read(key, |value| text(value).map(Secret::Text)),
        }
    }

    /// Reads `<key>_file`, unless the environment overrides it with `key`.
    pub fn secret_file(&self, key: &str) -> Result<Option<Secret>, Fault> {
        let file_key = format!("{key}_file");
        let source = |key| self.entries.get(key).map(|entry: &Entry| entry.from_environment);
        match (source(key), source(&file_key)) {
            (None, Some(_)) | (Some(false), Some(true)) => self.file(&file_key),
            (_, None) | (Some(true), Some(false)) => Ok(None),
            _ => {
                let problem = format!("and {} are both set", self.shown(&file_key));
                Err(self.fault(key, problem, "remove one of the two"))
            }
        }
    }
}

fn text(value: &Value) -> Result<String, InvalidValue> {
    match value {
        Value::String(text) if text.trim().is_empty() => {
            invalid("is empty", "give it a value, or remove it")
        }
        Value::String(text) if text.contains('\0') => invalid("holds a zero byte", "remove it"),
        Value::String(_) | Value::Datetime(_) | Value::Array(_) => scalar(value),
        _ => invalid("is not text", "put it in quotes"),
    }
}

fn scalar(value: &Value) -> Result<String, InvalidValue> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        Value::Datetime(time) => Ok(time.to_string()),
        Value::Array(_) | Value::Table(_) => {
            invalid("is a list", "write one value, without brackets")
        }
    }
}
