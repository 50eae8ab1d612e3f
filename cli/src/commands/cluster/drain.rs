//! `flotilla cluster drain`: marks a cluster as Draining, and reports on the apps that are still on it. The hub moves
//! them, whether or not this command keeps running.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use flotilla_crds::{
    CronJobState, Scheduling, State, Stored, WaitingFor, WebApp, WebAppStatus,
    condition::{self, Reason, Type},
    duration,
};
use flotilla_planner::format::short_list;
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use kube::api::ListParams;
use serde::Serialize;
use tokio::time::Instant;

use super::dns_wait::DnsWait;
use crate::{
    app::WebAppExt,
    client::{ApiClient, ObservedFleet, WatchCache},
    view::{app_parts::describe_runner, output::OutputArg, progress::ProgressLines, terminal, text},
};

const MAX_APPS_IN_PROGRESS_LINES: usize = 10;

#[derive(clap::Args)]
pub struct DrainArgs {
    /// The cluster's name
    name: ClusterName,

    /// Also take off the apps that have nowhere else to go, if they are Ready on another cluster
    #[arg(long)]
    all_apps: bool,
    /// Wait until every app has moved, and fail if one cannot
    #[arg(long)]
    wait: bool,

    /// How long to wait, which must cover each app's dns.drainDelay
    #[arg(long, requires = "wait", value_name = "DURATION", default_value = "30m", value_parser = duration::parse)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct DrainOutput<'a> {
    cluster: &'a ClusterName,
    #[serde(flatten)]
    remaining: &'a RemainingApps,
}

/// The apps that are still on the cluster. Each list is sorted by app.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct RemainingApps {
    moving: Vec<RemainingApp>,
    cannot_move: Vec<RemainingApp>,
}

#[derive(Serialize)]
struct RemainingApp {
    /// `NAMESPACE/NAME`.
    app: String,
    why: String,
    /// Present while DNS may lead its clients to the cluster.
    dns: Option<DnsWait>,
}

enum MoveState {
    /// The app will leave the cluster. The message says what it waits for.
    Moving(String),
    /// The app will stay until someone acts. The message says why.
    Stuck(String),
}

pub async fn run(client: &ApiClient, args: DrainArgs) -> Result<()> {
    let name = &args.name;
    client.ensure_apps_listable(&client.all_apps_api()).await?;
    let member = client.set_scheduling(name, Scheduling::Draining, args.all_apps).await?;
    // An API server drops a field that its CRD does not have.
    ensure!(
        !args.all_apps || member.spec.as_ref().is_ok_and(|spec| spec.drain_all_apps),
        "{name} is draining, but the hub is too old for --all-apps; upgrade the hub and its CRDs"
    );
    client.warn_if_no_leader().await;

    let mut remaining = RemainingApps::default();
    let result = tokio::time::timeout(args.timeout, follow_drain(client, &args, &mut remaining)).await;
    let has_timed_out = result.ok().transpose()?.is_none();

    let mut lines = vec![match (remaining.moving.len(), remaining.cannot_move.len()) {
        (0, 0) => format!("{name} is drained."),
        (moving, stuck) => format!("{name} is draining: {moving} to move, {stuck} cannot."),
    }];
    lines.extend(
        remaining
            .cannot_move
            .iter()
            .map(|RemainingApp { app, why, .. }| format!("  {app} cannot move: {why}")),
    );
    if args.wait {
        lines.extend(
            remaining
                .moving
                .iter()
                .map(|RemainingApp { app, why, .. }| format!("  {app} has not moved: {why}")),
        );
    }
    lines.extend(remaining.dns_lines());
    if member.status.is_ok_and(|status| !status.orphans.is_empty()) {
        lines.push(format!("Its orphans stay; see `flotilla cluster orphans {name}`."));
    }
    args.output.print_result(&DrainOutput { cluster: name, remaining: &remaining }, &text::lines(lines))?;

    ensure!(
        !has_timed_out,
        "{name} is not drained yet; the hub carries on, and `flotilla cluster uncordon {name}` calls it off"
    );
    ensure!(!args.wait || remaining.cannot_move.is_empty(), "{name} still runs the apps that cannot move");
    Ok(())
}

impl RemainingApps {
    fn dns_waits(&self) -> impl Iterator<Item = (&str, DnsWait)> {
        self.moving.iter().filter_map(|remaining| Some((remaining.app.as_str(), remaining.dns?)))
    }

    /// Says which apps wait for DNS, and until when. Apps whose waits end alike share a line.
    fn dns_lines(&self) -> Vec<String> {
        let mut apps_by_end = BTreeMap::<_, Vec<_>>::new();
        for (app, wait) in self.dns_waits() {
            apps_by_end.entry(wait.describe_end()).or_default().push(app);
        }
        apps_by_end
            .into_iter()
            .map(|(end, apps)| format!("  waiting for DNS {end}: {}", short_list(apps)))
            .collect()
    }

    /// Returns a warning if some app's wait for DNS is sure to outlast the time that the command has left.
    fn warn_of_timeout(&self, time_left: Duration, now: Timestamp) -> Option<String> {
        let (app, wait) = self.dns_waits().max_by_key(|(_, wait)| wait.time_left(now))?;
        (wait.time_left(now) > time_left).then(|| {
            format!(
                "{app} waits for DNS {}, which is past --timeout; raise that to see the drain finish",
                wait.describe_end()
            )
        })
    }
}

/// Updates `remaining` once, or with `--wait` until no app is moving any more.
async fn follow_drain(client: &ApiClient, args: &DrainArgs, remaining: &mut RemainingApps) -> Result<()> {
    let mut cache = WatchCache::new(client.all_apps_api(), ListParams::default());
    let mut progress = ProgressLines::new(args.output)?;
    let (deadline, mut has_warned) = (Instant::now() + args.timeout, false);
    loop {
        cache.wait_for_fresh_data().await;
        *remaining = find_remaining_apps(client, &args.name, cache.iter()).await?;
        let RemainingApps { moving, cannot_move } = &*remaining;
        if !args.wait || moving.is_empty() {
            return Ok(());
        }
        if !has_warned
            && let Some(warning) = remaining.warn_of_timeout(deadline - Instant::now(), Timestamp::now())
        {
            terminal::warn(&warning);
            has_warned = true;
        }
        let mut lines =
            vec![format!("Draining {}: {} to move, {} cannot", args.name, moving.len(), cannot_move.len())];
        let shown_apps = moving.iter().take(MAX_APPS_IN_PROGRESS_LINES);
        lines.extend(shown_apps.map(|RemainingApp { app, why, .. }| format!("  {app}: {why}")));
        progress.update(lines)?;
    }
}

async fn find_remaining_apps<'a>(
    client: &ApiClient,
    cluster: &ClusterName,
    apps: impl Iterator<Item = &'a Stored<WebApp>>,
) -> Result<RemainingApps> {
    // The fleet is read only if some app needs a preview.
    let mut cached_fleet = None;
    let mut states = BTreeMap::new();
    for app in apps {
        let Ok(status) = &app.status else { continue };
        let is_assigned = status.assignments.iter().any(|group| group.clusters.contains(cluster));
        let state = match status.leaving.iter().find(|group| group.clusters.contains(cluster)) {
            Some(group) => state_of_leaving_app(status, cluster, group.waiting_for, is_assigned),
            None if is_assigned => {
                let fleet = match &mut cached_fleet {
                    Some(fleet) => fleet,
                    None => cached_fleet.insert(ObservedFleet::read(client).await?),
                };
                Some(preview_move(client, fleet, app, cluster).await?)
            }
            None => None,
        };
        // An app that stays still hands its cron jobs to its other clusters.
        let state = match state {
            Some(MoveState::Stuck(why)) => {
                Some(moving_cron_job(status).map_or(MoveState::Stuck(why), MoveState::Moving))
            }
            state => state,
        };
        if let Some(state) = state {
            states.insert(app.id().to_string(), (state, DnsWait::of(app, cluster)));
        }
    }

    let mut remaining = RemainingApps::default();
    for (app, (state, dns)) in states {
        match state {
            MoveState::Moving(why) => remaining.moving.push(RemainingApp { app, why, dns }),
            MoveState::Stuck(why) => remaining.cannot_move.push(RemainingApp { app, why, dns }),
        }
    }
    Ok(remaining)
}

/// Returns the state of an app whose status lists the cluster as leaving, or `None` if there is nothing to wait for.
fn state_of_leaving_app(
    status: &WebAppStatus,
    cluster: &ClusterName,
    waiting_for: WaitingFor,
    is_assigned: bool,
) -> Option<MoveState> {
    if waiting_for == WaitingFor::Approval {
        let stall = condition::find(&status.conditions, Type::Stalled);
        return Some(MoveState::Stuck(stall.map(|stall| stall.message.clone()).unwrap_or_default()));
    }
    let rows = status.all_rows();
    let cluster_row = rows.iter().find(|row| row.name == *cluster);
    // The copy is removed when the cluster reconnects, and nothing can happen before then.
    if cluster_row.is_some_and(|row| row.reason == Reason::AgentUnreachable.as_ref()) {
        return None;
    }
    // For a copy that waits for its replacement, the worst row shows the cause best. The rows are sorted worst first,
    // and only Ready sorts after Leaving.
    let unready_row = rows.iter().find(|row| row.state < State::Leaving);
    let cause =
        if is_assigned && waiting_for != WaitingFor::Dns { unready_row.or(cluster_row) } else { cluster_row };
    let why = cause.map(|row| format!("{} is {}: {}", row.name, row.state, row.message));
    Some(MoveState::Moving(why.unwrap_or_default()))
}

/// Describes a cron job that is between two clusters, if the app has one.
fn moving_cron_job(status: &WebAppStatus) -> Option<String> {
    let mut rows = status.cron_jobs.iter();
    let row = rows.find(|row| matches!(row.state, CronJobState::Waiting | CronJobState::Starting))?;
    Some(format!("the cron job {} is {}", row.name, describe_runner(row)))
}

/// Asks the planner whether an app that is not leaving the cluster yet will be able to.
async fn preview_move(
    client: &ApiClient,
    fleet: &mut ObservedFleet,
    app: &Stored<WebApp>,
    cluster: &ClusterName,
) -> Result<MoveState> {
    let is_draining =
        fleet.members.get(cluster).is_some_and(|member| member.spec.scheduling == Scheduling::Draining);
    ensure!(is_draining, "the drain of {cluster} was called off");
    let id = app.id();
    fleet.load_surroundings(client, &id, app).await?;
    Ok(match fleet.preview(&id, app, &[]) {
        Ok(preview) => match preview.stuck.get(cluster) {
            Some(why) => MoveState::Stuck(why.to_string()),
            None => MoveState::Moving("waiting for the hub".into()),
        },
        Err(error) => MoveState::Stuck(error),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::view::dns::tests::moving_app;

    #[test]
    fn a_drain_says_until_when_it_waits_for_dns_and_warns_if_that_is_past_its_timeout() {
        let app = |app: &str, cluster| RemainingApp {
            app: app.into(),
            why: String::new(),
            dns: DnsWait::of(&moving_app(None), &ClusterName::new(cluster)),
        };
        let moving = vec![app("blog", "a"), app("cart", "c"), app("plain", "none"), app("shop", "c")];
        let remaining = RemainingApps { moving, cannot_move: vec![app("stuck", "a")] };
        let expected = [
            "  waiting for DNS until 2027-01-05T12:02:00Z: cart, shop",
            "  waiting for DNS until 2m after the cluster is withdrawn: blog",
        ];
        assert_eq!(remaining.dns_lines(), expected);
        let warning = |seconds| {
            remaining.warn_of_timeout(Duration::from_secs(seconds), "2027-01-05T12:01:00Z".parse().unwrap())
        };
        assert!(warning(119).unwrap().starts_with("blog waits for DNS until 2m after"));
        assert_eq!(warning(121), None);
    }

    #[test]
    fn a_copy_that_waits_for_dns_is_not_blamed_on_another_cluster() {
        let problem = |state, reason, cluster| json!({"state": state, "reason": reason, "message": reason, "clusters": [cluster]});
        let status = json!({
            "assignments": [{"revision": 1, "replicas": 1, "clusters": ["a", "b"]}],
            "problems": [problem("Failed", "Conflict", "b"), problem("Leaving", "AwaitingDns", "a")],
        });
        let state = state_of_leaving_app(
            &serde_json::from_value(status).unwrap(),
            &ClusterName::new("a"),
            WaitingFor::Dns,
            true,
        );
        assert!(matches!(state, Some(MoveState::Moving(why)) if why == "a is Leaving: AwaitingDns"));
    }
}
