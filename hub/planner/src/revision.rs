//! Revisions: all that shapes an app's children but its replica counts, stored under the hash of that content.

use std::collections::BTreeSet;

use flotilla_crds::{
    Decision, Override, RevisionRef, Stored, WebApp, WebAppSpec, WebAppStatus,
    blocks::{Autoscaling, ServiceType},
    without_nulls,
};
use flotilla_proto::{AppId, Digest, Format, label};
use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, OwnerReference},
        runtime::RawExtension,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Input,
    render::{self, RendererVersion, variables_in},
};

/// How many revisions are kept besides those in use.
const KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Form", into = "Form")]
pub struct Revision {
    pub(crate) spec: WebAppSpec,
    /// The cluster variables that it may use.
    pub(crate) variables: BTreeSet<String>,
    /// The Secrets that it may refer to.
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) renderer: RendererVersion,
    /// The size of its stored form.
    pub(crate) bytes: usize,
    hash: Digest,
}

/// Absent and default values are left out, so that neither spelling one out nor adding a field changes the hash.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Form {
    format: Format<1>,
    /// A renderer's output never changes, so an upgrade of the hub restarts no pod.
    renderer: RendererVersion,
    spec: Value,
}

impl From<Revision> for Form {
    fn from(revision: Revision) -> Self {
        Self { renderer: revision.renderer, ..Self::of(&revision.spec) }
    }
}

impl Form {
    fn of(spec: &WebAppSpec) -> Self {
        let mut spec = without_nulls(json!(spec));
        // No ports is not the same as the default port.
        let says_nothing =
            |key: &str, field: &Value| *field == json!({}) || (*field == json!([]) && key != "ports");
        spec.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|key, field| !says_nothing(key, field)));
        spec.sort_all_objects();
        Self { format: Format, renderer: RendererVersion::of(&spec), spec }
    }
}

impl TryFrom<Form> for Revision {
    type Error = serde_json::Error;

    fn try_from(form: Form) -> serde_json::Result<Self> {
        serde_json::from_value(form.spec).map(|spec| Self::new(spec, Some(form.renderer)))
    }
}

fn unless<T: PartialEq>(field: &mut Option<T>, default: T) {
    field.take_if(|value| *value == default);
}

fn drop_bounds(autoscaling: &mut Option<Autoscaling>) {
    autoscaling.iter_mut().for_each(|own| (own.min_replicas, own.max_replicas) = (None, None));
    unless(autoscaling, Autoscaling::default());
}

impl Revision {
    pub fn of(spec: &WebAppSpec) -> Self {
        let mut spec = WebAppSpec {
            replicas: None,
            placement: None,
            deletion_policy: None,
            adopt: None,
            rollout: None,
            holds: None,
            ..spec.clone()
        };
        drop_bounds(&mut spec.autoscaling);
        for change in spec.overrides.iter_mut().flatten() {
            change.replicas = None;
            drop_bounds(&mut change.autoscaling);
        }
        let changes_nothing = |change: &Override| {
            Override { clusters: None, selector: None, ..change.clone() } == Override::default()
        };
        spec.overrides.iter_mut().for_each(|overrides| overrides.retain(|change| !changes_nothing(change)));

        unless(&mut spec.ports, WebAppSpec::default().ports_or_default());
        unless(&mut spec.default_readiness_probe, true);
        spec.env.iter_mut().for_each(|variable| unless(&mut variable.value, String::new()));
        for service in spec.service.iter_mut().chain(spec.extra_services.iter_mut().flatten()) {
            unless(&mut service.enabled, true);
            unless(&mut service.headless, false);
            unless(&mut service.r#type, ServiceType::ClusterIp);
        }
        if let Some(deployment) = &mut spec.deployment {
            unless(&mut deployment.min_ready_seconds, 0);
            unless(&mut deployment.revision_history_limit, 10);
        }
        // What renders must be what would be read back, with its empty blocks gone.
        Self::new(serde_json::from_value(Form::of(&spec).spec).unwrap_or(spec), None)
    }

    fn new(spec: WebAppSpec, renderer: Option<RendererVersion>) -> Self {
        let mut form = Form::of(&spec);
        form.renderer = renderer.unwrap_or(form.renderer);
        let text = json!(form).to_string();
        Self {
            spec,
            variables: variables_in(&text),
            secrets: render::secret_names(&form.spec),
            renderer: form.renderer,
            bytes: text.len(),
            hash: Digest::of(text),
        }
    }

    /// The revision that an earlier release made of the same spec, if that is another and `is_known` takes its
    /// hash. Otherwise this one. A spec keeps the revision that it has, so that an upgrade changes nothing.
    pub fn or_earlier(self, is_known: impl Fn(Digest) -> bool) -> Self {
        if self.renderer == RendererVersion::First {
            return self;
        }
        let earlier = Self::new(self.spec.clone(), Some(RendererVersion::First));
        if is_known(earlier.hash) { earlier } else { self }
    }

    /// All that it fixes about the children, with no empty or default field.
    pub fn content(&self) -> Value {
        Form::of(&self.spec).spec
    }

    /// The spec that gives this revision, and is `current` in all that no revision holds.
    pub fn restore(&self, current: &WebAppSpec) -> WebAppSpec {
        let with_bounds = |own: &Option<Autoscaling>, now: &Option<Autoscaling>| {
            let (min_replicas, max_replicas) =
                now.as_ref().map_or((None, None), |now| (now.min_replicas, now.max_replicas));
            Some(Autoscaling { min_replicas, max_replicas, ..own.clone().unwrap_or_default() })
                .filter(|all| *all != Autoscaling::default())
        };
        let counts = current.overrides.iter().flatten().map(|change| Override {
            clusters: change.clusters.clone(),
            selector: change.selector.clone(),
            replicas: change.replicas,
            autoscaling: with_bounds(&None, &change.autoscaling),
            ..Override::default()
        });
        let counts = counts.filter(|change| change.replicas.is_some() || change.autoscaling.is_some());
        let overrides = match Self::of(current).spec.overrides == self.spec.overrides {
            true => current.overrides.clone(),
            false => Some(self.spec.overrides.iter().flatten().cloned().chain(counts).collect())
                .filter(|all: &Vec<_>| !all.is_empty()),
        };
        WebAppSpec {
            autoscaling: self
                .spec
                .autoscaling
                .as_ref()
                .and(with_bounds(&self.spec.autoscaling, &current.autoscaling)),
            overrides,
            replicas: current.replicas,
            placement: current.placement.clone(),
            deletion_policy: current.deletion_policy,
            adopt: current.adopt,
            rollout: current.rollout.clone(),
            holds: current.holds.clone(),
            ..self.spec.clone()
        }
    }

    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// The stored form, which the garbage collector deletes along with `owner`.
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

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRevision {
    pub name: String,
    owner_uid: Option<String>,
    pub number: i64,
    pub created: Option<Timestamp>,
    /// `None` if this release cannot read it.
    content: Option<(Digest, Revision)>,
}

impl StoredRevision {
    /// Selects the revisions of the app of this name, or of all apps.
    pub fn selector(app: Option<&str>) -> String {
        let name = app.map(|name| format!("={name}")).unwrap_or_default();
        format!("{}{name},{}=flotilla", label::APP, label::MANAGED_BY)
    }

    /// `None` for a ControllerRevision that is not labelled with an app.
    pub fn read(object: ControllerRevision) -> Option<(AppId, Self)> {
        let ObjectMeta { name, namespace, labels, owner_references, creation_timestamp, .. } =
            object.metadata;
        let app = AppId::new(&namespace?, labels?.get(label::APP)?);
        let content = object.data.and_then(|data| serde_json::from_value::<Revision>(data.0).ok());
        let stored = Self {
            name: name?,
            owner_uid: owner_references.into_iter().flatten().next().map(|owner| owner.uid),
            number: object.revision,
            created: creation_timestamp.map(|time| time.0),
            content: content.map(|revision| (revision.hash(), revision)),
        };
        Some((app, stored))
    }

    /// `None` if this release cannot read it.
    pub fn revision(&self) -> Option<&Revision> {
        self.content.as_ref().map(|(_, revision)| revision)
    }

    /// Those of an earlier WebApp of the same name are about to be collected, and must not be relied on.
    pub fn belongs_to(&self, app: &Stored<WebApp>) -> bool {
        self.owner_uid == app.metadata.uid
    }

    fn hash(&self) -> Option<Digest> {
        self.content.as_ref().map(|(hash, _)| *hash)
    }
}

fn owned<'a>(input: &Input<'a>, app: &Stored<WebApp>) -> Vec<&'a StoredRevision> {
    input.revisions.iter().filter(|stored| stored.belongs_to(app)).collect()
}

pub(crate) fn find<'a>(input: &Input<'a>, hash: Digest) -> Option<&'a Revision> {
    let contents = input.revisions.iter().filter_map(|stored| stored.content.as_ref());
    contents.into_iter().find(|(found, _)| *found == hash).map(|(_, revision)| revision)
}

/// The spec's revision.
pub(crate) fn of_spec(input: &Input, app: &Stored<WebApp>, spec: &WebAppSpec) -> Revision {
    let in_use =
        || app.status.iter().flat_map(|status| &status.decision).flat_map(|decision| &decision.revisions);
    Revision::of(spec).or_earlier(|hash| {
        in_use().any(|used| used.hash == hash)
            || owned(input, app).iter().any(|stored| stored.hash() == Some(hash))
    })
}

/// Whether the garbage collector has freed the app's revisions, which it does only for `--cascade=orphan`.
pub(crate) fn are_orphaned(input: &Input, status: &WebAppStatus) -> bool {
    let mut in_use = status.decision.iter().flat_map(|decision| &decision.revisions);
    let current = in_use.find(|used| Some(used.number) == status.revision).map(|used| used.hash);
    input
        .revisions
        .iter()
        .any(|stored| current.is_some() && stored.hash() == current && stored.owner_uid.is_none())
}

/// Numbers a revision, and says whether it is stored under that number already.
pub(crate) fn number(
    input: &Input,
    app: &Stored<WebApp>,
    before: Option<&Decision>,
    hash: Digest,
) -> (RevisionRef, bool) {
    let owned = owned(input, app);
    let in_use = before.map_or(&[][..], |decision| &decision.revisions);
    let stored = owned.iter().find(|stored| stored.hash() == Some(hash)).map(|stored| stored.number);
    let highest = owned.iter().map(|stored| stored.number).chain(before.map(|d| d.last_revision)).max();

    let number = (in_use.iter().find(|used| used.hash == hash).map(|used| used.number))
        .or(stored.filter(|&number| in_use.iter().all(|used| used.number != number)))
        .unwrap_or(highest.unwrap_or(0).saturating_add(1));
    (RevisionRef { number, hash }, stored == Some(number))
}

/// The names of the revisions that are neither in use nor among the latest.
pub(crate) fn unused(input: &Input, app: &Stored<WebApp>, status: &WebAppStatus) -> Vec<String> {
    let in_use = status.decision.iter().flat_map(|decision| &decision.revisions);
    let mut owned = owned(input, app);
    owned.sort_by_key(|stored| std::cmp::Reverse(stored.number));
    // One that cannot be read may be a later release's, and is kept.
    let spare =
        |stored: &&StoredRevision| stored.hash().is_some_and(|hash| in_use.clone().all(|u| u.hash != hash));
    owned.into_iter().skip(KEPT).filter(spare).map(|stored| stored.name.clone()).collect()
}
