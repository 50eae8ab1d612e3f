//! The addresses of the member's Gateways, which are watched only while some app's HTTPRoute names one.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::AppId;
use kube::{ResourceExt, api::DynamicObject};

use super::{agent_state::AgentState, app_state::AppState};
use crate::record::EntryPoint;

pub(crate) struct ObservedGateway {
    id: AppId,
    addresses: Vec<String>,
}

impl ObservedGateway {
    /// Leaves out an address of a controller's own type, such as the name of a cloud's reserved address.
    pub fn new(gateway: DynamicObject) -> Self {
        let entries = gateway.data["status"]["addresses"].as_array().into_iter().flatten();
        let addresses = entries
            .filter(|entry| matches!(entry["type"].as_str(), None | Some("IPAddress" | "Hostname")))
            .filter_map(|entry| Some(entry["value"].as_str()?.to_owned()));
        Self {
            id: AppId::new(&gateway.namespace().unwrap_or_default(), &gateway.name_any()),
            addresses: addresses.collect(),
        }
    }
}

impl AgentState {
    pub(crate) fn uses_gateways(&self) -> bool {
        self.apps.values().any(|app| !app.gateways().is_empty())
    }

    /// Returns whether the first list of Gateways is needed, and has no outcome yet.
    pub(crate) fn is_listing_gateways(&self) -> bool {
        !self.has_tried_gateways && self.uses_gateways()
    }

    /// Handles an event from the watch on Gateways, and requeues the apps whose Gateway has other addresses than before.
    /// While the watch is broken, the last known addresses stay.
    pub(crate) fn observe_gateways(&mut self, event: WatchEvent<ObservedGateway>) {
        self.has_tried_gateways = true;
        let known = &self.gateway_addresses;
        let (mut current, changes) = match event {
            WatchEvent::Broken => return,
            WatchEvent::Listed(gateways) => (BTreeMap::new(), gateways),
            // Nearly every event is a change of conditions or of the count of routes.
            WatchEvent::Applied(gateway)
                if known.get(&gateway.id).map_or(&[][..], Vec::as_slice) == gateway.addresses =>
            {
                return;
            }
            WatchEvent::Applied(gateway) => ((**known).clone(), vec![gateway]),
            WatchEvent::Deleted(gateway) => {
                ((**known).clone(), vec![ObservedGateway { addresses: Vec::new(), ..gateway }])
            }
        };
        current.extend(changes.into_iter().map(|gateway| (gateway.id, gateway.addresses)));
        current.retain(|_, addresses| !addresses.is_empty());

        let previous = std::mem::replace(&mut self.gateway_addresses, Arc::new(current));
        for (app_id, app) in &mut self.apps {
            app.gateway_addresses = self.gateway_addresses.clone();
            if app.gateways().iter().any(|id| previous.get(id) != self.gateway_addresses.get(id)) {
                self.apps_to_reconcile.push(app_id.clone());
            }
        }
    }
}

impl AppState {
    pub(crate) fn entry_point(&self) -> Option<&EntryPoint> {
        self.record.as_ref()?.outline.entry_point.as_ref()
    }

    /// Returns the Gateways through which users reach the app.
    pub(crate) fn gateways(&self) -> &[AppId] {
        match self.entry_point() {
            Some(EntryPoint::Gateways(gateways)) => gateways,
            _ => &[],
        }
    }
}
