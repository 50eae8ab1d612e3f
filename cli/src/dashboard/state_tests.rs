//! Tests that the pages say what is so in each state of an app, and that a search finds what they say.

use serde_json::{Value, json};

use super::{
    app_page, cluster_page, data::DashboardData, fleet_page, fleet_selection::FleetSelection, layout,
    page_query::PageQuery,
};
use crate::{app::WebAppExt, client::hub::HubLiveness};

const TIME: &str = "2027-01-05T12:00:00Z";

fn condition(kind: &str, is_true: bool, reason: &str, message: &str) -> Value {
    let status = if is_true { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": TIME})
}

/// Returns an app that is assigned to the clusters, with this reason on its Ready condition.
fn app(name: &str, clusters: &[&str], reason: &str, message: &str) -> Value {
    let is_stalled = ["RolledBack", "NoClusters"].contains(&reason);
    let conditions = [
        condition("Ready", reason == "Ready", reason, message),
        condition("Stalled", is_stalled, reason, message),
    ];
    json!({
        "metadata": {"namespace": "team", "name": name}, "spec": {"image": "shop:2"},
        "status": {"conditions": conditions, "assignments": [{"revision": 1, "replicas": 3, "clusters": clusters}]},
    })
}

fn with_problem(mut app: Value, state: &str, reason: &str, cluster: &str) -> Value {
    app["status"]["problems"] =
        json!([{"state": state, "reason": reason, "message": "", "clusters": [cluster]}]);
    app
}

fn fleet(apps: impl IntoIterator<Item = Value>) -> DashboardData {
    let member = |name: &str, labels: Value| {
        let status = json!({"conditions": [condition("Ready", true, "Connected", "")]});
        json!({"metadata": {"name": name, "labels": labels}, "status": status})
    };
    let members = [
        member("ams-1", json!({"env": "production"})),
        member("fra-1", json!({"env": "prod", "region": "eu"})),
        member("idle", json!({})),
    ];
    DashboardData {
        apps: serde_json::from_value(apps.into_iter().collect()).unwrap(),
        members: serde_json::from_value(json!(members)).unwrap(),
        ..DashboardData::default()
    }
}

fn query(search: &str) -> PageQuery {
    PageQuery::of(&format!("/?q={search}").parse().unwrap())
}

fn home(data: &DashboardData, search: &str) -> String {
    layout::page(data, &query(search), "", fleet_page::render(data, &query(search))).into_string()
}

fn app_page(data: &DashboardData, search: &str) -> String {
    app_page::render(data, &data.apps[0], Ok(Vec::new()), &query(search)).into_string()
}

#[track_caller]
fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "{text} is not in {page}");
    }
}

#[test]
fn a_word_finds_its_apps_and_its_clusters() {
    let mut fraud = app("fraud-check", &["ams-1"], "Ready", "");
    fraud["metadata"]["labels"] = json!({"owner": "risk"});
    let data = fleet([
        with_problem(app("cart", &["ams-1", "fra-1"], "ClustersFailed", ""), "Failed", "Fight", "ams-1"),
        fraud,
        with_problem(app("news", &[], "ClustersPending", ""), "Pending", "UnknownCluster", "frs-1"),
        app("shop", &["ams-1", "fra-1"], "RolledBack", "failed on fra-1: ImagePullBackOff"),
    ]);
    for (search, expected) in [
        ("pending", "news on frs-1"),
        ("fight", "cart on ams-1"),
        ("failed", "shop cart on ams-1 fra-1"),
        ("ImagePullBackOff", "shop on ams-1 fra-1"),
        ("stalled", "shop on ams-1 fra-1"),
        ("region", "shop cart on fra-1"),
        ("prod", "shop cart fraud-check on ams-1 fra-1"),
        ("env=prod", "shop cart on fra-1"),
        ("fra", "fraud-check shop cart on fra-1 ams-1"),
        ("fra-1", "shop cart on fra-1"),
        ("risk", "fraud-check on ams-1"),
        ("cart+ready", "cart on fra-1"),
        ("idle", " on idle"),
    ] {
        let selection = FleetSelection::new(&data, &query(search).search());
        let apps: Vec<_> = selection.apps.iter().map(|app| app.id().name.to_string()).collect();
        let clusters: Vec<_> = selection.clusters.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!(format!("{} on {}", apps.join(" "), clusters.join(" ")), expected, "{search}");
    }
    assert_shows(&home(&data, "idle"), &["Only clusters match"]);
    assert_shows(&home(&data, "risk"), &["Every matching app is Ready", "Matches for"]);
    assert_shows(&app_page(&data, "region=eu"), &["finds 1 of 2", "/clusters/fra-1"]);
    let on_cluster = cluster_page::render(&data, "ams-1", &query("risk")).unwrap().into_string();
    assert_shows(&on_cluster, &["finds 1 of 3", "fraud-check"]);
}

#[test]
fn a_misspelt_cluster_is_not_counted_as_well_and_a_stopped_agents_replicas_are_unknown() {
    let data =
        fleet([with_problem(app("shop", &[], "ClustersPending", ""), "Pending", "UnknownCluster", "frs-1")]);
    assert_shows(&home(&data, ""), &["3 of 4 clusters with nothing wrong", "flotilla explain shop -n team"]);

    let mut cut_off = app("shop", &["fra-1"], "ClustersUnreachable", "");
    cut_off["status"]["clusters"] =
        json!([{"name": "fra-1", "state": "Unreachable", "replicas": 3, "readyReplicas": 0}]);
    cut_off["status"]["replicas"] = json!(3);
    cut_off["status"]["columns"] = json!({"clusters": "0/1", "replicas": "0/3"});
    let page = app_page(&fleet([cut_off]), "");
    assert_eq!((page.matches("?/3").count(), page.matches("0/3").count()), (2, 0), "{page}");
}

#[test]
fn an_approval_and_a_pause_at_the_same_point_both_stand_at_the_top() {
    let mut waiting =
        with_problem(app("shop", &["fra-1"], "AwaitingPromotion", ""), "Pending", "AwaitingStage", "fra-1");
    waiting["spec"]["rollout"] = json!({"paused": true});
    waiting["status"]["awaiting"] = json!({"promote": "id"});
    waiting["status"]["rollout"] =
        json!({"revision": 2, "phase": "Progressing", "stage": "europe", "since": TIME, "message": ""});
    let data = fleet([waiting]);
    let commands =
        ["flotilla rollout promote shop -n team --revision 2", "flotilla rollout resume shop -n team"];
    let page = home(&data, "");
    let top = page.split("By cause").next().unwrap();
    assert_shows(top, &["2 decisions to make", "revision 2 (shop:2) needs approval for the stage europe"]);
    for page in [top, &app_page(&data, ""), &crate::view::app_status::overview(&[&data.apps[0]], true)] {
        assert_shows(page, &commands);
    }
}

#[test]
fn ready_has_a_caveat_unless_a_hub_is_known_to_lead() {
    let mut data = fleet([app("shop", &["fra-1"], "Ready", "")]);
    assert_shows(&home(&data, ""), &["Every app is Ready"]);
    data.hub = HubLiveness::Unknown;
    assert_shows(&home(&data, ""), &["was Ready when", "Lease cannot be read"]);
    data.hub = HubLiveness::Stopped { last_sign: TIME.parse().ok() };
    assert_shows(
        &home(&data, ""),
        &["was Ready when", "No hub holds the Lease", "since 2027-01-05 12:00:00 UTC"],
    );
    data.api_silent_since = "2027-01-05T13:00:00Z".parse().ok();
    assert_shows(&home(&data, ""), &["does not answer", "since 2027-01-05 12:00:00 UTC"]);
}

#[test]
fn each_state_has_its_reason_and_a_command_on_the_first_page_and_on_the_apps() {
    let pending = |reason| with_problem(app("shop", &["fra-1"], reason, ""), "Pending", reason, "fra-1");
    let with_gate = |reason, list: &str, row: Value| {
        let mut app = pending(reason);
        app["status"]["rollout"] =
            json!({"revision": 2, "phase": "Progressing", "since": TIME, "message": "", list: [row]});
        app
    };
    let mut frozen = pending("Frozen");
    frozen["status"]["awaiting"] = json!({"unfreeze": "id"});
    let mut dependent = pending("AwaitingDependency");
    dependent["spec"]["dependsOn"] = json!([{"name": "api"}]);
    let hook = json!({"name": "migrate", "when": "Before", "state": "Running", "clusters": 1, "cluster": "fra-1", "job": "j"});
    let leaving =
        with_problem(app("shop", &["fra-1"], "Progressing", ""), "Leaving", "AwaitingReplacement", "fra-1");
    for (app, reason, command) in [
        (frozen, "Frozen", "flotilla rollout unfreeze shop"),
        (dependent, "AwaitingDependency", "flotilla status api"),
        (with_gate("AwaitingHook", "hooks", hook), "AwaitingHook", "--process migrate"),
        (
            with_gate("AwaitingCheck", "checks", json!({"name": "errors", "state": "OutOfBounds"})),
            "AwaitingCheck",
            "flotilla rollout check shop",
        ),
        (leaving, "AwaitingReplacement", "flotilla explain shop"),
        (app("shop", &[], "NoClusters", ""), "NoClusters", "flotilla explain shop"),
    ] {
        let data = fleet([app]);
        for page in [home(&data, ""), app_page(&data, "")] {
            assert_shows(&page, &[reason, command]);
        }
    }
}
