//! `flotilla doctor`: gathers the facts, and prints what `checks` makes of them.

mod apps;
mod checks;

use anyhow::ensure;
use checks::{Facts, Finding, Level};
use flotilla_crds::{VERSION_ANNOTATION, definitions};
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::ListParams};

use crate::{
    cluster,
    connect::Session,
    hub,
    output::{self, Format, plain},
};

#[derive(clap::Args)]
pub struct Options {
    /// Print data rather than lines
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// Fails if any check does. Warnings do not.
pub async fn run(session: &Session, options: &Options) -> anyhow::Result<()> {
    let facts = gather(session).await?;
    let mut findings = checks::examine(&facts);
    if let Some(Ok(profile)) = &facts.profile {
        findings.extend(apps::examine(session, profile, facts.now).await);
    }
    output::print(&match options.output {
        Some(format) => format.render(&serde_json::json!({"checks": findings}))?,
        None => findings.iter().map(lines).collect(),
    })?;
    let failed = findings.iter().filter(|finding| finding.level == Level::Fail).count();
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

fn lines(Finding { check, level, found, fix }: &Finding) -> String {
    let fix = fix.as_ref().map(|fix| format!("{:20}{}\n", "", plain(fix))).unwrap_or_default();
    format!("{:6}{check:14}{}\n{fix}", format!("{level:?}").to_uppercase(), plain(found))
}

async fn gather(session: &Session) -> anyhow::Result<Facts> {
    let mut crds = Vec::new();
    for name in definitions().map(|crd| crd.name_any()) {
        let api = Api::<CustomResourceDefinition>::all(session.client.clone());
        let stored = session.call("read the CRDs", api.get_metadata_opt(&name)).await?;
        let stored = stored.filter(|crd| crd.metadata.deletion_timestamp.is_none());
        crds.push((
            name,
            stored.map(|crd| crd.annotations().get(VERSION_ANNOTATION).cloned().unwrap_or_default()),
        ));
    }
    let members = match crds.iter().all(|(_, version)| version.is_some()) {
        true => {
            session
                .call("list the clusters", cluster::members(session).list(&ListParams::default()))
                .await?
                .items
        }
        false => Vec::new(),
    };
    let lease = hub::lease(session).await?;
    let now = Timestamp::now();
    let profile = match lease {
        Some(_) => Some(
            hub::profile(session).await.map(|(_, profile)| profile).map_err(|error| format!("{error:#}")),
        ),
        None => None,
    };
    Ok(Facts { cli_version: env!("CARGO_PKG_VERSION"), crds, lease, profile, members, now })
}
