//! Decides whether a pod is an app's: its chain of controller references must lead, by UID, to one of the app's own objects.
//!
//! A pod's labels and an object's selector count for nothing, because a tenant chooses them.

use std::collections::HashMap;

use flotilla_proto::{AppId, FleetId};
use serde::Deserialize;

use crate::{children::managed_fields::FIELD_MANAGER, state::AppState};

/// The process of the pods of the app's main workload.
pub const WEB_PROCESS: &str = "web";
/// No operator nests its objects deeper. This also ends a chain that runs in a circle.
const MAX_CHAIN_LENGTH: usize = 8;

/// The fields of any object's metadata that are read here.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
    pub labels: Labels,
    pub annotations: Annotations,
    owner_references: Vec<OwnerReference>,
    managed_fields: Vec<FieldManager>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Labels {
    #[serde(rename = "flotilla.dev/app")]
    app: Option<String>,
    #[serde(rename = "flotilla.dev/fleet")]
    fleet: Option<String>,
    #[serde(rename = "flotilla.dev/hook")]
    hook: Option<String>,
    #[serde(rename = "flotilla.dev/process")]
    pub process: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Annotations {
    /// A ReplicaSet has its Deployment's.
    #[serde(rename = "flotilla.dev/container")]
    main_container: Option<String>,
    #[serde(rename = "kubectl.kubernetes.io/default-container")]
    pub default_container: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub uid: String,
    controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct FieldManager {
    manager: String,
}

impl Metadata {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Returns whether a Job is one that the agent has created for a hook of this app.
    fn is_hook_job_of(&self, app_id: &AppId, fleet: FleetId) -> bool {
        self.labels.hook.is_some()
            && self.labels.app.as_deref() == Some(&app_id.name)
            && self.labels.fleet == Some(fleet.to_string())
            && self.controller().is_none()
            && self.managed_fields.iter().any(|entry| entry.manager == FIELD_MANAGER)
    }
}

/// The children and prepared objects that the agent has applied for an app.
#[derive(Default)]
pub struct OwnObjects {
    by_uid: HashMap<String, OwnObject>,
    /// Some are of a kind for which an operator may make workloads.
    pub(super) has_custom_objects: bool,
}

struct OwnObject {
    name: String,
    is_main_workload: bool,
}

impl OwnObjects {
    /// Returns `None` unless the app's record says to run it.
    pub fn of(app: &AppState) -> Option<Self> {
        app.slot().filter(|slot| slot.intent.is_run())?;
        let mut own = Self::default();
        for (id, observed) in app.observed.iter().filter(|(_, observed)| observed.is_applied_by_agent) {
            let object =
                OwnObject { name: id.name.clone(), is_main_workload: app.main_workload() == Some(id) };
            own.by_uid.extend(observed.uid.clone().map(|uid| (uid, object)));
            own.has_custom_objects |= id.kind.row().group.contains('.') && !id.kind.is_base();
        }
        Some(own)
    }

    pub fn has_main_workload(&self) -> bool {
        self.by_uid.values().any(|object| object.is_main_workload)
    }
}

/// The app's own objects, and the other objects that have been read in its namespace.
pub struct Owners {
    pub own: OwnObjects,
    others: HashMap<String, OtherObject>,
}

struct OtherObject {
    controller: Option<OwnerReference>,
    main_container: Option<String>,
}

/// Where a chain of controllers ends.
pub enum Ownership<'a> {
    /// At the app's own object with this UID.
    Ours(&'a str),
    Foreign,
    /// At an object that has not been read. Unless it is read, the pod is not the app's.
    Unread(&'a OwnerReference),
}

impl Owners {
    pub fn new(own: OwnObjects) -> Self {
        Self { own, others: HashMap::new() }
    }

    pub fn count(&self) -> usize {
        self.others.len()
    }

    pub fn add(&mut self, object: Metadata) {
        let controller = object.controller().cloned();
        self.others.insert(
            object.uid,
            OtherObject { controller, main_container: object.annotations.main_container },
        );
    }

    /// Adds a Job, which is one of the app's own objects if it runs one of its hooks.
    pub fn add_job(&mut self, job: Metadata, app_id: &AppId, fleet: FleetId) {
        if job.is_hook_job_of(app_id, fleet) {
            self.own
                .by_uid
                .insert(job.uid.clone(), OwnObject { name: job.name.clone(), is_main_workload: false });
        }
        self.add(job);
    }

    pub fn trace<'a>(&'a self, mut controller: Option<&'a OwnerReference>) -> Ownership<'a> {
        for _ in 0..MAX_CHAIN_LENGTH {
            let Some(owner) = controller else { break };
            if self.own.by_uid.contains_key(&owner.uid) {
                return Ownership::Ours(&owner.uid);
            }
            let Some(object) = self.others.get(&owner.uid) else { return Ownership::Unread(owner) };
            controller = object.controller.as_ref();
        }
        Ownership::Foreign
    }

    /// Returns the name of a pod's process, or `None` if the pod is not the app's.
    pub fn process_of(&self, pod: &Metadata) -> Option<String> {
        let Ownership::Ours(uid) = self.trace(pod.controller()) else { return None };
        let root = self.own.by_uid.get(uid)?;
        let name = pod.labels.process.as_ref().unwrap_or(&root.name);
        Some(if root.is_main_workload { WEB_PROCESS } else { name }.to_owned())
    }

    /// Returns the main container that a pod's controller names, if it names one.
    pub fn main_container_of(&self, pod: &Metadata) -> Option<&str> {
        self.others.get(&pod.controller()?.uid)?.main_container.as_deref()
    }

    /// Forgets the objects that are not the app's.
    pub fn retain_ours(&mut self) {
        let is_ours = |uid: &String, object: &OtherObject| {
            self.own.by_uid.contains_key(uid)
                || matches!(self.trace(object.controller.as_ref()), Ownership::Ours(_))
        };
        let ours = self.others.iter().filter(|(uid, object)| is_ours(uid, object));
        let uids: Vec<_> = ours.map(|(uid, _)| uid.clone()).collect();
        self.others = uids.iter().filter_map(|uid| self.others.remove_entry(uid)).collect();
    }

    /// Returns whether an object is among those that are held. After [`Self::retain_ours`] they are all the app's.
    pub fn contains(&self, uid: &str) -> bool {
        self.own.by_uid.contains_key(uid) || self.others.contains_key(uid)
    }
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{annotation, label};
    use serde_json::{Value, json};

    use super::*;

    const FLEET: FleetId = FleetId(1);

    fn object(uid: &str, controller: Option<&str>, mut fields: Value) -> Metadata {
        fields["uid"] = json!(uid);
        fields["name"] = json!(uid);
        if let Some(owner) = controller {
            fields["ownerReferences"] = json!([{"uid": owner, "name": "shop", "controller": true}]);
        }
        serde_json::from_value(fields).unwrap()
    }

    /// The app has the Deployment `shop` and the custom object `db`. Each pair is another object and its controller.
    fn owners(others: &[(&str, Option<&str>)]) -> Owners {
        let own = ["shop", "db"]
            .map(|name| (name.into(), OwnObject { name: name.into(), is_main_workload: name == "shop" }));
        let mut owners = Owners::new(OwnObjects { by_uid: own.into(), has_custom_objects: true });
        others.iter().for_each(|&(uid, controller)| owners.add(object(uid, controller, json!({}))));
        owners
    }

    fn process(owners: &Owners, controller: &str) -> Option<String> {
        owners.process_of(&object("pod", Some(controller), json!({})))
    }

    #[test]
    fn a_pod_is_the_apps_if_its_controllers_lead_to_one_of_the_apps_objects() {
        let mut owners = owners(&[
            ("shop-rs", Some("shop")),
            ("db-deployment", Some("db")),
            ("db-rs", Some("db-deployment")),
            ("cart", None),
            ("cart-rs", Some("cart")),
            ("a", Some("b")),
            ("b", Some("a")),
        ]);
        let controllers = ["shop-rs", "db", "db-rs", "cart-rs", "a", "unread"];
        let expected =
            [Some("web"), Some("db"), Some("db"), None, None, None].map(|name| name.map(String::from));
        assert_eq!(controllers.map(|uid| process(&owners, uid)), expected);
        owners.retain_ours();
        assert_eq!(controllers.map(|uid| process(&owners, uid)), expected);
        assert_eq!(controllers.map(|uid| owners.contains(uid)), [true, true, true, false, false, false]);
    }

    #[test]
    fn labels_names_and_owners_that_are_not_controllers_prove_nothing() {
        let owners = owners(&[]);
        let labels =
            json!({"labels": {label::APP: "shop", label::FLEET: FLEET.to_string(), label::PROCESS: "web"}});
        for pod in [
            object("pod", None, labels.clone()),
            object("pod", Some("an-earlier-object-named-shop"), labels),
            object("pod", None, json!({"ownerReferences": [{"uid": "shop"}]})),
        ] {
            assert_eq!(owners.process_of(&pod), None);
        }
    }

    #[test]
    fn a_job_is_a_hooks_only_if_the_agent_made_it_for_this_app_and_fleet() {
        let process_with = |app: &str, fleet: FleetId, manager: &str, controller| {
            let fields = json!({
                "labels": {label::APP: app, label::FLEET: fleet.to_string(), label::HOOK: "before"},
                "annotations": {annotation::MAIN_CONTAINER: "main"},
                "managedFields": [{"manager": manager}],
            });
            let mut owners = owners(&[]);
            owners.add_job(object("job", controller, fields), &AppId::new("team", "shop"), FLEET);
            let pod = object("pod", Some("job"), json!({"labels": {label::PROCESS: "migrate"}}));
            assert_eq!(owners.main_container_of(&pod), Some("main"));
            owners.process_of(&pod)
        };
        assert_eq!(process_with("shop", FLEET, FIELD_MANAGER, None).as_deref(), Some("migrate"));
        assert_eq!(process_with("cart", FLEET, FIELD_MANAGER, None), None);
        assert_eq!(process_with("shop", FleetId(2), FIELD_MANAGER, None), None);
        assert_eq!(process_with("shop", FLEET, "kubectl", None), None);
        assert_eq!(process_with("shop", FLEET, FIELD_MANAGER, Some("cart-cron-job")), None);
    }
}
