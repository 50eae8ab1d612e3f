//! The `flotilla-hub` program.

use clap::Parser;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let command = flotilla_hub::HubCommand::parse();
    command.options.log.install();
    flotilla_daemon::log::exit_code(flotilla_hub::run_command(command).await)
}
