//! Watches the children: only objects with this fleet's label.

use flotilla_daemon::watch::{Change, Only, follow};
use flotilla_proto::label;
use futures::future::join_all;
use kube::{Api, api::DynamicObject};

use crate::{agent::Agent, child::Kind};

pub async fn observe(agent: &Agent) {
    loop {
        tokio::select! {
            _ = join_all(Kind::ALL.map(|kind| watch(agent, kind))) => {}
            () = agent.rewatch.notified() => {}
        }
        agent.ledger(|ledger| Kind::ALL.into_iter().for_each(|kind| ledger.observe(kind, Change::Broken)));
    }
}

async fn watch(agent: &Agent, kind: Kind) {
    let resource = kind.resource();
    follow(
        &resource.plural,
        Api::<DynamicObject>::all_with(agent.client.clone(), &resource),
        Only::Labelled(format!("{},{}={}", label::APP, label::FLEET, agent.fleet)),
        |object| agent.ledger(|ledger| ledger.recognise(kind, &object, agent.fleet)),
        |change| agent.ledger(|ledger| ledger.observe(kind, change)),
    )
    .await;
}
