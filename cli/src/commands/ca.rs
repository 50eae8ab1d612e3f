//! `flotilla ca rotate`: asks the hub to replace its certificate authority. The hub generates the new key, so no key
//! leaves the cluster.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flotilla_crds::hub::{NAME as HUB_NAME, ROTATE_ANNOTATION};
use flotilla_proto::Digest;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::Patch};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    client::{ApiClient, hub::InstalledHub, patch_params},
    view::output::OutputArg,
};

const ROTATION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum CaCommand {
    /// Replace the CA; agents switch to it by themselves, including those that are disconnected now
    #[command(after_help = "Example:\n  flotilla ca rotate && flotilla backup")]
    Rotate(OutputArg),
}

/// A pin is the hash of a CA's public key.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RotateOutput {
    pin: Digest,
    previous_pin: Digest,
}

pub async fn run(client: &ApiClient, command: CaCommand) -> Result<()> {
    match command {
        CaCommand::Rotate(output) => rotate(client, output).await,
    }
}

async fn rotate(client: &ApiClient, output: OutputArg) -> Result<()> {
    let InstalledHub { namespace, profile } = client.find_hub().await?;
    if let Some(secret) = profile.ca_secret {
        bail!("the CA comes from the Secret {namespace}/{secret}; renew it there, and the hub will follow");
    }
    ensure!(!client.has_no_leader().await, "no hub holds the Lease; start one first");

    let previous_pin = profile.pin;
    let patch = Patch::Merge(json!({"metadata": {"annotations": {ROTATE_ANNOTATION: previous_pin}}}));
    let secrets = Api::<Secret>::namespaced(client.kube(), &namespace);
    client.call("ask for a new CA", secrets.patch_metadata(HUB_NAME, &patch_params(), &patch)).await?;

    let pin = wait_for_new_pin(client, previous_pin).await?;
    let text = "The CA is rotated. Each agent drops the old one as it next connects.\n\
                Run `flotilla backup` again: agents will not trust the keys in an earlier one.\n";
    output.print_result(&RotateOutput { pin, previous_pin }, text)
}

async fn wait_for_new_pin(client: &ApiClient, previous_pin: Digest) -> Result<Digest> {
    let deadline = Instant::now() + ROTATION_TIMEOUT;
    loop {
        let pin = client.find_hub().await?.profile.pin;
        if pin != previous_pin {
            return Ok(pin);
        }
        ensure!(
            Instant::now() < deadline,
            "the hub has not rotated its CA yet; the request stands, so check the hub's log"
        );
        sleep(POLL_INTERVAL).await;
    }
}
