//! A DNSEndpoint CRD with the fields and the limits of the one that comes with external-dns.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{cluster::Cluster, wait};

/// Lists the DNSEndpoints of every namespace.
pub const ALL_PATH: &str = "/apis/externaldns.k8s.io/v1alpha1/dnsendpoints";

pub fn path(namespace: &str, name: &str) -> String {
    format!("/apis/externaldns.k8s.io/v1alpha1/namespaces/{namespace}/dnsendpoints/{name}")
}

pub fn install_crd(cluster: &Cluster) -> Result<()> {
    let text = |min: u32, max: u32| json!({"type": "string", "minLength": min, "maxLength": max});
    let list = |items, max: u32| json!({"type": "array", "items": items, "maxItems": max});
    let object = |fields| json!({"type": "object", "properties": fields});
    let mut record = object(json!({
        "dnsName": text(1, 254),
        "recordType": {"type": "string", "enum": ["A", "AAAA", "CNAME", "MX", "NS", "SRV", "TXT"]},
        "recordTTL": {"type": "integer", "minimum": 0, "maximum": i32::MAX},
        "targets": list(text(1, 4096), 1000),
        "setIdentifier": text(0, 255),
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
        "providerSpecific": list(object(json!({"name": text(1, 253), "value": text(0, 4096)})), 100),
    }));
    record["required"] = json!(["dnsName", "recordType"]);
    let schema = object(json!({
        "spec": object(json!({"endpoints": list(record, 1000)})),
        "status": object(json!({"observedGeneration": {"type": "integer"}})),
    }));
    let crd = json!({
        "metadata": {
            "name": "dnsendpoints.externaldns.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": "externaldns.k8s.io", "scope": "Namespaced",
            "names": {"kind": "DNSEndpoint", "plural": "dnsendpoints"},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            }],
        },
    });
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd)?;
    wait::until("DNSEndpoints to be served", || {
        cluster.request("GET", ALL_PATH, None)?.map(drop).context("they are not")
    })
}
