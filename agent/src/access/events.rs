//! Finds the latest Events of an app's objects and pods.

use std::collections::HashSet;

use flotilla_proto::{grpc::wire, truncate_message};
use jiff::Timestamp;
use kube::api::ListParams;
use serde::Deserialize;
use tonic::Status;

use super::app_reader::AppReader;

/// Each has three texts of at most 512 bytes, so this many always fit in one message.
const MAX_EVENTS: usize = 150;
const MAX_CREATED_PODS: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObservedEvent {
    metadata: EventMetadata,
    involved_object: Subject,
    #[serde(rename = "type")]
    type_: String,
    reason: String,
    message: String,
    count: Option<i64>,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EventMetadata {
    creation_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    kind: String,
    name: String,
    uid: String,
}

/// The newer Events API counts repeats here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: Option<i64>,
    last_observed_time: Option<String>,
}

impl ObservedEvent {
    /// Returns the pod that a ReplicaSet, a Job or a DaemonSet says it has created. Such a name has a random suffix, so
    /// no other app's pod has had it.
    fn created_pod(&self) -> Option<&str> {
        Some(self.message.rsplit_once("Created pod: ")?.1).filter(|name| name.len() <= 253)
    }

    fn into_wire(self) -> wire::Event {
        let Series { count, last_observed_time } = self.series.unwrap_or_default();
        let times =
            [last_observed_time, self.last_timestamp, self.event_time, self.metadata.creation_timestamp];
        let last_seen = times.into_iter().flatten().find_map(|time| time.parse::<Timestamp>().ok());
        wire::Event {
            is_warning: self.type_ == "Warning",
            reason: truncate_message(&self.reason),
            object: truncate_message(&format!("{}/{}", self.involved_object.kind, self.involved_object.name)),
            message: truncate_message(self.message.trim()),
            count: count.or(self.count).and_then(|count| count.try_into().ok()).unwrap_or(1).max(1),
            last_seen: last_seen.map_or(0, Timestamp::as_second),
        }
    }
}

/// Adds Events to a list, and keeps the latest.
fn keep_latest(list: &mut wire::Events, events: impl Iterator<Item = ObservedEvent>) {
    list.events.extend(events.map(ObservedEvent::into_wire));
    list.events.sort_by_key(|event| event.last_seen);
    let excess = list.events.len().saturating_sub(MAX_EVENTS);
    list.events.drain(..excess);
    list.omitted += excess as u32;
}

pub async fn list(app: &AppReader) -> Result<wire::Events, Status> {
    let found = app.find_pods(&wire::PodFilter::default()).await?;
    let pod_uids: HashSet<_> = found.selection.pods.into_iter().map(|pod| pod.metadata.uid).collect();
    let is_ours = |subject: &Subject| found.owners.contains(&subject.uid) || pod_uids.contains(&subject.uid);
    let pages_of = |params| app.api.list(app.api.resource("v1", "events"), params);
    app.scan(async {
        // A pod that is gone has no owner to check. A prefix of its name would prove nothing, because a tenant chooses names.
        let mut created_pods = HashSet::new();
        let mut pages = pages_of(ListParams::default().fields("reason=SuccessfulCreate"));
        while created_pods.len() < MAX_CREATED_PODS
            && let Some(page) = pages.next::<ObservedEvent>().await?
        {
            let events = page.into_items().into_iter().filter(|event| is_ours(&event.involved_object));
            created_pods.extend(events.filter_map(|event| event.created_pod().map(String::from)));
        }

        let is_wanted = |ObservedEvent { involved_object: subject, .. }: &ObservedEvent| {
            is_ours(subject) || (subject.kind == "Pod" && created_pods.contains(&subject.name))
        };
        let mut latest = wire::Events::default();
        let mut pages = pages_of(ListParams::default());
        while let Some(page) = pages.next().await? {
            keep_latest(&mut latest, page.into_items().into_iter().filter(is_wanted));
        }
        Ok(latest)
    })
    .await
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn event(fields: Value) -> ObservedEvent {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn both_forms_of_event_give_a_count_and_a_time() {
        let summary = |fields| {
            let event = event(fields).into_wire();
            (event.count, event.last_seen)
        };
        assert_eq!(
            summary(json!({"count": 3, "lastTimestamp": "1970-01-01T00:00:09Z", "eventTime": null})),
            (3, 9)
        );
        assert_eq!(
            summary(json!({"lastTimestamp": null, "eventTime": "1970-01-01T00:00:05.000001Z"})),
            (1, 5)
        );
        let series = json!({"count": 7, "lastObservedTime": "1970-01-01T00:01:00.000000Z"});
        assert_eq!(summary(json!({"eventTime": "1970-01-01T00:00:05.000001Z", "series": series})), (7, 60));
        assert_eq!(summary(json!({"count": -1})), (1, 0));
    }

    #[test]
    fn only_the_latest_are_kept_oldest_first() {
        let at = |second| event(json!({"lastTimestamp": Timestamp::from_second(second).unwrap()}));
        let mut list = wire::Events::default();
        keep_latest(&mut list, (200..400).rev().map(at));
        keep_latest(&mut list, (0..200).map(at));
        assert!(list.events.iter().map(|event| event.last_seen).eq(250..400));
        assert_eq!(list.omitted, 250);
    }

    #[test]
    fn a_controllers_event_names_the_pod_that_it_created() {
        let combined =
            event(json!({"message": "(combined from similar events): Created pod: shop-5d8f-x2x7q"}));
        assert_eq!(combined.created_pod(), Some("shop-5d8f-x2x7q"));
        assert_eq!(event(json!({"message": "Created job shop-1"})).created_pod(), None);
    }
}
