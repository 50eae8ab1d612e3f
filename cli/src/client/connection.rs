//! The global flags that choose a cluster and a namespace. They work as kubectl's do.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use flotilla_kubeconfig::PluginError;
use kube::Config;

use super::api_client::ApiClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The kubeconfig of the hub's cluster [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,

    /// The namespace of the apps [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,

    /// The namespace that the hub runs in [default: found by its Lease]
    #[arg(long, global = true, env = "FLOTILLA_HUB_NAMESPACE", value_name = "NAMESPACE")]
    hub_namespace: Option<String>,
}

impl ConnectionArgs {
    pub async fn connect(self) -> Result<ApiClient> {
        // This fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

        let mut config = self.load_config().map_err(unusable_kubeconfig)?;
        config.default_namespace = self.namespace.unwrap_or(config.default_namespace);
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let server = flotilla_kubeconfig::describe_route(&config);
        match flotilla_kubeconfig::client(config).await {
            Ok(kube) => Ok(ApiClient::new(kube, server, self.hub_namespace)),
            Err(error) if error.is::<PluginError>() => Err(error),
            Err(error) => Err(unusable_kubeconfig(error)),
        }
    }

    /// Loads the kubeconfig. If there is none and no flag asks for one, it falls back on the pod's service account.
    fn load_config(&self) -> Result<Config> {
        match flotilla_kubeconfig::read(self.kubeconfig.as_deref()) {
            Ok(kubeconfig) => flotilla_kubeconfig::config(kubeconfig, self.context.as_deref()),
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => Err(error),
            Err(error) => Config::incluster().map_err(|_| error),
        }
    }
}

fn unusable_kubeconfig(error: anyhow::Error) -> anyhow::Error {
    anyhow!("cannot use the kubeconfig ({error:#}); check KUBECONFIG, --kubeconfig and --context")
}
