//! The admission webhook. Every replica serves it, so it has a view of the fleet of its own.

mod certificate;

use std::{
    convert::identity,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::StatusCode, routing::post};
use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_daemon::{
    lock,
    watch::{Change, Only, follow},
};
use flotilla_planner::{Fleet, Link, Loss, Member, Standing, preview};
use flotilla_proto::{AppId, ClusterName};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::serve::{HANDSHAKE_TIMEOUT, accept};

const CONNECTIONS: usize = 64;
/// An object and its former self, each at the API server's limit.
const MAX_REVIEW_BYTES: usize = 7 * 1024 * 1024;

/// `None` while the watch is broken.
type View = Arc<Mutex<Option<Fleet>>>;

pub async fn serve(client: Client, namespace: String, listener: TcpListener) {
    let (pem, tls) = certificate::obtain(&client, &namespace).await;
    let view = View::default();
    let watch =
        follow("MemberClusters for the webhook", Api::all(client.clone()), Only::All, identity, |change| {
            observe(&view, change)
        });
    tokio::join!(
        watch,
        certificate::keep_trusted(&client, pem),
        answer_all(listener, TlsAcceptor::from(tls), view.clone())
    );
}

fn observe(view: &View, change: Change<Stored<MemberCluster>>) {
    let entry = |member: Stored<MemberCluster>| {
        let link = if member.spec.as_ref().is_ok_and(|spec| !spec.approved) {
            Link::Lost(Loss::Approval)
        } else {
            Link::Awaited
        };
        let view = Member {
            labels: member.labels().clone(),
            standing: Standing::of(&member),
            link,
            capabilities: Arc::default(),
        };
        (ClusterName::new(&member.name_any()), view)
    };
    match (change, &mut *lock(view)) {
        (Change::Listed(members), view) => *view = Some(members.into_iter().map(entry).collect()),
        (Change::Applied(member), Some(fleet)) => fleet.extend([entry(member)]),
        (Change::Deleted(member), Some(fleet)) => _ = fleet.remove(member.name_any().as_str()),
        (_, view) => *view = None,
    }
}

async fn answer_all(listener: TcpListener, tls: TlsAcceptor, view: View) {
    let review = async move |body: Bytes| {
        let request = serde_json::from_slice::<Value>(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        let response = answer(&request["request"], lock(&view).as_ref());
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
fn answer(request: &Value, fleet: Option<&Fleet>) -> Value {
    let id = AppId::new(
        request["namespace"].as_str().unwrap_or_default(),
        request["name"].as_str().unwrap_or_default(),
    );
    let app = serde_json::from_value::<Stored<WebApp>>(request["object"].clone()).ok();
    let verdict = app.zip(fleet).map_or(Ok(Vec::new()), |(app, fleet)| {
        preview::review(&id, &app.spec.map_err(|error| format!("the hub cannot read {error}"))?, fleet)
    });
    match verdict {
        Ok(warnings) => json!({"uid": request["uid"], "allowed": true, "warnings": warnings}),
        Err(message) => {
            json!({"uid": request["uid"], "allowed": false, "status": {"code": 400, "message": message}})
        }
    }
}
