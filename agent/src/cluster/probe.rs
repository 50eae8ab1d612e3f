//! Probes the member's API server. A watch whose server has gone silent takes minutes to notice that by itself.

use flotilla_daemon::api;
use flotilla_proto::truncate_message;
use kube::Client;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::{agent::Agent, link::LinkHost};

/// Probes for ever. Each probe is followed by a heartbeat, so there are three within the hub's `--lost-after`.
pub async fn probe_api_server(agent: &Agent) {
    let mut lost_after = agent.lost_after().subscribe();
    let mut is_failing = false;
    loop {
        let started = Instant::now();
        let period = *lost_after.borrow_and_update() / 3;
        let outcome = api::call_with_timeout(period, get_readyz(&agent.client)).await;
        agent.with_state(|state| state.set_api_server_ready(outcome.is_ok()));
        match &outcome {
            Ok(()) if is_failing => {
                info!("the API server answers again");
                agent.restart_watches.notify_one();
            }
            Err(error) if !is_failing => {
                warn!(error = truncate_message(&api::error_message(error)), "the API server is not ready");
            }
            _ => {}
        }
        is_failing = outcome.is_err();
        tokio::select! {
            () = sleep_until(started + period) => {}
            _ = lost_after.changed() => {}
        }
    }
}

async fn get_readyz(client: &Client) -> kube::Result<()> {
    let request = http::Request::get("/readyz").body(Vec::new()).map_err(kube::Error::HttpError)?;
    client.request_text(request).await.map(drop)
}
