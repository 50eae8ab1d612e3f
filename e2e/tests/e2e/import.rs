//! The CLI imports running apps, and reads users' manifests as kubectl does.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use flotilla_e2e::{chart::helm, programs, sandbox::run, tools::Tool};
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains, items, spec, web_app};

const RUNNING_APP: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {run: shop}}
  template:
    metadata: {labels: {run: shop}}
    spec:
      containers:
        - name: app
          image: shop:1
          env: [{name: A, value: "1"}, {name: B, value: $(A)}, {name: A, value: "2"}]
        - name: proxy
          image: proxy:1
          env: [{name: A, value: "1"}, {name: A, value: "2"}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  type: LoadBalancer
  selector: {run: shop}
  ports: [{name: picked, port: 80}, {name: chosen, port: 81, nodePort: 30017}]
"#;

const RELEASE: &str = include_str!("../../../cli/fixtures/release.yaml");
const RELEASE_WITH_HOOKS: &str = include_str!("../../../cli/fixtures/hooks.yaml");

#[test]
fn a_chart_is_imported_whole_and_the_api_server_takes_the_result() -> Result<()> {
    let fleet = TestFleet::start()?;
    let chart = fleet.file_path("stock")?;
    run(helm(&fleet.sandbox, Tool::Helm)?.args(["create", &chart]))?;
    let values = "--set=ingress.enabled=true,autoscaling.enabled=true";
    let stock = run(helm(&fleet.sandbox, Tool::Helm)?.args(["template", "shop", &chart, values]))?;
    let release = RELEASE.replace("namespace: books", &format!("namespace: {}", fleet.namespace));
    let (secrets, rest) = (fleet.write_file("secrets.yaml", "")?, fleet.file_path("rest.yaml")?);

    for manifests in [RELEASE_WITH_HOOKS, &stock, &release] {
        let file = fleet.write_file("input.yaml", manifests)?;
        let import = ["import", "-f", &file, "--strict", "--secrets", &secrets, "--rest", &rest];
        let expected = fleet.cli_json(&import)?["items"][0]["spec"].take();
        // kubectl must read the YAML as the same spec, and the CRD must take that as it is.
        let stored = fleet.kubectl_with(&["apply", "--dry-run=server", "-o=json"], fleet.cli(&import)?)?;
        let mut stored = serde_json::from_str::<Value>(&stored)?["spec"].take();
        stored.pointer_mut("/ports/0/protocol").map(Value::take);
        assert_eq!(flotilla_crds::without_nulls(stored), expected);
        assert!(!fleet.cli_output(&import)?.text.contains("secret-value"));
    }
    assert_eq!(fs::metadata(&secrets)?.permissions().mode() & 0o777, 0o600);
    for file in [&secrets, &rest] {
        fleet.kubectl(&["apply", "--dry-run=server", "-f", file])?;
    }

    let pod = "\n---\n{apiVersion: v1, kind: Pod, metadata: {name: migrate}}";
    let file = fleet.write_file("pod.yaml", format!("{stock}{pod}"))?;
    assert_eq!(fleet.cli_output(&["import", "-f", &file])?.exit_code, 0);
    let quoted = fleet.write_file("quoted.yaml", release.replace("replicas: 2", "replicas: \"2\""))?;
    for (args, expected) in [
        (&["-f", &file, "--strict"][..], "Pod migrate is left out"),
        (&["-f", &file, "--secrets", &file], "--secrets would replace"),
        (&["-f", &file, "--secrets", "-"], "--secrets needs a plain file"),
        (&["-f", &quoted], "quoted.yaml: Deployment library-queue (object 7): spec.replicas"),
    ] {
        let output = fleet.cli_output(&[&["import"], args].concat())?;
        assert_eq!(output.exit_code, 1);
        assert_contains(output.text, expected);
    }
    Ok(())
}

#[test]
fn adopting_an_imported_release_restarts_no_pod() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let namespace = json!({"metadata": {"name": fleet.namespace, "labels": {"flotilla.dev/allow": "true"}}});
    a.cluster.create("/api/v1/namespaces", &namespace)?;
    a.kubectl_with(&["create", "--field-manager=helm"], &running_release())?;
    let pods_and_templates = || {
        for deployment in ["deployment/shop", "deployment/shop-queue"] {
            a.kubectl(&["rollout", "status", deployment])?;
        }
        let templates = "-o=jsonpath={.items[*].spec.template}";
        anyhow::Ok([
            a.kubectl(&["get", "pods,replicasets", "-o=name", "--selector=role in (web, queue)"])?,
            a.kubectl(&["get", "deployments", templates])?,
        ])
    };
    let before = pods_and_templates()?;

    let kubeconfig = a.cluster.kubeconfig.to_str().unwrap();
    let mut imported = fleet.cli_json(&[
        "import",
        "deployment/shop",
        "--strict",
        "--kubeconfig",
        kubeconfig,
    ])?["items"][0]["spec"]
        .take();
    let objects: Vec<_> =
        items(&imported["objects"]).iter().map(|object| &object["metadata"]["name"]).collect();
    assert_eq!(json!(objects), json!(["settings", "shop-queue"]));
    assert_eq!(imported["cronJobs"][0]["name"], "digest");
    assert_eq!(imported["hooks"]["before"][0]["name"], "migrate");
    for default in
        ["dnsPolicy", "terminationMessagePath", "imagePullPolicy", "timeoutSeconds", "clusterIP", "uid"]
    {
        assert!(!imported.to_string().contains(default), "{default} is in {imported:#}");
    }

    imported["adopt"] = json!(true);
    fleet.deploy("shop", imported)?;
    assert_eq!(pods_and_templates()?, before);
    assert_eq!(a.get("configmaps/settings")?["metadata"]["labels"]["flotilla.dev/app"], "shop");
    Ok(())
}

/// Returns a release with a web process, a worker, a cron job and a hook, beside a ConfigMap that is not part of it.
fn running_release() -> Value {
    let labels = |role: &str| json!({"app.kubernetes.io/instance": "town", "app.kubernetes.io/managed-by": "Helm", "role": role});
    let object = |api_version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels("part")}, "spec": spec});
    let template = |role: &str, variables: [&str; 2]| {
        let container = json!({
            "name": role, "image": "web:1", "ports": [{"name": "http", "containerPort": 80}],
            "env": variables.map(|name| json!({"name": name, "value": "1"})),
            "envFrom": [{"configMapRef": {"name": "settings"}}],
            "livenessProbe": {"httpGet": {"port": "http"}}, "resources": {"requests": {"cpu": "0.1"}},
        });
        json!({"metadata": {"labels": labels(role), "annotations": {"checksum/config": "0a1b"}}, "spec": {"containers": [container]}})
    };
    let deployment = |name: &str, role: &str, variables| {
        let spec =
            json!({"selector": {"matchLabels": {"role": role}}, "template": template(role, variables)});
        object("apps/v1", "Deployment", name, spec)
    };
    let mut job = template("digest", ["A", "C"]);
    job["spec"]["restartPolicy"] = json!("Never");
    let mut hook = object("batch/v1", "Job", "shop-migrate-4", json!({"template": job}));
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-upgrade"});
    let config_map = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"MODE": "on"}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        config_map("settings"),
        config_map("unrelated"),
        hook,
        deployment("shop", "web", ["A", "B"]),
        deployment("shop-queue", "queue", ["B", "A"]),
        object("batch/v1", "CronJob", "shop-digest", json!({"schedule": "0 6 1 1 *", "jobTemplate": {"spec": {"template": job}}})),
        object("v1", "Service", "shop", json!({"selector": {"role": "web"}, "ports": [{"port": 80, "targetPort": "http"}]})),
        object("networking.k8s.io/v1", "NetworkPolicy", "shop-queue", json!({"podSelector": {"matchLabels": {"role": "queue"}}})),
    ]})
}

#[test]
fn imports_run_on_another_cluster_and_files_are_read_as_kubectl_reads_them() -> Result<()> {
    let fleet = TestFleet::start()?;
    check_live_import(&fleet)?;
    check_large_and_unusual_files(&fleet)
}

fn check_live_import(fleet: &TestFleet) -> Result<()> {
    let a = fleet.join("a")?;
    // The app is created directly on the management cluster. Only managedFields shows which node port the user chose.
    fleet.kubectl_with(&["create"], RUNNING_APP)?;
    let output = fleet.cli_command(&["import", "deployment/shop", "-o", "json"])?.output()?;
    let mut imported = serde_json::from_slice::<Value>(&output.stdout)?["items"][0]["spec"].take();
    let node_ports: Vec<_> =
        items(&imported["service"]["ports"]).iter().map(|port| &port["nodePort"]).collect();
    assert_eq!(json!(node_ports), json!([null, 30017]));
    assert_contains(String::from_utf8(output.stderr)?, "each cluster will pick its own");

    // No load balancer answers on a local cluster.
    imported["service"]["type"] = json!("NodePort");
    fleet.deploy("shop", imported)?;
    let containers = a.get("deployments/shop")?["spec"]["template"]["spec"]["containers"].take();
    assert_eq!(containers[0]["env"], json!([{"name": "B", "value": "1"}, {"name": "A", "value": "2"}]));
    assert_eq!(containers[1]["env"], json!([{"name": "A", "value": "2"}]));

    let env = spec().set("env", json!([{"name": "B", "value": "$(A)"}]));
    let file = fleet.write_file("edit.json", web_app("shop", spec().override_on("a", env)))?;
    assert_contains(fleet.cli_output(&["plan", "-f", &file])?.text, "$(A) cannot read that value");
    Ok(())
}

fn check_large_and_unusual_files(fleet: &TestFleet) -> Result<()> {
    // This manifest has many aliases, a repeated key, a float for an integer, and a key that YAML 1.1 reads as true.
    let aliases: String = (0..150).map(|number| format!("    K{number}: *same\n")).collect();
    let body = "  podLabels: {tier: old, tier: new}\n  replicas: 2.0\n  image: &same cart:1\n";
    let app = format!(
        "apiVersion: flotilla.dev/v1alpha1\nkind: WebApp\nmetadata: {{name: cart}}\nspec:\n{body}  placement: {{all: true}}\n  config:\n    on: y-or-n\n{aliases}"
    );
    fleet.kubectl_with(&["apply"], &app)?;
    let labels = fleet.app("cart")?["spec"]["podLabels"].take();
    assert_eq!(labels, json!({"tier": "new"}));

    let other = |number| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{number}}}\n");
    let others: String = (0..5000).map(other).collect();
    let file = fleet.write_file("all.yaml", format!("{app}{others}---{RUNNING_APP}"))?;

    // kubectl has applied the same text, so any difference in reading it would be a change.
    let plan = fleet.cli_output(&["plan", "-f", &file])?;
    assert_eq!(plan.exit_code, 0, "{plan:?}");
    assert_contains(plan.text, "sets spec.podLabels.tier more than once");
    let by_full_name = format!("{}/cart", fleet.namespace);
    let render = |more: &[&str]| {
        run(programs::cli(&fleet.sandbox, &fleet.cluster)?
            .args(["render", &by_full_name, "--cluster=a"])
            .args(more))
    };
    assert_eq!(render(&["-f", &file])?, render(&[])?);
    assert_contains(fleet.cli(&["import", "-f", &file])?, "kind: WebApp");
    Ok(())
}
