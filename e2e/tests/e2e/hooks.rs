//! Hooks run as Jobs around a release. The Job controller is real, and each test ends the Jobs' pods itself.

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{kubelet, wait};
use serde_json::{Value, json};

use crate::harness::{
    CrashingFleet, SpecBuilder, TestFleet, TestMember, assert_contains, assert_contains_all,
    deliverable_secret, items, name_of, spec, stage,
};

/// Returns a list of one hook, whose pod runs until the test ends it.
fn one_hook(name: &str) -> Value {
    json!([{"name": name, "image": "tools:keeps-running"}])
}

fn with_migration(image: &str) -> SpecBuilder {
    spec().image(image).set("hooks.before", one_hook("migrate"))
}

fn hook_pods(member: &TestMember, phase: &str) -> Result<Vec<Value>> {
    let list =
        member.get(&format!("pods?labelSelector=flotilla.dev/hook&fieldSelector=status.phase={phase}"))?;
    Ok(items(&list["items"]).to_vec())
}

/// Returns the pod of the hook that runs on a member, once the hub knows that it does.
fn wait_for_running_hook(fleet: &TestFleet, member: &TestMember) -> Result<Value> {
    wait::until("a hook to run", || {
        let [pod] = &hook_pods(member, "Running")?[..] else { anyhow::bail!("there is not one running pod") };
        let rows = fleet.app_status("shop")?["rollout"]["hooks"].take();
        let is_shown = |row: &Value| row["state"] == "Running" && row["job"] == job_of(pod);
        ensure!(items(&rows).iter().any(is_shown), "the hooks are {rows}");
        Ok(pod.clone())
    })
}

fn job_of(pod: &Value) -> &str {
    pod["metadata"]["ownerReferences"][0]["name"].as_str().unwrap()
}

fn end_pod(member: &TestMember, pod: &Value, exit_code: i32, message: &str) -> Result<()> {
    member.patch_pod_status(pod, &kubelet::ended(&serde_json::from_value(pod.clone())?, exit_code, message))
}

/// Lists the objects that a member's agent has created for the app, in order, each as `PLURAL/NAME`.
fn created(fleet: &TestFleet, member: &TestMember) -> Result<Vec<String>> {
    let entries = member.cluster.audited_writes_with(&fleet.namespace)?;
    let creations = entries.iter().filter(|entry| entry["responseStatus"]["code"] == 201);
    let objects =
        creations.map(|entry| &entry["objectRef"]).filter(|object| object["namespace"] == fleet.namespace);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(objects.map(|object| format!("{}/{}", text(&object["resource"]), text(&object["name"]))).collect())
}

fn jobs_created(fleet: &TestFleet, member: &TestMember) -> Result<usize> {
    Ok(created(fleet, member)?.iter().filter(|object| object.starts_with("jobs/")).count())
}

/// Returns the generation of the app's Deployment and the UIDs of its pods. While they stay, the old version serves.
fn workload(member: &TestMember) -> Result<(Value, Vec<Value>)> {
    let pods = member.list("pods", "shop")?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
    Ok((member.get("deployments/shop")?["metadata"]["generation"].take(), pods))
}

#[test]
fn a_migration_runs_once_and_before_any_new_pod_despite_a_crash_after_every_write() -> Result<()> {
    let mut crashing = CrashingFleet::start()?;
    let workloads = |crashing: &CrashingFleet| {
        crashing.members.iter().map(|crashing| workload(&crashing.member)).collect::<Result<Vec<_>>>()
    };
    crashing.fleet.deploy("shop", spec())?;
    let old_workloads = workloads(&crashing)?;

    crashing.start_crashing();
    let stages = |spec: SpecBuilder| {
        spec.stage(stage("canary").clusters(&["a"])).stage(stage("main").clusters(&["b"]).needs_approval())
    };
    crashing.fleet.patch_app("shop", stages(with_migration("shop:2").config("NEW", "1")))?;
    let migration = |crashing: &CrashingFleet| {
        hook_pods(&crashing.members[0].member, "Running")?.pop().context("none runs")
    };
    crashing.crash_until("the migration to run", |crashing| migration(crashing).map(drop))?;
    let pod = migration(&crashing)?;
    crashing.members[0].member.agent.kill();
    assert_eq!(workloads(&crashing)?, old_workloads);

    // It ends while its agent is down.
    end_pod(&crashing.members[0].member, &pod, 0, "")?;
    crashing.members[0].restart()?;
    crashing.crash_until("the canary to pass", |crashing| {
        let rollout = crashing.fleet.app_status("shop")?["rollout"].take();
        ensure!(rollout["waitingFor"] == "Approval", "{rollout}");
        Ok(())
    })?;

    // Neither a restarted agent nor the next stage runs it again once its Job is gone.
    crashing.members[0].member.kubectl(&["delete", "job", job_of(&pod)])?;
    crashing.members[0].restart()?;
    let approval = crashing.fleet.app_status("shop")?["awaiting"]["promote"].take();
    let promotion = json!({"metadata": {"annotations": {"flotilla.dev/promote": approval}}});
    crashing.fleet.cluster.patch(&crashing.fleet.app_path("shop"), &promotion)?;
    crashing.crash_until("the last cluster to be updated", |crashing| {
        ensure!(crashing.members[1].member.image("shop")? == "shop:2", "it has not been");
        Ok(())
    })?;
    // A rollout ends only once one hub has heard from both agents, and each connection causes a write.
    crashing.stop_crashing()?;
    crashing.fleet.wait_until_ready("shop")?;

    let CrashingFleet { fleet, members, hub_kills, agent_kills, .. } = &crashing;
    assert_eq!([jobs_created(fleet, &members[0].member)?, jobs_created(fleet, &members[1].member)?], [1, 0]);
    let row = fleet.app_status("shop")?["rollout"]["hooks"][0].take();
    assert_eq!([&row["state"], &row["cluster"], &row["job"]], ["Passed", "a", job_of(&pod)]);
    println!("killed the hub {hub_kills} times and the agents {agent_kills} times");
    assert!(*hub_kills >= 6 && *agent_kills >= 6);
    Ok(())
}

#[test]
fn the_old_version_serves_and_two_never_run_when_a_migration_fails_is_cut_off_or_is_superseded() -> Result<()>
{
    let fleet = TestFleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    let canary = |cluster| stage("canary").clusters(&[cluster]);
    let workloads = || anyhow::Ok([workload(&a)?, workload(&b)?]);
    let jobs = || anyhow::Ok([jobs_created(&fleet, &a)?, jobs_created(&fleet, &b)?]);
    fleet.deploy("shop", spec().stage(canary("a")).set("rollout.maxFailures", 2))?;
    let old_workloads = workloads()?;

    // A failure stops the revision, whatever maxFailures allows.
    fleet.patch_app("shop", with_migration("shop:2"))?;
    let first_try = wait_for_running_hook(&fleet, &a)?;
    end_pod(&a, &first_try, 3, "column \"total\" exists\u{1b}[2J")?;
    let row = fleet.wait_for_reason("shop", "RolledBack")?["rollout"]["hooks"][0].take();
    assert_eq!([&row["state"], &row["cluster"], &row["job"]], ["Failed", "a", job_of(&first_try)]);
    assert_eq!(row["exitCode"], 3);
    assert_contains(row["message"].as_str().unwrap(), "column \"total\" exists");
    let shown = fleet.cli(&["status", "shop"])?;
    assert_contains_all(&shown, &["migrate", "column \"total\" exists"]);
    assert!(!shown.contains('\u{1b}'), "{shown:?}");
    assert_eq!((workloads()?, jobs()?), (old_workloads.clone(), [1, 0]));

    // Its cluster goes silent during the retry, and no other cluster takes over.
    fleet.cli(&["rollout", "retry", "shop"])?;
    let second_try = wait_for_running_hook(&fleet, &a)?;
    a.cut_network();
    fleet.wait_for_condition("shop", "Stalled", "HookOutcomeUnknown")?;
    fleet.wait_for_status("shop", "/rollout/hooks/0/state", "Unknown")?;
    end_pod(&a, &second_try, 0, "")?;
    fleet.wait_for_lease_renewals(2)?;
    assert_eq!((workloads()?, jobs()?), (old_workloads, [2, 0]));
    a.restore_network();
    fleet.wait_until_ready("shop")?;
    assert_eq!([a.image("shop")?, b.image("shop")?], ["shop:2"; 2]);
    let old_workloads = wait::until("the old pods to go", || {
        Some(workloads()?)
            .filter(|workloads| workloads.iter().all(|(_, pods)| pods.len() == 1))
            .context("some are left")
    })?;

    // An edit in mid-run waits for the Job that runs, although its own migration is for another cluster.
    fleet.set_image("shop", "shop:3")?;
    let superseded = wait_for_running_hook(&fleet, &a)?;
    fleet.patch_app("shop", spec().image("shop:4").stage(canary("b")))?;
    fleet.wait_for_status("shop", "/rollout/hooks/0/state", "Waiting")?;
    fleet.wait_for_lease_renewals(2)?;
    assert_eq!((hook_pods(&a, "Running")?.len(), jobs()?), (1, [3, 0]));
    end_pod(&a, &superseded, 0, "")?;
    end_pod(&b, &wait_for_running_hook(&fleet, &b)?, 1, "")?;
    fleet.wait_for_reason("shop", "RolledBack")?;
    assert_eq!(workloads()?, old_workloads);

    fleet.cli(&["rollout", "skip", "shop", "--hook", "migrate"])?;
    assert_eq!(fleet.wait_until_ready("shop")?["rollout"]["hooks"][0]["state"], "Skipped");
    assert_eq!([a.image("shop")?, b.image("shop")?], ["shop:4"; 2]);
    wait::until("the skip to be recorded", || {
        let events = fleet.kubectl(&["get", "events", "--field-selector=reason=GateSkipped"])?;
        ensure!(events.contains("the hook migrate"), "{events}");
        Ok(())
    })?;

    // Scaling runs no migration.
    fleet.roll_out("shop", spec().replicas(2))?;
    assert_eq!(jobs()?, [3, 1]);
    Ok(())
}

#[test]
fn a_hook_finds_what_it_needs_a_failed_smoke_test_rolls_back_and_the_jobs_go_with_the_app() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.start_member_accepting_secrets("a")?;

    // On a first install the migration waits for the app's database, and the app's pods wait for the migration.
    let labels = json!({"app.kubernetes.io/name": "db"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "db", "image": "db:never-ready"}]}});
    let database = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    fleet.create_app("shop", with_migration("shop:1").set("objects", json!([database])))?;
    let database_pod =
        wait::until("the database's pod", || a.list("pods", "db")?.pop().context("there is none"))?;
    wait::until("the hub to say what the hook waits for", || {
        let row = fleet.app_status("shop")?["rollout"]["hooks"][0].take();
        ensure!(row["state"] == "Waiting" && row["message"].to_string().contains("db"), "{row}");
        Ok(())
    })?;
    assert_eq!(jobs_created(&fleet, &a)?, 0);
    a.patch_pod_status(&database_pod, &kubelet::running())?;
    let migration = wait_for_running_hook(&fleet, &a)?;
    assert_eq!(workload(&a)?, (Value::Null, Vec::new()));
    end_pod(&a, &migration, 0, "")?;
    fleet.wait_until_ready("shop")?;
    assert_eq!(a.list("pods", "db")?[0]["metadata"]["uid"], database_pod["metadata"]["uid"]);
    let old_workload = workload(&a)?;

    // The next revision's config, Secret and service account are there before its migration.
    fleet.kubectl_with(&["create"], deliverable_secret("login", "sesame"))?;
    let needs = spec().config("SCHEMA", "2").env_from_secret("login").set("serviceAccount.create", true);
    fleet.patch_app("shop", needs.image("shop:2").set("hooks.after", one_hook("smoke")))?;
    let migration = wait_for_running_hook(&fleet, &a)?;
    let (sources, order) = (&migration["spec"]["containers"][0]["envFrom"], created(&fleet, &a)?);
    let position = |plural: &str, name: &Value| {
        let object = format!("{plural}/{}", name.as_str().unwrap());
        order
            .iter()
            .position(|created| *created == object)
            .with_context(|| format!("no {object} in {order:?}"))
    };
    let job = position("jobs", &json!(job_of(&migration)))?;
    assert!(position("secrets", &sources[0]["secretRef"]["name"])? < job);
    assert!(position("configmaps", &sources[1]["configMapRef"]["name"])? < job);
    assert!(position("serviceaccounts", &migration["spec"]["serviceAccountName"])? < job);
    assert_eq!(workload(&a)?, old_workload);

    // The smoke test starts once the new pods are Ready. Its failure rolls them back, which runs no hook.
    end_pod(&a, &migration, 0, "")?;
    a.wait_for_image("shop", "shop:2")?;
    let smoke_test = wait_for_running_hook(&fleet, &a)?;
    assert_eq!(a.list("pods", "shop")?[0]["spec"]["containers"][0]["image"], "shop:2");
    end_pod(&a, &smoke_test, 7, "the basket is empty")?;
    let row = fleet.wait_for_reason("shop", "RolledBack")?["rollout"]["hooks"][1].take();
    assert_eq!(
        [&row["name"], &row["state"], &row["exitCode"]],
        [&json!("smoke"), &json!("Failed"), &json!(7)]
    );
    a.wait_for_image("shop", "shop:1")?;
    fleet.wait_for_status("shop", "/clusters/0/revision", 1)?;
    assert_eq!(hook_pods(&a, "Failed")?.iter().map(name_of).collect::<Vec<_>>(), [name_of(&smoke_test)]);
    assert_eq!(jobs_created(&fleet, &a)?, 3);

    fleet.delete_app("shop")?;
    wait::until_equal("the Jobs and their pods to go", "", || {
        a.kubectl(&["get", "jobs,pods,secrets", "-o=name"])
    })
}
