//! `flotilla explain`: why an app is, or is not, on each cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use flotilla_crds::{ClusterRow, State};
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::{
    app,
    connect::Session,
    hub,
    output::{self, or_dash},
    status,
    survey::{self, Survey},
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: app::Named,

    /// Explain this cluster alone
    #[arg(long)]
    cluster: Option<ClusterName>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    name: ClusterName,
    chosen: bool,
    why: String,
    replicas: Option<i32>,
    max_replicas: Option<i32>,
    /// Indices into `spec.overrides`.
    overrides: Vec<usize>,
    stage: Option<String>,
    state: Option<State>,
    waiting_for: Option<String>,
}

pub async fn run(session: &Session, options: Options) -> Result<()> {
    let app = app::get(session, &options.named.app).await?;
    let (id, mut survey) = (app::id_of(&app), Survey::take(session).await?);
    survey.visit(session, &id.namespace).await?;
    let revisions = survey::revisions(session, &id).await?;
    let outlook = survey
        .setting(&id, &app, &revisions)
        .outlook()
        .map_err(|error| anyhow!("{id} is invalid: {error}"))?;

    let rows: BTreeMap<_, _> =
        app::status_of(&app)?.all_rows().into_iter().map(|row| (row.name.clone(), row)).collect();
    let stages: BTreeMap<_, _> = outlook
        .stages
        .iter()
        .flat_map(|(stage, clusters)| clusters.iter().map(|cluster| (cluster, &stage.name)))
        .collect();
    let overrides = app.spec.iter().flat_map(|spec| spec.overrides.iter().flatten()).enumerate();
    let cluster = |(name, why): (&ClusterName, &String)| {
        let (part, row) = (outlook.parts.get(name), rows.get(name));
        let labels = part.and(survey.fleet.get(name)).map(|member| &member.labels);
        let applying = overrides
            .clone()
            .filter(|(_, change)| labels.is_some_and(|labels| change.applies_to(name, labels)));
        Cluster {
            name: name.clone(),
            chosen: part.is_some(),
            why: why.clone(),
            replicas: part.map(|part| part.share.replicas),
            max_replicas: part.and_then(|part| part.share.max_replicas),
            overrides: applying.map(|(index, _)| index).collect(),
            stage: stages.get(name).map(|&stage| stage.clone()),
            state: row.map(|row| row.state),
            waiting_for: row
                .map(|ClusterRow { message, .. }| message.clone())
                .filter(|message| !message.is_empty() && message != why),
        }
    };
    let asked =
        outlook.reasons.iter().filter(|(name, _)| options.cluster.as_ref().is_none_or(|only| only == *name));
    let clusters: Vec<_> = asked.map(cluster).collect();
    if let Some(only) = options.cluster.as_ref().filter(|_| clusters.is_empty()) {
        return Err(crate::cluster::no_such(only.as_str()));
    }

    let (summary, stale) = (status::View::of(&app), hub::warn_if_stale(session).await);
    let data = serde_json::json!({
        "stale": stale, "app": id.to_string(), "namespace": id.namespace, "name": id.name, "reason": summary.reason, "message": summary.message,
        "rollout": app::status_of(&app)?.rollout, "clusters": clusters, "warnings": outlook.warnings,
    });
    // The status says some of them already.
    let head = status::head(&summary);
    let warnings = outlook.warnings.iter().filter(|warning| !head.contains(*warning));
    let warnings =
        output::lines(&warnings.map(|warning| format!("Warning:   {warning}")).collect::<Vec<_>>());
    output::report(options.named.output, &data, &format!("{head}{warnings}\n{}", table(&clusters)))
}

/// Clusters about which the same is to be said share a row.
fn table(clusters: &[Cluster]) -> String {
    let mut groups = BTreeMap::<_, BTreeSet<String>>::new();
    for cluster in clusters {
        let overrides: Vec<_> = cluster.overrides.iter().map(ToString::to_string).collect();
        let cells = vec![
            if cluster.chosen { "yes" } else { "no" }.into(),
            or_dash(cluster.replicas.map(|replicas| output::replicas(replicas, cluster.max_replicas))),
            or_dash(Some(overrides.join(",")).filter(|list| !list.is_empty())),
            or_dash(cluster.stage.as_ref()),
            or_dash(cluster.state),
            [Some(&cluster.why), cluster.waiting_for.as_ref()]
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join("; "),
        ];
        groups.entry((!cluster.chosen, cells)).or_default().insert(cluster.name.to_string());
    }
    let rows = groups.into_iter().map(|((_, cells), names)| [vec![output::few(&names)], cells].concat());
    output::table(&["CLUSTERS", "CHOSEN", "REPLICAS", "OVERRIDES", "STAGE", "STATE", "WHY"], rows)
}
