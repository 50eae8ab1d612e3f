//! Watches the objects of each base kind that have this fleet's labels, and every autoscaler, and feeds the agent's state.

use std::time::{Duration, Instant};

use flotilla_daemon::{
    api,
    watch::{WatchEvent, WatchFilter, list_and_watch},
};
use flotilla_proto::{AppId, label};
use futures::future::join_all;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use tokio::sync::Notify;

use super::{gateways::watch_gateways_while_used, kind_watches::watch_used_kinds, presence};
use crate::{
    agent::Agent,
    children::ObservedChild,
    kinds::ChildKind,
    state::{NamedPresence, ObservedAutoscaler, ScaleTarget},
};

/// The watch on this kind also delivers the objects by which agents find each other.
const PRESENCE_KIND: ChildKind = ChildKind::CONFIG_MAP;
/// How long the agent waits for the other kinds, before it starts to reconcile and report without them.
const OTHER_KINDS_HEAD_START: Duration = Duration::from_secs(2);
const HEAD_START_POLL_INTERVAL: Duration = Duration::from_millis(20);

enum WatchedObject {
    Child(Box<ObservedChild>),
    Presence(NamedPresence),
}

/// Runs all watches for ever, and restarts them when the API server comes back from an outage.
pub async fn run_watches(agent: &Agent) {
    loop {
        tokio::select! {
            _ = join_all(ChildKind::base().map(|kind| watch_kind(agent, kind))) => {}
            () = watch_used_kinds(agent) => {}
            () = watch_gateways_while_used(agent) => {}
            () = watch_autoscalers(agent) => {}
            () = agent.restart_watches.notified() => {}
        }
        agent.with_state(|state| {
            for kind in ChildKind::base().chain(state.kinds_to_watch().into_keys()) {
                state.observe_children(kind, WatchEvent::Broken);
            }
            state.observe_autoscalers(WatchEvent::Broken);
        });
    }
}

/// Watches one kind. A kind that the agent does not write, or whose CRD is missing, counts as having no objects.
async fn watch_kind(agent: &Agent, kind: ChildKind) {
    let observe = |event| agent.with_state(|state| state.observe_children(kind, event));
    let Some(resource) = kind.base_resource().filter(|_| agent.supports(kind)) else {
        return observe(WatchEvent::Listed(Vec::new()));
    };
    let objects = Api::<DynamicObject>::all_with(agent.client.clone(), &resource);
    loop {
        watch_until_crd_is_missing(agent, kind, &resource.plural, &objects).await;
        observe(WatchEvent::Listed(Vec::new()));
        // The agent does not poll for a missing CRD. The first child that can be written shows that it has arrived.
        agent.crd_found.notified().await;
        observe(WatchEvent::Broken);
    }
}

/// Never returns for a built-in kind.
async fn watch_until_crd_is_missing(
    agent: &Agent,
    kind: ChildKind,
    plural: &str,
    objects: &Api<DynamicObject>,
) {
    let is_crd_missing = async || {
        let one_object = ListParams::default().limit(1);
        kind.may_be_missing()
            && matches!(api::ignore_not_found(api::call(objects.list_metadata(&one_object)).await), Ok(None))
    };
    if is_crd_missing().await {
        return;
    }

    let watch_broke = Notify::new();
    let filter = WatchFilter::Labelled(format!("{},{}={}", label::APP, label::FLEET, agent.fleet));
    let summarize = |object| match presence::parse(agent, &object) {
        Some(peer) => WatchedObject::Presence(peer),
        None => {
            WatchedObject::Child(agent.with_state(|state| state.summarize(kind, &object, agent.fleet)).into())
        }
    };
    let watch = list_and_watch(plural, objects.clone(), filter, summarize, |event| {
        if kind.may_be_missing() && matches!(event, WatchEvent::Broken) {
            watch_broke.notify_one();
        }
        dispatch(agent, kind, event);
    });
    let crd_removed = async {
        watch_broke.notified().await;
        while !is_crd_missing().await {
            watch_broke.notified().await;
        }
    };
    tokio::select! {
        () = watch => {}
        () = crd_removed => {}
    }
}

/// Passes children on to the agent's state, and presence ConfigMaps to its list of peers.
fn dispatch(agent: &Agent, kind: ChildKind, event: WatchEvent<WatchedObject>) {
    let observe_children = |event| agent.with_state(|state| state.observe_children(kind, event));
    let observe_peers = |event| agent.with_peers(|peers| peers.observe(event, Instant::now()));
    match event {
        WatchEvent::Broken => observe_children(WatchEvent::Broken),
        WatchEvent::Applied(WatchedObject::Child(child)) => observe_children(WatchEvent::Applied(*child)),
        WatchEvent::Deleted(WatchedObject::Child(child)) => observe_children(WatchEvent::Deleted(*child)),
        WatchEvent::Applied(WatchedObject::Presence(peer)) => observe_peers(WatchEvent::Applied(peer)),
        WatchEvent::Deleted(WatchedObject::Presence(peer)) => observe_peers(WatchEvent::Deleted(peer)),
        WatchEvent::Listed(objects) => {
            let (mut children, mut peers) = (Vec::new(), Vec::new());
            for object in objects {
                match object {
                    WatchedObject::Child(child) => children.push(*child),
                    WatchedObject::Presence(peer) => peers.push(peer),
                }
            }
            if kind == PRESENCE_KIND {
                observe_peers(WatchEvent::Listed(peers));
            }
            observe_children(WatchEvent::Listed(children));
        }
    }
}

/// Watches all autoscalers, because one that is not a child may also target an app's workload.
async fn watch_autoscalers(agent: &Agent) {
    // No report counts until this watch is synced. Without the wait, an app that uses other kinds would read as not
    // Ready for a moment after each restart, and an app behind a Gateway as having no address.
    let deadline = Instant::now() + OTHER_KINDS_HEAD_START;
    while Instant::now() < deadline
        && agent.with_state(|state| state.is_listing_kinds() || state.is_listing_gateways())
    {
        tokio::time::sleep(HEAD_START_POLL_INTERVAL).await;
    }
    let observe = |event| agent.with_state(|state| state.observe_autoscalers(event));
    let autoscalers = Api::all(agent.client.clone());
    list_and_watch("autoscalers", autoscalers, WatchFilter::All, summarize_autoscaler, observe).await;
}

fn summarize_autoscaler(autoscaler: HorizontalPodAutoscaler) -> ObservedAutoscaler {
    let namespace = autoscaler.namespace().unwrap_or_default();
    let id = AppId::new(&namespace, &autoscaler.name_any());
    let target = autoscaler.spec.map(|spec| spec.scale_target_ref);
    let target =
        target.map(|target| ScaleTarget { id: AppId::new(&namespace, &target.name), kind: target.kind });
    ObservedAutoscaler { id, target }
}
