//! The CLI imports running apps, and reads users' manifests as kubectl does.

use anyhow::Result;
use flotilla_e2e::{programs, sandbox::run};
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
