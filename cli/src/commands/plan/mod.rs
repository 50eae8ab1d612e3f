//! `flotilla plan`: shows what applying some manifests would do. It changes nothing.
//!
//! `dry_run` finds out what each object would become, the hub's planner previews each affected app, and `change`
//! compares that preview with what the app runs now.

mod change;
mod child_diff;
mod child_effects;
mod cron_moves;
mod dry_run;
mod gates;
mod hook_diff;
mod merge;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, anyhow, bail, ensure};
use flotilla_crds::{MemberCluster, Stored, WebApp, without_nulls};
use flotilla_proto::{AppId, ClusterName};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use self::{
    change::AppChange,
    dry_run::{DryRunResult, dry_run},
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
    /// A file or folder of WebApps and MemberClusters, or - for standard input; other kinds are ignored
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlanOutput {
    has_changes: bool,
    clusters: Vec<ClusterChange>,
    apps: Vec<AppChange>,
}

#[derive(Serialize)]
struct ClusterChange {
    name: ClusterName,
    /// A diff of the MemberCluster's labels and spec.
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
    let (cluster_manifests, app_manifests) = (of_kind("MemberCluster"), of_kind("WebApp"));
    ensure!(
        !cluster_manifests.is_empty() || !app_manifests.is_empty(),
        "the input holds no WebApp or MemberCluster of flotilla.dev/v1alpha1"
    );

    let plan = make_plan(&connection.connect().await?, &cluster_manifests, &app_manifests).await?;
    match args.output.print_result(&plan, &plan.to_text()) {
        Err(error) if !terminal::is_broken_pipe(&error) => Err(error),
        _ if plan.has_changes => Ok(EXIT_CHANGES.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn make_plan(
    client: &ApiClient,
    cluster_manifests: &[&Value],
    app_manifests: &[&Value],
) -> Result<PlanOutput> {
    let live_fleet = ObservedFleet::read(client).await?;
    let mut fleet = FleetVersions { proposed: live_fleet.clone(), live: live_fleet };
    let cluster_changes = plan_clusters(client, cluster_manifests, &mut fleet.proposed).await?;

    let mut apps = BTreeMap::new();
    // A change to a cluster can affect any app, not only those in the manifests.
    if !cluster_changes.is_empty() {
        for app in client.list_all_apps().await? {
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
        apps.insert(id, AppVersions { live, proposed: serde_json::from_value(proposed)? });
    }

    let mut app_changes = Vec::new();
    for (id, app) in &apps {
        fleet.live.load_namespace_labels(client, &id.namespace).await?;
        fleet.proposed.load_namespace_labels(client, &id.namespace).await?;
        app_changes.extend(plan_app(client, id, app, &fleet).await?);
    }
    let has_changes = !cluster_changes.is_empty() || !app_changes.is_empty();
    Ok(PlanOutput { has_changes, clusters: cluster_changes, apps: app_changes })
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
) -> Result<Vec<ClusterChange>> {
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
    Ok(diffs.into_iter().map(|(name, diff)| ClusterChange { name, diff }).collect())
}

/// Returns how the app would change, or `None` if the manifests make no difference to it.
async fn plan_app(
    client: &ApiClient,
    id: &AppId,
    app: &AppVersions,
    fleet: &FleetVersions,
) -> Result<Option<AppChange>> {
    let changed_fields = app.changed_fields();
    let mut revisions = Vec::new();
    let (mut current, mut current_hooks) = (BTreeMap::new(), BTreeMap::new());
    if let Some(live_app) = &app.live {
        // This check does without the revisions, to save a list for each app that a cluster's change does not affect.
        let final_state = |fleet: &ObservedFleet, app| {
            fleet
                .preview_input(id, app, &[])
                .preview()
                .map(|preview| (preview.clusters, preview.held_removals, preview.unable, preview.hook_jobs))
        };
        if changed_fields.is_empty()
            && final_state(&fleet.live, live_app) == final_state(&fleet.proposed, &app.proposed)
        {
            return Ok(None);
        }
        revisions = client.list_revisions(id).await?;
        let input = fleet.live.preview_input(id, live_app, &revisions);
        (current, current_hooks) = (input.current(), input.current_hook_jobs());
    }
    let input = fleet.proposed.preview_input(id, &app.proposed, &revisions);
    let preview = input.preview().map_err(|error| anyhow!("{id} is invalid: {error}"))?;
    AppChange::new(id, app.live.as_ref(), &app.proposed, changed_fields, &current, &current_hooks, &preview)
        .map(Some)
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
        let cluster_sections = self
            .clusters
            .iter()
            .map(|ClusterChange { name, diff }| format!("MemberCluster {name}:\n{}", text::indent(diff, 6)));
        let app_sections = self.apps.iter().map(AppChange::to_text);
        cluster_sections.chain(app_sections).collect::<Vec<_>>().join("\n")
    }
}
