//! Reads and sets a subject's compatibility mode, and has the registry apply it.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{Http, RegistryError, segment};
use super::mode::Mode;
use super::submission::Submission;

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
pub fn config_paths(subject: &str) -> [String; 2] {
    [format!("/config/{}?defaultToGlobal=true", segment(subject)), "/config".into()]
}

/// The subject's own mode, or else the registry's.
pub async fn mode(http: &Http, subject: &str) -> Result<Mode, RegistryError> {
    for path in config_paths(subject) {
        if let Some(Level { name: Some(name) }) = http.get(&path).await? {
            return Ok(name
                .parse()
                .map_err(|_| http.unexpected_response("with an unknown mode"))?);
        }
    }
    Err(http.unexpected_response("with no compatibility mode").into())
}

pub async fn set_mode(http: &Http, subject: &str, wanted: Mode) -> Result<(), RegistryError> {
    // Some registries treat NONE as deleting the rule, and fail if there is none to delete.
    if wanted.directions.is_empty() && mode(http, subject).await? == wanted {
        return Ok(());
    }
    let path = format!("/config/{}", segment(subject));
    let body = Some(json!({ "compatibility": wanted }));
    let response: Option<Value> = http.call(Method::PUT, &path, body).await?;
    response.map(drop).ok_or_else(|| RegistryError::Refused("the subject is gone".into()))
}

/// Asks the registry whether `schema` is compatible with a version that it has listed.
pub async fn accepts(
    http: &Http,
    subject: &str,
    version: u32,
    schema: Submission<'_>,
) -> Result<bool, RegistryError> {
    let path = format!("/compatibility/subjects/{}/versions/{version}", segment(subject));
    let response: Option<CompatibilityResponse> =
        http.call(Method::POST, &path, schema.body()).await?;
    Ok(response.ok_or_else(|| http.missing_version(subject, version))?.is_compatible)
}
