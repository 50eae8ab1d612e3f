//! Asks the member's Prometheus for the readings of checks. Its address comes only from the agent's flags.

mod answer;
mod client;
mod options;
#[cfg(test)]
mod tests;

pub use answer::parse_answer;
pub(crate) use client::PrometheusClient;
pub use options::PrometheusOptions;
