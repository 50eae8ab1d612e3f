//! The `flotilla-agent` program.

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let command = flotilla_agent::AgentCommand::parse();
    command.options.log.install();
    flotilla_daemon::log::exit_code(flotilla_agent::run(command).await)
}
