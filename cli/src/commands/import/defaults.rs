//! Removes the fields that have the value which an API server would give them anyway.

use serde_json::{Value, json};

use super::fields::{
    AUTOSCALER, CRON_JOB, DEPLOYMENT, HTTP_ROUTE, INGRESS, JOB, STATEFUL_SET, for_each_at, group_kind, take,
    template_mut, text,
};

/// Each path with its default as JSON. A map comes after its own fields, so that it goes once it is empty.
type Defaults = &'static [(&'static str, &'static str)];

const METADATA: Defaults =
    &[("/metadata/labels", "{}"), ("/metadata/annotations", "{}"), ("/metadata", "{}")];

const DEPLOYMENT_SPEC: Defaults = &[
    ("/minReadySeconds", "0"),
    ("/paused", "false"),
    ("/progressDeadlineSeconds", "600"),
    ("/revisionHistoryLimit", "10"),
    ("/strategy/type", r#""RollingUpdate""#),
    ("/strategy/rollingUpdate/maxSurge", r#""25%""#),
    ("/strategy/rollingUpdate/maxUnavailable", r#""25%""#),
    ("/strategy/rollingUpdate", "{}"),
    ("/strategy", "{}"),
];

const STATEFUL_SET_SPEC: Defaults = &[
    ("/persistentVolumeClaimRetentionPolicy", r#"{"whenDeleted": "Retain", "whenScaled": "Retain"}"#),
    ("/podManagementPolicy", r#""OrderedReady""#),
    ("/revisionHistoryLimit", "10"),
    ("/updateStrategy/rollingUpdate", r#"{"partition": 0}"#),
    ("/updateStrategy", r#"{"type": "RollingUpdate"}"#),
    ("/volumeClaimTemplates/*/apiVersion", r#""v1""#),
    ("/volumeClaimTemplates/*/kind", r#""PersistentVolumeClaim""#),
    ("/volumeClaimTemplates/*/spec/volumeMode", r#""Filesystem""#),
    ("/volumeClaimTemplates/*/status", r#"{"phase": "Pending"}"#),
];

const DAEMON_SET_SPEC: Defaults = &[
    ("/revisionHistoryLimit", "10"),
    ("/updateStrategy/rollingUpdate", r#"{"maxSurge": 0, "maxUnavailable": 1}"#),
    ("/updateStrategy", r#"{"type": "RollingUpdate"}"#),
];

const CRON_JOB_SPEC: Defaults = &[
    ("/concurrencyPolicy", r#""Allow""#),
    ("/failedJobsHistoryLimit", "1"),
    ("/successfulJobsHistoryLimit", "3"),
    ("/suspend", "false"),
];

const JOB_SPEC: Defaults =
    &[("/completionMode", r#""NonIndexed""#), ("/parallelism", "1"), ("/suspend", "false")];

const SERVICE_SPEC: Defaults = &[
    ("/allocateLoadBalancerNodePorts", "true"),
    ("/clusterIP", r#""""#),
    ("/externalTrafficPolicy", r#""Cluster""#),
    ("/externalTrafficPolicy", r#""""#),
    ("/internalTrafficPolicy", r#""Cluster""#),
    ("/ipFamilyPolicy", r#""SingleStack""#),
    ("/loadBalancerIP", r#""""#),
    ("/ports/*/name", r#""""#),
    ("/ports/*/nodePort", "0"),
    ("/ports/*/protocol", r#""TCP""#),
    ("/publishNotReadyAddresses", "false"),
    ("/selector", "{}"),
    ("/sessionAffinity", r#""None""#),
    ("/sessionAffinity", r#""""#),
    ("/sessionAffinityConfig", r#"{"clientIP": {"timeoutSeconds": 10800}}"#),
    ("/type", r#""ClusterIP""#),
    ("/type", r#""""#),
];

const AUTOSCALER_SPEC: Defaults = &[
    ("/behavior", "{}"),
    ("/minReplicas", "1"),
    (
        "/metrics",
        r#"[{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}]"#,
    ),
];

const HTTP_ROUTE_SPEC: Defaults = &[
    ("/parentRefs/*/group", r#""gateway.networking.k8s.io""#),
    ("/parentRefs/*/kind", r#""Gateway""#),
    ("/rules/*/backendRefs/*/group", r#""""#),
    ("/rules/*/backendRefs/*/kind", r#""Service""#),
    ("/rules/*/backendRefs/*/weight", "1"),
    ("/rules/*/matches", r#"[{"path": {"type": "PathPrefix", "value": "/"}}]"#),
];

const POD_SPEC: Defaults = &[
    ("/dnsPolicy", r#""ClusterFirst""#),
    ("/hostIPC", "false"),
    ("/hostNetwork", "false"),
    ("/hostPID", "false"),
    ("/nodeSelector", "{}"),
    ("/priorityClassName", r#""""#),
    ("/restartPolicy", r#""Always""#),
    ("/schedulerName", r#""default-scheduler""#),
    ("/schedulerName", r#""""#),
    ("/securityContext", "{}"),
    ("/serviceAccountName", r#""""#),
    ("/terminationGracePeriodSeconds", "30"),
    ("/volumes/*/configMap/defaultMode", "420"),
    ("/volumes/*/downwardAPI/defaultMode", "420"),
    ("/volumes/*/downwardAPI/items/*/fieldRef/apiVersion", r#""v1""#),
    ("/volumes/*/hostPath/type", r#""""#),
    ("/volumes/*/projected/defaultMode", "420"),
    ("/volumes/*/secret/defaultMode", "420"),
];

const CONTAINER: Defaults = &[
    ("/env/*/value", r#""""#),
    ("/env/*/valueFrom/fieldRef/apiVersion", r#""v1""#),
    ("/env/*/valueFrom/resourceFieldRef/divisor", r#""0""#),
    ("/imagePullPolicy", r#""""#),
    ("/ports/*/name", r#""""#),
    ("/ports/*/protocol", r#""TCP""#),
    ("/resources/limits", "{}"),
    ("/resources/requests", "{}"),
    ("/resources", "{}"),
    ("/terminationMessagePath", r#""/dev/termination-log""#),
    ("/terminationMessagePolicy", r#""File""#),
    ("/volumeMounts/*/readOnly", "false"),
    ("/volumeMounts/*/subPath", r#""""#),
];

const PROBE: Defaults = &[
    ("/failureThreshold", "3"),
    ("/grpc/service", r#""""#),
    ("/httpGet/scheme", r#""HTTP""#),
    ("/initialDelaySeconds", "0"),
    ("/periodSeconds", "10"),
    ("/successThreshold", "1"),
    ("/timeoutSeconds", "1"),
];

pub fn remove(object: &mut Value) {
    let kind = group_kind(object);
    let spec_defaults: Defaults = match kind.as_str() {
        DEPLOYMENT => DEPLOYMENT_SPEC,
        STATEFUL_SET => STATEFUL_SET_SPEC,
        "DaemonSet.apps" => DAEMON_SET_SPEC,
        CRON_JOB => CRON_JOB_SPEC,
        JOB => JOB_SPEC,
        "Service" => SERVICE_SPEC,
        AUTOSCALER => AUTOSCALER_SPEC,
        HTTP_ROUTE => HTTP_ROUTE_SPEC,
        INGRESS => &[("/rules/*/host", r#""""#)],
        "PersistentVolumeClaim" => &[("/volumeMode", r#""Filesystem""#)],
        "ServiceAccount" => &[],
        _ => return,
    };
    // In these kinds, an empty list means the same as none.
    remove_empty_lists(object);
    remove_at(object, "/spec", spec_defaults);
    remove_at(object, "/spec/jobTemplate", METADATA);
    // With several pods at once, one completion is not the default: a work queue has none.
    if kind == JOB && object["spec"]["parallelism"].is_null() {
        remove_at(object, "/spec", &[("/completions", "1")]);
    }
    if kind == "Service" {
        for_each_at(object, "/spec/ports/*", &mut |port| {
            if port["targetPort"] == port["port"] {
                take(port, "/targetPort");
            }
        });
    }
    if let Some(template) = template_mut(object) {
        remove_at(template, "", METADATA);
        remove_from_pod_spec(&mut template["spec"]);
    }
}

fn remove_from_pod_spec(pod: &mut Value) {
    // `serviceAccount` is the deprecated name of the same field.
    let account = take(pod, "/serviceAccount");
    if account.is_string() && text(&pod["serviceAccountName"]).is_empty() {
        pod["serviceAccountName"] = account;
    }
    remove_at(pod, "", POD_SPEC);
    for containers in ["/containers/*", "/initContainers/*"] {
        remove_at(pod, containers, CONTAINER);
        for probe in ["readinessProbe", "livenessProbe", "startupProbe"] {
            remove_at(pod, &format!("{containers}/{probe}"), PROBE);
        }
    }
}

/// Removes each `imagePullPolicy` that follows from its image's tag. This is only for what was read from a cluster:
/// in a manifest, the field says what to do with later tags too.
pub fn remove_pull_policies(object: &mut Value) {
    let Some(template) = template_mut(object) else { return };
    for containers in ["/spec/containers/*", "/spec/initContainers/*"] {
        for_each_at(template, containers, &mut |container| {
            let image = text(&container["image"]);
            let repository = image.split('@').next().and_then(|name| name.rsplit('/').next());
            let tag = repository.and_then(|repository| repository.split_once(':')).map(|(_, tag)| tag);
            let is_latest = tag.map_or(!image.contains('@'), |tag| tag == "latest");
            if container["imagePullPolicy"] == if is_latest { "Always" } else { "IfNotPresent" } {
                take(container, "/imagePullPolicy");
            }
        });
    }
}

fn remove_at(object: &mut Value, base: &str, defaults: Defaults) {
    for (path, default) in defaults {
        let (parent, key) = path.rsplit_once('/').unwrap_or_default();
        for_each_at(object, &format!("{base}{parent}"), &mut |parent| {
            if let Some(fields) = parent.as_object_mut()
                && let Some(value) = fields.get(key)
                && serde_json::from_str::<Value>(default).is_ok_and(|default| default == *value)
            {
                fields.remove(key);
            }
        });
    }
}

fn remove_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| *field != json!([]));
            fields.values_mut().for_each(remove_empty_lists);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_empty_lists),
        _ => {}
    }
}
