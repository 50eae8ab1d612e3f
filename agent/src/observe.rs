//! Watches the children, which have this fleet's label, and every autoscaler.

use std::time::Instant;

use flotilla_daemon::{
    api,
    watch::{Change, Only, follow},
};
use flotilla_proto::{AppId, label};
use futures::future::join_all;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use tokio::sync::Notify;

use crate::{agent::Agent, api::presence, child::Kind, peers::Presence, seen::Sighting};

/// The watch on ConfigMaps also delivers those by which agents find each other.
enum Watched {
    Child(Box<Sighting>),
    Agent((String, Presence)),
}

pub async fn observe(agent: &Agent) {
    loop {
        tokio::select! {
            _ = join_all(Kind::ALL.map(|kind| watch(agent, kind))) => {}
            () = watch_autoscalers(agent) => {}
            () = agent.rewatch.notified() => {}
        }
        agent.ledger(|ledger| {
            Kind::ALL.into_iter().for_each(|kind| ledger.observe(kind, Change::Broken));
            ledger.observe_autoscalers(Change::Broken);
        });
    }
}

async fn watch(agent: &Agent, kind: Kind) {
    let take = |change| agent.ledger(|ledger| ledger.observe(kind, change));
    if agent.kinds().all(|taken| taken != kind) {
        return take(Change::Listed(Vec::new()));
    }
    let (resource, broken) = (kind.resource(), Notify::new());
    let objects = Api::<DynamicObject>::all_with(agent.client.clone(), &resource);
    let follow_all = || {
        let only = Only::Labelled(format!("{},{}={}", label::APP, label::FLEET, agent.fleet));
        let read = |object| match presence::read(agent, &object) {
            Some(presence) => Watched::Agent(presence),
            None => {
                Watched::Child(agent.ledger(|ledger| ledger.recognise(kind, &object, agent.fleet)).into())
            }
        };
        follow(&resource.plural, objects.clone(), only, read, |change| {
            if kind.may_be_missing() && matches!(change, Change::Broken) {
                broken.notify_one();
            }
            deliver(agent, kind, change);
        })
    };
    // A kind whose CRD is missing is not polled for. The first child that can be written shows that it has come.
    let is_missing = async || {
        let ask = ListParams::default().limit(1);
        kind.may_be_missing() && matches!(api::found(api::call(objects.list_metadata(&ask)).await), Ok(None))
    };
    let until_missing = async || {
        broken.notified().await;
        while !is_missing().await {
            broken.notified().await;
        }
    };
    loop {
        if !is_missing().await {
            tokio::select! {
                () = follow_all() => {}
                () = until_missing() => {}
            }
        }
        take(Change::Listed(Vec::new()));
        agent.kind_arrived.notified().await;
        take(Change::Broken);
    }
}

fn deliver(agent: &Agent, kind: Kind, change: Change<Watched>) {
    let to_ledger = |change| agent.ledger(|ledger| ledger.observe(kind, change));
    let to_peers = |change| agent.peers(|peers| peers.observe(change, Instant::now()));
    match change {
        Change::Broken => to_ledger(Change::Broken),
        Change::Applied(Watched::Child(child)) => to_ledger(Change::Applied(*child)),
        Change::Deleted(Watched::Child(child)) => to_ledger(Change::Deleted(*child)),
        Change::Applied(Watched::Agent(presence)) => to_peers(Change::Applied(presence)),
        Change::Deleted(Watched::Agent(presence)) => to_peers(Change::Deleted(presence)),
        Change::Listed(all) => {
            let (mut children, mut agents) = (Vec::new(), Vec::new());
            for watched in all {
                match watched {
                    Watched::Child(child) => children.push(*child),
                    Watched::Agent(presence) => agents.push(presence),
                }
            }
            if kind == Kind::ConfigMap {
                to_peers(Change::Listed(agents));
            }
            to_ledger(Change::Listed(children));
        }
    }
}

async fn watch_autoscalers(agent: &Agent) {
    let read = |autoscaler: HorizontalPodAutoscaler| {
        let namespace = autoscaler.namespace().unwrap_or_default();
        let target = autoscaler
            .spec
            .iter()
            .map(|spec| &spec.scale_target_ref)
            .find(|target| target.kind == "Deployment");
        (
            AppId::new(&namespace, &autoscaler.name_any()),
            target.map(|target| AppId::new(&namespace, &target.name)),
        )
    };
    let take = |change| agent.ledger(|ledger| ledger.observe_autoscalers(change));
    follow("autoscalers", Api::all(agent.client.clone()), Only::All, read, take).await;
}
