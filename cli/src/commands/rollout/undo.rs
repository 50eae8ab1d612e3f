//! `flotilla rollout undo`: edits the spec back to a stored revision.

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_crds::{Assignment, RolloutPhase, Stored, WebApp, WebAppSpec, WebAppStatus, without_nulls};
use flotilla_planner::{Revision, StoredRevision, format::command};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{control::print_rollout, history::no_such_revision, undo_forecast::Forecast};
use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{output::OutputArg, terminal, text},
};

/// The labels and annotations that deployment tools put on the objects that they manage, each with its tool's name.
const MANAGING_TOOLS: [(&str, &str); 5] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("meta.helm.sh/release-name", "Helm"),
];

#[derive(clap::Args)]
pub struct UndoArgs {
    #[command(flatten)]
    app: AppArg,

    /// The revision to go back to [default: the most recently stable one other than the spec's]
    #[arg(long, visible_alias = "to-revision", value_name = "N")]
    to: Option<i64>,
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first, even if it may not do what you want
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &ApiClient, args: UndoArgs) -> Result<()> {
    let name = &args.app.name;
    let app = client.get_observed_app(name).await?;
    let status = app.readable_status()?;

    let current_number = app.spec.as_ref().ok().and_then(|spec| revision_number_of(spec, status));
    let target_number = args
        .to
        .or_else(|| last_stable_except(status, current_number))
        .with_context(|| format!("{name} has no other stable revision; name one with --to"))?;
    ensure!(Some(target_number) != current_number, "the spec of {name} is revision {target_number} already");

    let revisions = client.revision_history(&app).await?;
    let target = revisions
        .iter()
        .find(|stored| stored.number == target_number)
        .and_then(StoredRevision::revision)
        .ok_or_else(|| no_such_revision(&app.id(), target_number))?;
    let has_pins = target.has_pins() || is_pinned(status);
    ensure!(
        !(has_pins && app.spec.as_ref().is_ok_and(|spec| target.has_spec(spec))),
        "revision {target_number} of {name} has the same spec, and differs only in the values of its Secrets, which \
         undo does not bring back; put the earlier value in the Secret, stop a rollout that is under way with {}, or \
         name another revision with --to",
        command("rollout abort", &app.id())
    );
    let forecast = Forecast::new(&app, current_number, target_number, target, args.to.is_none())?;
    if args.dry_run {
        return args.output.print_result(&forecast, &text::lines(forecast.lines()));
    }
    forecast.lines().for_each(|line| terminal::note(&line));
    if !forecast.cautions.is_empty() && !args.yes && terminal::is_interactive() {
        ensure!(terminal::confirm("Undo all the same?")?, "nothing was changed");
    }

    let revert = |spec: &mut Value| {
        let current_spec = serde_json::from_value(spec.take())
            .map_err(|error| anyhow!("cannot read the spec of {name}: {error}"))?;
        let mut reverted_spec = target.restore(&current_spec);
        keep_replica_counts(&mut reverted_spec, &current_spec, status);
        *spec = without_nulls(json!(reverted_spec));
        Ok(())
    };
    client.edit_spec(name, revert).await?;

    if let Some(tool) = managing_tool(&app) {
        terminal::warn(&format!(
            "{tool} owns {name} and will put its own spec back; make the same change there"
        ));
    }
    let app = client.wait_until_edit_observed(name).await?;
    let status = app.readable_status()?;
    if let Some(number) = status.revision.filter(|&number| number != target_number)
        && (has_pins || is_pinned(status))
        && app.spec.as_ref().is_ok_and(|spec| revision_number_of(spec, status).is_some())
    {
        terminal::warn(&format!(
            "undo does not bring back the values of Secrets, so this is revision {number}: the spec of revision \
             {target_number} with today's values"
        ));
    }
    let stays_failed = app
        .rollout()
        .is_some_and(|rollout| matches!(rollout.phase, RolloutPhase::RolledBack | RolloutPhase::Halted));
    print_rollout(args.output, if stays_failed { "Changed only the spec of" } else { "Undid" }, &app)
}

/// Returns the number of the spec's revision, or `None` if the spec is invalid. The hub makes no revision for an
/// invalid spec, so `status.revision` then still names the revision of the last valid one.
fn revision_number_of(spec: &WebAppSpec, status: &WebAppStatus) -> Option<i64> {
    let number = status.revision?;
    let decision = status.decision.as_ref()?;
    let hash = decision.revisions.iter().find(|revision| revision.number == number)?.hash;
    // The hash of a revision with staged Secrets also covers their values, which the spec does not have.
    let status_hash = decision.pins.iter().find(|pins| pins.revision == hash).map_or(hash, |pins| pins.spec);
    let spec_hash = Revision::of(spec).or_with_earlier_renderer(|hash| hash == status_hash).hash();
    (spec_hash == status_hash).then_some(number)
}

fn is_pinned(status: &WebAppStatus) -> bool {
    status.decision.as_ref().is_some_and(|decision| !decision.pins.is_empty())
}

fn last_stable_except(status: &WebAppStatus, excluded: Option<i64>) -> Option<i64> {
    let were_stable = &status.decision.as_ref()?.releases.were_stable;
    were_stable.iter().rev().copied().find(|&number| Some(number) != excluded)
}

/// Fills in replica counts from the status, so that the app keeps its size. Revisions hold no counts, so if the undo
/// switches autoscaling on or off, the reverted spec may lack the counts that it now needs.
fn keep_replica_counts(reverted: &mut WebAppSpec, current: &WebAppSpec, status: &WebAppStatus) {
    let was_autoscaled = current.enabled_autoscaling().is_some();
    let will_autoscale = reverted.enabled_autoscaling().is_some();
    // With `placement.split` the spec's counts are totals for the fleet. Without it they apply to each cluster.
    let is_split = reverted.placement.as_ref().is_some_and(|placement| placement.split.is_some())
        || status.from_policies.iter().any(|field| field.path == "placement.split");
    let spec_count = |count_of: fn(&Assignment) -> i32| {
        let per_cluster = status
            .assignments
            .iter()
            .flat_map(|group| group.clusters.iter().map(move |_| count_of(group).max(1)));
        if is_split { per_cluster.reduce(i32::saturating_add) } else { per_cluster.max() }
    };

    if was_autoscaled && !will_autoscale && !is_split {
        reverted.replicas = reverted.replicas.or(status.all_rows().iter().map(|row| row.replicas).max());
    } else if !was_autoscaled
        && will_autoscale
        && let Some(autoscaling) = &mut reverted.autoscaling
        && autoscaling.max_replicas.is_none()
    {
        autoscaling.min_replicas = spec_count(|group| group.replicas);
        autoscaling.max_replicas = spec_count(|group| group.max_replicas.unwrap_or(group.replicas));
    }
}

fn managing_tool(app: &Stored<WebApp>) -> Option<&'static str> {
    let has_key = |key: &str| app.labels().contains_key(key) || app.annotations().contains_key(key);
    MANAGING_TOOLS.into_iter().find(|(key, _)| has_key(key)).map(|(_, tool)| tool)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_undo_keeps_how_the_headroom_is_shared() {
        let spec = |image: &str, share: &str| {
            let autoscaling = json!({"enabled": true, "maxReplicas": 60, "share": share});
            serde_json::from_value::<WebAppSpec>(json!({"image": image, "autoscaling": autoscaling})).unwrap()
        };
        assert_eq!(
            Revision::of(&spec("old", "Fixed")).restore(&spec("new", "Demand")),
            spec("old", "Demand")
        );
    }

    #[test]
    fn undoing_a_switch_of_autoscaling_keeps_the_replica_count() {
        let spec = |autoscaling: Value| {
            serde_json::from_value::<WebAppSpec>(json!({"image": "a", "autoscaling": autoscaling})).unwrap()
        };
        let (fixed, autoscaled) = (spec(Value::Null), spec(json!({"enabled": true})));
        let status = json!({"assignments": [{"revision": 1, "replicas": 10, "clusters": ["a"]}]});
        let status = serde_json::from_value(status).unwrap();

        let mut back_to_fixed = fixed.clone();
        keep_replica_counts(&mut back_to_fixed, &autoscaled, &status);
        assert_eq!(back_to_fixed.replicas, Some(10));

        let mut back_to_autoscaled = autoscaled;
        keep_replica_counts(&mut back_to_autoscaled, &fixed, &status);
        assert_eq!(back_to_autoscaled.autoscaling.unwrap().max_replicas, Some(10));
    }
}
