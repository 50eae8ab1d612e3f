//! One user's session: what it may ask, and of which clusters.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use flotilla_crds::{Stored, WebApp, blocks::StringMap};
use flotilla_planner::{Event, FleetState};
use flotilla_proto::{
    AppId, ClusterName,
    grpc::wire::{
        self, OpenRequest, OpenResponse, RelayRequest, RelayResponse, ServeResponse, SessionCluster,
        query::Query,
    },
    truncate_message,
};
use futures::{StreamExt, stream};
use kube::Resource;
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use super::{
    grant::{AccessObstacle, Grant, assigned_clusters, is_assigned},
    limits::{LimitKey, Limits, Permit},
    relay::{Messages, Tickets},
    requests::AccessRequests,
};
use crate::{leader::Leader, listener::HANDSHAKE_TIMEOUT};

/// How often a session looks for a change in its app's clusters. Each cluster adds a millisecond to that.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const NOT_ASSIGNED: &str = "the app does not run there";

/// What all the sessions of one term share.
pub struct Access {
    pub requests: AccessRequests,
    pub tickets: Tickets,
    limits: Arc<Limits>,
}

impl Access {
    pub fn new(leader: &Leader) -> Self {
        let metrics = &leader.hub.metrics;
        Self {
            requests: AccessRequests::new(leader.hub.client.clone()),
            tickets: Tickets::default(),
            limits: Arc::new(Limits::new(metrics.access_sessions.clone(), metrics.access_relays.clone())),
        }
    }
}

pub struct AccessSession {
    leader: Arc<Leader>,
    access: Arc<Access>,
    grant: Grant,
    request_name: String,
    app: AppId,
    /// The session ends with this WebApp, even if another takes its name.
    app_uid: Option<String>,
    has_relayed: AtomicBool,
    _permit: Permit,
}

/// The app and its surroundings at one moment, for use outside the state's lock.
struct AppView {
    app: Arc<Stored<WebApp>>,
    fleet: Arc<FleetState>,
    namespace_labels: Option<Arc<StringMap>>,
}

impl AccessSession {
    pub async fn open(
        leader: Arc<Leader>,
        access: Arc<Access>,
        open: OpenRequest,
    ) -> Result<Arc<Self>, Status> {
        let grant = access.requests.redeem(&open).await?;
        let app = AppId::checked(&open.namespace, grant.app_name())
            .map_err(|error| Status::invalid_argument(error.0))?;
        let stored = leader.with_state(|state| state.cached_app(&app));
        let stored = stored.ok_or_else(|| Status::not_found(format!("there is no WebApp {app}")))?;
        Ok(Arc::new(Self {
            _permit: access
                .limits
                .acquire(vec![LimitKey::Sessions, LimitKey::SessionsOfNamespace(open.namespace)])?,
            app_uid: stored.metadata.uid.clone(),
            request_name: open.name,
            has_relayed: AtomicBool::new(false),
            leader,
            access,
            grant,
            app,
        }))
    }

    /// Returns the session's clusters now, and again whenever they change. It ends with an error if the app is deleted.
    pub fn cluster_updates(self: Arc<Self>) -> Messages<OpenResponse> {
        let updates = stream::try_unfold((self, None::<OpenResponse>), |(session, last)| async move {
            loop {
                if let Some(last) = &last {
                    sleep(POLL_INTERVAL + Duration::from_millis(last.clusters.len() as u64)).await;
                }
                let current = OpenResponse { clusters: session.clusters(&session.view()?) };
                if last.as_ref() != Some(&current) {
                    return Ok(Some((current.clone(), (session, Some(current)))));
                }
            }
        });
        updates.boxed()
    }

    /// Reads a relay's query, checks it, and has the cluster's agent answer it.
    pub async fn relay(&self, mut input: Streaming<RelayRequest>) -> Result<Messages<RelayResponse>, Status> {
        // This comes first, because reading the query takes memory too.
        let namespace = self.app.namespace.to_string();
        let permit = self.access.limits.acquire(vec![
            LimitKey::RelaysOfSession(namespace.clone(), self.request_name.clone()),
            LimitKey::RelaysOfNamespace(namespace.clone()),
            LimitKey::Relays,
        ])?;
        let first_message = timeout(HANDSHAKE_TIMEOUT, input.message()).await.unwrap_or(Ok(None))?;
        let Some(RelayRequest { cluster, query: Some(wire::Query { query: Some(query) }), .. }) =
            first_message
        else {
            return Err(Status::invalid_argument("a relay must start with a query that this hub knows"));
        };
        self.grant.check(&query).map_err(Status::permission_denied)?;
        let view = self.view()?;
        let cluster = self.check_cluster(&view, &cluster)?;

        let cluster_permit = self.access.limits.acquire(vec![
            LimitKey::RelaysOfNamespaceToCluster(namespace, cluster.to_string()),
            LimitKey::RelaysToCluster(cluster.to_string()),
        ])?;
        let is_first = !self.has_relayed.swap(true, Ordering::Relaxed);
        if !is_first && matches!(query, Query::Exec(_)) {
            return Err(Status::permission_denied("an ExecRequest runs its command once"));
        }
        if let Some((reason, note)) = self.grant.describe(&self.request_name).filter(|_| is_first) {
            let event = Event::normal(reason, truncate_message(&note));
            self.leader.events.publish_regardless_of_rate(&view.app.object_ref(&()), event);
        }
        // While a view shares the fleet, each change to it has to copy it.
        drop(view);

        let query = ServeResponse {
            app: Some((&self.app).into()),
            query: Some(wire::Query { query: Some(query) }),
            input: None,
        };
        let summon = |ticket| self.leader.with_state(|state| state.summon(&cluster, ticket));
        self.access.tickets.relay(cluster.clone(), query, input, [permit, cluster_permit], summon).await
    }

    fn view(&self) -> Result<AppView, Status> {
        let view = self.leader.with_state(|state| {
            Some(AppView {
                app: state.cached_app(&self.app).filter(|app| app.metadata.uid == self.app_uid)?,
                fleet: state.fleet.clone(),
                namespace_labels: state.namespace_labels.get(&*self.app.namespace).cloned(),
            })
        });
        view.ok_or_else(|| Status::not_found(format!("the WebApp {} has been deleted", self.app)))
    }

    fn clusters(&self, view: &AppView) -> Vec<SessionCluster> {
        let assigned = view.app.status.as_ref().map(assigned_clusters).unwrap_or_default();
        let selected = assigned.iter().filter_map(|cluster| {
            let member = view.fleet.get(cluster).filter(|member| self.grant.selects(cluster, member))?;
            let obstacle = self.grant.obstacle(member, &self.app.namespace, view.namespace_labels.as_deref());
            Some((cluster, obstacle.map(AccessObstacle::into_message).unwrap_or_default()))
        });
        let others = self.grant.named_clusters().iter().filter(|cluster| !assigned.contains(cluster));
        let all = selected.chain(others.map(|cluster| (cluster, NOT_ASSIGNED.into())));
        all.map(|(cluster, unavailable)| SessionCluster { name: cluster.to_string(), unavailable }).collect()
    }

    /// Gives the same answer for a cluster that does not exist as for one that lacks the app.
    fn check_cluster(&self, view: &AppView, name: &str) -> Result<ClusterName, Status> {
        let has_app = |cluster| view.app.status.as_ref().is_ok_and(|status| is_assigned(status, cluster));
        let found = view.fleet.get_key_value(name).filter(|(cluster, _)| has_app(cluster));
        let (cluster, member) = found.ok_or_else(|| Status::not_found(NOT_ASSIGNED))?;
        if !self.grant.selects(cluster, member) {
            return Err(Status::permission_denied("the request is not for this cluster"));
        }
        match self.grant.obstacle(member, &self.app.namespace, view.namespace_labels.as_deref()) {
            None => Ok(cluster.clone()),
            Some(AccessObstacle::Refused(message)) => Err(Status::permission_denied(message)),
            Some(away) => Err(Status::unavailable(away.into_message())),
        }
    }
}
