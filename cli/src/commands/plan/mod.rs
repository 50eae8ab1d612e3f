//! `flotilla plan`: shows what applying some manifests would do. It changes nothing.
//!
//! `dry_run` finds out what each object would become, the hub's planner previews each affected app, and `change`
//! compares that preview with what the app runs now. `policy_impact` does the like for a change of FleetPolicies.

#[cfg(test)]
mod capacity_tests;
mod change;
mod child_diff;
mod child_effects;
mod cron_moves;
mod dns_change;
mod dry_run;
mod gates;
mod hook_diff;
mod merge;
mod policy_impact;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, anyhow, bail, ensure};
use flotilla_crds::{FleetPolicy, MemberCluster, Stored, WebApp, without_nulls};
use flotilla_planner::read_policy;
use flotilla_proto::{AppId, ClusterName};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use self::{
    change::AppChange,
    dns_change::{DnsChange, Side},
    dry_run::{DryRunResult, dry_run},
    policy_impact::AppImpact,
};
use crate::{
    app::WebAppExt,
    client::{ApiClient, ConnectionArgs, ObservedFleet, raw_objects::NamespacedName},
    manifest,
    view::{diff, output::OutputArg, terminal, text},
};

// These are the exit codes of `kubectl diff`.
const EXIT_CHANGES: u8 = 1;
const EXIT_ERROR: u8 = 2;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A file or folder of WebApps, MemberClusters and FleetPolicies, or - for standard input; other kinds are ignored
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlanOutput {
    has_changes: bool,
    clusters: Vec<ObjectChange>,
    policies: Vec<ObjectChange>,
    /// The apps that the change of the policies would change or hold.
    policy_impact: Vec<AppImpact>,
    /// The user may not read the policies, so the previews do without them.
    leaves_out_policies: bool,
    apps: Vec<AppChange>,
}

#[derive(Serialize)]
struct ObjectChange {
    name: String,
    /// A diff of a MemberCluster's labels and spec, or of a FleetPolicy's spec.
    diff: String,
}

/// The fleet as it is, and as it would be once the manifests are applied.
struct FleetVersions {
    live: ObservedFleet,
    proposed: ObservedFleet,
}

/// An app as it is, if it exists, and as it would be once the manifests are applied.
struct AppVersions {
    live: Option<Stored<WebApp>>,
    proposed: Stored<WebApp>,
}

pub async fn run(connection: ConnectionArgs, args: PlanArgs) -> ExitCode {
    plan_and_print(connection, args).await.unwrap_or_else(|error| {
        terminal::print_error(&error);
        EXIT_ERROR.into()
    })
}

async fn plan_and_print(connection: ConnectionArgs, args: PlanArgs) -> Result<ExitCode> {
    let manifests = manifest::read_all(&args.filename)?;
    let of_kind = |kind: &str| -> Vec<&Value> {
        let is_match =
            |object: &&Value| object["kind"] == kind && object["apiVersion"] == *WebApp::api_version(&());
        manifests.iter().filter(is_match).collect()
    };
    let [clusters, policies, apps] = ["MemberCluster", "FleetPolicy", "WebApp"].map(of_kind);
    ensure!(
        !(clusters.is_empty() && policies.is_empty() && apps.is_empty()),
        "the input holds no WebApp or MemberCluster of flotilla.dev/v1alpha1, and no FleetPolicy"
    );

    let plan = make_plan(&connection.connect().await?, &clusters, &policies, &apps).await?;
    match args.output.print_result(&plan, &plan.to_text()) {
        Err(error) if !terminal::is_broken_pipe(&error) => Err(error),
        _ if plan.has_changes => Ok(EXIT_CHANGES.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn make_plan(
    client: &ApiClient,
    cluster_manifests: &[&Value],
    policy_manifests: &[&Value],
    app_manifests: &[&Value],
) -> Result<PlanOutput> {
    let live_fleet = ObservedFleet::read(client).await?;
    let mut fleet = FleetVersions { proposed: live_fleet.clone(), live: live_fleet };
    let cluster_changes = plan_clusters(client, cluster_manifests, &mut fleet.proposed).await?;
    let policy_changes = plan_policies(client, policy_manifests, &mut fleet.proposed).await?;

    let (mut apps, mut named_apps) = (BTreeMap::new(), BTreeSet::new());
    // A change to a cluster or a policy can affect any app, not only those in the manifests.
    if !cluster_changes.is_empty() || !policy_changes.is_empty() {
        let all_apps = client.list_all_apps().await?;
        fleet.live.insert_all_apps(&all_apps);
        fleet.proposed.insert_all_apps(&all_apps);
        for app in all_apps {
            if app.spec.is_ok() && app.status.is_ok() {
                apps.insert(app.id(), AppVersions { live: Some(app.clone()), proposed: app });
            }
        }
    }
    for manifest in app_manifests {
        let NamespacedName { namespace, name } = NamespacedName::of(manifest);
        let id = AppId::checked(namespace.unwrap_or(client.namespace()), name)?;
        let api = client.raw_api::<WebApp>(Some(&id.namespace));
        let DryRunResult { live, proposed } = dry_run(client, &api, name, manifest).await?;
        warn_of_dropped_nulls(&id, live.as_ref(), manifest);
        let live = live.map(serde_json::from_value).transpose()?;
        named_apps.insert(id.clone());
        apps.insert(id, AppVersions { live, proposed: serde_json::from_value(proposed)? });
    }

    for (id, app) in &apps {
        fleet.live.load_surroundings(client, id, app.live.as_ref().unwrap_or(&app.proposed)).await?;
        // The user is told only once that policies are left out.
        fleet.proposed.leaves_out_policies |= fleet.live.leaves_out_policies;
        fleet.proposed.load_surroundings(client, id, &app.proposed).await?;
    }
    named_apps.iter().for_each(|id| fleet.proposed.insert_app(id, &apps[id].proposed));
    fleet.proposed.count_new_usage();

    let mut policy_impact = Vec::new();
    if !policy_changes.is_empty() {
        let mut without = fleet.proposed.clone();
        without.policies.clone_from(&fleet.live.policies);
        for (id, app) in apps.iter().filter(|(_, app)| app.live.is_some()) {
            without.load_namespace_labels(client, &id.namespace).await?;
            policy_impact.extend(AppImpact::new(id, &app.proposed, &without, &fleet.proposed));
        }
    }
    let mut app_changes = Vec::new();
    for (id, app) in apps.iter().filter(|(id, _)| !cluster_changes.is_empty() || named_apps.contains(id)) {
        app_changes.extend(plan_app(client, id, app, &mut fleet).await?);
    }
    Ok(PlanOutput {
        has_changes: !(cluster_changes.is_empty() && policy_changes.is_empty() && app_changes.is_empty()),
        clusters: cluster_changes,
        policies: policy_changes,
        policy_impact,
        leaves_out_policies: fleet.proposed.leaves_out_policies,
        apps: app_changes,
    })
}

/// Warns if the plan counts on a null that the user's way of applying would drop. A manifest has nulls only in patches.
fn warn_of_dropped_nulls(id: &AppId, live: Option<&Value>, manifest: &Value) {
    let is_applied_client_side =
        live.is_some_and(|live| live["metadata"]["annotations"][merge::LAST_APPLIED].is_string());
    if is_applied_client_side && without_nulls(manifest.clone()) != *manifest {
        terminal::warn(&format!(
            "a patch of {id} has a null, which `kubectl apply` drops without --server-side; write {{$patch: delete}} in its place"
        ));
    }
}

/// Applies the MemberCluster manifests to `proposed_fleet`, and returns those that change something, sorted by name.
async fn plan_clusters(
    client: &ApiClient,
    manifests: &[&Value],
    proposed_fleet: &mut ObservedFleet,
) -> Result<Vec<ObjectChange>> {
    let api = client.raw_api::<MemberCluster>(None);
    let labels_and_spec = |object: &Value| {
        without_nulls(json!({"labels": object["metadata"]["labels"], "spec": object["spec"]}))
    };
    let mut diffs = BTreeMap::new();
    for manifest in manifests {
        let name: ClusterName = NamespacedName::of(manifest).name.parse()?;
        let DryRunResult { live, proposed } = dry_run(client, &api, name.as_str(), manifest).await?;
        let live_fields = live.as_ref().map(labels_and_spec).unwrap_or_default();
        let diff = diff::unified(name.as_str(), &live_fields, &labels_and_spec(&proposed))?;

        let member: Stored<MemberCluster> = serde_json::from_value(proposed)?;
        if let Err(error) = &member.spec {
            bail!("the MemberCluster {name} is invalid: {error}");
        }
        proposed_fleet.insert_member(&member);
        if !diff.is_empty() {
            diffs.insert(name, diff);
        }
    }
    Ok(diffs.into_iter().map(|(name, diff)| ObjectChange { name: name.to_string(), diff }).collect())
}

/// Applies the FleetPolicy manifests to `proposed_fleet`, and returns those that change something, sorted by name.
async fn plan_policies(
    client: &ApiClient,
    manifests: &[&Value],
    proposed_fleet: &mut ObservedFleet,
) -> Result<Vec<ObjectChange>> {
    let api = client.raw_api::<FleetPolicy>(None);
    let mut diffs = BTreeMap::new();
    for manifest in manifests {
        let name = NamespacedName::of(manifest).name;
        // The name becomes part of a URL. The API server checks the rest.
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        ensure!(
            is_name,
            "a FleetPolicy needs a metadata.name of letters, digits, - and dots, and not {name:?}"
        );
        let DryRunResult { live, proposed } = dry_run(client, &api, name, manifest).await?;
        let spec_of = |object: &Value| json!({"spec": object["spec"]});
        let diff = diff::unified(name, &live.as_ref().map(spec_of).unwrap_or_default(), &spec_of(&proposed))?;

        let policy = serde_json::from_value(proposed)?;
        if let Some(error) = read_policy(&policy).error {
            bail!("the FleetPolicy {name} is invalid: {error}");
        }
        proposed_fleet.insert_policy(&policy);
        if !diff.is_empty() {
            diffs.insert(name.to_owned(), diff);
        }
    }
    Ok(diffs.into_iter().map(|(name, diff)| ObjectChange { name, diff }).collect())
}

/// Returns how the app would change, or `None` if the manifests make no difference to it.
async fn plan_app(
    client: &ApiClient,
    id: &AppId,
    app: &AppVersions,
    fleet: &mut FleetVersions,
) -> Result<Option<AppChange>> {
    let changed_fields = app.changed_fields();
    let mut revisions = Vec::new();
    let (mut current, mut current_hooks) = (BTreeMap::new(), BTreeMap::new());
    if let Some(live_app) = &app.live {
        // This check does without the revisions, to save a list for each app that a cluster's change does not affect.
        let final_state = |fleet: &ObservedFleet, app| {
            fleet
                .preview(id, app, &[])
                .map(|preview| (preview.clusters, preview.held_removals, preview.unable, preview.hook_jobs))
        };
        if changed_fields.is_empty() {
            let state = final_state(&fleet.live, live_app);
            let changes_pin = |cluster: &ClusterName| {
                let pins = [&fleet.live, &fleet.proposed]
                    .map(|fleet| Some(&fleet.members.get(cluster)?.spec.addresses));
                pins[0] != pins[1]
            };
            let changes_dns = live_app.dns_settings().is_some()
                && state.as_ref().is_ok_and(|(clusters, ..)| clusters.keys().any(changes_pin));
            if !changes_dns && state == final_state(&fleet.proposed, &app.proposed) {
                return Ok(None);
            }
        }
        revisions = client.list_revisions(id).await?;
        let input = fleet.live.preview_input(id, live_app, &revisions);
        (current, current_hooks) = (input.current(), input.current_hook_jobs());
    }
    let preview = fleet
        .proposed
        .preview(id, &app.proposed, &revisions)
        .map_err(|error| anyhow!("{id} is invalid: {error}"))?;
    let effective = fleet.proposed.with_effective_spec(id, &app.proposed);
    let mut change = AppChange::new(
        id,
        app.live.as_ref(),
        &effective,
        changed_fields,
        &current,
        &current_hooks,
        &preview,
    )?;
    let [before, after] = [&current, &preview.clusters].map(|clusters| clusters.keys().cloned().collect());
    change.dns = DnsChange::new(
        Side { app: app.live.as_ref(), clusters: &before, members: &fleet.live.members },
        Side { app: Some(&app.proposed), clusters: &after, members: &fleet.proposed.members },
    );
    change.policies = fleet.proposed.policy_effects(id, &preview);
    if let Some(live) = app.live.as_ref().filter(|_| fleet.proposed.leaves_out_policies) {
        change.policies.from_policies = live.policy_fields().to_vec();
    }
    // The apps of one plan share a quota.
    fleet.proposed.record_usage(id, preview.usage);
    Ok(Some(change))
}

impl AppVersions {
    /// Returns the top-level fields of the spec that would change, and the request annotations that would be set.
    fn changed_fields(&self) -> BTreeSet<String> {
        let spec_of = |app: &Stored<WebApp>| without_nulls(json!(app.spec.as_ref().ok()));
        let live_spec = self.live.as_ref().map(spec_of).unwrap_or_default();
        let proposed_spec = spec_of(&self.proposed);
        let keys = [&live_spec, &proposed_spec]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|spec| spec.keys());
        let mut changed: BTreeSet<_> =
            keys.filter(|key| live_spec[key] != proposed_spec[key]).cloned().collect();

        if let Some(live) = &self.live {
            for (key, value) in self.proposed.annotations() {
                if key.starts_with("flotilla.dev/") && live.annotations().get(key) != Some(value) {
                    changed.insert(key.clone());
                }
            }
        }
        changed
    }
}

impl PlanOutput {
    fn to_text(&self) -> String {
        if !self.has_changes {
            return "No changes.\n".into();
        }
        let section = |kind: &str, ObjectChange { name, diff }: &ObjectChange| {
            format!("{kind} {name}:\n{}", text::indent(diff, 6))
        };
        let clusters = self.clusters.iter().map(|change| section("MemberCluster", change));
        let policies = self.policies.iter().map(|change| section("FleetPolicy", change));
        let impact = (!self.policies.is_empty()).then(|| policy_impact::to_text(&self.policy_impact));
        clusters
            .chain(policies)
            .chain(impact)
            .chain(self.apps.iter().map(AppChange::to_text))
            .collect::<Vec<_>>()
            .join("\n")
    }
}
