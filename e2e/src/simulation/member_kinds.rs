//! The simulated kinds beyond the base ones: CronJobs, claims, and a custom kind that comes, goes and fails to list.

use flotilla_agent::kinds::ChildKind;
use flotilla_crds::WebAppSpec;
use serde_json::{Value, json};

use super::{
    api_server::api_error,
    member_cluster::{KindAvailability, SimulatedCluster},
    user::from_json,
};

fn widget() -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "widget"}, "spec": {}})
}

pub fn widget_kind() -> ChildKind {
    ChildKind::of(&widget()).expect("a Widget has a valid kind")
}

/// Gives an app a Widget, a claim, both or neither, by the low bits of `choice`.
pub fn set_objects(spec: &mut WebAppSpec, app_name: &str, choice: usize) {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {}});
    let chosen = [widget(), claim].into_iter().enumerate().filter(|(bit, _)| choice & (1 << bit) != 0);
    let named = chosen.map(|(_, mut object)| {
        object["metadata"] = json!({"name": app_name});
        from_json(object)
    });
    spec.objects = Some(named.collect::<Vec<_>>()).filter(|objects| !objects.is_empty());
}

/// Returns the name of the kind of each of an app's `objects`.
pub fn object_kinds(spec: &WebAppSpec) -> impl Iterator<Item = String> {
    spec.objects.iter().flatten().filter_map(|object| Some(ChildKind::of(&json!(object))?.to_string()))
}

impl SimulatedCluster {
    pub fn availability(&self, kind: ChildKind) -> KindAvailability {
        if kind == widget_kind() { self.widgets.get() } else { KindAvailability::Served }
    }

    /// Fails as the API server does for a kind that it cannot serve.
    pub fn check_served(&self, kind: ChildKind) -> kube::Result<()> {
        match self.availability(kind) {
            KindAvailability::Served => Ok(()),
            KindAvailability::Missing => Err(api_error(404)),
            KindAvailability::Failing => Err(api_error(500)),
        }
    }

    /// Deletes the Widgets' CRD, breaks it, or mends it.
    pub fn change_widget_availability(&self) {
        use KindAvailability::{Failing, Missing, Served};
        let next = if self.widgets.get() == Served { self.env.choose(&[Missing, Failing]) } else { Served };
        self.env.trace(|| format!("FAULT Widgets are {next:?} on {}", self.name));
        self.widgets.set(next);
        if next == Missing {
            let keys: Vec<_> =
                self.children.borrow().keys().filter(|key| key.1.kind == widget_kind()).cloned().collect();
            keys.iter().for_each(|key| _ = self.remove_child(key));
        }
    }
}
