//! Structured logs on standard error, including the error with which a program exits.

use std::{io::IsTerminal, process::ExitCode};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[doc(hidden)]
pub use crate::compat::log::*;

#[derive(Debug, clap::Args)]
#[group(id = "log")]
pub struct LogOptions {
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "FLOTILLA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    /// How to write logs [default: text on a terminal, else json]
    #[arg(long, env = "FLOTILLA_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    /// Starts logging, and makes a panic in any task end the process rather than leave half of it running.
    pub fn install(&self) {
        // Libraries' logs are filtered out: they repeat errors that Flotilla reports, and may hold request
        // bodies.
        let filter = Targets::new().with_target("flotilla", self.log_level);
        let default_format = if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json };
        let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format.unwrap_or(default_format) {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();

        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print_panic(panic);
            std::process::abort();
        }));
    }
}

/// Logs the error if the program failed, and returns its exit code.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", describe_error(&error));
            ExitCode::FAILURE
        }
    }
}

/// Formats an error as Flotilla's context followed by the root cause. It skips the Kubernetes client's layers
/// in between, which only repeat the cause.
pub fn describe_error(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(error) = cause.downcast_ref::<kube::Error>() {
            parts.push(crate::api::error_message(error));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}
