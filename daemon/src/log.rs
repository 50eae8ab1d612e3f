//! Structured logs on standard error, and the one line that a failed program leaves.

use std::{io::IsTerminal, process::ExitCode};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Debug, clap::Args)]
#[group(id = "log")]
pub struct Options {
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "FLOTILLA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    /// How to write logs [default: text on a terminal, else json]
    #[arg(long, env = "FLOTILLA_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Options {
    /// Starts logging, and makes a panic in any task end the process rather than leave half of it running.
    pub fn install(&self) {
        // Libraries stay quiet: they repeat errors that are reported here, and may log request bodies.
        let filter = Targets::new().with_target("flotilla", self.log_level);
        let by_default = if std::io::stderr().is_terminal() { Format::Text } else { Format::Json };
        let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format.unwrap_or(by_default) {
            Format::Text => layer.boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();

        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
    }
}

/// Logs why a program failed, and gives its exit code.
pub fn exit(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{}", describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// Our own context, then the root cause. The client's layers in between only repeat it.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(error) = cause.downcast_ref::<kube::Error>() {
            parts.push(crate::api::cause(error));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}
