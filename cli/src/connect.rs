//! Finds the hub's cluster as kubectl would, and words what goes wrong with it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use flotilla_kubeconfig::PluginError;
use flotilla_proto::{AppId, root_cause};
use kube::{
    Client, Config,
    api::{PatchParams, PostParams},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

const MANAGER: &str = "flotilla";

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

#[derive(clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Connection")]
pub struct Options {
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

pub struct Session {
    pub client: Client,
    pub hub_namespace: Option<String>,
    pub server: String,
}

impl Options {
    pub async fn connect(self) -> anyhow::Result<Session> {
        // An error means that a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let unusable = |error: anyhow::Error| {
            anyhow!("cannot use the kubeconfig ({error:#}); check KUBECONFIG, --kubeconfig and --context")
        };
        let mut config = match flotilla_kubeconfig::read(self.kubeconfig.as_deref()) {
            Ok(file) => flotilla_kubeconfig::config(file, self.context.as_deref()).map_err(unusable)?,
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => return Err(unusable(error)),
            Err(error) => Config::incluster().map_err(|_| unusable(error))?,
        };
        config.default_namespace = self.namespace.unwrap_or(config.default_namespace);
        config.connect_timeout = Some(Duration::from_secs(5));
        let server = flotilla_kubeconfig::describe_route(&config);
        let client = flotilla_kubeconfig::client(config)
            .await
            .map_err(|error| if error.is::<PluginError>() { error } else { unusable(error) })?;
        Ok(Session { client, hub_namespace: self.hub_namespace, server })
    }
}

impl Session {
    pub fn app_id(&self, name: &str) -> AppId {
        AppId::new(self.client.default_namespace(), name)
    }

    /// Bounds a call, and words its failure.
    pub async fn call<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(CALL_TIMEOUT, request).await;
        let answer =
            answer.ok().with_context(|| format!("cannot {action}: {} did not answer", self.server))?;
        answer.map_err(|error| self.explain(action, &error))
    }

    /// Whether the user has the right to make a call. Any other failure is an error.
    pub async fn may<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<bool> {
        let attempt = async {
            match request.await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.call(action, attempt).await
    }

    pub fn explain(&self, action: &str, error: &kube::Error) -> anyhow::Error {
        match error {
            // A missing object is named in the details. A missing resource type is not.
            kube::Error::Api(status)
                if status.code == 404 && status.details.as_ref().is_none_or(|d| d.name.is_empty()) =>
            {
                anyhow!(
                    "Flotilla's CRDs are not installed at {}; check that the context is the hub's cluster, and if it is, install the hub's chart, or without the chart run \
                     `flotilla crds | kubectl apply -f -`",
                    self.server
                )
            }
            kube::Error::Api(status)
                if status.code == 404
                    && let Some(missing) =
                        status.details.as_ref().filter(|own| own.kind == "memberclusters") =>
            {
                crate::cluster::no_such(&missing.name)
            }
            kube::Error::Api(status)
                if status.code == 403
                    && status.details.as_ref().is_some_and(|own| own.kind == "memberclusters") =>
            {
                anyhow!(
                    "cannot {action}: {}; reading clusters takes the role view, bound cluster-wide, and changing them an administrator",
                    status.message.trim()
                )
            }
            kube::Error::Api(status) => anyhow!("cannot {action}: {}", status.message.trim()),
            kube::Error::Service(error) if error.is::<PluginError>() => anyhow!("cannot {action}: {error}"),
            error => anyhow!(
                "cannot reach the API server at {} ({}); check the kubeconfig",
                self.server,
                root_cause(error)
            ),
        }
    }
}
