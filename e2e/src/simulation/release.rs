//! What tells one revision's pods from another's.

use std::fmt;

use serde_json::Value;

use super::{constants::SECRET, job::image_in};

/// The name of a member's copy of a Secret ends with this many digits of the value's hash.
const HASH_DIGITS: usize = 8;

/// Returns the CPU that each pod of an image requests. It varies, so that a revision can need more of a quota.
pub fn millicores_of(image: &str) -> u64 {
    if image.contains(['1', '4', '7']) { 200 } else { 100 }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub image: String,
    /// The short hash of the value in the pods' environment, if the hub delivers one.
    secret: Option<String>,
}

impl Release {
    pub fn of_pods(template: &Value) -> Self {
        let name = template["spec"]["containers"][0]["envFrom"]
            .as_array()
            .and_then(|sources| sources.iter().find_map(|source| source["secretRef"]["name"].as_str()));
        let hash = name.and_then(|name| name.rsplit_once('-')).map(|(_, hash)| hash.into());
        Self { image: image_in(template).into(), secret: hash }
    }

    pub fn of_revision(content: &Value) -> Self {
        let pin = content["stagedSecrets"][SECRET].as_str().filter(|_| content["envFrom"].is_array());
        Self {
            image: content["image"].as_str().unwrap_or_default().into(),
            secret: pin.map(|pin| pin[..HASH_DIGITS].into()),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.secret {
            Some(hash) => write!(f, "{} with the value {hash}", self.image),
            None => f.write_str(&self.image),
        }
    }
}
