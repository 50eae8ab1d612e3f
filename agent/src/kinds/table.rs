//! The table of kinds. `row.rs` explains each column and gives the default row, which any other kind has.

use super::{
    autoscaler, claim, config, daemon_set, deployment, http_route, load_balancer,
    row::{AdoptionRules, ApplyOrder, BaseApi, DEFAULT, HealthSource, KeptUntil, KindRow, Pruning},
    service, stateful_set,
};

/// The row of a built-in kind that has no status to wait for.
const PLAIN: KindRow = KindRow { health: HealthSource::Existence, ..DEFAULT };
const WORKLOAD: KindRow = KindRow {
    group: "apps",
    order: ApplyOrder::Workloads,
    can_hold_app: true,
    refers_to_config: true,
    ..DEFAULT
};

const fn base(version: &'static str, plural: &'static str) -> Option<BaseApi> {
    Some(BaseApi { version, plural })
}

/// Children are applied from the first row to the last, and removed in reverse. Keep the rows sorted by `order`.
pub const TABLE: &[KindRow] = &[
    KindRow {
        name: "ServiceAccount",
        base: base("v1", "serviceaccounts"),
        order: ApplyOrder::PodDependencies,
        ..PLAIN
    },
    KindRow {
        name: "ConfigMap",
        base: base("v1", "configmaps"),
        order: ApplyOrder::PodDependencies,
        pruning: Pruning::WhenUnreferenced,
        must_recreate: config::has_become_immutable,
        ..PLAIN
    },
    KindRow {
        name: "Secret",
        base: base("v1", "secrets"),
        holds_secrets: true,
        order: ApplyOrder::PodDependencies,
        pruning: Pruning::WhenUnreferenced,
        must_recreate: |live, desired| {
            config::has_become_immutable(live, desired) || config::secret_type_differs(live, desired)
        },
        ..PLAIN
    },
    KindRow {
        name: "PersistentVolumeClaim",
        holds_data: true,
        order: ApplyOrder::PodDependencies,
        health: HealthSource::Status(claim::unreadiness),
        adoption: AdoptionRules {
            replaces_content: false,
            fields_to_keep: claim::fields_to_keep,
            restore: claim::restore_kept_fields,
            kept_until: KeptUntil::Removal,
            ..DEFAULT.adoption
        },
        immutable_changes: claim::immutable_changes,
        ..DEFAULT
    },
    KindRow { group: "rbac.authorization.k8s.io", name: "Role", order: ApplyOrder::PodDependencies, ..PLAIN },
    KindRow {
        group: "rbac.authorization.k8s.io",
        name: "RoleBinding",
        order: ApplyOrder::PodDependencies,
        immutable_changes: |live, desired| {
            let differs = |key| live["roleRef"][key] != desired["roleRef"][key];
            Vec::from_iter((differs("kind") || differs("name")).then(|| "roleRef".into()))
        },
        ..PLAIN
    },
    KindRow {
        group: "networking.k8s.io",
        name: "NetworkPolicy",
        order: ApplyOrder::PodDependencies,
        pruning: Pruning::WhenInSync,
        selects_pods: true,
        ..PLAIN
    },
    KindRow {
        name: "Service",
        base: base("v1", "services"),
        order: ApplyOrder::Services,
        selects_pods: true,
        adoption: AdoptionRules {
            fields_to_keep: service::fields_to_keep,
            restore: service::restore_kept_fields,
            ..DEFAULT.adoption
        },
        check_applied: service::check_cluster_ip,
        addresses: load_balancer::addresses,
        node_ports: service::node_ports,
        ..PLAIN
    },
    KindRow {
        name: "Deployment",
        base: base("v1", "deployments"),
        health: HealthSource::Workload(deployment::workload_status),
        adoption: AdoptionRules {
            needs_services: true,
            may_keep_template: true,
            fields_to_keep: deployment::fields_to_keep,
            restore: deployment::restore_kept_fields,
            kept_until: KeptUntil::Removal,
            ..DEFAULT.adoption
        },
        ..WORKLOAD
    },
    KindRow {
        name: "StatefulSet",
        health: HealthSource::Workload(stateful_set::workload_status),
        immutable_changes: stateful_set::immutable_changes,
        ..WORKLOAD
    },
    KindRow { name: "DaemonSet", health: HealthSource::Workload(daemon_set::workload_status), ..WORKLOAD },
    KindRow { group: "batch", name: "CronJob", pruning: Pruning::First, refers_to_config: true, ..PLAIN },
    KindRow {
        group: "autoscaling",
        name: "HorizontalPodAutoscaler",
        base: base("v2", "horizontalpodautoscalers"),
        health: HealthSource::Conditions(autoscaler::problem),
        is_autoscaler: true,
        scales_to_zero: |autoscaler| autoscaler["spec"]["minReplicas"] == 0,
        autoscaler_status: autoscaler::status,
        ..DEFAULT
    },
    KindRow {
        group: "policy",
        name: "PodDisruptionBudget",
        base: base("v1", "poddisruptionbudgets"),
        selects_pods: true,
        ..PLAIN
    },
    KindRow {
        group: "networking.k8s.io",
        name: "Ingress",
        base: base("v1", "ingresses"),
        refers_to_config: true,
        addresses: load_balancer::addresses,
        ..PLAIN
    },
    KindRow {
        group: http_route::GROUP,
        name: "HTTPRoute",
        base: base("v1", "httproutes"),
        installed_by: Some("the Gateway API's CRDs"),
        health: HealthSource::Conditions(http_route::problem),
        ..DEFAULT
    },
    // KEDA makes a HorizontalPodAutoscaler for each of these, but deletes that while scaling is paused.
    KindRow {
        group: "keda.sh",
        name: "ScaledObject",
        is_autoscaler: true,
        scales_to_zero: |_| true,
        ..DEFAULT
    },
    KindRow { group: "monitoring.coreos.com", name: "PodMonitor", selects_pods: true, ..DEFAULT },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_are_sorted_by_apply_order_and_the_default_comes_last() {
        assert!(TABLE.iter().chain([&DEFAULT]).is_sorted_by_key(|row| row.order));
    }
}
