//! `flotilla explain`: says why an app is, or is not, on each cluster, and what each cluster waits for. The answers
//! come from the planner's preview and from the app's status.

mod sources;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use flotilla_crds::{Note, RolloutStatus, State, Stored, WebApp, blocks::StringMap};
use flotilla_planner::preview::Preview;
use flotilla_proto::ClusterName;
use serde::Serialize;

use self::sources::{DependencyView, FieldSource};
use super::app_arg::AppArg;
use crate::{
    app::WebAppExt,
    client::{ApiClient, ObservedFleet, errors},
    view::{
        app_status::AppStatusView,
        copy_row::{AutoscalerUse, CopyRow},
        dns::DnsView,
        output::OutputArg,
        policies::PolicyEffects,
        text::{self, or_dash},
        wait::WaitView,
    },
};

#[derive(clap::Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    app: AppArg,

    /// Explain only this cluster
    #[arg(long)]
    cluster: Option<ClusterName>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExplainOutput<'a> {
    /// No hub is leading, so the status may be out of date.
    stale: bool,
    app: String,
    namespace: &'a str,
    name: &'a str,
    reason: &'a str,
    message: &'a str,
    rollout: Option<&'a RolloutStatus>,
    /// What a user can do about the hooks and checks in `rollout`.
    next_steps: Vec<String>,
    clusters: Vec<ClusterExplanation>,
    warnings: &'a [String],
    /// Each field of the effective placement and rollout, and where it comes from.
    fields: Vec<FieldSource>,
    #[serde(flatten)]
    policies: PolicyEffects,
    /// The user may not read the policies, so only `fields` and `fromPolicies` reflect them.
    leaves_out_policies: bool,
    dependencies: Vec<DependencyView>,
    dns: Option<DnsView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterExplanation {
    name: ClusterName,
    chosen: bool,
    /// Why the placement does or does not choose the cluster.
    why: String,
    replicas: Option<i32>,
    max_replicas: Option<i32>,
    /// The bounds that its autoscaler is assigned now, and their use.
    autoscaler: Option<AutoscalerUse>,
    /// The indices of the entries of `spec.overrides` that apply.
    overrides: Vec<usize>,
    /// Their names. One that has none is given as `overrides[INDEX]`.
    override_names: Vec<String>,
    /// The image that it runs.
    image: Option<String>,
    stage: Option<String>,
    state: Option<State>,
    /// The message in the cluster's row of the status.
    waiting_for: Option<String>,
    /// Why the rollout does not give the cluster the spec's revision yet.
    rollout_wait: Option<WaitView>,
    /// Why the cluster cannot take the spec's revision, such as a kind that it does not allow, and the fix.
    unable: Option<String>,
    /// The jobs with `per: Fleet` or `perLabel` that the cluster is chosen to run.
    cron_jobs: BTreeSet<String>,
    /// Whether the DNS records lead to it.
    published: bool,
    /// What its agent says about skipped and kept objects.
    notes: Vec<Note>,
    /// The reason in the cluster's row of the status.
    #[serde(skip)]
    status_reason: String,
}

pub async fn run(client: &ApiClient, args: ExplainArgs) -> Result<()> {
    let app = client.get_app(&args.app.name).await?;
    let id = app.id();
    let mut fleet = ObservedFleet::read(client).await?;
    fleet.load_surroundings(client, &id, &app).await?;
    let revisions = client.list_revisions(&id).await?;
    let preview =
        fleet.preview(&id, &app, &revisions).map_err(|error| anyhow!("{id} is invalid: {error}"))?;

    let mut clusters = explain_clusters(&app, &fleet, &preview)?;
    if let Some(name) = &args.cluster {
        clusters.retain(|cluster| cluster.name == *name);
        if clusters.is_empty() {
            return Err(errors::no_such_cluster(name.as_str()));
        }
    }
    let stale = client.warn_if_no_leader().await;

    let mut view = AppStatusView::of(&app);
    let mut policies = fleet.policy_effects(&id, &preview);
    // The table of fields takes the place of the header's lines about them.
    let reported_fields = std::mem::take(&mut view.from_policies);
    if fleet.leaves_out_policies {
        policies.from_policies = reported_fields;
    }
    let fields =
        app.spec.as_ref().map(|own| sources::field_sources(own, &policies.from_policies)).unwrap_or_default();
    let dependencies = sources::dependencies(&app, &fleet);
    let lines = policies.lines().into_iter().chain(dependencies.iter().map(DependencyView::line));
    let header = view.header() + &text::lines(lines.map(text::labelled));
    // The header already shows the warnings that are also in the status.
    let other_warnings = preview.warnings.iter().filter(|warning| !header.contains(*warning));
    let warning_lines = text::lines(other_warnings.map(|warning| format!("Warning:   {warning}")));
    let text =
        format!("{header}{warning_lines}{}\n{}", sources::format_sources(&fields), format_table(&clusters));

    let readiness = app.readiness();
    let data = ExplainOutput {
        stale,
        app: id.to_string(),
        namespace: &id.namespace,
        name: &id.name,
        reason: readiness.reason,
        message: readiness.message,
        rollout: app.readable_status()?.rollout.as_ref(),
        next_steps: view.next_steps,
        clusters,
        warnings: &preview.warnings,
        fields,
        policies,
        leaves_out_policies: fleet.leaves_out_policies,
        dependencies,
        dns: view.dns,
    };
    args.output.print_result(&data, &text)
}

fn explain_clusters(
    app: &Stored<WebApp>,
    fleet: &ObservedFleet,
    preview: &Preview,
) -> Result<Vec<ClusterExplanation>> {
    let copies: Vec<_> = CopyRow::all(app.readable_status()?).collect();
    let copy_by_cluster: BTreeMap<_, _> = copies.iter().map(|copy| (&copy.status.name, copy)).collect();
    let stage_by_cluster: BTreeMap<_, _> = preview
        .stages
        .iter()
        .flat_map(|plan| plan.clusters.iter().map(|cluster| (cluster, &plan.stage.name)))
        .collect();

    let explain = |(name, why): (&ClusterName, &String)| {
        let share = preview.clusters.get(name).map(|cluster| cluster.share);
        let copy = copy_by_cluster.get(name);
        let row = copy.map(|copy| &copy.status);
        let (overrides, override_names) = match fleet.members.get(name) {
            Some(member) if share.is_some() => applicable_overrides(app, name, &member.labels),
            _ => Default::default(),
        };
        ClusterExplanation {
            name: name.clone(),
            chosen: share.is_some(),
            why: why.clone(),
            replicas: share.map(|share| share.replicas),
            max_replicas: share.and_then(|share| share.max_replicas),
            autoscaler: copy.and_then(|copy| copy.autoscaler),
            overrides,
            override_names,
            image: row.and_then(|row| row.image.clone()),
            stage: stage_by_cluster.get(name).map(|&stage| stage.clone()),
            state: row.map(|row| row.state),
            waiting_for: row
                .map(|row| row.message.clone())
                .filter(|message| !message.is_empty() && message != why),
            rollout_wait: preview.waits.get(name).map(WaitView::from),
            unable: preview.unable.get(name).cloned(),
            cron_jobs: app.cron_jobs_on(name),
            published: app.is_published_on(name),
            notes: row.map(|row| row.notes.clone()).unwrap_or_default(),
            status_reason: row.map(|row| row.reason.clone()).unwrap_or_default(),
        }
    };
    Ok(preview.reasons.iter().map(explain).collect())
}

fn applicable_overrides(
    app: &Stored<WebApp>,
    cluster: &ClusterName,
    labels: &StringMap,
) -> (Vec<usize>, Vec<String>) {
    let overrides = app.spec.iter().flat_map(|spec| spec.overrides.iter().flatten());
    overrides
        .enumerate()
        .filter(|(_, entry)| entry.applies_to(cluster, labels))
        .map(|(index, entry)| (index, entry.title(index)))
        .unzip()
}

impl ClusterExplanation {
    /// Returns the table's cells for this cluster, except for its name.
    fn cells(&self) -> Vec<String> {
        let overrides = &self.override_names;
        vec![
            if self.chosen { "yes" } else { "no" }.into(),
            or_dash(self.replicas.map(|replicas| text::replica_range(replicas, self.max_replicas))),
            if overrides.is_empty() { "-".into() } else { overrides.join(",") },
            or_dash(self.stage.as_ref()),
            or_dash(self.state),
            self.why_cell(),
        ]
    }

    fn why_cell(&self) -> String {
        let mut messages = vec![self.why.as_str()];
        let usage = self.autoscaler.and_then(|autoscaler| {
            let limit = if autoscaler.at_bound { ", and is at its bound" } else { "" };
            Some(format!("its autoscaler has chosen {}{limit}", autoscaler.replicas?))
        });
        messages.extend(usage.as_deref());
        messages.extend(self.waiting_for.as_deref());
        // The status usually gives the same wait. It does not if the copy has a worse problem, or if the hub has not
        // observed the spec yet.
        if let Some(wait) = &self.rollout_wait
            && wait.reason != self.status_reason
        {
            messages.push(&wait.message);
        }
        if let Some(unable) = &self.unable
            && !messages.iter().any(|message| message.contains(unable))
        {
            messages.push(unable);
        }
        let runs = format!("it is chosen to run {}", text::list_all(&self.cron_jobs));
        if !self.cron_jobs.is_empty() {
            messages.push(&runs);
        }
        messages.extend(self.published.then_some("DNS leads to it"));
        messages.join("; ")
    }
}

/// Formats a table with the chosen clusters first. Clusters whose other cells are equal share a row.
fn format_table(clusters: &[ClusterExplanation]) -> String {
    let mut names_by_cells = BTreeMap::<_, BTreeSet<String>>::new();
    for cluster in clusters {
        names_by_cells
            .entry((!cluster.chosen, cluster.cells()))
            .or_default()
            .insert(cluster.name.to_string());
    }
    let rows = names_by_cells
        .into_iter()
        .map(|((_, cells), names)| [vec![text::names_cell(&names)], cells].concat());
    text::table(&["CLUSTERS", "CHOSEN", "REPLICAS", "OVERRIDES", "STAGE", "STATE", "WHY"], rows)
}

#[cfg(test)]
mod tests {
    use flotilla_crds::condition::Reason;
    use flotilla_planner::preview::ClusterWait;

    use super::*;
    use crate::view::autoscaling::tests::borrowing_app;

    #[test]
    fn the_reason_for_a_share_is_followed_by_its_use() {
        let mut preview = Preview::default();
        preview.reasons = ["a", "b", "c"].map(|name| (ClusterName::new(name), "why".into())).into();
        let clusters = explain_clusters(&borrowing_app(|_| {}), &ObservedFleet::default(), &preview).unwrap();
        assert_eq!(
            Vec::from_iter(clusters.iter().map(ClusterExplanation::why_cell)),
            [
                "why; its autoscaler has chosen 35, and is at its bound",
                "why; its autoscaler has chosen 4",
                "why"
            ]
        );
    }

    #[test]
    fn a_rollout_wait_is_shown_once_even_if_the_status_does_not_give_it() {
        let wait =
            ClusterWait { reason: Reason::Paused, message: "the rollout is paused".into(), until: None };
        let why_cell = |status_reason: &str, status_message: Option<&str>| {
            let cluster = ClusterExplanation {
                name: ClusterName::new("a"),
                chosen: true,
                why: "it matches".into(),
                replicas: Some(1),
                max_replicas: None,
                autoscaler: None,
                overrides: Vec::new(),
                override_names: Vec::new(),
                image: None,
                stage: None,
                state: None,
                waiting_for: status_message.map(String::from),
                rollout_wait: Some(WaitView::from(&wait)),
                unable: None,
                cron_jobs: BTreeSet::new(),
                published: false,
                notes: Vec::new(),
                status_reason: status_reason.into(),
            };
            cluster.why_cell()
        };
        assert_eq!(why_cell("Paused", Some("the rollout is paused")), "it matches; the rollout is paused");
        assert_eq!(why_cell("", None), "it matches; the rollout is paused");
        assert_eq!(
            why_cell("Conflict", Some("it is taken")),
            "it matches; it is taken; the rollout is paused"
        );
    }
}
