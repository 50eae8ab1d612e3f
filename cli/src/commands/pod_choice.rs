//! The flags by which `exec` and `port-forward` choose one pod.

use std::str::FromStr;

use anyhow::{Error, anyhow};
use flotilla_proto::{ClusterName, grpc::wire::PodFilter};
use tonic::Status;

use super::app_arg::AppArg;
use crate::client::{
    ApiClient,
    session::{ExecTarget, describe_status},
};

#[derive(clap::Args)]
pub struct PodChoiceArgs {
    #[command(flatten)]
    app: AppArg,

    /// The cluster that the pod is on
    #[arg(long, value_parser = ClusterName::from_str)]
    pub cluster: ClusterName,

    /// The pod [default: a running pod of the process]
    #[arg(long)]
    pod: Option<String>,

    /// The process to pick a pod of: web, or the name of a worker, a cron job or a hook [default: web]
    #[arg(long)]
    process: Option<String>,
}

impl PodChoiceArgs {
    pub fn target(&self, client: &ApiClient) -> ExecTarget {
        ExecTarget {
            app: client.app_id(&self.app.name),
            cluster: self.cluster.clone(),
            pod: self.pod.clone(),
        }
    }

    pub fn filter(&self, container: Option<String>) -> PodFilter {
        let [pod, process, container] =
            [self.pod.clone(), self.process.clone(), container].map(Option::unwrap_or_default);
        PodFilter { pod, process, container }
    }

    pub fn failure(&self, status: &Status) -> Error {
        anyhow!("{}: {}", self.cluster, describe_status(status))
    }
}
