//! The agent's flags.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use flotilla_proto::{ClusterName, HubAddress, JoinToken};

use crate::{allowed_access::AllowedAccess, kinds::AllowedKinds, prometheus::PrometheusOptions};

// The released API fixes the fields of `AgentOptions`, so later flags go here. A doc comment would replace its help.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct AgentCommand {
    #[command(flatten)]
    pub options: AgentOptions,

    /// The kinds that apps may use besides the nine base ones; `default` stands for the usual ones
    #[arg(long, env = "FLOTILLA_ALLOW_KINDS", value_name = "Kind.group,...", default_value = "default")]
    pub allow_kinds: AllowedKinds,

    /// What the hub's users may do in their apps' pods: any of logs, exec and port-forward, or none
    #[arg(long, env = "FLOTILLA_ALLOW_ACCESS", value_name = "ACCESS,...", default_value = "logs")]
    pub allow_access: AllowedAccess,

    /// Join under the name that this annotation of a Node holds, such as cluster.x-k8s.io/cluster-name
    #[arg(
        long,
        env = "FLOTILLA_CLUSTER_NAME_ANNOTATION",
        value_name = "KEY",
        conflicts_with = "cluster_name"
    )]
    pub(crate) cluster_name_annotation: Option<String>,

    #[command(flatten)]
    pub prometheus: PrometheusOptions,
}

impl From<AgentOptions> for AgentCommand {
    fn from(options: AgentOptions) -> Self {
        Self {
            options,
            allow_kinds: AllowedKinds::default(),
            allow_access: AllowedAccess::default(),
            cluster_name_annotation: None,
            prometheus: PrometheusOptions::default(),
        }
    }
}

/// Flotilla's agent: applies, repairs and reports on the apps of one member cluster.
///
/// It reaches that cluster through KUBECONFIG or its pod's account. At its first start it needs a join token
/// from `flotilla cluster invite`, in --token-file or in FLOTILLA_TOKEN. It dials the hub through the proxy
/// in HTTPS_PROXY, unless NO_PROXY says otherwise.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct AgentOptions {
    /// The namespace for the agent's key and records; it must exist
    #[arg(long, env = "FLOTILLA_NAMESPACE", default_value = "flotilla-system")]
    pub namespace: String,

    /// A file that holds the join token
    #[arg(long, env = "FLOTILLA_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// The name to join under; an open token needs one
    #[arg(long, env = "FLOTILLA_CLUSTER_NAME", value_name = "NAME")]
    pub cluster_name: Option<ClusterName>,

    /// Dial this address rather than those that the token and the hub give
    #[arg(long, env = "FLOTILLA_HUB", value_name = "HOST:PORT")]
    pub hub: Option<HubAddress>,

    /// Where to serve /healthz, /readyz and /metrics [default: 127.0.0.1:7481, or a free port if that is taken]
    #[arg(long, env = "FLOTILLA_ADMIN_LISTEN", value_name = "ADDR")]
    pub admin_listen: Option<SocketAddr>,

    /// Existing namespaces that apps may use, besides those labelled flotilla.dev/allow=true
    #[arg(long, env = "FLOTILLA_ALLOW_NAMESPACES", value_name = "GLOB,...", value_delimiter = ',')]
    #[arg(default_value = "default")]
    pub allow_namespaces: Vec<String>,

    /// Labels for the namespaces that the agent makes
    #[arg(long, env = "FLOTILLA_NAMESPACE_LABELS", value_name = "KEY=VALUE,...", value_delimiter = ',')]
    #[arg(value_parser = flotilla_proto::label::parse)]
    pub namespace_labels: Vec<(String, String)>,

    /// Take the Secrets that the hub delivers; the agent then needs the right to write Secrets everywhere
    #[arg(long, env = "FLOTILLA_ACCEPT_SECRETS")]
    pub accept_secrets: bool,

    #[command(flatten)]
    pub trace: flotilla_daemon::trace::TraceOptions,

    #[command(flatten)]
    pub log: flotilla_daemon::log::LogOptions,
}

impl AgentOptions {
    /// Reads the join token from its file or variable, anew on each call.
    ///
    /// There is no flag for the token itself, because other users can read a command line.
    pub fn token(&self) -> anyhow::Result<Option<JoinToken>> {
        let bytes = match (&self.token_file, std::env::var_os("FLOTILLA_TOKEN")) {
            (Some(path), _) => std::fs::read(path)
                .with_context(|| format!("cannot read the token file {}, which in the chart is the key `token` of token.existingSecret", path.display()))?,
            (None, Some(text)) => text.into_encoded_bytes(),
            (None, None) => return Ok(None),
        };
        // PowerShell's `>` writes UTF-16. A token is ASCII, so it is enough to drop the byte order mark and the zeros.
        let ascii: Vec<_> = bytes.into_iter().filter(|byte| !matches!(byte, 0 | 0xfe | 0xff)).collect();
        Ok(Some(String::from_utf8_lossy(&ascii).parse()?))
    }
}
