//! `flotilla crds`: prints the CustomResourceDefinitions of this release.

use anyhow::Result;

use crate::view::{output::OutputFormat, terminal};

#[derive(clap::Args)]
pub struct CrdsArgs {
    /// The format to print them in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: OutputFormat,
}

pub fn run(args: CrdsArgs) -> Result<()> {
    let manifests = match args.output {
        OutputFormat::Yaml => flotilla_crds::definitions_yaml()?,
        OutputFormat::Json => args.output.serialize_manifests(&flotilla_crds::all_definitions())?,
    };
    terminal::print(&manifests)
}
