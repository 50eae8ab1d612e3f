//! What a revision contains, and how it is derived from a spec.

use std::collections::BTreeSet;

use flotilla_crds::{
    Override, WebAppSpec,
    blocks::{Autoscaling, ServiceType, StringMap},
    without_nulls,
};
use flotilla_proto::{AppId, Digest, label};
use k8s_openapi::{
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, OwnerReference},
        runtime::RawExtension,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{cron_jobs, hooks, renderer_version::RendererVersion, secret_refs, variables};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "RevisionData", into = "RevisionData")]
pub struct Revision {
    pub(crate) spec: WebAppSpec,
    /// The cluster variables that the spec mentions.
    pub(crate) variables: BTreeSet<String>,
    /// The Secrets that the spec refers to, on any cluster.
    pub(crate) secrets: BTreeSet<String>,
    /// With `stageSecrets`, the pin of each of them that was delivered when the revision was made.
    pub(crate) pins: StringMap,
    /// Whether it has a cron job with `per: Fleet` or `perLabel`, on any cluster.
    pub(crate) has_singletons: bool,
    pub(crate) renderer: RendererVersion,
    /// The size of the stored form.
    pub(crate) bytes: usize,
    hash: Digest,
}

/// The stored form, which is also what is hashed. Absent and default values are left out, so that the hash changes
/// neither when a user spells out a default nor when a release adds a field.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RevisionData {
    /// 2 if there are pins, and otherwise 1.
    format: u32,
    /// A renderer version's output never changes, so an upgrade of the hub restarts no pod.
    renderer: RendererVersion,
    spec: Value,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pins: StringMap,
}

impl RevisionData {
    fn of(spec: &WebAppSpec) -> Self {
        let mut spec = without_nulls(json!(spec));
        if let Some(fields) = spec.as_object_mut() {
            // An empty list of ports is kept, because an absent one means the default port.
            fields.retain(|key, field| *field != json!({}) && (*field != json!([]) || key == "ports"));
        }
        spec.sort_all_objects();
        Self { format: 1, renderer: RendererVersion::for_spec(&spec), spec, pins: StringMap::new() }
    }

    fn with_pins(self, pins: StringMap) -> Self {
        Self { format: Self::format_for(&pins), pins, ..self }
    }

    fn format_for(pins: &StringMap) -> u32 {
        if pins.is_empty() { 1 } else { 2 }
    }
}

impl From<Revision> for RevisionData {
    fn from(revision: Revision) -> Self {
        Self { renderer: revision.renderer, ..Self::of(&revision.spec) }.with_pins(revision.pins)
    }
}

impl TryFrom<RevisionData> for Revision {
    type Error = serde_json::Error;

    fn try_from(data: RevisionData) -> serde_json::Result<Self> {
        if data.format != RevisionData::format_for(&data.pins) {
            let message = format!("format {} needs a later release of Flotilla", data.format);
            return Err(serde::de::Error::custom(message));
        }
        serde_json::from_value(data.spec).map(|spec| Self::new(spec, Some(data.renderer), data.pins))
    }
}

impl Revision {
    /// Returns the revision of a spec: the spec without its counts, placement, rollout settings and default values.
    pub fn of(spec: &WebAppSpec) -> Self {
        let mut spec = WebAppSpec {
            replicas: None,
            placement: None,
            deletion_policy: None,
            adopt: None,
            rollout: None,
            holds: None,
            depends_on: None,
            dns: None,
            ..spec.clone()
        };
        clear_replica_bounds(&mut spec.autoscaling);
        if let Some(overrides) = &mut spec.overrides {
            for entry in overrides.iter_mut() {
                (entry.name, entry.replicas) = (None, None);
                clear_replica_bounds(&mut entry.autoscaling);
            }
            overrides.retain(|entry| {
                Override { clusters: None, selector: None, ..entry.clone() } != Override::default()
            });
        }

        clear_default(&mut spec.ports, WebAppSpec::default().ports_or_default());
        // Naming the main container also lets `podSpec` place it after another.
        let containers = spec.pod_spec.as_ref().and_then(|pod| pod.0.get("containers")?.as_array());
        if !containers
            .into_iter()
            .flatten()
            .skip(1)
            .any(|container| container["name"] == spec.container_name())
        {
            clear_default(&mut spec.container_name, WebAppSpec::DEFAULT_CONTAINER_NAME.into());
        }
        spec.workers.iter_mut().flatten().for_each(|worker| clear_default(&mut worker.replicas, 1));
        spec.hooks.iter_mut().for_each(hooks::clear_defaults);
        clear_default(&mut spec.default_readiness_probe, true);
        spec.env.iter_mut().for_each(|variable| clear_default(&mut variable.value, String::new()));
        for service in spec.service.iter_mut().chain(spec.extra_services.iter_mut().flatten()) {
            clear_default(&mut service.enabled, true);
            clear_default(&mut service.headless, false);
            clear_default(&mut service.r#type, ServiceType::ClusterIp);
        }
        if let Some(deployment) = &mut spec.deployment {
            clear_default(&mut deployment.min_ready_seconds, 0);
            clear_default(&mut deployment.progress_deadline_seconds, 600);
            clear_default(&mut deployment.revision_history_limit, 10);
        }
        // The stored form has no empty blocks, and a revision must render the same before and after it is stored.
        Self::new(
            serde_json::from_value(RevisionData::of(&spec).spec).unwrap_or(spec),
            None,
            StringMap::new(),
        )
    }

    fn new(spec: WebAppSpec, renderer: Option<RendererVersion>, pins: StringMap) -> Self {
        let mut data = RevisionData::of(&spec).with_pins(pins);
        data.renderer = renderer.unwrap_or(data.renderer);
        let text = json!(data).to_string();
        Self {
            has_singletons: cron_jobs::has_singletons(&spec),
            spec,
            variables: variables::named_in(&text),
            secrets: secret_refs::named_in_json(&data.spec),
            pins: data.pins,
            renderer: data.renderer,
            bytes: text.len(),
            hash: Digest::of(text),
        }
    }

    /// Returns the revision that has the same spec, and these pins instead of its own.
    pub(crate) fn with_pins(&self, pins: StringMap) -> Self {
        Self::new(self.spec.clone(), Some(self.renderer), pins)
    }

    /// Returns whether it was made with `stageSecrets`, and so includes the values of delivered Secrets.
    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    /// Returns whether `spec` is this revision's, whichever values its Secrets have.
    pub fn has_spec(&self, spec: &WebAppSpec) -> bool {
        Self::of(spec).spec == self.spec
    }

    /// Returns the revision that an earlier release made from the same spec, if `is_known` accepts its hash, and
    /// otherwise this one. That way an upgrade of the hub starts no rollout.
    pub fn or_with_earlier_renderer(self, is_known: impl Fn(Digest) -> bool) -> Self {
        let mut earlier = self
            .renderer
            .earlier()
            .map(|version| Self::new(self.spec.clone(), Some(version), self.pins.clone()));
        earlier.find(|revision| is_known(revision.hash)).unwrap_or(self)
    }

    /// Returns the part of the spec that this revision holds, with no empty or default field. Any pins are under
    /// `stagedSecrets`, so that two revisions which differ only in a Secret's value have different content.
    pub fn content(&self) -> Value {
        let mut content = RevisionData::of(&self.spec).spec;
        if self.has_pins() {
            content["stagedSecrets"] = json!(self.pins);
        }
        content
    }

    /// Returns a spec that has this revision. The fields that revisions leave out are taken from `current`.
    pub fn restore(&self, current: &WebAppSpec) -> WebAppSpec {
        let overrides = if Self::of(current).spec.overrides == self.spec.overrides {
            current.overrides.clone()
        } else {
            let counts = current.overrides.iter().flatten().filter_map(counts_only);
            let with_name = |entry: &Override| {
                let is_for_same = |other: &&Override| {
                    (&other.clusters, &other.selector) == (&entry.clusters, &entry.selector)
                };
                let name =
                    current.overrides.iter().flatten().find(is_for_same).and_then(|other| other.name.clone());
                Override { name, ..entry.clone() }
            };
            let overrides: Vec<_> =
                self.spec.overrides.iter().flatten().map(with_name).chain(counts).collect();
            (!overrides.is_empty()).then_some(overrides)
        };
        WebAppSpec {
            autoscaling: self
                .spec
                .autoscaling
                .clone()
                .and_then(|base| with_bounds_of(base, &current.autoscaling)),
            overrides,
            replicas: current.replicas,
            placement: current.placement.clone(),
            deletion_policy: current.deletion_policy,
            adopt: current.adopt,
            rollout: current.rollout.clone(),
            holds: current.holds.clone(),
            depends_on: current.depends_on.clone(),
            dns: current.dns.clone(),
            ..self.spec.clone()
        }
    }

    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// Returns the ControllerRevision to store. The garbage collector deletes it along with `owner`.
    pub fn to_object(&self, app: &AppId, number: i64, owner: Option<OwnerReference>) -> ControllerRevision {
        let labels = [(label::APP, &*app.name), (label::MANAGED_BY, "flotilla")];
        ControllerRevision {
            metadata: ObjectMeta {
                name: Some(format!("{}-{}", app.name, self.hash().short(16))),
                namespace: Some(app.namespace.to_string()),
                labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
                owner_references: owner.map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            data: Some(RawExtension(json!(self))),
            revision: number,
        }
    }
}

fn clear_default<T: PartialEq>(field: &mut Option<T>, default: T) {
    field.take_if(|value| *value == default);
}

fn clear_replica_bounds(autoscaling: &mut Option<Autoscaling>) {
    *autoscaling = autoscaling.take().and_then(|base| with_bounds_of(base, &None));
}

/// Returns `base` with the `minReplicas`, `maxReplicas` and `share` of `source`, or `None` if that leaves it empty.
fn with_bounds_of(base: Autoscaling, source: &Option<Autoscaling>) -> Option<Autoscaling> {
    let Autoscaling { min_replicas, max_replicas, share, .. } = source.clone().unwrap_or_default();
    Some(Autoscaling { min_replicas, max_replicas, share, ..base })
        .filter(|merged| *merged != Autoscaling::default())
}

/// Reduces an override to the replica counts that it sets, or returns `None` if it sets none.
fn counts_only(entry: &Override) -> Option<Override> {
    let autoscaling = with_bounds_of(Autoscaling::default(), &entry.autoscaling);
    (entry.replicas.is_some() || autoscaling.is_some()).then(|| Override {
        name: entry.name.clone(),
        clusters: entry.clusters.clone(),
        selector: entry.selector.clone(),
        replicas: entry.replicas,
        autoscaling,
        ..Override::default()
    })
}
