//! `flotilla rollout check`: has an app's clusters run the queries of its checks once, and prints their readings.
//!
//! The request is an annotation on the WebApp, and the hub answers in `status.checkRun`. The annotation is removed
//! afterwards, because the answer takes up room in the status for as long as it is there.

mod report;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_crds::{
    Check, CheckRequest, CheckRun, Stored, WebApp,
    duration::{self, HumanDuration},
};
use flotilla_planner::format::short_list;
use flotilla_proto::{AppId, ClusterName};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use self::report::CheckResults;
use crate::{
    app::{WebAppExt, check_name},
    client::{ApiClient, ObservedFleet, WatchCache},
    commands::app_arg::AppArg,
    manifest,
    view::{output::OutputArg, terminal},
};

/// A hub that knows the request shows it in the status at once, before any reading has come. This leaves time for a
/// change of leader.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(30);
const NO_HUB: &str =
    "no hub holds the Lease, so nothing can ask the clusters; check it with `flotilla doctor`";

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    app: AppArg,

    /// Run the checks of the WebApp in this file or folder, or - for standard input, without applying it
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// Ask only this cluster; may be repeated [default: all of the app's]
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    clusters: Vec<ClusterName>,

    /// How long to wait for the readings
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::parse)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &ApiClient, args: CheckArgs) -> Result<()> {
    let id = client.app_id(&args.app.name);
    let file_checks = args.filename.as_deref().map(|path| read_checks(path, &id)).transpose()?;
    let app = client.get_app(&id.name).await?;
    let checks = match &file_checks {
        Some(checks) => checks.clone(),
        None => effective_checks(client, &app).await.with_context(|| format!("cannot check {}", id.name))?,
    };
    let clusters = clusters_to_ask(&app, &args.clusters)?;
    ensure!(!client.has_no_leader().await, NO_HUB);

    let request = CheckRequest {
        id: format!("{:016x}", rand::random::<u64>()),
        checks: file_checks,
        clusters: if args.clusters.is_empty() { Vec::new() } else { clusters.clone() },
    };
    let run = ask_and_clean_up(client, &id, &request, args.timeout).await?;
    ensure!(run.error.is_empty(), "cannot check {}: {}", id.name, run.error);

    let report = CheckResults::new(&id, &checks, &clusters, run, args.timeout);
    // A bad reading takes precedence over a failure to print, because `main` exits with 0 for a broken pipe.
    let print_result = args.output.print_result(&report, &report.to_text());
    if let Some(error) = report.error {
        bail!("{}: {error}", id.name);
    }
    print_result
}

fn read_checks(path: &Path, id: &AppId) -> Result<Vec<Check>> {
    let apps = manifest::read_apps(path, Some(&id.name), Some(&id.namespace))?;
    let [app] = &apps[..] else {
        bail!("{} holds {} WebApps named {}; keep one of them", path.display(), apps.len(), id.name);
    };
    checks_of(app).with_context(|| format!("cannot use the WebApp in {}", path.display()))
}

/// Returns the checks that the hub measures. The policies are read only if a check is too long for the status.
async fn effective_checks(client: &ApiClient, app: &Stored<WebApp>) -> Result<Vec<Check>> {
    let fields = app.policy_fields().iter().filter(|field| check_name(field).is_some());
    match fields.map(|field| serde_json::from_str(&field.value)).collect::<Result<Vec<Check>, _>>() {
        Ok(checks) if checks.is_empty() => checks_of(app),
        Ok(checks) => {
            let own = app.checks().iter().filter(|own| checks.iter().all(|check| check.name != own.name));
            Ok(checks.iter().chain(own).cloned().collect())
        }
        Err(_) => {
            let mut fleet = ObservedFleet::default();
            fleet.load_policies(client).await?;
            fleet.load_namespace_labels(client, client.namespace()).await?;
            ensure!(
                !fleet.leaves_out_policies,
                "one of its checks is too long for the status; run this as someone who may read the FleetPolicies"
            );
            checks_of(&fleet.with_effective_spec(&app.id(), app))
        }
    }
}

fn checks_of(app: &Stored<WebApp>) -> Result<Vec<Check>> {
    app.spec.as_ref().map_err(|error| anyhow!("{error}"))?;
    let checks = app.checks();
    ensure!(
        !checks.is_empty(),
        "it has no checks; add one to spec.rollout.checks in a file, and try it with -f FILE before you apply it"
    );
    // The API server would refuse these, but it never sees the file.
    for (index, check) in checks.iter().enumerate() {
        let Check { name, query, min, max, max_rise, .. } = check;
        ensure!(!query.trim().is_empty(), "the check {name} has an empty query");
        ensure!(
            min.is_some() || max.is_some() || max_rise.is_some(),
            "the check {name} needs a bound: max, min or maxRise"
        );
        ensure!(checks[..index].iter().all(|other| other.name != *name), "two checks are named {name}");
    }
    Ok(checks.to_vec())
}

/// Returns the wanted clusters, or all of the app's if none is named.
fn clusters_to_ask(app: &Stored<WebApp>, wanted: &[ClusterName]) -> Result<Vec<ClusterName>> {
    let name = app.name_any();
    let mut clusters: Vec<_> = app.staying_clusters()?.into_iter().cloned().collect();
    ensure!(!clusters.is_empty(), "{name} is on no cluster; `flotilla explain` says why");
    if let Some(other) = wanted.iter().find(|cluster| !clusters.contains(cluster)) {
        bail!("{name} is not on {other}; it is on {}", short_list(&clusters));
    }
    clusters.retain(|cluster| wanted.is_empty() || wanted.contains(cluster));
    Ok(clusters)
}

async fn ask_and_clean_up(
    client: &ApiClient,
    id: &AppId,
    request: &CheckRequest,
    timeout: Duration,
) -> Result<CheckRun> {
    let annotation = serde_json::to_string(request)?;
    // The signals are caught from here on, but do not cancel the patch, which could then be stored after the clean-up.
    let interruption = tokio::spawn(interrupted());
    let patch = json!({"metadata": {"annotations": {CheckRequest::ANNOTATION: annotation}}});
    client.patch_app(id, &patch).await?;

    let result = tokio::select! {
        result = wait_for_readings(client, id, &request.id, &annotation, timeout) => result,
        _ = interruption => Err(anyhow!("interrupted before all the readings had come")),
    };
    let removal = tokio::select! {
        removal = client.remove_annotation_if_equal(&id.name, CheckRequest::ANNOTATION, &annotation) => removal,
        () = interrupted() => Err(anyhow!("interrupted")),
    };
    if let Err(error) = removal {
        terminal::warn(&format!(
            "the request is still on the WebApp ({error:#}); remove it with `kubectl annotate webapp {} -n {} {}-`",
            id.name,
            id.namespace,
            CheckRequest::ANNOTATION
        ));
    }
    result
}

/// Returns the hub's answer once it is complete, or as far as it has come when the time is up.
async fn wait_for_readings(
    client: &ApiClient,
    id: &AppId,
    request_id: &str,
    annotation: &str,
    timeout: Duration,
) -> Result<CheckRun> {
    let (start, acknowledge_timeout) = (Instant::now(), timeout.min(ACKNOWLEDGE_TIMEOUT));
    let mut cache = WatchCache::for_one(client.apps_api(), &id.name);
    let mut latest = None;
    loop {
        let deadline = start + if latest.is_some() { timeout } else { acknowledge_timeout };
        if timeout_at(deadline, cache.wait_for_fresh_data()).await.is_err() {
            break;
        }
        let app = cache.iter().next().with_context(|| format!("{} was deleted", id.name))?;
        if let Some(run) = app.readable_status()?.check_run.as_deref().filter(|run| run.id == request_id) {
            if run.waiting == 0 || !run.error.is_empty() {
                return Ok(run.clone());
            }
            latest = Some(run.clone());
        }
        ensure!(
            app.annotations().get(CheckRequest::ANNOTATION).is_some_and(|value| value == annotation),
            "the request was replaced or removed, as by another `flotilla rollout check` of {}; try again",
            id.name
        );
    }

    ensure!(!cache.is_broken(), "the connection to {} was lost before the readings had come", client.server);
    ensure!(!client.has_no_leader().await, NO_HUB);
    latest.with_context(|| {
        format!(
            "the hub has not taken up the request within {}; it has just stopped, or it or its CRDs are older than \
             this command and know no checks; `flotilla doctor` tells which",
            HumanDuration(acknowledge_timeout)
        )
    })
}

/// Waits for Ctrl-C, or for the SIGTERM with which a CI system cancels a job.
async fn interrupted() {
    #[cfg(unix)]
    let terminated = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).ok()?.recv().await
    };
    #[cfg(not(unix))]
    let terminated = std::future::ready(None);
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn app(spec: Value, status: Value) -> Stored<WebApp> {
        serde_json::from_value(json!({"metadata": {"name": "shop"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn checks_that_the_api_server_would_refuse_are_refused_by_name() {
        let good = json!({"name": "errors", "query": "up", "max": 1});
        for (checks, expected) in [
            (json!([]), "it has no checks"),
            (json!([{"name": "errors", "query": "up"}]), "the check errors needs a bound"),
            (json!([{"name": "errors", "query": " ", "min": 1}]), "the check errors has an empty query"),
            (json!([{"name": "errors", "query": "up", "max": "1%"}]), "spec.rollout.checks[0].max: invalid"),
            (json!([good, good]), "two checks are named errors"),
        ] {
            let app = app(json!({"image": "a", "rollout": {"checks": checks}}), json!({}));
            let error = checks_of(&app).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn only_a_cluster_of_the_app_can_be_asked() {
        let status = json!({"assignments": [{"revision": 1, "replicas": 1, "clusters": ["a", "b"]}]});
        let app = app(json!({"image": "a"}), status);
        let [a, b, c] = ["a", "b", "c"].map(ClusterName::new);
        assert_eq!(clusters_to_ask(&app, &[]).unwrap(), [a, b.clone()]);
        assert_eq!(clusters_to_ask(&app, &[b.clone(), b.clone()]).unwrap(), [b]);
        assert_eq!(clusters_to_ask(&app, &[c]).unwrap_err().to_string(), "shop is not on c; it is on a, b");
    }
}
