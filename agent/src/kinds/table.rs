//! The table of kinds. `row.rs` explains each column and gives its default.

use super::{
    autoscaler, config, deployment, http_route, load_balancer,
    row::{AdoptionRules, ApplyOrder, DEFAULT, HealthSource, KeptUntil, KindRow, Pruning, Scaling},
    service,
};

/// Children are applied from the first row to the last, and removed in reverse. Keep the rows sorted by `order`.
pub const TABLE: &[KindRow] = &[
    KindRow {
        api_version: "v1",
        name: "ServiceAccount",
        plural: "serviceaccounts",
        order: ApplyOrder::PodDependencies,
        ..DEFAULT
    },
    KindRow {
        api_version: "v1",
        name: "ConfigMap",
        plural: "configmaps",
        order: ApplyOrder::PodDependencies,
        pruning: Pruning::WhenUnreferenced,
        must_recreate: config::has_become_immutable,
        ..DEFAULT
    },
    KindRow {
        api_version: "v1",
        name: "Secret",
        plural: "secrets",
        holds_secrets: true,
        order: ApplyOrder::PodDependencies,
        pruning: Pruning::WhenUnreferenced,
        must_recreate: |live, desired| {
            config::has_become_immutable(live, desired) || config::secret_type_differs(live, desired)
        },
        ..DEFAULT
    },
    KindRow {
        api_version: "v1",
        name: "Service",
        plural: "services",
        order: ApplyOrder::Services,
        adoption: AdoptionRules {
            needs_services: false,
            fields_to_keep: service::fields_to_keep,
            restore: service::restore_kept_fields,
            kept_until: KeptUntil::RolloutEnds,
        },
        check_applied: service::check_cluster_ip,
        addresses: load_balancer::addresses,
        node_ports: service::node_ports,
        ..DEFAULT
    },
    KindRow {
        api_version: "apps/v1",
        name: "Deployment",
        plural: "deployments",
        order: ApplyOrder::Workloads,
        health: HealthSource::Workload(deployment::workload_status),
        scaling: Scaling::HasReplicas,
        can_hold_app: true,
        refers_to_config: true,
        adoption: AdoptionRules {
            needs_services: true,
            fields_to_keep: deployment::fields_to_keep,
            restore: deployment::restore_kept_fields,
            kept_until: KeptUntil::Removal,
        },
        ..DEFAULT
    },
    KindRow {
        api_version: "autoscaling/v2",
        name: "HorizontalPodAutoscaler",
        plural: "horizontalpodautoscalers",
        health: HealthSource::Conditions(autoscaler::problem),
        scaling: Scaling::Autoscaler,
        ..DEFAULT
    },
    KindRow {
        api_version: "policy/v1",
        name: "PodDisruptionBudget",
        plural: "poddisruptionbudgets",
        ..DEFAULT
    },
    KindRow {
        api_version: "networking.k8s.io/v1",
        name: "Ingress",
        plural: "ingresses",
        refers_to_config: true,
        addresses: load_balancer::addresses,
        ..DEFAULT
    },
    KindRow {
        api_version: "gateway.networking.k8s.io/v1",
        name: "HTTPRoute",
        plural: "httproutes",
        installed_by: Some("the Gateway API's CRDs"),
        health: HealthSource::Conditions(http_route::problem),
        ..DEFAULT
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_are_sorted_by_apply_order() {
        assert!(TABLE.is_sorted_by_key(|row| row.order));
    }
}
