//! `flotilla restore`: writes a backup to a management cluster.
//!
//! The fleet's keys are written last. No agent can connect before then, so the hub sends nothing until everything
//! else is in place, and a restore that was interrupted can be run again.

mod preflight;
mod write;

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use flotilla_crds::Backup;
use flotilla_planner::format::short_list;
use flotilla_proto::FleetId;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::preflight::{RestoreScope, RestoreTarget};
use crate::{
    client::{ConnectionArgs, raw_objects::NamespacedName},
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,

    /// Check the file and the cluster, and say what would be written
    #[arg(long)]
    plan: bool,

    /// Restore only the fleet's keys, as is needed after restoring an etcd snapshot from before a `ca rotate`
    #[arg(long)]
    keys_only: bool,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RestoreOutput {
    fleet: FleetId,
    /// When the backup was made.
    created: Timestamp,
    hub_namespace: String,
    /// The addresses that the agents dial.
    advertise: Vec<String>,
    /// The `--dns-domains` of the hub that was backed up.
    dns_domains: Vec<String>,
    written: bool,
    already_restored: bool,
    #[serde(flatten)]
    objects: RestoredObjects,
}

/// The names of the objects that a full restore covers.
#[derive(Default, Serialize)]
struct RestoredObjects {
    clusters: BTreeSet<String>,
    apps: BTreeSet<String>,
    policies: BTreeSet<String>,
    #[serde(skip)]
    secrets: BTreeSet<String>,
    /// The clusters, policies and apps that existed already, and so keep their spec.
    kept: BTreeSet<String>,
}

pub async fn run(connection: ConnectionArgs, args: RestoreArgs) -> Result<()> {
    let backup = read_backup(&args.filename)
        .with_context(|| format!("cannot restore from {}", args.filename.display()))?;
    let client = connection.connect().await?;
    let target = RestoreTarget::read(&client, &backup).await?;
    let scope = target.choose_scope(&backup, args.keys_only)?;

    let should_write = !args.plan && scope != RestoreScope::Nothing;
    if should_write {
        if scope == RestoreScope::Everything {
            write::restore_objects(&client, &backup, &target.hub_namespace).await?;
        }
        write::restore_keys(&client, &backup, &target.hub_namespace, scope).await?;
    }

    let objects = match scope {
        RestoreScope::Everything => RestoredObjects::of(&backup, &target),
        RestoreScope::KeysOnly | RestoreScope::Nothing => RestoredObjects::default(),
    };
    let data = RestoreOutput {
        fleet: backup.profile.fleet,
        created: backup.created,
        hub_namespace: target.hub_namespace,
        advertise: backup.profile.advertise.iter().map(ToString::to_string).collect(),
        dns_domains: backup.profile.dns_domains.clone(),
        written: should_write,
        already_restored: scope == RestoreScope::Nothing,
        objects,
    };
    args.output.print_result(&data, &data.to_text(scope))
}

fn read_backup(path: &Path) -> Result<Backup> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(path)?;
    }
    Backup::parse(&bytes).map_err(|message| anyhow!(message))
}

impl RestoredObjects {
    fn of(backup: &Backup, target: &RestoreTarget) -> Self {
        let names = |objects: &[Value]| -> BTreeSet<String> {
            objects.iter().map(|object| NamespacedName::of(object).to_string()).collect()
        };
        let (clusters, apps) = (names(&backup.clusters), names(&backup.apps));
        let kept_clusters = &clusters & &names(&target.clusters);
        let kept_apps = &apps & &names(&target.apps);
        let policies = names(&backup.policies);
        let kept_policies = &policies & &names(&target.policies);
        let kept_policies = kept_policies.iter().map(|name| format!("fleetpolicy/{name}"));
        let kept = kept_clusters.into_iter().chain(kept_apps).chain(kept_policies).collect();
        Self { clusters, apps, policies, secrets: names(&backup.secrets), kept }
    }
}

impl RestoreOutput {
    fn to_text(&self, scope: RestoreScope) -> String {
        let Self { fleet, created, hub_namespace, advertise, objects, .. } = self;
        let subject = match scope {
            RestoreScope::Nothing => {
                return "This backup is restored here already, so there is nothing to do.\n".into();
            }
            RestoreScope::KeysOnly => "the keys of the fleet",
            RestoreScope::Everything => "the fleet",
        };
        let verb = if self.written { "Restored" } else { "Would restore" };
        let mut lines = vec![format!(
            "{verb} {subject} {fleet} as of {created:.0}, with the hub in the namespace {hub_namespace}."
        )];
        if scope == RestoreScope::Everything {
            for (label, names) in [
                ("clusters", &objects.clusters),
                ("policies", &objects.policies),
                ("apps", &objects.apps),
                ("delivered Secrets", &objects.secrets),
                ("there already, and keeping their own spec", &objects.kept),
            ] {
                if !names.is_empty() {
                    lines.push(format!("  {label}: {}", short_list(names)));
                }
            }
            if !self.dns_domains.is_empty() {
                lines.push(format!(
                    "Give the hub the dns.domains {}. Start external-dns only once the hub has written its \
                     DNSEndpoints again, or it deletes their records.",
                    text::list_all(&self.dns_domains)
                ));
            }
            lines.push(format!(
                "The agents dial {}. Once that leads to a hub here, run `flotilla accept --all --plan`.",
                text::list_all(advertise)
            ));
        }
        text::lines(lines)
    }
}
