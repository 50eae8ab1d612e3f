//! The versions of the renderer, and all that differs between them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Kubernetes' default for a Deployment, which must be above its `minReadySeconds`.
const PROGRESS_DEADLINE_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) enum RendererVersion {
    First = 1,
    /// Mirrors `docker.io/nginx` as `library/nginx`, and makes room for a long `minReadySeconds`.
    Second = 2,
}

impl RendererVersion {
    /// The earliest version that renders a spec as the latest does, so that earlier releases can read most revisions.
    pub fn of(spec: &Value) -> Self {
        let overrides = || spec["overrides"].as_array().into_iter().flatten();
        let containers = |part: &'_ Value| {
            let lists =
                ["containers", "initContainers"].map(|list| part["podSpec"][list].as_array().cloned());
            lists.into_iter().flatten().flatten()
        };
        let differs = |holder: &Value| {
            holder["image"].as_str().is_some_and(|image| Self::Second.image_to_mirror(image) != image)
        };
        let mirrors_differently = overrides().any(|change| change["registry"].is_string())
            && overrides()
                .chain([spec])
                .any(|part| differs(part) || containers(part).any(|container| differs(&container)));
        let min_ready = spec["deployment"]["minReadySeconds"].as_i64().unwrap_or(0);
        if mirrors_differently || Self::Second.progress_deadline(min_ready).is_some() {
            Self::Second
        } else {
            Self::First
        }
    }

    /// Takes Docker Hub's host off an official image, which then gets its `library/` as a bare name does.
    pub(super) fn image_to_mirror(self, image: &str) -> &str {
        match image.split_once('/') {
            Some(("docker.io" | "index.docker.io", name)) if self != Self::First && !name.contains('/') => {
                name
            }
            _ => image,
        }
    }

    /// `None` where the default will do.
    pub(super) fn progress_deadline(self, min_ready_seconds: i64) -> Option<i64> {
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
            _ => Err(format!("renderer {number} needs a later release of Flotilla")),
        }
    }
}

impl From<RendererVersion> for u32 {
    fn from(version: RendererVersion) -> Self {
        version as Self
    }
}
