//! `flotilla hold`: defers updates, repair and removal of one app on one cluster, by editing `spec.holds`.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_crds::{
    Hold, State, condition,
    duration::{self, HumanDuration},
    without_nulls,
};
use flotilla_planner::format::command;
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use serde_json::{Value, json};

use super::app_arg::AppArg;
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::{output::OutputArg, terminal},
};

#[derive(clap::Args)]
pub struct HoldArgs {
    #[command(flatten)]
    app: AppArg,

    /// The cluster to hold it on
    #[arg(long)]
    cluster: ClusterName,

    /// How long to hold it, from now
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "release", value_parser = duration::parse)]
    duration: Option<Duration>,

    /// A reason to show in the app's status
    #[arg(long, conflicts_with = "release")]
    reason: Option<String>,

    /// End the hold now
    #[arg(long, conflicts_with = "duration")]
    release: bool,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct HoldOutput {
    app: String,
    cluster: ClusterName,
    /// `None` after `--release`.
    until: Option<Time>,
}

pub async fn run(client: &ApiClient, args: HoldArgs) -> Result<()> {
    let HoldArgs { app: AppArg { name }, cluster, duration, reason, release, output } = args;
    let app = client.get_app(&name).await?;
    let row = app.readable_status()?.all_rows().into_iter().find(|row| row.name == cluster);
    ensure!(
        release || row.is_some(),
        "{name} is not on {cluster}; {} lists its clusters",
        command("status", &app.id())
    );

    let now = Timestamp::now();
    let new_hold = duration.map(|duration| Hold {
        cluster: cluster.clone(),
        until: condition::time(HumanDuration(duration).after(now)),
        reason,
    });
    let replace_hold = |spec: &mut Value| {
        let mut holds: Vec<Hold> = serde_json::from_value(spec["holds"].take()).unwrap_or_default();
        ensure!(
            !release || holds.iter().any(|hold| hold.cluster == cluster),
            "the spec of {name} has no hold on {cluster}; to end one that was set on the member, remove the annotation \
             flotilla.dev/hold-until from the Deployment"
        );
        // Expired holds on other clusters are dropped too.
        holds.retain(|hold| hold.cluster != cluster && now < hold.until.0);
        holds.extend(new_hold.clone());
        // The rest of the spec stays as it is, because a null in a patch means something.
        if !holds.is_empty() {
            spec["holds"] = without_nulls(json!(holds));
        } else if let Some(fields) = spec.as_object_mut() {
            fields.remove("holds");
        }
        Ok(())
    };
    client.edit_spec(&name, replace_hold).await?;
    client.wait_until_edit_observed(&name).await?;

    if !release && row.is_some_and(|row| row.state == State::Unreachable) {
        terminal::warn(&format!(
            "{cluster} is unreachable, so its agent still repairs; annotate the Deployment there with \
             flotilla.dev/hold-until"
        ));
    }
    let until = new_hold.map(|hold| hold.until);
    let text = match &until {
        Some(until) => format!("Holding {name} on {cluster} until {:.0}.\n", until.0),
        None => format!("Ended the hold of {name} on {cluster}.\n"),
    };
    output.print_result(&HoldOutput { app: app.id().to_string(), cluster, until }, &text)
}
