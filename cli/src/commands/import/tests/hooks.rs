//! What the import makes of Jobs.

use serde_json::{Value, json};

use super::{
    assert_noted, check_object, deployment, import, import_with, object, object_titles, parse, pod_of,
    service,
};
use crate::{
    commands::import::{
        convert::ImportOptions,
        fields::{items, kind_and_name, text},
        output,
    },
    view::output::OutputFormat,
};

fn job(name: &str, annotations: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "shop:1"}]});
    let mut job = object("batch/v1", "Job", name, json!({"backoffLimit": 0, "template": {"spec": pod}}));
    job["metadata"]["annotations"] = annotations;
    job
}

fn helm(name: &str, events: &str, weight: &str) -> Value {
    job(name, json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight}))
}

fn argo(name: &str, events: &str, wave: &str) -> Value {
    job(name, json!({"argocd.argoproj.io/hook": events, "argocd.argoproj.io/sync-wave": wave}))
}

fn with_shop(objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
    objects.into_iter().chain([deployment("shop", "shop:1")]).collect()
}

/// Returns the names of the app's before hooks, and of its after hooks.
fn hook_names(app: &Value) -> [String; 2] {
    ["before", "after"].map(|when| {
        Vec::from_iter(items(&app["spec"]["hooks"][when]).map(|hook| text(&hook["name"]))).join(" ")
    })
}

#[test]
fn a_charts_jobs_become_the_hooks_that_a_person_would_write() {
    let (imported, notes) = import(&parse(include_str!("../../../../fixtures/hooks.yaml")));
    let printed = output::serialize(OutputFormat::Yaml, &imported.apps).unwrap();
    assert_eq!(printed, include_str!("../../../../fixtures/hooks.imported.yaml"));
    assert_eq!(notes.lost, [""; 0]);
    assert_eq!(object_titles(&imported.apps[0]), ["ServiceAccount shop-migrate", "ConfigMap shop-seed"]);
    for note in [
        "Job shop-migrate-7 is now shop-migrate",
        "Job shop-migrate: ttlSecondsAfterFinished is dropped",
        "Job shop-seed: Helm ran it only on install, but as a hook it runs for each revision",
        "before hooks (migrate) run on one cluster of the fleet; write per: Cluster",
        "each try of seed may take 10m",
    ] {
        assert_noted(&notes, note);
    }
}

#[test]
fn helms_hooks_are_ordered_by_weight_and_then_by_name() {
    let (imported, notes) = import(&with_shop([
        helm("ten", "pre-install,pre-upgrade", "10"),
        helm("two", "post-install, pre-upgrade, pre-rollback", "2"),
        helm("both", "pre-upgrade,post-upgrade", "2"),
        helm("minus", "post-install", "-5"),
        helm("backup", "pre-delete", "0"),
        helm("probe", "test", "0"),
    ]));
    assert_eq!(hook_names(&imported.apps[0]), ["both two ten", "minus both-2"]);
    assert_eq!(notes.lost, ["Job backup"]);
    for note in
        ["it is a hook for pre-delete", "no longer runs for pre-rollback", "two hooks", "dropped: Job probe"]
    {
        assert_noted(&notes, note);
    }
}

#[test]
fn argo_cds_hooks_are_ordered_by_phase_and_then_by_wave() {
    let mut generated = argo("", "PostSync", "-1");
    generated["metadata"] =
        json!({"generateName": "notify-", "annotations": generated["metadata"]["annotations"]});
    let mut both_tools = argo("first", "PreSync", "9");
    both_tools["metadata"]["annotations"]["helm.sh/hook"] = json!("test");
    let (imported, notes) = import(&with_shop([
        generated,
        argo("late", "Sync", "1"),
        argo("with", "Sync", "0"),
        both_tools,
        argo("alarm", "SyncFail", "0"),
    ]));
    assert_eq!(hook_names(&imported.apps[0]), ["first with", "late notify"]);
    assert_eq!(notes.lost, ["Job alarm"]);
    assert!(!imported.apps[0].to_string().contains("argocd"), "{:#}", imported.apps[0]);
}

#[test]
fn a_plain_job_runs_before_unless_it_needs_the_pods() {
    let calling = |name: &str, url: &str| {
        let mut job = job(name, json!({}));
        pod_of(&mut job)["containers"][0]["args"] = json!([url]);
        job
    };
    let mut cron_run = job("digest-29123456", json!({}));
    cron_run["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": "digest", "uid": "1"}]);
    let (imported, notes) = import(&with_shop([
        calling("schema", "postgres://shop:5432/shop"),
        calling("data", "https://shop-assets.example.com"),
        calling("warm", "http://shop.team.svc/"),
        job("smoke", json!({})),
        cron_run,
        service("shop", json!({"run": "shop"})),
    ]));
    assert_eq!(hook_names(&imported.apps[0]), ["schema data", "warm smoke"]);
    assert_eq!(notes.lost, [""; 0]);
    assert_noted(&notes, "Job schema: it has no hook annotation, so it is in hooks.before");
    assert_noted(&notes, "is in hooks.after because it calls the Service shop");
}

#[test]
fn a_name_loses_its_suffix_unless_that_tells_two_jobs_apart() {
    let long = "x".repeat(70);
    let names = ["a-1.8.2", "b-5f3a9c1", "c-v2-x7k9q", "oauth2", "step-1", "step-2", "42", &long];
    let (imported, notes) = import(&with_shop(names.map(|name| job(name, json!({})))));
    assert_eq!(hook_names(&imported.apps[0])[0], format!("a b c oauth2 step-1 step-2 42 {}", &long[..58]));
    assert_eq!(notes.lost, [""; 0]);
}

#[test]
fn the_seventeenth_hook_goes_to_the_rest() {
    let jobs = (0..17).map(|number| helm(&format!("step-{number}"), "pre-upgrade", &number.to_string()));
    let (imported, notes) = import(&with_shop(jobs));
    assert_eq!(items(&imported.apps[0]["spec"]["hooks"]["before"]).count(), 16);
    assert_eq!(Vec::from_iter(imported.rest.iter().map(kind_and_name)), ["Job step-16"]);
    assert_noted(&notes, "may have 16 hooks and 64 patches: Job step-16");
}

#[test]
fn a_pod_that_waits_for_a_job_by_name_fails_a_strict_import() {
    let mut objects = with_shop([job("migrate", json!({}))]);
    let mut lost_with = |args: Value| {
        pod_of(&mut objects[1])["initContainers"] = json!([{"name": "wait", "image": "tools", "args": args}]);
        import(&objects).1.lost
    };
    assert_eq!(lost_with(json!(["wait", "--for=condition=complete", "job/migrate"])), ["Deployment shop"]);
    assert_eq!(lost_with(json!(["migrate", "--check"])), [""; 0]);
}

#[test]
fn a_running_app_gets_the_latest_run_of_its_own_jobs() {
    let stored = |mut job: Value, day: u8| {
        job["metadata"]["uid"] = json!("1");
        job["metadata"]["creationTimestamp"] = json!(format!("2027-01-0{day}T00:00:00Z"));
        let labels = json!({"batch.kubernetes.io/controller-uid": "1", "job-name": "old"});
        job["spec"]["selector"] = json!({"matchLabels": labels});
        job["spec"]["template"]["metadata"] = json!({"labels": labels});
        job["spec"]["completions"] = json!(1);
        pod_of(&mut job)["containers"][0]["workingDir"] = json!(format!("/{day}"));
        job
    };
    let objects = with_shop([
        stored(helm("shop-migrate-10", "pre-upgrade", "0"), 2),
        stored(helm("shop-migrate-9", "pre-upgrade", "0"), 1),
        stored(helm("blog-migrate", "pre-upgrade", "0"), 1),
        stored(helm("blog-backup", "pre-delete", "0"), 1),
    ]);
    let options = ImportOptions { running_deployment: Some("shop"), ..ImportOptions::default() };
    let (imported, notes) = import_with(&objects, options);
    let (spec, pod) =
        (&imported.apps[0]["spec"], json!({"containers": [{"name": "app", "workingDir": "/2"}]}));
    assert_eq!(spec["hooks"], json!({"before": [{"name": "migrate", "podSpec": pod}]}));
    assert_eq!((&spec["patches"], notes.lost.len()), (&Value::Null, 0));
    assert_noted(&notes, "stands for shop-migrate-9 too");
}

#[test]
fn a_job_that_an_api_server_would_refuse_stops_the_import() {
    for (path, value, expected) in [
        ("/spec", json!({}), "spec.template.spec.containers is missing or empty"),
        ("/spec/backoffLimit", json!("3"), "write it without quotes"),
        ("/spec/backoffLimit", json!(-1), "spec.backoffLimit must not be negative"),
        ("/apiVersion", json!("batch/v2"), "only as batch/v1"),
        ("/metadata", json!({"generateName": "Ü-"}), "metadata.name must be"),
        ("/metadata/annotations", json!({"helm.sh/hook-weight": 5}), "put it in quotes"),
    ] {
        let mut job = job("migrate", json!({}));
        *job.pointer_mut(path).unwrap() = value;
        let error = check_object(&job).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
