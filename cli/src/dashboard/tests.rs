//! Tests of what the pages show.

use std::sync::Arc;

use flotilla_crds::{Assignment, Problem, State, Stored, WebAppStatus};
use flotilla_proto::ClusterName;
use serde_json::json;

use super::{app_page, cluster_page, data::DashboardData, fleet_page, page_query::PageQuery};
use crate::view::{autoscaling::tests::borrowing_app, dns::tests::moving_app};

/// Returns a fleet in which every app is on every cluster, and the last app has failed on the last cluster.
fn fleet_with_one_failure(app_count: usize, cluster_count: usize) -> DashboardData {
    let clusters: Vec<_> =
        (0..cluster_count).map(|number| ClusterName::new(&format!("edge-{number:04}"))).collect();
    let failure = Problem {
        state: State::Failed,
        reason: "CrashLoopBackOff".into(),
        message: "exit code 3".into(),
        clusters: clusters[cluster_count - 1..].into(),
    };
    let make_app = |number| {
        let status = WebAppStatus {
            assignments: vec![Assignment {
                revision: 1,
                replicas: 2,
                max_replicas: None,
                clusters: clusters.clone(),
            }],
            problems: if number == app_count - 1 { vec![failure.clone()] } else { Vec::new() },
            ..WebAppStatus::default()
        };
        let metadata = json!({"namespace": "team", "name": format!("app-{number:04}")});
        let app = json!({"metadata": metadata, "spec": {"image": "shop:1"}});
        Arc::new(Stored { status: Ok(status), ..serde_json::from_value(app).unwrap() })
    };
    DashboardData { apps: (0..app_count).map(make_app).collect(), ..DashboardData::default() }
}

fn render_fleet_page(data: &DashboardData, query: &str) -> String {
    let uri = format!("/?{query}").parse().unwrap();
    fleet_page::render(data, &PageQuery::of(&uri)).into_string()
}

#[test]
fn the_largest_fleet_fits_a_small_page_that_starts_with_its_one_failure() {
    let page = render_fleet_page(&fleet_with_one_failure(1000, 5000), "");
    let first_cell = page.split("aria-label=\"team/").nth(1).unwrap();
    assert!(first_cell.starts_with("app-0999 on edge-4999: Failed CrashLoopBackOff"), "{first_cell}");
    assert!(page.contains("1 problem to look at") && page.contains("1–30 of 5000 clusters"));
    assert!(page.len() < 200_000, "{}", page.len());
}

#[test]
fn a_search_narrows_apps_and_clusters_and_an_offset_out_of_range_shows_the_last_page() {
    let data = fleet_with_one_failure(40, 3);
    for (query, expected_cells, expected_causes) in [
        ("q=CRASHLOOP", 1, 1),
        ("q=app-000+edge-0001", 10, 0),
        ("q=edge-0002", 30, 1),
        ("q=edge-0000", 30, 0),
        ("q=nothing", 0, 0),
        ("apps=18446744073709551615&clusters=x", 30, 1),
    ] {
        let page = render_fleet_page(&data, query);
        // Only the map's cells have a tabindex.
        assert_eq!(page.matches("tabindex").count(), expected_cells, "{query}");
        assert_eq!(page.matches("exit code 3").count(), expected_causes, "{query}");
    }
}

#[test]
fn an_unreachable_cluster_is_a_problem_even_if_its_only_app_is_leaving_it() {
    let ready = json!({
        "type": "Ready", "status": "False", "reason": "AgentUnreachable", "message": "",
        "lastTransitionTime": "2027-01-05T12:00:00Z",
    });
    let member = json!({"metadata": {"name": "dead"}, "status": {"conditions": [ready]}});
    let problem =
        json!({"state": "Leaving", "reason": "AgentUnreachable", "message": "", "clusters": ["dead"]});
    let app = json!({"metadata": {"name": "shop"}, "status": {"problems": [problem]}});
    let data = DashboardData {
        apps: serde_json::from_value(json!([app])).unwrap(),
        members: serde_json::from_value(json!([member])).unwrap(),
        ..DashboardData::default()
    };
    assert!(render_fleet_page(&data, "").contains("1 problem to look at"));
}

#[test]
fn a_whole_app_shows_its_parts_and_its_cluster_the_notes_and_allowed_kinds() {
    let notes = json!([{"reason": "Kept", "message": "<data> is kept"}]);
    let status = json!({
        "clusters": [{"name": "a", "state": "Ready", "replicas": 1, "readyReplicas": 1, "notes": notes}],
        "cronJobs": [{"name": "digest", "state": "Unassigned", "message": "no cluster has the label"}],
    });
    let spec = json!({"image": "shop:1", "workers": [{"name": "queue"}]});
    let app = json!({"metadata": {"namespace": "team", "name": "shop"}, "spec": spec, "status": status});
    let member = json!({"metadata": {"name": "a"}, "status": {"capabilities": ["allows:CronJob.batch"]}});
    let data = DashboardData {
        apps: serde_json::from_value(json!([app])).unwrap(),
        members: serde_json::from_value(json!([member])).unwrap(),
        ..DashboardData::default()
    };
    let query = PageQuery::default();
    let app_page = app_page::render(&data, &data.apps[0], Ok(Vec::new()), &query).into_string();
    let cluster_page = cluster_page::render(&data, "a", &query).unwrap().into_string();
    for (page, expected) in [
        (&app_page, "queue, 1 replica"),
        (&app_page, "digest: on no cluster"),
        (&cluster_page, "&lt;data&gt; is kept"),
        (&cluster_page, "CronJob.batch"),
        (&render_fleet_page(&data, "q=CronJobUnassigned"), "no cluster has the label"),
    ] {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
}

#[test]
fn a_rolled_back_app_shows_its_hooks_and_checks_and_their_text_stays_text() {
    let hook = json!({
        "name": "smoke", "when": "After", "state": "Failed", "clusters": 2, "cluster": "a", "job": "shop-smoke-r2",
        "exitCode": 3, "message": "<script>\u{202e} run `this`",
    });
    let check = json!({
        "name": "errors", "state": "Failed", "cluster": "a", "query": "up{a=\"<b>\"}", "reading": "0.5",
        "bound": "at most 0.01",
    });
    let rollout = json!({
        "revision": 2, "phase": "RolledBack", "since": "2027-01-05T12:00:00Z", "message": "",
        "hooks": [hook], "checks": [check],
    });
    let assignments = json!([{"revision": 1, "replicas": 1, "clusters": ["a"]}]);
    let status = json!({"rollout": rollout, "awaiting": {"skip": "1"}, "assignments": assignments});
    let app = json!({"metadata": {"namespace": "team", "name": "shop"}, "status": status});
    let app = serde_json::from_value(app).unwrap();
    let page = app_page::render(&DashboardData::default(), &app, Ok(Vec::new()), &PageQuery::default())
        .into_string();
    for expected in [
        "a</a> and 1 more",
        "Exit code</dt><dd><bdi>3<",
        r"&lt;script&gt;\u{202e} run `this`",
        "Worst reading</dt><dd><bdi>0.5<",
        "at most 0.01",
        "up{a=&quot;&lt;b&gt;&quot;}",
        "<code><bdi>flotilla logs shop -n team --cluster a --process smoke<",
        "<code><bdi>flotilla rollout skip shop -n team --check errors<",
    ] {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
}

#[test]
fn a_fault_of_dns_is_a_problem_and_the_app_page_shows_the_records_as_text() {
    let app = moving_app(Some(("HostTaken", "<b>taken</b>")));
    let page = app_page::render(&DashboardData::default(), &app, Ok(Vec::new()), &PageQuery::default())
        .into_string();
    for text in ["b at 192.0.2.2", "c, which clients may reach until", "HostTaken: &lt;b&gt;taken"] {
        assert!(page.contains(text), "{page}");
    }
    let data = DashboardData { apps: [Arc::new(app)].into_iter().collect(), ..DashboardData::default() };
    let page = render_fleet_page(&data, "q=hosttaken");
    assert!(page.contains("1 problem") && page.contains("&lt;b&gt;taken"), "{page}");
}

#[test]
fn an_autoscaled_app_on_the_largest_fleet_fits_a_small_page_that_starts_with_its_busiest_cluster() {
    let app = borrowing_app(|app| {
        let clusters: Vec<_> = (3..5000).map(|number| format!("edge-{number:04}")).collect();
        let group = json!({"revision": 1, "replicas": 1, "maxReplicas": 2, "clusters": clusters});
        app["status"]["assignments"].as_array_mut().unwrap().push(group);
    });
    let page = app_page::render(&DashboardData::default(), &app, Ok(Vec::new()), &PageQuery::default())
        .into_string();
    let first_card = page.split("<li class=\"card\">").nth(1).unwrap();
    assert!(
        first_card.contains("/clusters/a") && first_card.contains("35 in 2..35, at bound"),
        "{first_card}"
    );
    for expected in ["41 of at most 60 replicas", "8 of 5000 clusters", "? in 1..2"] {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
    assert!(page.len() < 60_000, "{}", page.len());
}

#[test]
fn a_cluster_shows_the_size_that_weigh_by_uses_only_where_it_differs() {
    let settled = json!({"cpu": "8000m", "memory": "1024Mi", "changesAt": "2027-01-05T12:00:00Z"});
    let members = json!([
        {"metadata": {"name": "a"}, "status": {"settledAllocatable": settled}},
        {"metadata": {"name": "b"}, "status": {"allocatable": {"cpu": "8", "memory": "1Gi"}}},
    ]);
    let data =
        DashboardData { members: serde_json::from_value(members).unwrap(), ..DashboardData::default() };
    let page = |name| cluster_page::render(&data, name, &PageQuery::default()).unwrap().into_string();
    assert!(page("a").contains("8000m CPU, 1024Mi, until 2027-01-05 12:00:00 UTC"), "{}", page("a"));
    assert!(!page("b").contains("weighBy"));
}
