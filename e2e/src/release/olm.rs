//! Turns the hub chart's objects into a bundle for the Operator Lifecycle Manager.
//!
//! The bundle installs into its own namespace only. In any other mode OLM would widen the hub's Role, which covers
//! Secrets, to the namespaces that it targets.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use flotilla_crds::hub::{DEFAULT_NAMESPACE, NAME};
use serde_json::{Value, json};

use super::options::VERSION;

/// The kinds of the chart that a bundle may hold.
const BUNDLE_KINDS: [&str; 6] =
    ["CustomResourceDefinition", "Service", "PodDisruptionBudget", "ClusterRole", "Role", "RoleBinding"];
const ANNOTATIONS: [(&str, &str); 6] = [
    ("operators.operatorframework.io.bundle.mediatype.v1", "registry+v1"),
    ("operators.operatorframework.io.bundle.manifests.v1", "manifests/"),
    ("operators.operatorframework.io.bundle.metadata.v1", "metadata/"),
    ("operators.operatorframework.io.bundle.package.v1", "flotilla"),
    ("operators.operatorframework.io.bundle.channels.v1", "alpha"),
    ("operators.operatorframework.io.bundle.channel.default.v1", "alpha"),
];

/// OLM makes the Deployment, the service account and its roles from the ClusterServiceVersion.
fn is_made_by_olm(object: &Value) -> bool {
    let name = &object["metadata"]["name"];
    let is_for_account = *name == NAME || *name == format!("{NAME}-{DEFAULT_NAMESPACE}");
    is_for_account && object["kind"] != "Service" && object["kind"] != "PodDisruptionBudget"
}

fn fits_a_bundle(object: &Value) -> bool {
    BUNDLE_KINDS.iter().any(|kind| object["kind"] == *kind)
}

/// Returns the objects that the user must apply beside the bundle.
pub fn left_out(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().filter(|object| !is_made_by_olm(object) && !fits_a_bundle(object))
}

/// Returns the bundle's files by their paths.
pub fn bundle(objects: &[Value], url: &str) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut documents =
        vec![("metadata/annotations".into(), json!({"annotations": BTreeMap::from(ANNOTATIONS)}))];
    let manifests = objects.iter().filter(|object| !is_made_by_olm(object) && fits_a_bundle(object)).cloned();
    for mut object in manifests.chain([cluster_service_version(objects, url)?]) {
        object["metadata"].as_object_mut().context("an object has no metadata")?.remove("namespace");
        let [name, kind] =
            [&object["metadata"]["name"], &object["kind"]].map(|text| text.as_str().unwrap_or_default());
        documents.push((format!("manifests/{name}.{}", kind.to_lowercase()), object));
    }
    let labels: String = ANNOTATIONS.iter().map(|(key, value)| format!("LABEL {key}={value}\n")).collect();
    let dockerfile = format!("FROM scratch\n{labels}COPY manifests /manifests/\nCOPY metadata /metadata/\n");
    let mut files = BTreeMap::from([("bundle.Dockerfile".into(), dockerfile.into_bytes())]);
    for (path, document) in documents {
        files.insert(format!("{path}.yaml").into(), serde_saphyr::to_string(&document)?.into_bytes());
    }
    Ok(files)
}

fn cluster_service_version(objects: &[Value], url: &str) -> Result<Value> {
    let of_account = |kind: &str| {
        let found = objects.iter().find(|object| is_made_by_olm(object) && object["kind"] == kind);
        found.with_context(|| format!("the hub's chart has no {kind}"))
    };
    let permissions =
        |kind| anyhow::Ok(json!([{"serviceAccountName": NAME, "rules": of_account(kind)?["rules"]}]));
    let mut deployment = of_account("Deployment")?["spec"].clone();
    let container = &mut deployment["template"]["spec"]["containers"][0];
    // A Subscription can set variables but not arguments, so the address comes from FLOTILLA_ADVERTISE.
    let args = container["args"].as_array_mut().context("the hub has no arguments")?;
    args.retain(|arg| !arg.as_str().is_some_and(|arg| arg.starts_with("--advertise")));
    let image = container["image"].clone();

    let crds = objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition").map(|crd| {
        let (kind, version) = (&crd["spec"]["names"]["kind"], &crd["spec"]["versions"][0]);
        json!({
            "name": crd["metadata"]["name"], "kind": kind, "displayName": kind, "version": version["name"],
            "description": version["schema"]["openAPIV3Schema"]["description"],
        })
    });
    let modes = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];
    let example: Value = serde_saphyr::from_str(include_str!("../../../examples/hello.yaml"))?;
    Ok(json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {
            "name": format!("flotilla.v{VERSION}"),
            "annotations": {
                "alm-examples": json!([example]).to_string(),
                "capabilities": "Basic Install",
                "containerImage": image,
                "operatorframework.io/suggested-namespace": DEFAULT_NAMESPACE,
                "repository": url,
            },
        },
        "spec": {
            "displayName": "Flotilla",
            "description": format!(
                "The hub of a Flotilla fleet. Install it in the namespace {DEFAULT_NAMESPACE}, and set FLOTILLA_ADVERTISE \
                 in the Subscription's config to the HOST:PORT at which agents reach it."
            ),
            "version": VERSION,
            "minKubeVersion": "1.30.0",
            "provider": {"name": "Flotilla", "url": url},
            "installModes": modes.map(|mode| json!({"type": mode, "supported": mode == "OwnNamespace"})),
            "customresourcedefinitions": {"owned": Vec::from_iter(crds)},
            "relatedImages": [{"name": NAME, "image": image}],
            "install": {"strategy": "deployment", "spec": {
                "deployments": [{"name": NAME, "spec": deployment}],
                "permissions": permissions("Role")?,
                "clusterPermissions": permissions("ClusterRole")?,
            }},
        },
    }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{chart, sandbox::Sandbox, tools::Tool};

    #[test]
    fn the_bundle_owns_the_crds_keeps_secrets_to_its_namespace_and_leaves_out_only_admission_policies() {
        let args = ["--namespace", DEFAULT_NAMESPACE, "--set=webhook.enabled=false"];
        let objects = chart::render(&Sandbox::new().unwrap(), Tool::Helm, NAME, &args).unwrap();
        let kinds: BTreeSet<_> = left_out(&objects).map(|object| object["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds, ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].into());

        let files = bundle(&objects, "https://example.com").unwrap();
        let csv = &files[&PathBuf::from(format!("manifests/flotilla.v{VERSION}.clusterserviceversion.yaml"))];
        let spec = serde_saphyr::from_slice::<Value>(csv).unwrap()["spec"].take();
        let owned = spec["customresourcedefinitions"]["owned"].as_array().unwrap();
        assert_eq!(owned.len(), flotilla_crds::all_definitions().len());
        for crd in owned {
            let path = format!("manifests/{}.customresourcedefinition.yaml", crd["name"].as_str().unwrap());
            assert!(files.contains_key(&PathBuf::from(path)) && crd["description"].is_string(), "{crd}");
        }
        let has = |part: &str, text: &str| spec["install"]["spec"][part].to_string().contains(text);
        assert!(
            has("permissions", "secrets")
                && !has("clusterPermissions", "secrets")
                && has("clusterPermissions", "webapps")
        );
        assert!(has("deployments", "--listen") && !has("deployments", "--advertise"));
    }
}
