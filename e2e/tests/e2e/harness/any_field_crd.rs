//! Stands in for another project's CRD, with one that accepts any field.

use anyhow::Result;
use flotilla_e2e::cluster::Cluster;
use serde_json::json;

use super::assertions::wait_until_true;

/// Does nothing if another test has installed it already.
pub fn install_any_field_crd(cluster: &Cluster, api_version: &str, kind: &str) -> Result<()> {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}},
            ],
        },
    });
    cluster.kubectl_with(&["apply", "--server-side"], &crd.to_string())?;
    let path = format!("/apis/{api_version}/{plural}");
    wait_until_true(&format!("{plural} to be served"), || Ok(cluster.request("GET", &path, None)?.is_some()))
}
