//! Short forms of the model's state, for assertions.

use flotilla_crds::{RolloutStatus, WebAppStatus, condition};
use flotilla_proto::{ClusterName, Intent};

use super::hub_model::HubModel;

impl HubModel {
    pub fn status(&self) -> &WebAppStatus {
        self.app.as_ref().unwrap().status.as_ref().unwrap()
    }

    /// Returns the reason of the `Ready` condition.
    pub fn reason(&self) -> &str {
        &condition::find(&self.status().conditions, condition::Type::Ready).unwrap().reason
    }

    /// Returns the message of the `Ready` condition.
    pub fn message(&self) -> &str {
        &condition::find(&self.status().conditions, condition::Type::Ready).unwrap().message
    }

    /// Returns `CLUSTER STATE REASON` for each row.
    pub fn rows(&self) -> Vec<String> {
        let rows = self.status().clusters.iter();
        rows.map(|row| format!("{} {} {}", row.name, row.state, row.reason).trim_end().to_owned()).collect()
    }

    /// Returns `CLUSTER=REPLICAS` for each cluster that runs the app.
    pub fn shares(&self) -> String {
        let running = self.clusters_where(Intent::is_run).into_iter();
        running.map(|cluster| format!("{cluster}={}", self.replicas[cluster])).collect::<Vec<_>>().join(" ")
    }

    /// Returns the image tag that each cluster runs, in the order of their names.
    pub fn tags(&self) -> String {
        let running = self.clusters_where(Intent::is_run).into_iter();
        running.map(|cluster| self.images[cluster].trim_start_matches("shop:")).collect::<Vec<_>>().join(" ")
    }

    /// Returns the clusters that the DNSEndpoint leads to.
    pub fn published(&self) -> Vec<ClusterName> {
        self.dns
            .endpoint
            .object()
            .iter()
            .flat_map(|endpoint| endpoint.published())
            .map(|entry| entry.cluster)
            .collect()
    }

    pub fn rollout(&self) -> &RolloutStatus {
        self.status().rollout.as_ref().unwrap()
    }

    /// Returns the reason of the `Placed` condition, which is empty if the app is where its placement asks.
    pub fn placed_reason(&self) -> &str {
        condition::find(&self.status().conditions, condition::Type::Placed)
            .map_or("", |placed| &placed.reason)
    }

    /// Returns the clusters whose slot has an intent that fits.
    pub fn clusters_where(&self, predicate: fn(Intent) -> bool) -> Vec<&str> {
        self.slots
            .iter()
            .filter(|(_, slot)| predicate(slot.intent))
            .map(|(cluster, _)| cluster.as_str())
            .collect()
    }
}
