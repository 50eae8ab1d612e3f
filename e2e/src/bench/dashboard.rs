//! Row O: the dashboard on a large fleet. A page shows a bounded number of items, so only the server is
//! measured.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{
    measured_hub::{MeasuredHub, NAMESPACE, app_name},
    table::{Measurement, median},
};
use crate::{port::ReservedPort, programs};

pub(super) fn measure(
    hub: &MeasuredHub,
    apps: usize,
    clusters: usize,
    rounds: usize,
) -> Result<[Measurement; 2]> {
    let (port, mut command) = (ReservedPort::reserve()?, programs::cli(&hub.sandbox, &hub.cluster)?);
    command.args(["dashboard", "--no-browser", &format!("--listen={port}")]);
    let started = Instant::now();
    let dashboard = hub.sandbox.spawn("dashboard", &mut command)?;
    dashboard.wait_for_log("Ctrl-C")?;
    let startup_time = started.elapsed();

    let pages = [
        (String::new(), format!("{apps} of {apps} apps Ready · {clusters} of {clusters} clusters")),
        ("?q=app-0001+edge-000".into(), "1 of 1 app Ready · 10 of 10 clusters".into()),
        (format!("apps/{NAMESPACE}/{}", app_name(0)), format!("Ready on {clusters} clusters")),
        ("clusters/edge-0000".into(), app_name(0)),
    ];
    let mut medians = Vec::new();
    for (path, expected) in pages {
        let time_page_load = |_| {
            let started = Instant::now();
            let page = programs::get(&format!("http://{port}/{path}"))?;
            ensure!(page.contains(&expected), "the dashboard's page /{path} does not say {expected:?}");
            Ok(started.elapsed())
        };
        medians.push(median((0..rounds).map(time_page_load).collect::<Result<_>>()?));
    }
    let slowest = medians.into_iter().max().unwrap_or_default();
    let what = format!("The dashboard starts, with {apps} apps and {clusters} clusters");
    Ok([
        Measurement::new("O", what, startup_time.as_secs_f64(), "s", 10.0),
        Measurement::new("O", "Its slowest page", slowest.as_secs_f64() * 1e3, "ms", 200.0),
    ])
}
