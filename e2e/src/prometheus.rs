//! A real Prometheus, which scrapes its targets every second.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    port::ReservedPort,
    programs::get,
    sandbox::{Process, Sandbox},
    tools::Tool,
    wait,
};

pub struct Prometheus {
    pub url: String,
    _process: Process,
}

impl Prometheus {
    /// Starts one on loopback, and waits until it has scraped `target`.
    pub fn start(sandbox: &Sandbox, port: &ReservedPort, target: SocketAddr) -> Result<Self> {
        let (name, command) =
            (format!("prometheus-{}", port.number), sandbox.command(Tool::Prometheus.path()?));
        let targets = json!({"static_configs": [{"targets": [target]}]});
        let prometheus = Self::spawn(sandbox, &name, command, port.address(), targets)?;
        prometheus.wait_for_value("up", "1")?;
        Ok(prometheus)
    }

    /// `targets` has the fields of a scrape config that say what to scrape.
    pub(crate) fn spawn(
        sandbox: &Sandbox,
        name: &str,
        mut command: Command,
        listen: SocketAddr,
        mut targets: Value,
    ) -> Result<Self> {
        targets["job_name"] = json!("test");
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [targets]});
        command.arg("--config.file").arg(sandbox.write(&format!("{name}.json"), config.to_string())?);
        command.arg("--storage.tsdb.path").arg(sandbox.path(name));
        let mut process = sandbox.spawn(name, command.arg(format!("--web.listen-address={listen}")))?;
        let log = || std::fs::read_to_string(sandbox.path(&format!("{name}.log")));
        process.wait_until_up(|| {
            ensure!(log()?.contains("Server is ready to receive web requests"), "it is not ready");
            Ok(())
        })?;
        Ok(Self { url: format!("http://{listen}"), _process: process })
    }

    /// Waits until the only series of a metric has this value.
    pub fn wait_for_value(&self, metric: &str, expected: &str) -> Result<()> {
        wait::until_equal(&format!("Prometheus to scrape {metric}"), expected, || {
            let mut answer: Value =
                serde_json::from_str(&get(&format!("{}/api/v1/query?query={metric}", self.url))?)?;
            Ok(answer.pointer_mut("/data/result/0/value/1").map(Value::take).unwrap_or_default())
        })
    }

    /// Returns how many queries it has answered.
    pub fn query_count(&self) -> Result<u64> {
        let metrics = get(&format!("{}/metrics", self.url))?;
        let series = r#"prometheus_http_requests_total{code="200",handler="/api/v1/query"} "#;
        Ok(metrics
            .lines()
            .find_map(|line| line.strip_prefix(series))
            .context("it has no such metric")?
            .parse()?)
    }
}
