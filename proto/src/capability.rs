//! The capabilities that the hub and an agent announce to each other. Each side ignores those that it does
//! not know.

/// The hub's Welcome message carries the addresses to dial and the pin of the CA to trust.
pub const DIRECTIONS: &str = "directions";

/// Returns the capability of an agent that can write objects of this kind.
pub fn for_kind(api_version: &str, kind: &str) -> String {
    format!("{api_version}/{kind}")
}

/// The agent runs workers and cron jobs, finds kinds by discovery, and reads the annotations for `objects`.
pub const WHOLE_APPS: &str = "whole-apps";

/// The agent records tasks, and runs the hooks among them.
pub const HOOKS: &str = "hooks";
/// The agent records tasks, and can measure the checks among them if it has a Prometheus.
pub const CHECKS: &str = "checks";
/// The agent has been given a Prometheus to ask.
pub const PROMETHEUS: &str = "prometheus";

/// The agent reads Gateways, and says at which of its addresses users reach an app.
pub const ENTRY_ADDRESSES: &str = "entry-addresses";

/// The agent reports the bound and the demand of an app's HorizontalPodAutoscaler.
pub const AUTOSCALER_STATUS: &str = "autoscaler-status";

/// The agent answers a Summons. The next three say what its member allows, by `--allow-access`.
pub const ACCESS: &str = "access";
/// This covers pods and Events too.
pub const ACCESS_LOGS: &str = "access:logs";
pub const ACCESS_EXEC: &str = "access:exec";
pub const ACCESS_PORT_FORWARD: &str = "access:port-forward";

/// Starts each capability that [`for_allowed_kind`] returns.
pub const ALLOWED_KIND_PREFIX: &str = "allows:";

/// The API version and kind of each child that the first release could render. Agents name these with [`for_kind`].
pub const BASE_KINDS: [(&str, &str); 9] = [
    ("v1", "ServiceAccount"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("policy/v1", "PodDisruptionBudget"),
    ("networking.k8s.io/v1", "Ingress"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute"),
];

/// What `default` stands for in an agent's `--allow-kinds`. The agent's chart has the same list.
pub const DEFAULT_ALLOWED_KINDS: [&str; 13] = [
    "CronJob.batch",
    "DaemonSet.apps",
    "NetworkPolicy.networking.k8s.io",
    "PersistentVolumeClaim",
    "StatefulSet.apps",
    "GRPCRoute.gateway.networking.k8s.io",
    "TCPRoute.gateway.networking.k8s.io",
    "TLSRoute.gateway.networking.k8s.io",
    "UDPRoute.gateway.networking.k8s.io",
    "PodMonitor.monitoring.coreos.com",
    "PrometheusRule.monitoring.coreos.com",
    "ServiceMonitor.monitoring.coreos.com",
    "Certificate.cert-manager.io",
];

/// Returns the capability of an agent whose member allows this kind, in any version. The kind may not be installed.
pub fn for_allowed_kind(kind: &crate::GroupKind) -> String {
    format!("{ALLOWED_KIND_PREFIX}{kind}")
}
