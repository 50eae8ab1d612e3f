//! The `flotilla` command: a plain client of the hub's Kubernetes API.

mod accept;
mod app;
mod backup;
mod ca;
mod causes;
mod cluster;
mod connect;
mod dashboard;
mod diff;
mod doctor;
mod explain;
mod hold;
mod hub;
mod import;
mod manifest;
mod mirror;
mod moves;
mod objects;
mod output;
mod plan;
mod render;
mod restore;
mod rollout;
mod row;
mod stage;
mod status;
mod survey;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};

/// Runs web apps on a fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    connection: connect::Options,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  flotilla crds | kubectl apply -f -")]
    Crds {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
        output: output::Format,
    },
    /// Invite, list, drain and remove member clusters
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Show apps by cluster, and their problems by cause
    #[command(after_help = "Examples:\n  flotilla status -A\n  flotilla status shop -n team --watch")]
    Status(status::Options),
    /// Preview a change to WebApps or MemberClusters; exits 0 for no change, 1 for changes and 2 for an error
    #[command(
        after_help = "Examples:\n  flotilla plan -f shop.yaml\n  kustomize build prod | flotilla plan -f - -o json"
    )]
    Plan(plan::Options),
    /// Say why an app is, or is not, on each cluster
    #[command(after_help = "Examples:\n  flotilla explain shop\n  flotilla explain shop --cluster fra-1")]
    Explain(explain::Options),
    /// Follow and steer an app's revisions
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Defer updates, repair and removal of an app on one cluster
    #[command(
        after_help = "Examples:\n  flotilla hold shop --cluster fra-1 --for 2h --reason INC-12\n  flotilla hold shop --cluster fra-1 --release"
    )]
    Hold(hold::Options),
    /// Let an app's held removals go ahead
    #[command(after_help = "Example:\n  flotilla approve-removals shop")]
    ApproveRemovals(moves::Approval),
    /// Place an app afresh: onto new clusters, and back after a failover, a drain or a spill
    #[command(after_help = "Example:\n  flotilla rebalance shop")]
    Rebalance(app::Named),
    /// Print the objects that an app gives on one cluster
    #[command(
        after_help = "Examples:\n  flotilla render shop --cluster fra-1\n  flotilla render -f shop.yaml --cluster fra-1 -l region=eu"
    )]
    Render(render::Options),
    /// Print WebApps for existing manifests or a running Deployment
    #[command(
        after_help = "Examples:\n  helm template shop ./chart | flotilla import -f -\n  flotilla import deployment/shop --context fra-1"
    )]
    Import(import::Options),
    /// Write all that a new hub needs, the fleet's keys included, to one private file
    #[command(
        after_help = "Examples:\n  flotilla backup -f fleet.backup\n  flotilla backup -f - | age -r \"$RECIPIENT\" > fleet.backup.age"
    )]
    Backup(backup::Options),
    /// Bring a backup up on a new management cluster; it is safe to run again
    #[command(
        after_help = "Examples:\n  flotilla restore -f fleet.backup --plan\n  flotilla restore -f fleet.backup"
    )]
    Restore(restore::Options),
    /// Show what a hub that is behind its fleet would change, and let it take over
    #[command(after_help = "Examples:\n  flotilla accept --all --plan\n  flotilla accept shop")]
    Accept(accept::Options),
    /// Look after the fleet's certificate authority
    #[command(subcommand)]
    Ca(ca::Command),
    /// Check the hub and its clusters, and say what to do about each problem
    #[command(after_help = "Example:\n  flotilla doctor")]
    Doctor(doctor::Options),
    /// Serve a read-only view of the fleet to your browser
    #[command(after_help = "Examples:\n  flotilla dashboard\n  flotilla dashboard -n team --no-browser")]
    Dashboard(dashboard::Options),
    /// Print a shell's completion script
    #[command(
        after_help = "Examples:\n  source <(flotilla completion bash)\n  flotilla completion fish | source"
    )]
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(parse(std::env::args_os()).unwrap_or_else(|error| error.exit())).await {
        Ok(code) => code,
        Err(error) if output::reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Parses the arguments, and takes the namespace of a `NAMESPACE/NAME` as that of the whole command.
fn parse(args: impl IntoIterator<Item: Into<std::ffi::OsString> + Clone>) -> Result<Cli, clap::Error> {
    let matches = Cli::command().try_get_matches_from(args)?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    // The commands about clusters span all namespaces, and ignore -n.
    let Some(namespace) = app::namespace_in(&matches).filter(|_| !matches!(cli.command, Command::Cluster(_)))
    else {
        return Ok(cli);
    };
    if let Some(flag) = cli.connection.namespace.as_ref().filter(|flag| **flag != namespace) {
        let message = format!(
            "the app is given in the namespace {namespace}, but -n says {}; leave one of them out\n",
            output::plain(flag)
        );
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
    }
    cli.connection.namespace = Some(namespace);
    Ok(cli)
}

async fn run(Cli { connection, command }: Cli) -> anyhow::Result<ExitCode> {
    let outcome = match command {
        Command::Plan(options) => return Ok(plan::run(connection, options).await),
        Command::Rollout(command) => rollout::run(&connection.connect().await?, command).await,
        Command::Hold(options) => hold::run(&connection.connect().await?, options).await,
        Command::Backup(options) => backup::run(&connection.connect().await?, options).await,
        Command::Restore(options) => restore::run(connection, options).await,
        Command::Accept(options) => accept::run(&connection.connect().await?, options).await,
        Command::Explain(options) => explain::run(&connection.connect().await?, options).await,
        Command::ApproveRemovals(options) => {
            moves::approve_removals(&connection.connect().await?, options).await
        }
        Command::Rebalance(options) => moves::rebalance(&connection.connect().await?, options).await,
        Command::Crds { output: output::Format::Yaml } => output::print(&flotilla_crds::definitions_yaml()?),
        Command::Crds { output } => output::print(&output.render_objects(&flotilla_crds::definitions())?),
        Command::Dashboard(options) => dashboard::run(connection, options).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flotilla", &mut script);
            output::print(&String::from_utf8(script)?)
        }
        Command::Cluster(command) => cluster::run(&connection.connect().await?, command).await,
        Command::Ca(ca::Command::Rotate { output }) => ca::rotate(&connection.connect().await?, output).await,
        Command::Render(options) => render::run(connection, options).await,
        Command::Import(options) => import::run(connection, options).await,
        Command::Doctor(options) => doctor::run(&connection.connect().await?, &options).await,
        Command::Status(options) => status::run(&connection.connect().await?, &options).await,
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn namespace_of(line: &str) -> Result<Option<String>, String> {
        let cli = parse(format!("flotilla {line}").split(' ')).map_err(|error| error.to_string())?;
        Ok(cli.connection.namespace)
    }

    #[test]
    fn every_command_about_an_app_takes_its_namespace_from_the_name() {
        let steering =
            ["status", "history", "promote", "pause", "resume", "abort", "retry", "undo", "restart"];
        let others = [
            "status",
            "explain",
            "accept",
            "approve-removals",
            "rebalance",
            "render --cluster a",
            "hold --cluster a --release",
        ];
        for command in
            steering.map(|verb| format!("rollout {verb}")).into_iter().chain(others.map(String::from))
        {
            for app in ["team/shop", "team/shop -n team", "webapp/shop -n team"] {
                assert_eq!(namespace_of(&format!("{command} {app}")), Ok(Some("team".into())), "{command}");
            }
            assert_eq!(namespace_of(&format!("{command} webapp/shop")), Ok(None));
            let conflict = namespace_of(&format!("-n other {command} team/shop")).unwrap_err();
            assert!(conflict.contains("in the namespace team, but -n says other"), "{conflict}");
        }
        for app in ["team/", "/shop", "team/shop/1"] {
            assert!(namespace_of(&format!("status {app}")).unwrap_err().contains("as in team/shop"));
        }
    }
}
