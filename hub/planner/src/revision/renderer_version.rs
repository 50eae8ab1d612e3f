//! The versions of the renderer, and all that differs between them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The default `progressDeadlineSeconds` of a Deployment. Kubernetes requires it to be above `minReadySeconds`.
const PROGRESS_DEADLINE_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) enum RendererVersion {
    First = 1,
    /// Mirrors `docker.io/nginx` as `library/nginx`, and raises `progressDeadlineSeconds` for a long `minReadySeconds`.
    Second = 2,
    /// Expands cluster variables in `podSpec`.
    Third = 3,
}

impl RendererVersion {
    /// Returns the earliest version that renders this spec as the latest version does, so that earlier releases can
    /// still read most revisions.
    pub fn for_spec(spec: &Value) -> Self {
        let overrides = || spec["overrides"].as_array().into_iter().flatten();
        let containers = |layer: &'_ Value| {
            let lists =
                ["containers", "initContainers"].map(|list| layer["podSpec"][list].as_array().cloned());
            lists.into_iter().flatten().flatten()
        };
        let differs = |object: &Value| {
            object["image"].as_str().is_some_and(|image| Self::Second.image_to_mirror(image) != image)
        };
        let mirrors_differently = overrides().any(|entry| entry["registry"].is_string())
            && overrides()
                .chain([spec])
                .any(|layer| differs(layer) || containers(layer).any(|container| differs(&container)));
        let min_ready = spec["deployment"]["minReadySeconds"].as_i64().unwrap_or(0);
        // No earlier release has rendered these fields, so nothing depends on how the first version mirrors their images.
        let mirrors_differently = mirrors_differently
            || overrides().chain([spec]).any(|layer| {
                ["workers", "cronJobs", "hooks", "objects", "patches"]
                    .iter()
                    .any(|field| layer.get(field).is_some())
            });
        if overrides()
            .chain([spec])
            .any(|layer| layer["podSpec"].to_string().contains(super::variables::OPENING))
        {
            Self::Third
        } else if mirrors_differently || Self::Second.progress_deadline(min_ready).is_some() {
            Self::Second
        } else {
            Self::First
        }
    }

    /// Returns the versions before this one.
    pub fn earlier(self) -> impl Iterator<Item = Self> {
        [Self::First, Self::Second].into_iter().filter(move |version| *version < self)
    }

    pub fn expands_pod_spec(self) -> bool {
        self >= Self::Third
    }

    /// Strips Docker Hub's host from an official image, so that the mirror's name gets `library/` like any bare name.
    pub fn image_to_mirror(self, image: &str) -> &str {
        match image.split_once('/') {
            Some(("docker.io" | "index.docker.io", name)) if self != Self::First && !name.contains('/') => {
                name
            }
            _ => image,
        }
    }

    /// Returns the `progressDeadlineSeconds` to set, or `None` if the default is long enough.
    pub fn progress_deadline(self, min_ready_seconds: i64) -> Option<i64> {
        (self != Self::First && min_ready_seconds >= PROGRESS_DEADLINE_SECONDS)
            .then(|| min_ready_seconds.saturating_add(PROGRESS_DEADLINE_SECONDS).min(i32::MAX.into()))
    }
}

impl TryFrom<u32> for RendererVersion {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            1 => Ok(Self::First),
            2 => Ok(Self::Second),
            3 => Ok(Self::Third),
            _ => Err(format!("renderer {number} needs a later release of Flotilla")),
        }
    }
}

impl From<RendererVersion> for u32 {
    fn from(version: RendererVersion) -> Self {
        version as Self
    }
}
