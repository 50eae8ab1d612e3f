//! One local cluster: etcd and kube-apiserver, and for a member, the controllers and a fake kubelet.

mod audit;
mod audit_policy;
mod control_plane;
mod etcd;
mod kubeconfig;
mod requests;
mod site;

pub use control_plane::Cluster;
pub(crate) use kubeconfig::client;
pub use requests::CONCURRENT_REQUESTS;
pub use site::ControlPlaneSite;
