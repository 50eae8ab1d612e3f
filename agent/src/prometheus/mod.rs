//! Asks the member's Prometheus for the readings of checks. Its address comes only from the agent's flags.

mod answer;
mod client;
mod options;

pub use answer::parse_answer;
pub(crate) use client::PrometheusClient;
pub use options::PrometheusOptions;
