//! `flotilla cluster invite`.

use std::time::Duration;

use anyhow::bail;
use flotilla_crds::{MemberCluster, Stored, duration, hub::Invitation};
use flotilla_proto::{ClusterName, Format, JoinToken, TokenSecret, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::PostParams};

use crate::{connect::Session, hub, output};

#[derive(clap::Args)]
pub struct Options {
    /// The cluster's name in the fleet
    name: ClusterName,

    /// Labels for placements to select it by
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label::parse)]
    labels: Vec<(String, String)>,

    /// How long the token works
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::parse)]
    ttl: Duration,

    /// Print only the token, or the invitation as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Token,
    Json,
    Yaml,
}

pub async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    let name = &options.name;
    // A list, unlike a read, tells missing CRDs from a missing cluster.
    let by_name = kube::api::ListParams::default().fields(&format!("metadata.name={name}"));
    let existing = session.call("read the MemberCluster", super::members(session).list(&by_name)).await?;
    let (namespace, profile) = hub::profile(session).await?;
    let params = PostParams { field_manager: Some("flotilla".into()), ..PostParams::default() };
    let member = match existing.into_iter().next() {
        Some(member) => reuse(member, &options)?,
        None => {
            let mut member = MemberCluster::new(name.as_str(), Default::default());
            member.labels_mut().extend(options.labels.iter().cloned());
            let made = session
                .call("make the MemberCluster", Api::all(session.client.clone()).create(&params, &member))
                .await?;
            Stored { metadata: made.metadata, spec: Ok(made.spec), status: Ok(Default::default()) }
        }
    };

    let secret = TokenSecret::from_random(rand::random());
    let invitation = Invitation {
        format: Format,
        hash: secret.hash(),
        cluster: name.clone(),
        member_uid: member.uid().unwrap_or_default(),
        expires: Timestamp::now() + options.ttl,
        used_by: None,
    };
    let secrets = Api::<Secret>::namespaced(session.client.clone(), &namespace);
    session.call("store the token's hash", secrets.create(&params, &invitation.to_secret(&member))).await?;

    let token =
        JoinToken { hubs: profile.advertise, fleet: profile.fleet, pin: profile.pin, secret }.reveal();
    let expires = format!("{:.0}", invitation.expires);
    let data = serde_json::json!({"cluster": name, "token": token, "expires": expires});
    output::print(&match options.output {
        Some(Output::Token) => token + "\n",
        Some(Output::Json) => output::Format::Json.render(&data)?,
        Some(Output::Yaml) => output::Format::Yaml.render(&data)?,
        None => format!(
            "Invited {name}. The token works once, until {expires}. With that cluster's kubeconfig, run:\n\n  \
             kubectl create namespace flotilla-system\n  FLOTILLA_TOKEN={token} flotilla-agent\n"
        ),
    })
}

/// A MemberCluster that exists may be kept in Git, so it is never changed.
fn reuse(
    member: Stored<MemberCluster>,
    Options { name, labels, .. }: &Options,
) -> anyhow::Result<Stored<MemberCluster>> {
    if member.spec.as_ref().is_ok_and(|spec| spec.identity.is_some()) {
        bail!(
            "{name} has already joined; to give its name to another cluster, run `flotilla cluster remove {name}` first"
        );
    }
    if let Some((key, value)) = labels.iter().find(|(key, value)| member.labels().get(key) != Some(value)) {
        output::note(&format!(
            "warning: {name} exists and keeps its labels; to change them, run `kubectl label membercluster {name} \
             {key}={value}`"
        ));
    }
    Ok(member)
}
