//! Watches FleetPolicies, whose CRD a cluster lacks if only the hub's program has been upgraded.

use std::{convert::identity, time::Duration};

use flotilla_crds::{FleetPolicy, Stored};
use flotilla_daemon::{
    api,
    watch::{WatchEvent, WatchFilter, list_and_watch},
};
use kube::{Api, Client, Resource};
use tokio::{sync::Notify, time::sleep};
use tracing::info;

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

/// Works like `list_and_watch`, but delivers one empty list for as long as the CRD is not installed.
pub async fn watch_policies(name: &str, client: &Client, on_event: impl Fn(WatchEvent<Stored<FleetPolicy>>)) {
    let mut is_missing = is_crd_missing(client).await;
    loop {
        if is_missing {
            info!("there are no {name} until their CRD is installed");
            on_event(WatchEvent::Listed(Vec::new()));
        }
        while is_missing {
            sleep(DISCOVERY_INTERVAL).await;
            is_missing = is_crd_missing(client).await;
        }
        let broken = Notify::new();
        let watch = list_and_watch(name, Api::all(client.clone()), WatchFilter::All, identity, |event| {
            if matches!(event, WatchEvent::Broken) {
                broken.notify_one();
            }
            on_event(event);
        });
        let until_missing = async {
            while !is_missing {
                broken.notified().await;
                is_missing = is_crd_missing(client).await;
            }
        };
        tokio::select! {
            () = watch => {}
            () = until_missing => {}
        }
    }
}

/// Returns true only if the API server lists Flotilla's other resources and not this one.
///
/// A failed list cannot tell. Under an earlier release's role it is refused whether or not the CRD is there, while any
/// account may use discovery.
async fn is_crd_missing(client: &Client) -> bool {
    let served = api::call(client.list_api_group_resources(&FleetPolicy::api_version(&()))).await;
    served
        .is_ok_and(|served| served.resources.iter().all(|resource| resource.name != FleetPolicy::plural(&())))
}
