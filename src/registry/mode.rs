//! A subject's compatibility mode.

use std::fmt;
use std::str::FromStr;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::http::segment;
use super::{Registry, RegistryError, body};
use crate::codec::schema::Schema;
use crate::codec::schema::evolution::Direction::{self, Backward, Forward};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub struct Mode {
    name: &'static str,
    pub directions: &'static [Direction],
}

const MODES: [Mode; 7] = [
    Mode { name: "BACKWARD", directions: &[Backward] },
    Mode { name: "BACKWARD_TRANSITIVE", directions: &[Backward] },
    Mode { name: "FORWARD", directions: &[Forward] },
    Mode { name: "FORWARD_TRANSITIVE", directions: &[Forward] },
    Mode { name: "FULL", directions: &[Backward, Forward] },
    Mode { name: "FULL_TRANSITIVE", directions: &[Backward, Forward] },
    Mode { name: "NONE", directions: &[] },
];

impl Mode {
    /// Whether every earlier version counts, and not only the latest.
    pub fn is_transitive(self) -> bool {
        self.name.ends_with("_TRANSITIVE")
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Mode, String> {
        let name = text.to_uppercase().replace('-', "_");
        let known = MODES.into_iter().find(|mode| mode.name == name);
        known.ok_or_else(|| format!("the modes are {}", MODES.map(|mode| mode.name).join(", ")))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> String {
        mode.name.to_owned()
    }
}

#[derive(Deserialize)]
struct Level {
    #[serde(rename = "compatibilityLevel", alias = "compatibility")]
    name: Option<String>,
}

#[derive(Deserialize)]
struct CompatibilityResponse {
    is_compatible: bool,
}

/// The paths of the subject's configuration and of the registry's global one, in lookup order.
pub(super) fn config_paths(subject: &str) -> [String; 2] {
    [format!("/config/{}?defaultToGlobal=true", segment(subject)), "/config".into()]
}

impl Registry {
    /// The subject's own mode, or else the registry's.
    pub async fn mode(&self, subject: &str) -> Result<Mode, RegistryError> {
        for path in config_paths(subject) {
            if let Some(Level { name: Some(name) }) = self.http.get(&path).await? {
                return Ok(name
                    .parse()
                    .map_err(|_| self.http.unexpected_response("with an unknown mode"))?);
            }
        }
        Err(self.http.unexpected_response("with no compatibility mode").into())
    }

    pub async fn set_mode(&self, subject: &str, mode: Mode) -> Result<(), RegistryError> {
        // Some registries treat NONE as deleting the rule, and fail if there is none to delete.
        if mode.directions.is_empty() && self.mode(subject).await? == mode {
            return Ok(());
        }
        let path = format!("/config/{}", segment(subject));
        let body = Some(json!({ "compatibility": mode }));
        let response: Option<Value> = self.http.call(Method::PUT, &path, body).await?;
        response.map(drop).ok_or_else(|| RegistryError::Refused("the subject is gone".into()))
    }

    /// Asks the registry whether `schema` is compatible with a version that it has listed.
    pub async fn accepts(
        &self,
        subject: &str,
        version: u32,
        schema: &Schema,
    ) -> Result<bool, RegistryError> {
        let path = format!("/compatibility/subjects/{}/versions/{version}", segment(subject));
        let response: Option<CompatibilityResponse> =
            self.http.call(Method::POST, &path, body(schema)).await?;
        Ok(response.ok_or_else(|| self.missing_version(subject, version))?.is_compatible)
    }

    /// Whether the registry finds `schema` compatible with each version that the mode covers.
    pub async fn would_register(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<bool, RegistryError> {
        let mut versions = self.versions(subject).await?;
        if versions.len() > 1 && !self.mode(subject).await?.is_transitive() {
            versions.truncate(1);
        }
        for version in versions {
            if !self.accepts(subject, version, schema).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
