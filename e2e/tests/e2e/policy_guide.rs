//! The walk through `docs/guides/policy.md`. `--nocapture` shows the guide's output.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use axum::Router;
use flotilla_daemon::lock;
use flotilla_e2e::{
    RUNTIME, chart, port::ReservedPort, prometheus::Prometheus, shell::Shell, tools::Tool, wait, workspace,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use crate::harness::{
    Exporter, HUB_NAMESPACE, LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, items, spec,
    wait_until_true, web_app,
};

const GUIDE: &str = include_str!("../../../docs/guides/policy.md");
const RELEASE: &str = r#"kubectl --context alice -n team-a patch webapp shop --type merge -p '{"spec": {"image": "nginxinc/nginx-unprivileged:1.28"}}'"#;
const PROMOTE: &str = "flotilla --context bob rollout promote shop -n team-a";

/// Runs the guide's commands on its files, with this test's names and with shorter waits.
struct Reader<'a> {
    fleet: &'a TestFleet,
    shell: Shell,
    chat_url: String,
}

impl<'a> Reader<'a> {
    fn new(fleet: &'a TestFleet, chat_url: String) -> Result<Self> {
        let reader = Self { fleet, shell: Shell::new(&fleet.sandbox, &[&fleet.cluster])?, chat_url };
        let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&reader.shell.kubeconfig)?)?;
        for name in ["alice", "bob"] {
            let user = fleet.cluster.kubeconfig_as(name)["users"][0]["user"].take();
            let context = json!({"cluster": config["clusters"][0]["name"], "user": name});
            config["users"].as_array_mut().unwrap().push(json!({"name": name, "user": user}));
            config["contexts"].as_array_mut().unwrap().push(json!({"name": name, "context": context}));
        }
        fs::write(&reader.shell.kubeconfig, config.to_string())?;

        let folder = fleet.sandbox.path("examples/policy");
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(workspace().join("examples/policy"))? {
            let entry = entry?;
            fs::write(folder.join(entry.file_name()), reader.adapt(&fs::read_to_string(entry.path())?))?;
        }
        Ok(reader)
    }

    fn adapt(&self, text: &str) -> String {
        let replacements = [
            ("team-a", self.fleet.namespace.as_str()),
            ("fra-1", "a"),
            ("$CHAT_URL", &self.chat_url),
            ("soak: 10m", "soak: 1s"),
            ("delay: 1m", "delay: 0s"),
            ("interval: 30s", "interval: 1s"),
            ("2027-12-20", "2020-12-20"),
            ("2028-01-03", "2128-01-03"),
        ];
        replacements.iter().fold(text.into(), |text, (from, to)| text.replace(from, to))
    }

    /// Returns all that a command printed, and its exit code unless that is 0.
    fn attempt(&self, command: &str) -> Result<String> {
        let (folder, adapted) = (self.fleet.file_path("")?, self.adapt(command));
        let printed = self.shell.run(&format!("cd '{folder}'; {adapted} 2>&1 || echo \"exit $?\""))?;
        println!("$ {command}\n{printed}");
        Ok(printed)
    }

    /// Runs a command that the guide has, and that must end with this exit code.
    fn follow_with_exit(&self, command: &str, code: u8) -> Result<String> {
        ensure!(GUIDE.lines().any(|line| line == command), "the guide lacks {command}");
        let printed = self.attempt(command)?;
        let exit = printed.lines().last().and_then(|line| line.strip_prefix("exit ")).unwrap_or("0");
        ensure!(exit == code.to_string(), "{command}: {printed}");
        Ok(printed)
    }

    fn follow(&self, command: &str) -> Result<String> {
        self.follow_with_exit(command, 0)
    }
}

/// Applies the chart's roles for users and its admission policy. This cluster has no controller to aggregate roles.
fn install_separate_approvals(fleet: &TestFleet) -> Result<()> {
    let args = ["--namespace", HUB_NAMESPACE, "--set=approvals.separate=true"];
    let mut objects = chart::render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &args)?;
    let built_in = fleet.cluster.get("/apis/rbac.authorization.k8s.io/v1/clusterroles")?;
    let is_part_of_edit = |role: &&Value| {
        let labels = &role["metadata"]["labels"];
        ["edit", "view"]
            .iter()
            .any(|to| labels[format!("rbac.authorization.k8s.io/aggregate-to-{to}")] == "true")
    };
    let parts = objects.iter().chain(items(&built_in["items"])).filter(is_part_of_edit);
    let rules = json!({"rules": Vec::from_iter(parts.flat_map(|role| items(&role["rules"])))});
    fleet.kubectl(&["patch", "clusterrole", "edit", "--type=merge", "-p", &rules.to_string()])?;

    objects.retain(|object| {
        object["kind"].as_str().is_some_and(|kind| kind.starts_with("ValidatingAdmissionPolicy"))
            || object["metadata"]["name"] == "flotilla-approve"
            || object["metadata"]["name"] == "flotilla-fleet-reader"
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    fleet.kubectl_with(&["apply"], list).map(drop)
}

#[test]
fn a_five_line_app_gets_stages_and_a_check_waits_out_a_freeze_and_is_approved_and_announced() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    install_separate_approvals(&fleet)?;
    let metrics = Exporter::start(&format!("http_errors_total{{namespace=\"{}\"}} 0\n", fleet.namespace))?;
    let port = ReservedPort::reserve()?;
    let prometheus = Prometheus::start(&fleet.sandbox, &port, metrics.address)?;
    let a = fleet.join_with_prometheus("a", &prometheus.url)?;
    let b = fleet.join_with_prometheus("b", &prometheus.url)?;

    let (chat, mut server) = (Arc::new(Mutex::new(String::new())), JoinSet::new());
    let (posted, listener) = (chat.clone(), RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?);
    let reader = Reader::new(&fleet, format!("http://{}/hook", listener.local_addr()?))?;
    let record = Router::new().fallback(async move |body: String| lock(&posted).push_str(&body));
    server.spawn_on(axum::serve(listener, record).into_future(), RUNTIME.handle());
    let wait_for_chat = |text: &str| {
        wait::until("a message in the chat", || {
            let messages = lock(&chat).to_lowercase();
            ensure!(messages.contains(text), "the chat has no {text}: {messages}");
            Ok(())
        })
    };

    reader.follow("kubectl apply -f examples/policy/people.yaml")?;
    reader.follow("kubectl label membercluster fra-1 ring=canary")?;
    reader.follow(
        r#"kubectl -n flotilla-system create secret generic team-a-chat --from-literal=url="$CHAT_URL""#,
    )?;
    reader.follow("kubectl apply -f examples/policy/production.yaml")?;
    assert_contains(GUIDE, &fs::read_to_string(workspace().join("examples/policy/shop.yaml"))?);
    reader.follow("kubectl --context alice apply -f examples/policy/shop.yaml")?;
    fleet.wait_for_status("shop", "/rollout/waitingFor", "Approval")?;
    assert_contains_all(
        reader.follow("flotilla --context alice explain shop -n team-a")?,
        &["default of production", "rollout.checks[errors]", "enforced by production", "2 of 20"],
    );
    assert_eq!(fleet.app_status("shop")?["rollout"]["checks"][0]["state"], "Passed");
    assert_eq!(b.get("deployments/shop")?, Value::Null);

    wait_for_chat("rollout promote shop")?;
    let refusal = reader.follow_with_exit("flotilla --context alice rollout promote shop -n team-a", 1)?;
    assert!(refusal.contains("approve") && !refusal.contains("denied request"), "{refusal}");
    reader.follow(PROMOTE)?;
    reader.follow("flotilla --context alice rollout status shop -n team-a")?;
    wait_for_chat("rolled out")?;
    assert_eq!(fleet.app("shop")?["spec"], json!({"image": "nginxinc/nginx-unprivileged:1.27"}));
    assert_contains(reader.attempt("flotilla --context alice rollout check shop -n team-a")?, "at most 0.5");

    let plan = reader.follow_with_exit("flotilla plan -f examples/policy/year-end.yaml", 1)?;
    assert_contains_all(plan, &["hold 1 app", "holds new revisions until 2128-01-03"]);
    let freeze = || {
        reader.follow("kubectl apply -f examples/policy/year-end.yaml")?;
        let path = "/apis/flotilla.dev/v1alpha1/fleetpolicies/year-end";
        wait_until_true("the freeze", || {
            Ok(fleet.cluster.get(path)?["status"]["frozenUntil"] == "2128-01-03T00:00:00Z")
        })
    };
    freeze()?;
    reader.follow(RELEASE)?;
    fleet.wait_for_status("shop", "/rollout/waitingFor", "Freeze")?;
    assert_contains_all(
        reader.follow("flotilla --context alice status shop -n team-a")?,
        &["frozen until 2128-01-03", "Nobody is on call", "rollout unfreeze shop"],
    );
    assert_eq!(a.image("shop")?, "nginxinc/nginx-unprivileged:1.27");
    let soon = format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(3));
    let patch = json!([{"op": "replace", "path": "/spec/freezes/0/until", "value": soon}]);
    fleet.kubectl(&["patch", "fleetpolicy", "year-end", "--type=json", "-p", &patch.to_string()])?;
    fleet.wait_for_status("shop", "/rollout/waitingFor", "Approval")?;
    assert_eq!(
        [a.image("shop")?, b.image("shop")?],
        ["nginxinc/nginx-unprivileged:1.28", "nginxinc/nginx-unprivileged:1.27"]
    );

    // A freeze also stops a rollout that is under way.
    freeze()?;
    wait_until_true("the offer to unfreeze", || {
        Ok(fleet.app_status("shop")?["awaiting"]["unfreeze"].is_string())
    })?;
    let by_alice = reader.attempt("flotilla --context alice rollout unfreeze shop -n team-a --reason now")?;
    assert_contains_all(by_alice, &["approve", "exit 1"]);
    reader.follow(
        "flotilla --context bob rollout unfreeze shop -n team-a --reason 'Fixes the checkout outage'",
    )?;
    fleet.wait_for_warning("shop", "Fixes the checkout outage")?;
    reader.follow(PROMOTE)?;
    fleet.wait_until_ready("shop")?;
    assert_eq!(b.image("shop")?, "nginxinc/nginx-unprivileged:1.28");

    previews_show_quotas_dependencies_and_what_a_policy_would_move(&reader)
}

fn previews_show_quotas_dependencies_and_what_a_policy_would_move(reader: &Reader) -> Result<()> {
    let fleet = reader.fleet;
    let plan = |object: Value| {
        reader.attempt(&format!("flotilla plan -n team-a -f {}", fleet.write_file("plan.json", object)?))
    };
    let cart = spec().image("cart:1").set("dependsOn", json!([{"name": "api"}]));
    assert_contains_all(
        plan(web_app("cart", cart.clone()))?,
        &["dependsOn names api", "the freeze holidays", "4 of 20", "checks errors"],
    );
    assert_contains(plan(web_app("cart", cart.replicas(10)))?, "to 22, over the quota of 20");

    let rules = json!({"defaults": {"placement": {"clusters": ["gone"]}}, "quota": {"replicas": 1}});
    let first = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "FleetPolicy", "metadata": {"name": "first"}, "spec": rules});
    assert_contains_all(
        plan(first)?,
        &["placement.clusters (default of first)", "waits for approval", "over the quota of 1 for replicas"],
    );

    let only_clusters = r#"[{"op": "replace", "path": "/rules/0/resources", "value": ["memberclusters"]}]"#;
    fleet.kubectl(&["patch", "clusterrole", "flotilla-fleet-reader", "--type=json", "-p", only_clusters])?;
    assert_contains_all(
        reader.follow("flotilla --context alice explain shop -n team-a")?,
        &["this preview leaves them out", "enforced by production"],
    );
    Ok(())
}
