//! `flotilla import`: prints WebApps for existing manifests, or for a running Deployment.
//!
//! It works on raw JSON, so that fields which this release does not know are kept. `convert` calls the steps in order:
//!
//! | Module | Job |
//! | --- | --- |
//! | `input` | Reads and checks the objects, removes what tools and servers added, and orders the Jobs |
//! | `grouping` | Decides which app each object belongs to |
//! | `app` | Writes one app's spec, renders it, and patches what still differs |
//! | `secrets` | Prepares the Secrets for delivery |
//! | `output` | Prints the apps, and writes the files |

mod advice;
mod app;
mod convert;
mod defaults;
mod fields;
mod grouping;
mod input;
mod notes;
mod output;
mod references;
mod secrets;
mod selectors;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use flotilla_planner::format::short_list;

use self::convert::ImportOptions;
use crate::{
    client::ConnectionArgs,
    manifest,
    view::{output::OutputFormat, terminal},
};

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A Deployment that runs in the cluster of --context, as deployment/NAME
    #[arg(value_name = "deployment/NAME", required_unless_present = "filename", conflicts_with = "filename")]
    deployment: Option<String>,

    /// A file or folder of manifests, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// The format to print them in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: OutputFormat,

    /// Write the Secrets to this private file, labelled for delivery
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,

    /// Write what no app can hold, such as cluster-scoped objects, to this file
    #[arg(long, value_name = "FILE")]
    rest: Option<PathBuf>,

    /// Fail if anything is neither printed nor written
    #[arg(long)]
    strict: bool,
}

pub async fn run(connection: ConnectionArgs, args: ImportArgs) -> Result<()> {
    let files = manifest::files_of(&args.filename)?;
    output::check_paths(args.secrets.as_deref(), args.rest.as_deref(), &files)?;
    let options = ImportOptions {
        running_deployment: args.deployment.as_deref().map(deployment_name).transpose()?,
        namespace: connection.namespace.clone(),
        writes_secrets: args.secrets.is_some(),
        writes_rest: args.rest.is_some(),
    };
    let mut notes = notes::ImportNotes::default();
    let objects = match options.running_deployment {
        Some(name) => {
            let client = connection.connect().await?;
            input::read_namespace(&client, name, options.writes_secrets, &mut notes).await?
        }
        None => input::read_files(&files)?,
    };
    let imported = convert::import(objects, &options, &mut notes)?;

    for (path, objects) in [(&args.secrets, &imported.secrets), (&args.rest, &imported.rest)] {
        if let Some(path) = path {
            output::write_private_file(path, &output::serialize(args.output, objects)?)?;
        }
    }
    terminal::print(&output::serialize(args.output, &imported.apps)?)?;
    for note in &notes.lines {
        terminal::note(&format!("note: {note}"));
    }
    terminal::note("Add a placement. Where the app runs already, add `adopt: true` too.");
    terminal::note(
        "Agents create the namespace on their members. Where it exists already, label it flotilla.dev/allow=true.",
    );
    ensure!(
        !args.strict || notes.lost.is_empty(),
        "--strict fails, because the output lacks some or all of {}; the notes above say why",
        short_list(&notes.lost)
    );
    Ok(())
}

fn deployment_name(argument: &str) -> Result<&str> {
    match argument.split_once('/') {
        Some(("deployment" | "deployments" | "deploy" | "deployment.apps", name)) => Ok(name),
        _ => bail!("name the Deployment as deployment/NAME, or give files with -f"),
    }
}
