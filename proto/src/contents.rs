//! A summary of the children that an agent holds. A restored hub uses it to show what replacing them would
//! undo.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ChildSet, annotation};

/// The longest image reference that a WebApp can name, with a registry put before it.
pub(crate) const MAX_IMAGE_BYTES: usize = 768;
const MAX_NAME_BYTES: usize = 253;
const MAX_SECRETS: usize = 64;
/// The name of a delivered Secret and the WebApp's status already reveal this many digits of the hash.
const HASH_DIGITS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contents {
    /// The image of the main container.
    pub image: String,
    /// The name of each delivered Secret on the member, with the first digits of the hash that the hub gave
    /// it, or an empty string if it gave none. The hash is keyed with a secret of the fleet, so it reveals
    /// nothing about the value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
}

/// Returns the image of the main container of a pod spec. `container_name` is the value of the annotation
/// [`annotation::MAIN_CONTAINER`], if there is one.
pub fn main_image<'a>(pod_spec: &'a Value, container_name: Option<&str>) -> Option<&'a str> {
    let mut containers = pod_spec["containers"].as_array()?.iter();
    containers.find(|container| container["name"] == container_name.unwrap_or("app"))?["image"].as_str()
}

impl Contents {
    /// Summarizes a child set. Returns `None` if it has no Deployment, or too many Secrets to report.
    pub fn of(children: &ChildSet) -> Option<Self> {
        let children = children.decode().ok()?;
        let deployment = children.iter().find(|child| child["kind"] == "Deployment")?;
        let container_name = deployment["metadata"]["annotations"][annotation::MAIN_CONTAINER].as_str();
        let image = main_image(&deployment["spec"]["template"]["spec"], container_name)?;
        let secret = |child: &Value| {
            let metadata = &child["metadata"];
            let hash = metadata["annotations"]["flotilla.dev/secret-hash"].as_str().unwrap_or_default();
            Some((metadata["name"].as_str()?.to_owned(), hash.chars().take(HASH_DIGITS).collect()))
        };
        let secrets = children.iter().filter(|child| child["kind"] == "Secret").filter_map(secret).collect();
        Self { image: image.to_owned(), secrets }.if_within_limits()
    }

    /// Returns `None` if the contents are too large. They are not truncated, because that could hide a
    /// change.
    pub(crate) fn if_within_limits(self) -> Option<Self> {
        let fits = self.image.len() <= MAX_IMAGE_BYTES
            && self.secrets.len() <= MAX_SECRETS
            && self
                .secrets
                .iter()
                .all(|(name, hash)| name.len() <= MAX_NAME_BYTES && hash.len() <= HASH_DIGITS);
        fits.then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn children(secrets: usize) -> ChildSet {
        let containers = json!([{"name": "proxy", "image": "proxy:1"}, {"name": "app", "image": "shop:2"}]);
        let deployment =
            json!({"kind": "Deployment", "spec": {"template": {"spec": {"containers": containers}}}});
        let secret = |number| {
            let annotations = json!({"flotilla.dev/secret-hash": "0123456789abcdef"});
            let metadata = json!({"name": format!("shop-{number}"), "annotations": annotations});
            json!({"kind": "Secret", "metadata": metadata, "data": {"password": "aHVudGVyMg=="}})
        };
        ChildSet::new((0..secrets).map(secret).chain([deployment]).collect())
    }

    #[test]
    fn contents_hold_the_image_and_the_start_of_each_keyed_hash_and_nothing_else() {
        let expected = json!({"image": "shop:2", "secrets": {"shop-0": "01234567"}});
        assert_eq!(json!(Contents::of(&children(1))), expected);
    }

    #[test]
    fn contents_that_cannot_be_reported_in_full_are_unknown() {
        assert_eq!(Contents::of(&children(MAX_SECRETS + 1)), None);
        assert_eq!(Contents::of(&ChildSet::from_json("not JSON".into())), None);
    }
}
