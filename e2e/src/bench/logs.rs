//! Row S: one pod's log through the hub, against `kubectl logs` on the member.

use std::{
    io::{BufRead, BufReader, Read},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::json;

use super::{
    measured_hub::{MeasuredHub, NAMESPACE, app_name},
    progress::log_step,
    sizes::WorkloadSizes,
    table::{Measurement, median},
};
use crate::{cluster::Cluster, json::text, kubelet::PodLog, programs, sandbox::Sandbox};

const LINE_BYTES: usize = 128;

pub(super) fn measure(&WorkloadSizes { rounds, log_mib, .. }: &WorkloadSizes) -> Result<[Measurement; 2]> {
    log_step("S: reading a log");
    let hub = MeasuredHub::start()?;
    let member = Cluster::start_member(&hub.sandbox, "fra-1")?;
    member.create_namespace(DEFAULT_NAMESPACE)?;
    let _agent = hub.join(&member)?;
    let line = |number| format!("{number:.>width$}\n", width = LINE_BYTES - 1);
    let log: String = (0..(log_mib << 20) / LINE_BYTES).map(line).collect();
    member.stand_in_node.set_log("", PodLog::of(log.clone()));
    hub.create(0..1, |_| json!({"all": true}))?;
    hub.until_ready(0..1, 1)?;
    let pods = member.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?;
    let pod = text(&pods["items"][0]["metadata"]["name"]);

    // The two commands take turns, so that a slow spell of the machine falls on both.
    let compare = |rounds, lines: usize, pick: fn(ReadTimes) -> Duration| {
        let (tail, expected) = (format!("--tail={lines}"), &log.as_bytes()[log.len() - lines * LINE_BYTES..]);
        let (mut times, mut floors) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            let mut flotilla = programs::cli(&hub.sandbox, &hub.cluster)?;
            flotilla.args(["logs", &app_name(0), "--pod", pod, "--no-prefix", "-n", NAMESPACE, &tail]);
            times.push(pick(read(&hub.sandbox, &mut flotilla, expected)?));
            let mut kubectl = member.kubectl_command()?;
            floors.push(pick(read(
                &hub.sandbox,
                kubectl.args(["logs", pod, "-n", NAMESPACE, &tail]),
                expected,
            )?));
        }
        anyhow::Ok((median(times), median(floors)))
    };
    let (first, first_floor) = compare(rounds, 10, |times| times.first_line)?;
    let (whole, whole_floor) = compare(rounds.min(5), log.len() / LINE_BYTES, |times| times.all)?;
    Ok([
        Measurement::time("S", "The first line of a log", first, first_floor, 3.0),
        Measurement::time("S", format!("All of a log of {log_mib} MiB"), whole, whole_floor, 2.0),
    ])
}

/// Both count from the start of the command.
struct ReadTimes {
    first_line: Duration,
    all: Duration,
}

fn read(sandbox: &Sandbox, command: &mut Command, expected: &[u8]) -> Result<ReadTimes> {
    let mut printed = Vec::with_capacity(expected.len());
    let started = Instant::now();
    let (mut process, stdout) = sandbox.spawn_piped("log-reader", command)?;
    let mut stdout = BufReader::new(stdout);
    stdout.read_until(b'\n', &mut printed)?;
    let first_line = started.elapsed();
    stdout.read_to_end(&mut printed)?;
    let all = started.elapsed();
    let is_right = process.wait_for_exit()?.success() && printed == expected;
    ensure!(is_right, "{} printed other than the log: {}", command.get_program().display(), process.log());
    Ok(ReadTimes { first_line, all })
}
