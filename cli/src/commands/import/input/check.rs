//! Refuses an object that an API server would refuse for its name or for the type of a field.
//!
//! The later steps rely on this: they write into the built-in kinds by index, which panics on a field of the wrong type.

use anyhow::{Result, anyhow, bail, ensure};
use flotilla_proto::{GroupKind, label, tenancy};
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    hook_timing::why_no_hook,
    triage::{is_helm_test, is_kustomization, is_made_by_cluster},
};
use crate::commands::import::fields::{
    CRON_JOB, DEPLOYMENT, JOB, entries, group_kind, is_app_name, is_dns_label, is_kind, items, name,
    pod_spec, template_path, text,
};

/// The kinds whose misspelling would otherwise pass for a custom kind.
const COMMON_KINDS: [&str; 11] = [
    "ConfigMap",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "HTTPRoute",
    "Ingress",
    "Job",
    "Secret",
    "Service",
    "ServiceAccount",
    "StatefulSet",
];

pub fn check_object(object: &Value) -> Result<()> {
    ensure!(
        GroupKind::of(object).is_some(),
        "apiVersion and kind must be like apps/v1 and Deployment; check their spelling"
    );
    if is_kustomization(object) || is_kind(object, "Pod") {
        return Ok(());
    }
    if is_kind(object, JOB) {
        return check_job(object);
    }
    check_metadata(object)?;
    check_types(object)?;
    if [DEPLOYMENT, CRON_JOB].contains(&group_kind(object).as_str()) {
        check_containers(object)?;
    }
    for (index, port) in
        items(&object["spec"]["ports"]).enumerate().filter(|_| group_kind(object) == "Service")
    {
        ensure!(
            text(&port["targetPort"]).parse::<u32>().is_err(),
            "spec.ports[{index}].targetPort is a number in quotes; remove the quotes"
        );
    }
    Ok(())
}

/// Checks only a Job that will become a hook, because nothing reads the others.
fn check_job(job: &Value) -> Result<()> {
    if is_helm_test(job) || is_made_by_cluster(job) || why_no_hook(job).is_some() {
        return Ok(());
    }
    let mut job = job.clone();
    if let Some(prefix) = job["metadata"]["generateName"].as_str().filter(|prefix| !prefix.is_empty()) {
        job["metadata"]["name"] = json!(format!("{prefix}x"));
    }
    check_metadata(&job)?;
    ensure!(
        job["apiVersion"] == "batch/v1",
        "Kubernetes serves a Job only as batch/v1; correct its apiVersion"
    );
    parse_as::<batch::v1::Job>(&job)?;
    for field in ["backoffLimit", "activeDeadlineSeconds"] {
        ensure!(
            job["spec"][field].as_i64().is_none_or(|number| number >= 0),
            "spec.{field} must not be negative"
        );
    }
    check_containers(&job)
}

fn check_metadata(object: &Value) -> Result<()> {
    let metadata = &object["metadata"];
    ensure!(!metadata["name"].is_null(), "metadata.name is missing; give the object a name");
    ensure!(metadata["name"].is_string(), "metadata.name must be text; put it in quotes");
    let name = name(object);
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let is_subdomain = || name.len() <= 253 && name.split('.').all(is_part);
    let (is_valid, rule) = match group_kind(object).as_str() {
        "Service" => {
            (is_app_name(name), "at most 63 lower-case letters, digits and inner '-', starting with a letter")
        }
        kind if kind.ends_with(".rbac.authorization.k8s.io") => {
            (tenancy::is_valid_name(name), "at most 253 letters, digits, '-', '.', '_' and ':'")
        }
        _ => (is_subdomain(), "at most 253 lower-case letters, digits and inner '-' or '.'"),
    };
    ensure!(is_valid, "metadata.name must be {rule}");
    let namespace = &metadata["namespace"];
    ensure!(
        namespace.is_null() || namespace == "" || is_dns_label(text(namespace)),
        "metadata.namespace must be text of at most 63 lower-case letters, digits and inner '-'"
    );
    for field in ["labels", "annotations"] {
        ensure!(metadata[field].is_null() || metadata[field].is_object(), "metadata.{field} must be a map");
        if let Some((key, _)) = entries(&metadata[field]).find(|(_, value)| !value.is_string()) {
            bail!("metadata.{field}.{key} must be text; put it in quotes");
        }
    }
    for (key, value) in entries(&metadata["labels"]) {
        ensure!(
            label::parse(&format!("{key}={}", text(value))).is_ok(),
            "metadata.labels.{key} must have a key and a value of at most 63 letters, digits and inner '-', '_' or '.'"
        );
    }
    Ok(())
}

fn check_types(object: &Value) -> Result<()> {
    let api_version = text(&object["apiVersion"]);
    match (api_version, text(&object["kind"])) {
        ("apps/v1", "Deployment") => parse_as::<apps::v1::Deployment>(object),
        ("apps/v1", "StatefulSet") => parse_as::<apps::v1::StatefulSet>(object),
        ("apps/v1", "DaemonSet") => parse_as::<apps::v1::DaemonSet>(object),
        ("autoscaling/v1", "HorizontalPodAutoscaler") => {
            parse_as::<autoscaling::v1::HorizontalPodAutoscaler>(object)
        }
        ("autoscaling/v2" | "autoscaling/v2beta2", "HorizontalPodAutoscaler") => {
            parse_as::<autoscaling::v2::HorizontalPodAutoscaler>(object)
        }
        ("batch/v1" | "batch/v1beta1", "CronJob") => parse_as::<batch::v1::CronJob>(object),
        ("networking.k8s.io/v1", "Ingress") => parse_as::<networking::v1::Ingress>(object),
        ("networking.k8s.io/v1", "NetworkPolicy") => parse_as::<networking::v1::NetworkPolicy>(object),
        ("policy/v1" | "policy/v1beta1", "PodDisruptionBudget") => {
            parse_as::<policy::v1::PodDisruptionBudget>(object)
        }
        ("rbac.authorization.k8s.io/v1", "Role") => parse_as::<rbac::v1::Role>(object),
        ("rbac.authorization.k8s.io/v1", "RoleBinding") => parse_as::<rbac::v1::RoleBinding>(object),
        ("v1", "ConfigMap") => parse_as::<core::v1::ConfigMap>(object),
        ("v1", "PersistentVolumeClaim") => parse_as::<core::v1::PersistentVolumeClaim>(object),
        ("v1", "Service") => parse_as::<core::v1::Service>(object),
        ("v1", "ServiceAccount") => parse_as::<core::v1::ServiceAccount>(object),
        ("v1", "Secret") => check_secret(object),
        _ if [DEPLOYMENT, "Deployment", "Deployment.extensions"].contains(&group_kind(object).as_str()) => {
            bail!("apiVersion is {api_version}, and Kubernetes serves a Deployment only as apps/v1")
        }
        _ if group_kind(object) == CRON_JOB => {
            bail!("apiVersion is {api_version}, and Kubernetes serves a CronJob only as batch/v1")
        }
        (_, kind) => {
            match COMMON_KINDS.iter().find(|known| known.eq_ignore_ascii_case(kind) && **known != kind) {
                Some(known) => bail!("kind must be spelled {known}"),
                None => Ok(()),
            }
        }
    }
}

fn deserialize<K: DeserializeOwned + k8s_openapi::Resource>(
    object: &Value,
) -> Result<K, serde_path_to_error::Error<serde_json::Error>> {
    let mut object = object.clone();
    object["apiVersion"] = json!(K::API_VERSION);
    serde_path_to_error::deserialize(object)
}

fn parse_as<K: DeserializeOwned + k8s_openapi::Resource>(object: &Value) -> Result<()> {
    deserialize::<K>(object).map(drop).map_err(|error| {
        let cause = error.inner().to_string();
        let is_quoted = cause.starts_with("invalid type: string")
            && ["expected i32", "expected i64", "expected a boolean"].iter().any(|end| cause.ends_with(end));
        let advice = match cause.ends_with("expected a string") {
            true => "; put it in quotes",
            false if is_quoted => "; write it without quotes",
            false => "",
        };
        anyhow!(
            "{}: {}{advice}",
            error.path(),
            cause.replace("i32", "a whole number").replace("i64", "a whole number")
        )
    })
}

/// Names only the field, because the parser's own message would quote the value.
fn check_secret(secret: &Value) -> Result<()> {
    // Kubernetes allows line breaks in base64, and this parser does not.
    let mut secret = secret.clone();
    for value in secret["data"].as_object_mut().into_iter().flat_map(|data| data.values_mut()) {
        if let Value::String(text) = value {
            text.retain(|character| character != '\n' && character != '\r');
        }
    }
    deserialize::<core::v1::Secret>(&secret).map(drop).map_err(|error| match error.path().to_string() {
        path if path.starts_with("data.") => {
            anyhow!("{path} must be base64 text; plain text goes in stringData")
        }
        path if path.starts_with("stringData.") => anyhow!("{path} must be text; put it in quotes"),
        path => anyhow!("{path} has the wrong type"),
    })
}

fn check_containers(workload: &Value) -> Result<()> {
    let path = format!("{}.spec", template_path(workload)[1..].replace('/', "."));
    let pod = pod_spec(workload);
    ensure!(items(&pod["containers"]).next().is_some(), "{path}.containers is missing or empty");
    for list in ["containers", "initContainers"] {
        for (index, container) in items(&pod[list]).enumerate() {
            let path = format!("{path}.{list}[{index}]");
            ensure!(
                is_dns_label(text(&container["name"])),
                "{path}.name must be 1 to 63 lower-case letters, digits and inner '-'"
            );
            let image = text(&container["image"]);
            ensure!(!image.is_empty(), "{path}.image is missing");
            ensure!(!image.contains(char::is_whitespace), "{path}.image has a space in it");
            for (index, port) in items(&container["ports"]).enumerate() {
                ensure!(
                    port["containerPort"].as_i64().is_some_and(|number| (1..=65535).contains(&number)),
                    "{path}.ports[{index}].containerPort must be from 1 to 65535"
                );
            }
            for probe in ["readinessProbe", "livenessProbe", "startupProbe"] {
                let is_quoted =
                    |(_, handler): &(&String, &Value)| text(&handler["port"]).parse::<u32>().is_ok();
                if let Some((handler, _)) = entries(&container[probe]).find(is_quoted) {
                    bail!("{path}.{probe}.{handler}.port is a number in quotes; remove the quotes");
                }
            }
            if let Some(index) = items(&container["env"]).position(|entry| text(&entry["name"]).is_empty()) {
                bail!("{path}.env[{index}].name is missing");
            }
        }
    }
    ensure!(
        workload["kind"] != "CronJob" || !text(&workload["spec"]["schedule"]).is_empty(),
        "spec.schedule is missing"
    );
    Ok(())
}
