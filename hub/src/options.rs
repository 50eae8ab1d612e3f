//! The hub's flags.

use std::{net::SocketAddr, time::Duration};

use flotilla_crds::{duration, hub::DEFAULT_NAMESPACE};
use flotilla_proto::{HubAddress, tenancy};

// The released API fixes the fields of `HubOptions`, so later flags go here. A doc comment would replace its help.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct HubCommand {
    #[command(flatten)]
    pub options: HubOptions,

    /// Where to listen for users of `flotilla logs` and `exec`, who come through the API server and the Service
    /// flotilla-hub-tunnel [default: nowhere, and they dial the --advertise addresses]
    #[arg(long, env = "FLOTILLA_TUNNEL_LISTEN", value_name = "ADDR")]
    pub(crate) tunnel_listen: Option<SocketAddr>,
    /// The domains in which apps may publish hosts through external-dns [default: none, and DNS is off]
    #[arg(long, env = "FLOTILLA_DNS_DOMAINS", value_name = "DOMAIN", value_delimiter = ',', value_parser = parse_domain)]
    pub(crate) dns_domains: Vec<String>,

    /// Publish each MemberCluster as a SIG Multicluster ClusterProfile in this namespace [default: publish none]
    #[arg(long, env = "FLOTILLA_CLUSTER_PROFILE_NAMESPACE", value_name = "NAME", value_parser = parse_namespace)]
    pub(crate) cluster_profile_namespace: Option<String>,
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    tenancy::is_valid_name(text).then(|| text.into()).ok_or("expected the name of a namespace")
}

fn parse_domain(text: &str) -> Result<String, &'static str> {
    let domain = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_valid = domain.len() <= 253 && domain.split('.').all(tenancy::is_valid_name);
    is_valid.then_some(domain).ok_or("expected a domain such as example.com")
}

impl From<HubOptions> for HubCommand {
    fn from(options: HubOptions) -> Self {
        Self { options, tunnel_listen: None, dns_domains: Vec::new(), cluster_profile_namespace: None }
    }
}

/// Flotilla's hub: places WebApps on member clusters and streams them to the agents there.
///
/// It reaches its own cluster through KUBECONFIG or its pod's account.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct HubOptions {
    /// The namespace for the hub's Lease, keys and tombstones; it must exist
    #[arg(long, env = "FLOTILLA_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,

    /// Where to listen for agents
    #[arg(long, env = "FLOTILLA_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7443")]
    pub listen: SocketAddr,

    /// Where agents reach the hub; repeat it for several addresses [default: the --listen address]
    #[arg(long, env = "FLOTILLA_ADVERTISE", value_name = "HOST:PORT", value_delimiter = ',')]
    pub advertise: Vec<HubAddress>,

    /// Where to serve /healthz, /readyz and /metrics [default: 127.0.0.1:7480, or a free port if that is taken]
    #[arg(long, env = "FLOTILLA_ADMIN_LISTEN", value_name = "ADDR")]
    pub admin_listen: Option<SocketAddr>,

    /// Where to serve the admission webhook [default: nowhere]
    #[arg(long, env = "FLOTILLA_WEBHOOK_LISTEN", value_name = "ADDR")]
    pub webhook_listen: Option<SocketAddr>,

    /// Issue certificates from the CA in this Secret (tls.crt and tls.key) rather than from the hub's own
    #[arg(long, env = "FLOTILLA_CA_SECRET", value_name = "NAME")]
    pub ca_secret: Option<String>,

    /// Deliver Secrets labelled flotilla.dev/deliver=true to the apps beside them that refer to them
    #[arg(long, env = "FLOTILLA_DELIVER_SECRETS")]
    pub deliver_secrets: bool,

    /// The hub's own pod, which it labels flotilla.dev/leader=true while it leads
    #[arg(long, env = "FLOTILLA_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,

    /// How long a cluster may be silent before it reads Unreachable
    #[arg(long, env = "FLOTILLA_LOST_AFTER", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = duration::parse)]
    pub lost_after: Duration,

    /// How many apps may start to fail over in a minute
    #[arg(long, env = "FLOTILLA_FAILOVERS_PER_MINUTE", value_name = "N", default_value = "600")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub failovers_per_minute: u32,

    /// How long an agent's TLS certificate is valid
    #[arg(long, env = "FLOTILLA_CERT_LIFETIME", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = duration::parse)]
    pub cert_lifetime: Duration,

    /// How long other replicas wait for a silent leader
    #[arg(long, env = "FLOTILLA_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = duration::parse)]
    pub lease_duration: Duration,

    #[command(flatten)]
    pub trace: flotilla_daemon::trace::TraceOptions,

    #[command(flatten)]
    pub log: flotilla_daemon::log::LogOptions,
}
