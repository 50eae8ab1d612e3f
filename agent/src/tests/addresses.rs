//! Which of an app's addresses the agent names as those at which users reach it.

use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{Action, ChildSet};
use serde_json::{Value, json};

use super::{FLEET, instruction, record, shop};
use crate::{
    children::{self, ObservedChild},
    state::{AgentState, ObservedGateway},
};

fn load_balancer(api_version: &str, kind: &str, name: &str, ip: &str) -> Value {
    json!({
        "apiVersion": api_version, "kind": kind, "metadata": {"name": name},
        "spec": {"type": "LoadBalancer"}, "status": {"loadBalancer": {"ingress": [{"ip": ip}]}},
    })
}

fn service(name: &str, ip: &str) -> Value {
    load_balancer("v1", "Service", name, ip)
}

fn ingress(name: &str, ip: &str) -> Value {
    load_balancer("networking.k8s.io/v1", "Ingress", name, ip)
}

fn route(parents: Value) -> Value {
    json!({
        "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "shop"},
        "spec": {"parentRefs": parents},
    })
}

fn gateway(namespace: &str, addresses: Value) -> ObservedGateway {
    let metadata = json!({"namespace": namespace, "name": "edge"});
    let object = json!({"metadata": metadata, "status": {"addresses": addresses}});
    ObservedGateway::new(serde_json::from_value(object).unwrap())
}

fn running(objects: Vec<Value>) -> AgentState {
    let (mut state, child_set) = (AgentState::default(), ChildSet::new(objects));
    record(&mut state, &instruction(1, Action::Run(child_set.clone())));
    for child in children::decode(&child_set, &shop(), FLEET).unwrap() {
        let observed = ObservedChild::new(child.id.kind, &serde_json::from_value(child.object).unwrap());
        state.observe_children(child.id.kind, WatchEvent::Applied(observed));
    }
    state.take_apps_to_reconcile();
    state
}

/// Returns all the reported addresses, and those of the entry point if they are reported apart.
fn reported(state: &mut AgentState) -> Value {
    let health = state.app(&shop()).build_report(&shop()).health;
    json!([health.addresses, health.details.and_then(|details| details.entry_addresses)])
}

#[test]
fn the_entry_point_is_the_route_else_the_ingress_else_the_main_service() {
    let internal = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}, "spec": {}});
    let in_mesh = route(json!([{"group": "", "kind": "Service", "name": "shop"}]));
    for (objects, expected) in [
        (vec![internal.clone()], json!([[], null])),
        (vec![service("web", "1")], json!([["1"], null])),
        (vec![service("web", "2"), service("admin", "1")], json!([["1", "2"], ["2"]])),
        (vec![internal.clone(), service("admin", "1")], json!([["1"], []])),
        (vec![service("shop", "1"), ingress("shop", "2"), in_mesh], json!([["1", "2"], ["2"]])),
        (vec![service("shop", "1"), ingress("admin", "2")], json!([["1", "2"], ["1"]])),
        (vec![internal, ingress("imported", "2")], json!([["2"], null])),
        (vec![ingress("shop", "2"), route(json!([{"name": "edge"}]))], json!([["2"], []])),
    ] {
        assert_eq!(reported(&mut running(objects.clone())), expected, "{objects:?}");
    }
}

#[test]
fn a_change_of_address_requeues_only_the_apps_of_that_gateway() {
    assert!(!running(vec![ingress("shop", "1")]).uses_gateways());
    let parents = json!([{"name": "edge", "namespace": "infra", "sectionName": "https"}, {"name": "edge"}]);
    let mut state = running(vec![route(parents)]);
    assert!(state.is_listing_gateways());
    let mut observe = |event| {
        state.observe_gateways(event);
        (state.take_apps_to_reconcile().len(), reported(&mut state)[0].take())
    };
    let at = |value: &str| json!([{"value": value}]);

    let mixed =
        json!([{"type": "Hostname", "value": "lb.example.net"}, {"type": "NamedAddress", "value": "x"}]);
    let listed = vec![gateway("infra", mixed), gateway("other", at("9"))];
    assert_eq!(observe(WatchEvent::Listed(listed)), (1, json!(["lb.example.net"])));
    assert_eq!(observe(WatchEvent::Applied(gateway("other", at("8")))), (0, json!(["lb.example.net"])));
    assert_eq!(observe(WatchEvent::Applied(gateway("infra", at("1")))), (1, json!(["1"])));
    assert_eq!(observe(WatchEvent::Applied(gateway("infra", at("1")))), (0, json!(["1"])));
    assert_eq!(observe(WatchEvent::Applied(gateway("team", at("2")))), (1, json!(["1", "2"])));
    assert_eq!(observe(WatchEvent::Broken), (0, json!(["1", "2"])));
    assert_eq!(observe(WatchEvent::Deleted(gateway("infra", at("1")))), (1, json!(["2"])));
    assert_eq!(observe(WatchEvent::Listed(Vec::new())), (1, json!([])));
}
