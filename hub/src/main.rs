//! The `flotilla-hub` program.

use clap::Parser;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let options = flotilla_hub::HubOptions::parse();
    options.log.install();
    flotilla_daemon::log::exit_code(flotilla_hub::run(options).await)
}
