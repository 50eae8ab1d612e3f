//! Tests what the agent reports of an autoscaler, and what it leaves to one.

use std::time::Instant;

use flotilla_proto::{AutoscalerStatus, Health};
use serde_json::Value;

use super::*;
use crate::state::{ObservedAutoscaler, ScaleTarget};

/// An app whose children are all in `state`, as an API server with no controllers would have them.
struct ScaledApp {
    state: AgentState,
    children: ChildSet,
    sequence: u64,
    resource_version: u32,
}

fn deployment(name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 1}})
}

fn autoscaler(min_replicas: u32, max_replicas: u32) -> Value {
    let target = json!({"kind": "Deployment", "name": "shop"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": min_replicas, "maxReplicas": max_replicas});
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "shop"}, "spec": spec})
}

impl ScaledApp {
    fn new(children: Vec<Value>) -> Self {
        let (state, empty) = (AgentState::default(), ChildSet::new(Vec::new()));
        let mut app = Self { state, children: empty, sequence: 0, resource_version: 0 };
        app.run(children);
        app
    }

    /// Records a child set, and returns the names of the children that are then written.
    fn run(&mut self, children: Vec<Value>) -> Vec<String> {
        (self.children, self.sequence) = (ChildSet::new(children), self.sequence + 1);
        record(&mut self.state, &instruction(self.sequence, Action::Run(self.children.clone())));
        for kind in self.state.kinds_to_watch().into_keys() {
            self.state.observe_children(kind, WatchEvent::Listed(Vec::new()));
        }
        let app = self.state.app(&shop());
        *app.record.as_mut().unwrap().inventory = app.grown_inventory();
        self.write()
    }

    fn write(&mut self) -> Vec<String> {
        let writes = self.state.app(&shop()).begin_writes();
        for write in &writes {
            let (child, digest) = self.stored(&write.child_id.to_string(), |_| {});
            self.state.observe_applied(child, digest, write.options.clone());
        }
        self.state.app(&shop()).track_readiness(Instant::now);
        writes.iter().map(|write| write.child_id.to_string()).collect()
    }

    fn stored(&mut self, name: &str, edit: impl FnOnce(&mut Value)) -> (ObservedChild, Digest) {
        let children = children::decode(&self.children, &shop(), FLEET).unwrap();
        let mut child = children.into_iter().find(|child| child.id.to_string() == name).unwrap();
        self.resource_version += 1;
        child.object["metadata"]["resourceVersion"] = json!(self.resource_version.to_string());
        child.object["metadata"]["managedFields"] =
            json!([{"manager": "flotilla-agent", "operation": "Apply"}]);
        child.object["status"] = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        edit(&mut child.object);
        (ObservedChild::new(child.id.kind, &serde_json::from_value(child.object).unwrap()), child.digest)
    }

    /// Changes a child as another controller would.
    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let (child, _) = self.stored(name, edit);
        self.state.observe_children(child.id.kind, WatchEvent::Applied(child));
    }

    /// Returns whether the agent leaves a Deployment at zero replicas, and the app is then ready.
    fn stays_at_zero(&mut self, name: &str) -> bool {
        self.edit(&format!("Deployment {name}"), |deployment| {
            (deployment["spec"]["replicas"], deployment["status"]) = (json!(0), json!({}));
        });
        self.write().is_empty() && phase(&mut self.state) == Phase::Done
    }

    fn next_report(&mut self) -> Option<Health> {
        self.state.queue_report(&shop());
        match self.state.next_update()? {
            AgentUpdate::Reports(mut reports) => Some(reports.remove(0).health),
            AgentUpdate::Heartbeat(_) => None,
        }
    }
}

#[test]
fn a_change_of_demand_or_of_the_bound_is_reported_and_a_new_reading_is_not() {
    let status = |max_replicas, desired_replicas| {
        Some(AutoscalerStatus { max_replicas, desired_replicas, wants_more: false })
    };
    let mut app = ScaledApp::new(vec![deployment("shop"), autoscaler(1, 4)]);
    assert_eq!(app.next_report().unwrap().autoscaler, status(4, 0));
    let reports = [(3, 70), (3, 75), (4, 90)].map(|(desired, reading)| {
        app.edit("HorizontalPodAutoscaler shop", |autoscaler| {
            autoscaler["status"] = json!({"desiredReplicas": desired, "currentMetrics": [reading]});
        });
        app.next_report().map(|health| health.autoscaler)
    });
    assert_eq!(reports, [Some(status(4, 3)), None, Some(status(4, 4))]);

    app.run(vec![deployment("shop"), autoscaler(1, 8)]);
    assert_eq!(app.next_report().unwrap().autoscaler, status(8, 0));
    app.run(vec![deployment("shop")]);
    assert_eq!(app.next_report().unwrap().autoscaler, None);
}

#[test]
fn a_new_bound_writes_only_the_autoscaler_and_keeps_the_time_from_which_checks_run() {
    let mut app = ScaledApp::new(vec![deployment("shop"), autoscaler(1, 4)]);
    let readiness = app.state.app(&shop()).readiness.unwrap();
    assert_eq!(app.run(vec![deployment("shop"), autoscaler(1, 8)]), ["HorizontalPodAutoscaler shop"]);
    assert_eq!(app.state.app(&shop()).readiness, Some(readiness));

    for other_change in [vec![autoscaler(2, 9)], vec![autoscaler(1, 9), deployment("worker")]] {
        let mut app = ScaledApp::new(vec![deployment("shop"), autoscaler(1, 4)]);
        let children = ChildSet::new([vec![deployment("shop")], other_change].concat());
        record(&mut app.state, &instruction(2, Action::Run(children)));
        assert_eq!(app.state.app(&shop()).readiness, None);
    }
}

#[test]
fn a_deployment_stays_at_zero_only_under_a_scaler_that_will_start_it_again() {
    let app_with =
        |extra: &[Value]| ScaledApp::new([&[deployment("shop"), deployment("worker")], extra].concat());
    assert!(!app_with(&[]).stays_at_zero("worker"));
    assert!(!app_with(&[autoscaler(1, 4)]).stays_at_zero("shop"));
    assert!(app_with(&[autoscaler(0, 4)]).stays_at_zero("shop"));

    for name in ["shop", "worker"] {
        // A paused ScaledObject has no HorizontalPodAutoscaler.
        let scaled_object = json!({
            "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "queue"},
            "spec": {"scaleTargetRef": {"name": name}},
        });
        assert!(app_with(&[scaled_object]).stays_at_zero(name));

        let mut app = app_with(&[]);
        let target = Some(ScaleTarget { id: AppId::new("team", name), kind: "Deployment".into() });
        let from_keda = ObservedAutoscaler { id: AppId::new("team", "keda-hpa-queue"), target };
        app.state.observe_autoscalers(WatchEvent::Listed(vec![from_keda]));
        app.write();
        assert!(app.stays_at_zero(name));
    }
}
