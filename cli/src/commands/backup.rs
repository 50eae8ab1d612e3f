//! `flotilla backup`: writes everything that a new hub needs to one file.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_crds::{Backup, FleetPolicy, MemberCluster, WebApp, condition, hub::NAME as HUB_NAME};
use flotilla_planner::{KeptSecret, StoredRevision, Tombstone};
use flotilla_proto::{FleetId, Stamp, label};
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, Namespace, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, CustomResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    client::{
        ApiClient,
        hub::InstalledHub,
        raw_objects::{NamespacedName, to_portable},
    },
    view::{output::OutputArg, terminal, text},
};

const KEYS_WARNING: &str =
    "It holds the fleet's keys and those Secrets: whoever can read it can control every member.";

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write, or - for standard output [default: flotilla-TIME.backup]
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct BackupOutput {
    file: String,
    fleet: FleetId,
    created: Timestamp,
    counts: BackupCounts,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct BackupCounts {
    clusters: usize,
    apps: usize,
    deletions: usize,
    secrets: usize,
    kept_secrets: usize,
    policies: usize,
}

pub async fn run(client: &ApiClient, args: BackupArgs) -> Result<()> {
    let default_path = || Timestamp::now().strftime("flotilla-%Y%m%dT%H%M%SZ.backup").to_string().into();
    let path = args.filename.unwrap_or_else(default_path);
    let is_to_stdout = path == Path::new("-");
    if is_to_stdout {
        ensure!(
            !io::stdout().is_terminal(),
            "a backup holds the fleet's keys, so it is not printed to a terminal; pipe it, or name a file"
        );
        ensure!(args.output.is_text(), "with -f -, standard output is the backup; leave out -o");
    }

    let backup = read_backup(client).await?;
    let fleet = backup.profile.fleet;
    let counts = BackupCounts {
        clusters: backup.clusters.len(),
        apps: backup.apps.len(),
        deletions: backup.tombstones.len(),
        secrets: backup.secrets.len(),
        kept_secrets: backup.kept_secrets.len(),
        policies: backup.policies.len(),
    };
    let kept = match counts.kept_secrets {
        0 => String::new(),
        count => format!(", kept values of staged Secrets: {count}"),
    };
    let policies = match counts.policies {
        0 => String::new(),
        count => format!(", policies: {count}"),
    };
    let summary = format!(
        "Backed up the fleet {fleet} (clusters: {}, apps: {}, deletions under way: {}, delivered Secrets: {}{kept}{policies}).",
        counts.clusters, counts.apps, counts.deletions, counts.secrets,
    );

    if is_to_stdout {
        // Other commands ignore a broken pipe. Here it means that the backup is incomplete, so the `io::Error` is
        // turned into a message that `main` will not recognise as one.
        io::stdout()
            .write_all(backup.to_text().as_bytes())
            .map_err(|error| anyhow!("cannot write the backup: {error}"))?;
        terminal::note(&summary);
        terminal::note(KEYS_WARNING);
        return Ok(());
    }

    write_private_file(&path, &backup.to_text())
        .with_context(|| format!("cannot write {}", path.display()))?;
    if !args.output.is_text() {
        terminal::note(KEYS_WARNING);
    }
    let file = path.display().to_string();
    let text = text::lines([&summary, &format!("Wrote {file}, which only you can read."), KEYS_WARNING]);
    args.output.print_result(&BackupOutput { file, fleet, created: backup.created, counts }, &text)
}

/// Writes a file that only the user can read. It writes a temporary file and renames it, so that an existing backup
/// is only ever replaced by a complete one.
fn write_private_file(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    ensure!(!path.exists() || path.is_file(), "it is not a plain file; to pipe the backup, give -f -");
    let is_unrelated_file =
        fs::read(&path).is_ok_and(|bytes| !bytes.is_empty() && !Backup::has_header(&bytes));
    ensure!(!is_unrelated_file, "it exists and is not a backup, so it is left alone; name another file");
    let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;

    // Only the error's kind is kept, because its message names the temporary file.
    let mut file = tempfile::NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

async fn read_backup(client: &ApiClient) -> Result<Backup> {
    let InstalledHub { namespace: hub_namespace, profile } = client.find_hub().await?;
    let ca = match &profile.ca_secret {
        Some(name) => Some(read_secret(client, &hub_namespace, name).await?),
        None => None,
    };
    let definitions = read_crd_metadata(client).await?;

    // A rollout that ends meanwhile deletes a kept value that the apps, as they were read, still need. So kept values
    // are read both before and after the apps.
    let kept_selector = KeptSecret::selector();
    let list_kept_secrets = || client.list_portable::<Secret>(Some(&hub_namespace), &kept_selector);
    let mut kept_secrets = list_kept_secrets().await?;

    // The apps are read next. Everything that an app depends on is stored before the app refers to it and is deleted
    // after it, so the later lists cannot miss anything that these apps need.
    let mut apps = client.list_portable::<WebApp>(None, "").await?;
    let tombstones = client.list_portable::<ConfigMap>(Some(&hub_namespace), &Tombstone::selector()).await?;
    drop_tombstoned_apps(&mut apps, &tombstones);
    kept_secrets.extend(list_kept_secrets().await?);
    kept_secrets.sort_by(|a, b| NamespacedName::of(a).cmp(&NamespacedName::of(b)));
    kept_secrets.dedup_by(|a, b| NamespacedName::of(a) == NamespacedName::of(b));

    let app_namespaces: BTreeSet<_> =
        apps.iter().filter_map(|app| NamespacedName::of(app).namespace).collect();
    let mut namespaces = client.list_portable::<Namespace>(None, "").await?;
    namespaces.retain(|namespace| {
        let name = NamespacedName::of(namespace).name;
        app_namespaces.contains(name) || name == hub_namespace
    });
    let mut secrets = client.list_portable::<Secret>(None, &format!("{}=true", label::DELIVER)).await?;
    secrets.retain(|secret| {
        NamespacedName::of(secret).namespace.is_some_and(|namespace| app_namespaces.contains(namespace))
    });

    let policies = without_status(client.list_portable_if_installed::<FleetPolicy>().await?);

    Ok(Backup {
        notify_secrets: read_notify_secrets(client, &hub_namespace, &policies).await?,
        policies,
        created: condition::time(Timestamp::now()).0,
        keys: read_secret(client, &hub_namespace, HUB_NAME).await?,
        revisions: client.list_portable::<ControllerRevision>(None, &StoredRevision::selector(None)).await?,
        clusters: without_status(client.list_portable::<MemberCluster>(None, "").await?),
        namespaces: without_status(namespaces),
        hub_namespace,
        profile,
        definitions,
        ca,
        secrets,
        kept_secrets,
        tombstones,
        apps,
    })
}

/// Reads the Secrets that the policies name in `notify`.
async fn read_notify_secrets(
    client: &ApiClient,
    hub_namespace: &str,
    policies: &[Value],
) -> Result<Vec<Value>> {
    let targets = policies.iter().filter_map(|policy| policy["spec"]["notify"].as_array()).flatten();
    let mut names: BTreeSet<_> = targets.filter_map(|target| target["secretName"].as_str()).collect();
    // A restore must write the fleet's keys last, whatever a policy names.
    names.remove(HUB_NAME);
    let (api, mut secrets) = (client.raw_api::<Secret>(Some(hub_namespace)), Vec::new());
    for name in names {
        match client.call(&format!("read the Secret {name}"), api.get_opt(name)).await? {
            Some(secret) => secrets.push(to_portable::<Secret>(&secret)),
            None => terminal::warn(&format!(
                "a FleetPolicy names the Secret {hub_namespace}/{name}, which does not exist"
            )),
        }
    }
    Ok(secrets)
}

async fn read_secret(client: &ApiClient, namespace: &str, name: &str) -> Result<Value> {
    let api = client.raw_api::<Secret>(Some(namespace));
    let secret = client.call(&format!("read the Secret {name}"), api.get(name)).await?;
    Ok(to_portable::<Secret>(&secret))
}

/// Reads the CRDs' labels, and the annotations by which Helm and Argo CD recognise the objects that they manage.
async fn read_crd_metadata(client: &ApiClient) -> Result<Vec<Value>> {
    let api = Api::<CustomResourceDefinition>::all(client.kube());
    let mut definitions = Vec::new();
    for name in [MemberCluster::crd_name(), WebApp::crd_name()] {
        let mut metadata = client.call("read the CRDs", api.get_metadata(name)).await?.metadata;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.retain(|key, _| key.contains("helm.sh/") || key.starts_with("argocd."));
        }
        definitions
            .push(json!({"name": name, "labels": metadata.labels, "annotations": metadata.annotations}));
    }
    Ok(definitions)
}

/// Drops the apps whose deletion a tombstone already records, so that a restore does not bring them back.
fn drop_tombstoned_apps(apps: &mut Vec<Value>, tombstone_config_maps: &[Value]) {
    let tombstones: Vec<_> = tombstone_config_maps
        .iter()
        .filter_map(|object| ConfigMap::deserialize(object).ok())
        .filter_map(|config_map| Tombstone::from_config_map(&config_map).ok())
        .collect();
    apps.retain(|app| match Stamp::deserialize(&app["status"]["decision"]["stamp"]) {
        Ok(stamp) => !tombstones.iter().any(|tombstone| tombstone.covers(stamp)),
        Err(_) => true,
    });
}

fn without_status(mut objects: Vec<Value>) -> Vec<Value> {
    for fields in objects.iter_mut().filter_map(Value::as_object_mut) {
        fields.remove("status");
    }
    objects
}
