//! Objects of any kind: their life cycle, kinds that a member cannot serve, and the limits on what they can reach.

use anyhow::Result;
use flotilla_e2e::port::ReservedPort;
use flotilla_proto::{Action, AppId, Born, ChildSet, Instruction, RunId, Stamp};
use serde_json::{Value, json};

use crate::harness::{FakeHub, TestFleet, Widgets, spec};

const POLICY: &str = "networking.k8s.io/v1:networkpolicies/fence";

fn policy(policy_type: &str) -> Value {
    let spec = json!({"podSelector": {}, "policyTypes": [policy_type]});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "fence"}, "spec": spec})
}

fn objects(objects: impl Into<Value>) -> Value {
    json!({"objects": objects.into()})
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = json!(value);
    object
}

#[test]
fn objects_are_applied_repaired_and_pruned_even_across_a_restart() -> Result<()> {
    let fleet = TestFleet::start()?;
    let widgets = Widgets::new(&fleet, "a");
    let mut a = fleet.join_allowing("a", &format!("default,{}", widgets.kind()))?;
    widgets.install(&a, "Namespaced")?;
    let widget = widgets.resource("w");
    fleet.deploy("shop", objects([policy("Ingress"), widgets.object("v1", "w", 1)]))?;
    let uid = a.get(&widget)?["metadata"]["uid"].take();

    // Under another version it is the same object.
    let edited = objects([policy("Egress"), widgets.object("v1beta1", "w", 2)]);
    fleet.roll_out("shop", edited.clone())?;
    assert_eq!(a.get(POLICY)?["spec"]["policyTypes"], json!(["Egress"]));
    assert_eq!(a.get(&widget)?["metadata"]["uid"], uid);
    assert_eq!(a.agent.metric("flotilla_agent_repairs_total")?, 0);

    // Repair needs no hub, and a restart writes nothing.
    a.cut_network();
    a.agent.restart()?;
    a.kubectl(&[
        "patch",
        &widgets.kind(),
        "w",
        "--type=merge",
        "-p",
        r#"{"spec": {"size": 9, "extra": 1}}"#,
    ])?;
    a.wait_for_field(&widget, "/spec", json!({"size": 2}))?;
    assert_eq!(a.agent.metric("flotilla_agent_applies_total")?, 1);
    a.delete(POLICY)?;
    a.wait_for_field(POLICY, "/metadata/name", "fence")?;
    a.restore_network();

    // The agent records this revision, cannot prune while it rolls out, and is then killed.
    fleet.patch_app("shop", spec().unset("objects").image("shop:never-ready"))?;
    a.wait_for_image("shop", "shop:never-ready")?;
    a.agent.kill();
    fleet.set_image("shop", "shop:2")?;
    assert_eq!(a.get(&widget)?["metadata"]["uid"], uid);
    a.agent.start()?;
    a.wait_for_field(&widget, "", Value::Null)?;
    a.wait_for_field(POLICY, "", Value::Null)?;

    fleet.roll_out("shop", edited)?;
    assert_eq!(a.get(&widget)?["spec"]["size"], 2);
    fleet.delete_app("shop")?;
    assert_eq!([a.get(&widget)?, a.get(POLICY)?], [Value::Null, Value::Null]);
    Ok(())
}

#[test]
fn a_kind_that_is_missing_forbidden_or_broken_holds_up_only_its_apps_and_heals() -> Result<()> {
    let fleet = TestFleet::start()?;
    let [missing, forbidden, broken] =
        ["missing", "forbidden", "broken"].map(|name| Widgets::new(&fleet, name));
    let mut a = fleet.join_allowing("a", &[missing.kind(), broken.kind()].join(","))?;
    let all_kinds = [&missing, &forbidden, &broken].map(Widgets::kind).join(",");
    a.agent.set_flag("--allow-kinds", &all_kinds);
    forbidden.install(&a, "Namespaced")?;
    broken.install(&a, "Namespaced")?;
    fleet.deploy("broken", objects([broken.object("v1beta1", "old", 1)]))?;

    // Nothing listens on this port, so no Widget can be converted to the version that the app uses.
    let port = ReservedPort::reserve()?;
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{port}")}});
    a.cluster.patch(
        &broken.crd_path(),
        &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
    )?;
    a.agent.restart()?;
    fleet.patch_app("broken", objects([broken.object("v1beta1", "new", 1)]))?;
    fleet.create_app("missing", objects([missing.object("v1", "w", 1)]))?;
    fleet.create_app("forbidden", objects([forbidden.object("v1", "w", 1)]))?;
    fleet.wait_for_cluster_states("missing", &["a Failed KindMissing"])?;
    fleet.wait_for_cluster_states("forbidden", &["a Failed KindNotAllowed"])?;
    fleet.wait_for_status_text("broken", &format!("cannot list {}", broken.kind()))?;
    let optional = [missing.object("v1", "optional", 1), policy("Ingress")];
    fleet.deploy(
        "optional",
        objects(optional.map(|object| annotated(object, "flotilla.dev/optional", "true"))),
    )?;
    a.assert_no_deletions()?;

    missing.install(&a, "Namespaced")?;
    a.agent.grant_kinds(&a.cluster, &all_kinds)?;
    a.cluster
        .patch(&broken.crd_path(), &json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}))?;
    fleet.wait_until_all_ready()?;
    a.wait_for_field(&missing.resource("optional"), "/spec/size", 1)?;
    a.wait_for_field(&broken.resource("old"), "", Value::Null)?;
    fleet.wait_for_status_text("optional", "NetworkPolicy fence is optional and is skipped")
}

#[test]
fn an_object_counts_toward_ready_and_belongs_to_the_first_app_that_has_it() -> Result<()> {
    let fleet = TestFleet::start()?;
    let widgets = Widgets::new(&fleet, "a");
    let a = fleet.join_allowing("a", &widgets.kind())?;
    widgets.install(&a, "Namespaced")?;
    let widget = widgets.resource("w");
    fleet.create_app(
        "shop",
        objects([annotated(widgets.object("v1", "w", 1), "flotilla.dev/ready-when", "Built")]),
    )?;
    fleet.wait_for_status_text("shop", "Widget w: waiting for the condition Built")?;
    let status = json!({"status": {"conditions": [{"type": "Built", "status": "True"}]}});
    a.cluster.patch(&format!("{}/status", a.path(&widget)), &status)?;
    fleet.wait_until_ready("shop")?;
    let first = a.get(&widget)?;

    fleet.create_app("cart", spec().set("objects", [widgets.object("v1", "w", 2)]).set("adopt", true))?;
    fleet.wait_for_cluster_states("cart", &["a Failed Conflict"])?;
    fleet.delete_app("cart")?;
    assert_eq!(a.get(&widget)?, first);
    Ok(())
}

#[test]
fn a_misspelt_field_of_an_object_is_refused_by_name_and_not_dropped() -> Result<()> {
    let fleet = TestFleet::start()?;
    let _a = fleet.join("a")?;
    let mut misspelt = policy("Ingress");
    misspelt["spec"]["ingres"] = json!([]);
    fleet.create_app("shop", objects([misspelt]))?;
    fleet.wait_for_status_text("shop", ".spec.ingres: field not declared in schema")
}

#[test]
fn an_agent_refuses_objects_that_reach_beyond_their_app_whatever_the_hub_sends() -> Result<()> {
    let fleet = TestFleet::start()?;
    let global = Widgets::new(&fleet, "global");
    let a = fleet.join_allowing("a", &global.kind())?;
    global.install(&a, "Cluster")?;
    let hub = FakeHub::start(&fleet)?;
    a.relay.redirect(hub.address);

    let object = |api_version: &str, kind: &str, mut metadata: Value| {
        metadata["name"] = json!("x");
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    };
    let rbac = "rbac.authorization.k8s.io/v1";
    let cases = [
        (object("v1", "ConfigMap", json!({"namespace": "default"})), "names the namespace"),
        (object("v1", "ConfigMap", json!({"labels": {"flotilla.dev/app": "cart"}})), "of another app"),
        (object(rbac, "ClusterRole", json!({})), "ClusterRole x is cluster-scoped"),
        (object(rbac, "RoleBinding", json!({})), "does not allow RoleBinding"),
        (object("batch/v1", "Job", json!({})), "Job x runs once"),
        (global.object("v1", "x", 1), "example.com is cluster-scoped"),
    ];
    for (index, (child, expected)) in cases.into_iter().enumerate() {
        hub.send(Instruction {
            app: AppId::new(&fleet.namespace, &format!("app-{index}")),
            stamp: Stamp::first(RunId(1)),
            replaces: None,
            born: Born(0),
            action: Action::Run(ChildSet::new(vec![child])),
            held_until: None,
            tasks: None,
        })?;
        a.wait_for_log(expected)?;
    }
    assert_eq!(a.agent.metric("flotilla_agent_applies_total")?, 0);
    Ok(())
}

#[test]
fn a_dropped_network_policy_goes_though_the_pods_never_become_ready() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": {"podSelector": {}},
    });
    fleet.deploy("shop", spec().set("objects", [policy]).set("rollout.onFailure", "Halt"))?;
    let policies = || a.kubectl(&["get", "networkpolicies", "-o", "name"]);
    assert_eq!(policies()?.trim(), "networkpolicy.networking.k8s.io/deny");

    fleet.patch_app("shop", spec().unset("objects").image("shop:never-ready"))?;
    flotilla_e2e::wait::until_equal("the policy to be pruned", "", policies)
}
