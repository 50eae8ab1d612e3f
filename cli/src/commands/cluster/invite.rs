//! `flotilla cluster invite`: makes a join token, and prints the Helm command that installs an agent with it.
//!
//! Only the token's hash is stored, in a Secret in the hub's namespace.

use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_crds::{
    Identity, MemberCluster, Stored, duration,
    hub::{DEFAULT_NAMESPACE, Invitation, InvitationScope},
};
use flotilla_proto::{ClusterName, FormatVersion, JoinToken, TokenSecret, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};
use serde::Serialize;

use crate::{
    client::{ApiClient, hub::InstalledHub, post_params},
    view::{output::OutputFormat, terminal, text},
};

/// A release's build names its own chart, by URL.
const DEFAULT_CHART: &str = match option_env!("FLOTILLA_DEFAULT_AGENT_CHART") {
    Some(chart) => chart,
    None => "./charts/flotilla-agent",
};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// The cluster's name in the fleet
    #[arg(required_unless_present = "open", conflicts_with = "open")]
    name: Option<ClusterName>,

    /// Labels for placements to select it by
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label::parse)]
    labels: Vec<(String, String)>,

    /// How long the token works
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::parse)]
    ttl: Duration,

    /// Let a rebuilt cluster take the name; the one that holds it stays connected until then
    #[arg(long, conflicts_with = "open")]
    replace: bool,

    /// Make a token for many clusters, each of which names itself and waits for approval
    #[arg(long, requires = "uses")]
    open: bool,

    /// How many clusters an open token admits
    #[arg(long, value_name = "N", conflicts_with = "name", value_parser = clap::value_parser!(u16).range(1..=5000))]
    uses: Option<u16>,

    /// The agent's chart, as the printed command should name it
    #[arg(long, env = "FLOTILLA_AGENT_CHART", value_name = "REF", default_value = DEFAULT_CHART)]
    chart: String,

    /// Print only the token, or print JSON or YAML instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<InviteFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum InviteFormat {
    Token,
    Json,
    Yaml,
}

#[derive(Serialize)]
struct InviteOutput {
    /// `None` for an open token.
    cluster: Option<ClusterName>,
    token: String,
    expires: String,
    /// The Helm command that installs the agent.
    command: String,
    secret: InvitationSecret,
}

/// The Secret that holds the token's hash. Deleting it withdraws the token.
#[derive(Serialize)]
struct InvitationSecret {
    namespace: String,
    name: String,
}

pub async fn run(client: &ApiClient, args: InviteArgs) -> Result<()> {
    let existing_member = find_member(client, args.name.as_ref()).await?;
    let InstalledHub { namespace, profile } = client.find_hub().await?;
    if client.has_no_leader().await {
        terminal::warn("no hub holds the Lease, so the agent will have to wait for one");
    }

    let (member, admits) = match &args.name {
        Some(name) => {
            let member = ensure_member(client, name, existing_member, &args).await?;
            let admits = InvitationScope::One {
                cluster: name.clone(),
                member_uid: member.uid().unwrap_or_default(),
                replaces: member.identity().map(Identity::fingerprint),
            };
            (Some(member), admits)
        }
        None => {
            let labels = args.labels.iter().cloned().collect();
            (None, InvitationScope::Open { uses: args.uses.unwrap_or(1).into(), labels })
        }
    };
    let secret = TokenSecret::from_random(rand::random());
    let invitation = Invitation {
        format: FormatVersion,
        hash: secret.hash(),
        admits,
        expires: Timestamp::now() + args.ttl,
        used_by: Vec::new(),
    };
    let secrets = Api::<Secret>::namespaced(client.kube(), &namespace);
    let invitation_secret = invitation.to_secret(member.as_ref());
    client.call("store the token's hash", secrets.create(&post_params(), &invitation_secret)).await?;

    let token =
        JoinToken { hubs: profile.advertise, fleet: profile.fleet, pin: profile.pin, secret }.reveal();
    let data = InviteOutput {
        cluster: args.name,
        command: helm_command(&args.chart, &token, args.open),
        token,
        expires: format!("{:.0}", invitation.expires),
        secret: InvitationSecret { namespace, name: Invitation::secret_name(invitation.hash) },
    };
    if args.output.is_none() && args.chart.starts_with("./") && !std::path::Path::new(&args.chart).exists() {
        terminal::warn(
            "the line below names a chart that is not in this folder; run it in Flotilla's checkout, or set --chart",
        );
    }
    terminal::print(&match args.output {
        Some(InviteFormat::Token) => data.token + "\n",
        Some(InviteFormat::Json) => OutputFormat::Json.serialize(&data)?,
        Some(InviteFormat::Yaml) => OutputFormat::Yaml.serialize(&data)?,
        None => data.to_text(),
    })
}

impl InviteOutput {
    fn to_text(&self) -> String {
        let Self { expires, command, secret, .. } = self;
        match &self.cluster {
            Some(name) => format!(
                "Invited {name}. The token works once, until {expires}. Run this against that cluster. If it has the\n\
                 chart already, put `upgrade --reset-then-reuse-values` in place of `install`.\n\n{command}\n"
            ),
            None => format!(
                "The token works until {expires}. Run this against each cluster, with CLUSTER_NAME set:\n\n{command}\n\n\
                 Then let each in with `flotilla cluster approve NAME`. To withdraw the token, delete the Secret {}/{}.\n",
                secret.namespace, secret.name
            ),
        }
    }
}

/// Looks up a MemberCluster with a list rather than a get, because a get answers Not Found for missing CRDs too. With
/// no name it finds nothing, but still fails if the CRDs are missing.
async fn find_member(
    client: &ApiClient,
    name: Option<&ClusterName>,
) -> Result<Option<Stored<MemberCluster>>> {
    let name = name.map_or("", ClusterName::as_str);
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let members = client.call("read the MemberCluster", client.clusters_api().list(&by_name)).await?;
    Ok(members.into_iter().next())
}

/// Creates the MemberCluster if there is none. An existing one is never changed, because it may be kept in Git.
async fn ensure_member(
    client: &ApiClient,
    name: &ClusterName,
    existing_member: Option<Stored<MemberCluster>>,
    args: &InviteArgs,
) -> Result<Stored<MemberCluster>> {
    let member = match existing_member {
        Some(member) if member.identity().is_some() && !args.replace => {
            bail!("{name} has already joined; if it was rebuilt, add --replace")
        }
        Some(member) => member,
        None if args.replace => {
            bail!("there is no cluster {name} to replace; check the name, or leave out --replace")
        }
        None => {
            let mut member = MemberCluster::new(name.as_str(), Default::default());
            member.labels_mut().extend(args.labels.iter().cloned());
            let api = Api::all(client.kube());
            client.call("make the MemberCluster", api.create(&post_params(), &member)).await?.into()
        }
    };
    let unapplied_label = args.labels.iter().find(|(key, value)| member.labels().get(key) != Some(value));
    if let Some((key, value)) = unapplied_label {
        terminal::warn(&format!(
            "{name} exists and keeps its labels; to change them, run `kubectl label --overwrite membercluster {name} \
             {key}={value}`"
        ));
    }
    Ok(member)
}

/// Returns the command that installs the agent. The token needs no quotes, because none of its characters is special
/// to a shell or to Helm.
fn helm_command(chart: &str, token: &str, is_open: bool) -> String {
    let chart = quote_for_shell(chart);
    let set_name = if is_open { " --set-string clusterName=\"$CLUSTER_NAME\"" } else { "" };
    format!(
        "helm install flotilla-agent {chart} --namespace {DEFAULT_NAMESPACE} --create-namespace --wait{set_name} \
         --set token.value={token}"
    )
}

fn quote_for_shell(word: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "./:_-@".contains(character);
    if word.chars().all(is_safe) {
        return word.to_owned();
    }
    format!("'{}'", text::sanitize(word).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_name_with_shell_characters_is_quoted() {
        let command = helm_command("it's $(here)", "t", false);
        assert!(command.starts_with(r"helm install flotilla-agent 'it'\''s $(here)' --namespace"));
    }
}
