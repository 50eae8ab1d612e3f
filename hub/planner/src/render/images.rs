//! Tells from a spec why a cluster's image is not `spec.image`. Nothing is rendered for that.

use flotilla_crds::{ChildPatch, Override, WebAppSpec, blocks::RawObject};
use flotilla_proto::main_image;
use serde_json::Value;

use super::registry::in_registry;
use crate::revision::RendererVersion;

/// Returns whether `running` is the image `wanted`, or that image in a registry which one of the overrides names.
pub fn is_same_image(spec: &WebAppSpec, running: &str, wanted: &str) -> bool {
    let mut registries = spec.overrides.iter().flatten().filter_map(|entry| entry.registry.as_deref());
    let names = [wanted, RendererVersion::Second.image_to_mirror(wanted)];
    running == wanted
        || registries.any(|registry| names.iter().any(|name| in_registry(name, registry) == running))
}

/// A part of a spec that takes the place of `spec.image`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImagePin {
    pub image: String,
    /// Reads like "the override eu" or "spec.patches".
    pub source: String,
    /// The index of its override. `None` if it applies to every cluster.
    pub of_override: Option<usize>,
}

impl ImagePin {
    /// Returns every pin of the app with this name. Of those that apply to a cluster, the last wins.
    pub fn all(app: &str, spec: &WebAppSpec) -> Vec<Self> {
        let in_pod = |pod_spec: &Value| main_image(pod_spec, Some(spec.container_name())).map(String::from);
        let in_raw_pod = |pod_spec: &Option<RawObject>| in_pod(&Value::Object(pod_spec.clone()?.0));
        let in_patches = |patches: &Option<Vec<ChildPatch>>| {
            let is_of_main = |patch: &&ChildPatch| {
                patch.kind == "Deployment" && patch.name.as_ref().is_none_or(|name| name == app)
            };
            patches
                .iter()
                .flatten()
                .rev()
                .filter(is_of_main)
                .find_map(|patch| in_pod(&patch.patch.0.get("spec")?["template"]["spec"]))
        };
        let in_spec = |source: &str, image: Option<String>| {
            Some(Self { image: image?, source: source.into(), of_override: None })
        };
        let in_overrides = |image_of: &dyn Fn(&Override) -> Option<String>| {
            let pins = spec.overrides.iter().flatten().enumerate().filter_map(|(index, entry)| {
                let source = entry
                    .name
                    .as_ref()
                    .map_or(format!("spec.overrides[{index}]"), |name| format!("the override {name}"));
                Some(Self { image: image_of(entry)?, source, of_override: Some(index) })
            });
            pins.collect::<Vec<_>>()
        };
        let mut pins = in_overrides(&|entry| entry.image.clone());
        pins.extend(in_spec("spec.podSpec", in_raw_pod(&spec.pod_spec)));
        pins.extend(in_overrides(&|entry| in_raw_pod(&entry.pod_spec)));
        pins.extend(in_spec("spec.patches", in_patches(&spec.patches)));
        pins.extend(in_overrides(&|entry| in_patches(&entry.patches)));
        pins
    }
}
