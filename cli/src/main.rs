//! The `flotilla` command line: an ordinary client of the Kubernetes API on the hub's cluster.
//!
//! Each module imports only those below it in this list:
//!
//! - [`commands`] has one file or folder for each command. A new command goes there.
//! - [`dashboard`] is the website that `flotilla dashboard` serves.
//! - [`client`] reads, watches and changes objects on the API server.
//! - [`manifest`] reads YAML and JSON files the way kubectl does.
//! - [`view`] turns objects into text, tables and JSON, and writes them to the terminal.
//! - [`app`] answers simple questions about one WebApp.

mod app;
mod client;
mod commands;
mod dashboard;
mod manifest;
mod view;

use std::process::ExitCode;

use crate::{commands::Cli, view::terminal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::from_args(std::env::args_os()).unwrap_or_else(|error| error.exit());
    match cli.run().await {
        Ok(code) => code,
        Err(error) if terminal::is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::print_error(&error);
            ExitCode::FAILURE
        }
    }
}
