//! The programs that local fleets need, with their names and versions.

use std::sync::LazyLock;

const NEWEST_KUBERNETES_VERSION: &str = "1.34.3";
/// A patch of the oldest minor release that the charts' `kubeVersion` admits.
const OLDEST_KUBERNETES_VERSION: &str = "1.30.3";

/// The version that local clusters run.
pub(super) static KUBERNETES_VERSION: LazyLock<String> = LazyLock::new(|| {
    std::env::var("FLOTILLA_KUBERNETES_VERSION").unwrap_or_else(|_| NEWEST_KUBERNETES_VERSION.into())
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    ApiServer,
    OldestApiServer,
    ControllerManager,
    Kubectl,
    Helm,
    Helm3,
    Scheduler,
    Kubelet,
    Proxy,
    Prometheus,
}

impl Tool {
    /// What every local fleet needs.
    pub const FOR_LOCAL_FLEETS: &[Self] =
        &[Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Kubectl, Self::Helm];
    pub const FOR_NODES: &[Self] = &[Self::Scheduler, Self::Kubelet, Self::Proxy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::OldestApiServer => "kube-apiserver-1.30",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Helm3 => "helm3",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Proxy => "kube-proxy",
            Self::Prometheus => "prometheus",
        }
    }

    /// Returns its name in its package or archive.
    pub(super) fn upstream_name(self) -> &'static str {
        match self {
            Self::Helm3 => Self::Helm.name(),
            Self::OldestApiServer => Self::ApiServer.name(),
            _ => self.name(),
        }
    }

    pub(crate) fn is_newest_kubernetes(self) -> bool {
        self.version() == NEWEST_KUBERNETES_VERSION
    }

    pub(super) fn version(self) -> &'static str {
        match self {
            Self::Etcd => "3.6.5",
            Self::Helm => "4.2.0",
            Self::Helm3 => "3.19.0",
            // The latest that conda-forge has.
            Self::Prometheus => "2.34.0",
            Self::OldestApiServer => OLDEST_KUBERNETES_VERSION,
            _ => &KUBERNETES_VERSION,
        }
    }
}

pub(super) fn names(tools: &[Tool]) -> String {
    tools.iter().map(|tool| tool.name()).collect::<Vec<_>>().join(", ")
}
