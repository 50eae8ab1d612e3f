//! The `flotilla-agent` program.

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    let options = flotilla_agent::AgentCommand::parse();
    options.log.install();
    flotilla_daemon::log::exit_code(flotilla_agent::run(options).await)
}
