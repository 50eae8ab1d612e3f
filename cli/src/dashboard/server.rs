//! The dashboard's HTTP routes, and the checks that keep other websites from reading it.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use flotilla_crds::{Stored, WebApp};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use maud::Markup;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::timeout,
};

use super::{
    app_page, cluster_page,
    data::DashboardData,
    fleet_page, inspection, inspection_page, layout,
    page_query::PageQuery,
    watcher::{API_TIMEOUT, DashboardWatcher},
};
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::history::{self, HistoryEntry},
};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                                       connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Further inspections wait their turn, so that one dashboard cannot use up the hub's sessions.
static INSPECTIONS: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
struct DashboardState {
    client: Arc<ApiClient>,
    data: watch::Receiver<DashboardData>,
}

impl DashboardState {
    fn current_data(&self) -> DashboardData {
        self.data.borrow().clone()
    }
}

/// Serves the dashboard until the process is stopped.
pub async fn serve(listener: TcpListener, client: Arc<ApiClient>, watcher: DashboardWatcher) -> Result<()> {
    let state = DashboardState { client: client.clone(), data: watcher.subscribe() };
    tokio::select! {
        result = axum::serve(listener, router(state)) => Ok(result?),
        never = watcher.run(&client) => match never {},
    }
}

fn router(state: DashboardState) -> Router {
    let asset = |content_type: &'static str, body: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, content_type)], body))
    };
    let mut router = Router::new();
    for (path, page) in [
        ("/apps/{namespace}/{name}", get(get_app)),
        ("/apps/{namespace}/{name}/clusters/{cluster}", get(inspect).post(inspect)),
        ("/clusters/{name}", get(get_cluster)),
    ] {
        router = router.route(&format!("{path}/"), page.clone()).route(path, page);
    }
    router
        .route("/", get(get_fleet))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(get_unknown_page)
        .layer(middleware::from_fn(check_host_and_add_headers))
        .with_state(state)
}

async fn get_fleet(State(state): State<DashboardState>, uri: Uri) -> Response {
    let (data, query) = (state.current_data(), PageQuery::of(&uri));
    page_response(&data, &query, "Fleet", Some(fleet_page::render(&data, &query)))
}

async fn get_app(
    State(state): State<DashboardState>,
    Path((namespace, name)): Path<(String, String)>,
    uri: Uri,
) -> Response {
    let (data, query) = (state.current_data(), PageQuery::of(&uri));
    let content = match data.app(&namespace, &name) {
        Some(app) => Some(app_page::render(&data, app, read_history(&state.client, app).await, &query)),
        None => None,
    };
    page_response(&data, &query, &format!("{namespace}/{name}"), content)
}

/// Reads the app's revisions. The timeout is short, because the rest of the page must not wait for a silent API server.
async fn read_history(client: &ApiClient, app: &Stored<WebApp>) -> Result<Vec<HistoryEntry>> {
    let status = app.readable_status()?;
    let response = timeout(API_TIMEOUT, client.revision_history(app)).await.ok();
    let revisions = response.context("the API server does not answer")??;
    history::entries(status, &revisions)
}

/// A GET gives only the button, and a POST fetches from the cluster.
async fn inspect(
    State(state): State<DashboardState>,
    Path((namespace, name, cluster)): Path<(String, String, String)>,
    method: Method,
    headers: HeaderMap,
    uri: Uri,
) -> Response {
    let is_asked = method == Method::POST;
    if is_asked && !is_same_origin(&headers) {
        return (StatusCode::FORBIDDEN, "Only the dashboard's own pages may ask for this.\n").into_response();
    }
    let data = state.current_data();
    let content = match (data.app(&namespace, &name).map(WebAppExt::id), cluster.parse::<ClusterName>()) {
        (Some(app), Ok(cluster)) => {
            let mut inspection = None;
            if is_asked {
                let _turn = INSPECTIONS.acquire().await;
                inspection = Some(inspection::inspect(&state.client, &app, &cluster).await);
            }
            Some(inspection_page::render(&app, &cluster, inspection, Timestamp::now()))
        }
        _ => None,
    };
    page_response(&data, &PageQuery::of(&uri), &format!("{namespace}/{name} on {cluster}"), content)
}

/// Any website can make a browser post a form here, but the browser then names that site as the Origin.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let value_of = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let origin_host = value_of(header::ORIGIN).and_then(|origin| origin.strip_prefix("http://"));
    origin_host.is_some() && origin_host == value_of(header::HOST)
}

async fn get_cluster(State(state): State<DashboardState>, Path(name): Path<String>, uri: Uri) -> Response {
    let (data, query) = (state.current_data(), PageQuery::of(&uri));
    page_response(&data, &query, &name, cluster_page::render(&data, &name, &query))
}

async fn get_unknown_page(State(state): State<DashboardState>, uri: Uri) -> Response {
    page_response(&state.current_data(), &PageQuery::of(&uri), "page", None)
}

/// Returns a whole page with this content, or a 404 page if there is none.
fn page_response(data: &DashboardData, query: &PageQuery, title: &str, content: Option<Markup>) -> Response {
    let (status, content) = match content {
        Some(content) => (StatusCode::OK, content),
        None => (StatusCode::NOT_FOUND, layout::not_found(title)),
    };
    (status, Html(layout::page(data, query, title, content).into_string())).into_response()
}

/// Refuses a request whose Host is not a loopback name, and adds security headers to every other response.
///
/// The check prevents DNS rebinding. Another website can make its name resolve to this machine, but the browser then
/// still sends that name as the Host.
async fn check_host_and_add_headers(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    if !host.is_some_and(is_loopback_host) {
        let message = "The dashboard answers only to localhost and loopback addresses.\n";
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_loopback_host(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_are_accepted() {
        for host in ["localhost:7490", "LOCALHOST", "127.0.0.1:1", "[::1]:7490"] {
            assert!(is_loopback_host(host), "{host}");
        }
        for host in [
            "example.com",
            "localhost.example.com:7490",
            "127.0.0.1.example.com",
            "localhost@example.com",
            "10.0.0.1",
            "",
        ] {
            assert!(!is_loopback_host(host), "{host}");
        }
    }
}
