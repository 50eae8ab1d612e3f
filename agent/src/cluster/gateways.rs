//! Watches the member's Gateways, for as long as some app's HTTPRoute names one. No app waits for this watch.

use std::time::Duration;

use flotilla_daemon::{
    api,
    backoff::Backoff,
    watch::{WatchEvent, WatchFilter, watch_once},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use tracing::warn;

use crate::{agent::Agent, kinds::http_route::GROUP, state::ObservedGateway};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);

/// Starts and stops the watch as the records change, for ever.
pub async fn watch_gateways_while_used(agent: &Agent) {
    let wait_until_use_is = async |expected| {
        while agent.with_state(|state| state.uses_gateways()) != expected {
            agent.used_gateways_changed.notified().await;
        }
    };
    loop {
        wait_until_use_is(true).await;
        tokio::select! {
            () = watch_gateways(agent) => {}
            () = wait_until_use_is(false) => {}
        }
        agent.with_state(|state| state.observe_gateways(WatchEvent::Listed(Vec::new())));
    }
}

async fn watch_gateways(agent: &Agent) {
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, "v1", "Gateway"), "gateways");
    let gateways = Api::<DynamicObject>::all_with(agent.client.clone(), &resource);
    let observe = |event| agent.with_state(|state| state.observe_gateways(event));
    let mut backoff = Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    let mut last_message = None;
    loop {
        let error = watch_once(gateways.clone(), &WatchFilter::All, &ObservedGateway::new, &mut |event| {
            // A change shows that the watch works. A list does not, since the role may allow only that.
            if !matches!(event, WatchEvent::Listed(_)) {
                backoff.reset();
                last_message = None;
            }
            observe(event);
        })
        .await;
        let code = api::status_code(&error);
        observe(if code == Some(404) { WatchEvent::Listed(Vec::new()) } else { WatchEvent::Broken });
        let message = api::error_message(&error);
        // A watch that has fallen too far behind ends with 410, which is routine.
        if code != Some(410) && last_message.as_ref() != Some(&message) {
            warn!(
                error = message,
                "cannot watch Gateways, so their addresses may be missing or old; trying again"
            );
            last_message = Some(message);
        }
        backoff.sleep().await;
    }
}
