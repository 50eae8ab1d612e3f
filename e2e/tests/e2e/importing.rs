//! What the command line makes of users' manifests, and of apps that run already.

use anyhow::Result;
use flotilla_e2e::{programs, sandbox::run};
use serde_json::{Value, json};

use crate::rig::{Fleet, assert_says, items};

const LIVE: &str = r#"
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
    let fleet = Fleet::start()?;
    check_live_import(&fleet)?;
    check_large_and_loose_files(&fleet)
}

fn check_live_import(fleet: &Fleet) -> Result<()> {
    let a = fleet.join("a")?;
    // The app runs by hand on the management cluster. With `create`, only managedFields shows what was asked for.
    fleet.cluster.kubectl_with(&["create", "-n", &fleet.namespace], LIVE)?;
    let imported = fleet.command(&["import", "deployment/shop", "-o", "json"])?.output()?;
    let mut spec = serde_json::from_slice::<Value>(&imported.stdout)?["items"][0]["spec"].take();
    let node_ports: Vec<_> = items(&spec["service"]["ports"]).iter().map(|port| &port["nodePort"]).collect();
    assert_eq!(json!(node_ports), json!([null, 30017]));
    assert_says(String::from_utf8(imported.stderr)?, "each cluster will pick its own");

    // No load balancer answers on a local cluster.
    spec["service"]["type"] = json!("NodePort");
    fleet.create_ready("shop", spec)?;
    let containers = a.get("deployments/shop")?["spec"]["template"]["spec"]["containers"].take();
    assert_eq!(containers[0]["env"], json!([{"name": "B", "value": "1"}, {"name": "A", "value": "2"}]));
    assert_eq!(containers[1]["env"], json!([{"name": "A", "value": "2"}]));

    let overrides = json!([{"clusters": ["a"], "env": [{"name": "B", "value": "$(A)"}]}]);
    let edit = crate::rig::web_app("shop", json!({"overrides": overrides}));
    let file = fleet.sandbox.write("edit.json", edit.to_string())?;
    assert_says(fleet.cli_outcome(&["plan", "-f", file.to_str().unwrap()])?.0, "$(A) cannot read that value");
    Ok(())
}

fn check_large_and_loose_files(fleet: &Fleet) -> Result<()> {
    let aliases: String = (0..150).map(|number| format!("    K{number}: *same\n")).collect();
    let body = "  podLabels: {tier: old, tier: new}\n  replicas: 2.0\n  image: &same cart:1\n";
    let app = format!(
        "apiVersion: flotilla.dev/v1alpha1\nkind: WebApp\nmetadata: {{name: cart}}\nspec:\n{body}  placement: {{all: true}}\n  config:\n    on: y-or-n\n{aliases}"
    );
    fleet.cluster.kubectl_with(&["apply", "-n", &fleet.namespace], &app)?;
    let labels = fleet.app("cart")?["spec"]["podLabels"].take();
    assert_eq!(labels, json!({"tier": "new"}));

    let other = |number| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{number}}}\n");
    let others: String = (0..5000).map(other).collect();
    let file = fleet.sandbox.write("all.yaml", format!("{app}{others}---{LIVE}"))?;
    let file = file.to_str().unwrap();

    // kubectl has applied the same text, so any difference in reading it would be a change.
    let (printed, code) = fleet.cli_outcome(&["plan", "-f", file])?;
    assert_eq!(code, 0, "{printed}");
    assert_says(printed, "sets spec.podLabels.tier more than once");
    let by_full_name = format!("{}/cart", fleet.namespace);
    let render = |more: &[&str]| {
        run(programs::cli(&fleet.sandbox, &fleet.cluster)?
            .args(["render", &by_full_name, "--cluster=a"])
            .args(more))
    };
    assert_eq!(render(&["-f", file])?, render(&[])?);
    assert_says(fleet.cli(&["import", "-f", file])?, "kind: WebApp");
    Ok(())
}
