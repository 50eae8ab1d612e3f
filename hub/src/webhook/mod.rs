//! The admission webhook. Every replica serves it, so it has a view of the fleet of its own.

mod certificate;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::StatusCode, routing::post};
use flotilla_crds::{MemberCluster, Stored, WebApp, blocks::StringMap};
use flotilla_daemon::{
    lock,
    watch::{Change, Only, follow},
};
use flotilla_planner::{Fleet, Member, preview::Setting};
use flotilla_proto::{AppId, ClusterName};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{
    observe::read_namespace,
    serve::{HANDSHAKE_TIMEOUT, accept},
};

const CONNECTIONS: usize = 64;
/// An object and its former self, each at the API server's limit.
const MAX_REVIEW_BYTES: usize = 7 * 1024 * 1024;

#[derive(Default)]
struct Sight {
    /// `None` while the watch is broken.
    fleet: Option<Fleet>,
    namespaces: BTreeMap<String, StringMap>,
}

type View = Arc<Mutex<Sight>>;

pub async fn serve(client: Client, namespace: String, listener: TcpListener) {
    let (pem, tls) = certificate::obtain(&client, &namespace).await;
    let view = View::default();
    let take_member = |change| observe_members(&mut lock(&view).fleet, change);
    let take_namespace = |change| observe_namespaces(&mut lock(&view).namespaces, change);
    tokio::join!(
        follow(
            "MemberClusters for the webhook",
            Api::all(client.clone()),
            Only::All,
            read_member,
            take_member
        ),
        follow(
            "namespaces for the webhook",
            Api::all(client.clone()),
            Only::All,
            read_namespace,
            take_namespace
        ),
        certificate::keep_trusted(&client, pem),
        answer_all(listener, TlsAcceptor::from(tls), view.clone())
    );
}

fn read_member(member: Stored<MemberCluster>) -> (ClusterName, Member) {
    (ClusterName::new(&member.name_any()), Member::as_reported(&member, Timestamp::now()))
}

fn observe_members(fleet: &mut Option<Fleet>, change: Change<(ClusterName, Member)>) {
    match (change, fleet) {
        (Change::Listed(members), fleet) => *fleet = Some(members.into_iter().collect()),
        (Change::Applied(member), Some(fleet)) => fleet.extend([member]),
        (Change::Deleted((name, _)), Some(fleet)) => _ = fleet.remove(&name),
        (_, fleet) => *fleet = None,
    }
}

fn observe_namespaces(known: &mut BTreeMap<String, StringMap>, change: Change<(String, StringMap)>) {
    match change {
        Change::Listed(namespaces) => *known = namespaces.into_iter().collect(),
        Change::Applied(namespace) => known.extend([namespace]),
        Change::Deleted((name, _)) => _ = known.remove(&name),
        Change::Broken => known.clear(),
    }
}

async fn answer_all(listener: TcpListener, tls: TlsAcceptor, view: View) {
    let review = async move |body: Bytes| {
        let request = serde_json::from_slice::<Value>(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        let response = answer(&request["request"], &lock(&view));
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok::<_, StatusCode>(([("content-type", "application/json")], review.to_string()))
    };
    let service = TowerToHyperService::new(
        Router::new().route("/review", post(review)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES)),
    );
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (handshake, service) = (tls.accept(accept(&listener).await), service.clone());
        tokio::spawn(async move {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await {
                // The API server reports a failed call itself, and lets the request through.
                let _ = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
            drop(place);
        });
    }
}

/// With no view of the fleet, it lets everything through.
fn answer(request: &Value, sight: &Sight) -> Value {
    let id = AppId::new(
        request["namespace"].as_str().unwrap_or_default(),
        request["name"].as_str().unwrap_or_default(),
    );
    let app = serde_json::from_value::<Stored<WebApp>>(request["object"].clone()).ok();
    // A status that cannot be read is no fault of the edit.
    let app = app.filter(|app| app.status.is_ok());
    // Only a restore makes an app that has the finalizer, and one app's fault must not stop the rest.
    let app = app.filter(|app| request["operation"] != "CREATE" || !app.has_finalizer());
    let verdict = app.as_ref().zip(sight.fleet.as_ref()).map_or(Ok(Vec::new()), |(app, fleet)| {
        let namespace_labels = sight.namespaces.get(&*id.namespace);
        Setting { id: &id, app, revisions: &[], fleet, namespace_labels, now: Timestamp::now() }.review()
    });
    match verdict {
        Ok(warnings) => json!({"uid": request["uid"], "allowed": true, "warnings": warnings}),
        Err(message) => {
            json!({"uid": request["uid"], "allowed": false, "status": {"code": 400, "message": message}})
        }
    }
}
