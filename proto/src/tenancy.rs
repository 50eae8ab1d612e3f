//! The checks that keep an app to its own namespace and its own objects.
//!
//! The hub runs them on each final child set. The agent runs them again, so that it need not trust the hub.

use serde_json::Value;

use crate::{AppId, GroupKind, label};

/// The cluster-scoped kinds of Kubernetes and of common add-ons. An agent finds any other by discovery.
const CLUSTER_SCOPED_KINDS: &[&str] = &[
    "APIService.apiregistration.k8s.io",
    "CSIDriver.storage.k8s.io",
    "CSINode.storage.k8s.io",
    "CertificateSigningRequest.certificates.k8s.io",
    "ClusterExternalSecret.external-secrets.io",
    "ClusterIssuer.cert-manager.io",
    "ClusterPolicy.kyverno.io",
    "ClusterRole.rbac.authorization.k8s.io",
    "ClusterRoleBinding.rbac.authorization.k8s.io",
    "ClusterSecretStore.external-secrets.io",
    "ClusterTrustBundle.certificates.k8s.io",
    "CustomResourceDefinition.apiextensions.k8s.io",
    "DeviceClass.resource.k8s.io",
    "FlowSchema.flowcontrol.apiserver.k8s.io",
    "GatewayClass.gateway.networking.k8s.io",
    "IPAddress.networking.k8s.io",
    "IngressClass.networking.k8s.io",
    "MutatingAdmissionPolicy.admissionregistration.k8s.io",
    "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io",
    "MutatingWebhookConfiguration.admissionregistration.k8s.io",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PodSecurityPolicy.policy",
    "PriorityClass.scheduling.k8s.io",
    "PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io",
    "ResourceSlice.resource.k8s.io",
    "RuntimeClass.node.k8s.io",
    "ServiceCIDR.networking.k8s.io",
    "StorageClass.storage.k8s.io",
    "ValidatingAdmissionPolicy.admissionregistration.k8s.io",
    "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io",
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
    "VolumeAttachment.storage.k8s.io",
    "VolumeAttributesClass.storage.k8s.io",
    "VolumeSnapshotClass.snapshot.storage.k8s.io",
];

pub fn is_known_cluster_scoped(kind: &GroupKind) -> bool {
    CLUSTER_SCOPED_KINDS.contains(&kind.to_string().as_str())
}

/// Returns why an app may not have this object as a child, as words that follow the object's kind and name.
pub fn check_child(object: &Value, app: &AppId) -> Result<(), String> {
    let kind = GroupKind::of(object).ok_or("needs a valid apiVersion and kind")?;
    if is_known_cluster_scoped(&kind) {
        return Err("is cluster-scoped, and an app owns only objects in its namespace; apply it to the members yourself".into());
    }
    if kind.group == "flotilla.dev" {
        return Err("is one of Flotilla's own resources; apply it to the hub's cluster".into());
    }
    let metadata = &object["metadata"];
    if !metadata["name"].as_str().is_some_and(is_valid_name) {
        return Err("needs a metadata.name of at most 253 letters, digits, '-', '.', '_' and ':'".into());
    }
    if !metadata["namespace"].is_null() && metadata["namespace"] != *app.namespace {
        return Err(format!(
            "names the namespace {}, and an app owns only objects in its own; leave metadata.namespace out",
            metadata["namespace"]
        ));
    }
    check_labels(object, app)
}

/// Returns whether a name is safe to use as one segment of an API path. Each kind may have stricter rules.
pub fn is_valid_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

/// Refuses labels that would pass the object, or anything made from a template in it, off as another app's.
fn check_labels(value: &Value, app: &AppId) -> Result<(), String> {
    for key in [label::APP, label::PROCESS_OF] {
        if value["metadata"]["labels"].get(key).is_some_and(|owner| *owner != *app.name) {
            return Err(format!("has the label {key} of another app; leave Flotilla's labels out"));
        }
    }
    match value {
        Value::Object(fields) => fields.values().try_for_each(|field| check_labels(field, app)),
        Value::Array(items) => items.iter().try_for_each(|item| check_labels(item, app)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_app_reaches_no_other_namespace_scope_or_app() {
        let check = |api_version: &str, kind: &str, metadata: Value, spec: Value| {
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
            check_child(&object, &AppId::new("team", "shop")).err().unwrap_or_default()
        };
        let named = || json!({"name": "x"});
        let template = |app| json!({"template": {"metadata": {"labels": {label::APP: app}}}});
        assert_eq!(
            check("apps/v1", "Deployment", json!({"name": "x", "namespace": "team"}), template("shop")),
            ""
        );
        assert_eq!(check("example.com/v1", "Node", named(), Value::Null), "");
        for (error, expected) in [
            (check("v1", "Namespace", named(), Value::Null), "is cluster-scoped"),
            (check("flotilla.dev/v1alpha1", "WebApp", named(), Value::Null), "is one of Flotilla's own"),
            (check("v1/../..", "Service", named(), Value::Null), "needs a valid apiVersion"),
            (check("v1", "Service", json!({"name": "../x"}), Value::Null), "needs a metadata.name"),
            (
                check("v1", "Service", json!({"name": "x", "namespace": "other"}), Value::Null),
                "names the namespace",
            ),
            (check("apps/v1", "Deployment", named(), template("cart")), "has the label flotilla.dev/app"),
        ] {
            assert!(error.starts_with(expected), "{error:?} does not start with {expected:?}");
        }
    }
}
