//! Publishes an Event on the member for each repair, so that whoever made the change learns why it was undone.
//!
//! kube's `Recorder` is not used. It writes to `events.k8s.io`, and the role of an installed agent allows only core
//! Events. It would also fold repairs with different messages into one series, and keep only the first message.

use flotilla_daemon::api;
use flotilla_proto::{AppId, truncate_message};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{Resource, ResourceExt, api::DynamicObject, core::Request};
use serde_json::json;
use tracing::{debug, info};

use super::objects::watched_resource;
use crate::{agent::Agent, children::managed_fields::FIELD_MANAGER, state::PendingWrite};

/// How much of a child's name starts the name of its Event.
const MAX_NAME_PREFIX: usize = 63;

/// Logs a repair and publishes its Event. A failure to publish is only logged.
pub async fn announce_repair(agent: &Agent, app_id: &AppId, write: &PendingWrite, repaired: &DynamicObject) {
    let child_id = &write.child_id;
    let drift = match &write.observed {
        Some(observed) => observed.last_edit.as_deref().unwrap_or("a field was removed"),
        None => "it was deleted, or its labels were",
    };
    info!(app = %app_id, child = %child_id, what = drift, "repaired a child");

    let Ok(resource) = watched_resource(agent, child_id.kind) else { return };
    let now = Timestamp::now();
    let name_prefix =
        child_id.name.get(..MAX_NAME_PREFIX).unwrap_or(&child_id.name).trim_end_matches(['.', '-']);
    let event = json!({
        "metadata": {"name": format!("{name_prefix}.{:x}", now.as_nanosecond())},
        "involvedObject": repaired.object_ref(&resource),
        "type": "Warning",
        "reason": "Repaired",
        "message": truncate_message(&format!("Put {child_id} back as the hub declares it, because {drift}")),
        "source": {"component": FIELD_MANAGER},
        "count": 1,
        "firstTimestamp": format!("{now:.0}"),
        "lastTimestamp": format!("{now:.0}"),
    });
    let request = Request::new(Event::url_path(&(), repaired.namespace().as_deref()))
        .create(&Default::default(), event.to_string().into());
    let publish = async { agent.client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
    if let Err(error) = api::call(publish).await {
        debug!(error = api::error_message(&error), "cannot publish an Event");
    }
}
