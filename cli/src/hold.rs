//! `flotilla hold`: defers updates, repair and removal of one app on one cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_crds::{Hold, condition, duration, without_nulls};
use flotilla_planner::words::command;
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    app::{self, Named},
    connect::Session,
    output,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: Named,

    /// The cluster to hold it on
    #[arg(long)]
    cluster: ClusterName,

    /// How long, from now
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "release", value_parser = duration::parse)]
    length: Option<Duration>,

    /// Shown in the status
    #[arg(long, conflicts_with = "release")]
    reason: Option<String>,

    /// End the hold now
    #[arg(long, conflicts_with = "length")]
    release: bool,
}

pub async fn run(
    session: &Session,
    Options { named: Named { app: name, output }, cluster, length, reason, release }: Options,
) -> Result<()> {
    let row = app::status_of(&app::get(session, &name).await?)?
        .all_rows()
        .into_iter()
        .find(|row| row.name == cluster);
    ensure!(
        release || row.is_some(),
        "{name} is not on {cluster}; {} lists its clusters",
        command("status", &session.app_id(&name))
    );
    let now = Timestamp::now();
    let hold = length.map(|length| Hold {
        cluster: cluster.clone(),
        until: condition::time(duration::HumanDuration(length).after(now)),
        reason,
    });

    app::edit_spec(session, &name, |spec| {
        let mut holds: Vec<Hold> = serde_json::from_value(spec["holds"].take()).unwrap_or_default();
        ensure!(
            !release || holds.iter().any(|hold| hold.cluster == cluster),
            "the spec of {name} has no hold on {cluster}; to end one that was set there, remove the annotation flotilla.dev/hold-until from the Deployment"
        );
        holds.retain(|other| other.cluster != cluster && now < other.until.0);
        holds.extend(hold.clone());
        spec["holds"] = json!(Some(holds).filter(|holds| !holds.is_empty()));
        *spec = without_nulls(spec.take());
        Ok(())
    })
    .await?;
    app::edited(session, &name).await?;

    if !release && row.is_some_and(|row| row.state == flotilla_crds::State::Unreachable) {
        output::note(&format!(
            "warning: {cluster} is unreachable, so its agent still repairs; annotate the Deployment there with flotilla.dev/hold-until"
        ));
    }
    let text = match &hold {
        Some(hold) => format!("Holding {name} on {cluster} until {:.0}.\n", hold.until.0),
        None => format!("Released {name} on {cluster}.\n"),
    };
    output::report(
        output,
        &json!({"app": session.app_id(&name).to_string(), "cluster": cluster, "until": hold.map(|hold| hold.until)}),
        &text,
    )
}
