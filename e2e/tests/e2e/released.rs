//! The commands, flags, JSON fields and chart values of earlier releases still exist. `monitoring` checks the metrics.

mod captured;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use anyhow::{Context, Result};
use flotilla_e2e::{programs, sandbox::run, workspace};
use serde::Deserialize;
use serde_json::Value;

use crate::harness::{LONG_TIMEOUTS, TestFleet, spec, stage, web_app};

#[derive(Deserialize)]
pub struct ReleasedNames {
    /// The flags of each command.
    flags: BTreeMap<String, Vec<String>>,
    /// The path of each field that a command prints, with its type unless it was null.
    json: BTreeMap<String, BTreeSet<String>>,
    /// The values of each chart.
    values: BTreeMap<String, Vec<String>>,
    pub metrics: Vec<String>,
}

pub fn names() -> ReleasedNames {
    serde_json::from_str(include_str!("../../fixtures/names-1.json")).unwrap()
}

#[test]
fn every_released_command_and_flag_still_exists() -> Result<()> {
    for (command, flags) in names().flags {
        let mut words = command.split(' ');
        let help = run(Command::new(programs::folder()?.join(words.next().unwrap())).args(words).arg("-h"))?;
        let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let offered: Vec<_> = options.flat_map(|line| line.trim_start().split([' ', ',']).take(3)).collect();
        flags.iter().for_each(|flag| assert!(offered.contains(&flag.as_str()), "{command} has lost {flag}"));
    }
    Ok(())
}

#[test]
fn every_released_chart_value_still_exists() -> Result<()> {
    for (chart, values) in names().values {
        let schema = fs::read(workspace().join(format!("charts/{chart}/values.schema.json")))?;
        let schema: Value = serde_json::from_slice(&schema)?;
        for value in values {
            let property = value.split('.').fold(&schema, |schema, key| &schema["properties"][key]);
            assert!(property.is_object(), "{chart} has lost {value}");
        }
    }
    Ok(())
}

/// Returns the path of each field under `path`, both with and without its type.
fn field_paths(path: &str, value: &Value) -> BTreeSet<String> {
    let (kind, mut found) = match value {
        Value::Object(map) => (
            "object",
            map.iter().flat_map(|(key, value)| field_paths(&format!("{path}.{key}"), value)).collect(),
        ),
        Value::Array(list) => {
            ("list", list.iter().flat_map(|item| field_paths(&format!("{path}[]"), item)).collect())
        }
        Value::String(_) => ("string", BTreeSet::new()),
        Value::Number(_) => ("number", BTreeSet::new()),
        Value::Bool(_) => ("boolean", BTreeSet::new()),
        Value::Null => ("null", BTreeSet::new()),
    };
    found.extend([path.into(), format!("{path} {kind}")]);
    found
}

#[test]
fn every_released_field_of_the_json_output_still_exists() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let _agents = fleet.join_simulated(3)?;
    let mut printed = BTreeMap::new();
    // Runs a command with JSON output, and records the fields that it prints.
    let mut record = |command: &str, args: &[&str]| -> Result<Value> {
        let args = [&command.split(' ').collect::<Vec<_>>(), args, &["-o=json"]].concat();
        let output = fleet.cli_command(&args)?.output()?;
        let data = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("{command}: {}", String::from_utf8_lossy(&output.stderr)))?;
        printed.insert(command.to_owned(), field_paths("", &data));
        Ok(data)
    };

    fleet.deploy("shop", spec().on_all_clusters().count(2))?;
    let cluster = record("status", &["shop"])?["apps"][0]["clusters"][0]["name"].take();
    let cluster = cluster.as_str().unwrap();
    record("explain", &["shop"])?;
    record("hold", &["shop", "--cluster", cluster, "--for=1h"])?;
    fleet.cli(&["hold", "shop", "--cluster", cluster, "--release"])?;
    record("rebalance", &["shop"])?;

    let approval = stage("first").percent(100).needs_approval();
    let release = spec().image("shop:2").replicas(2).on_all_clusters().count(3).stage(approval);
    record("plan", &["-f", &fleet.write_file("shop.json", web_app("shop", release.clone()))?])?;
    fleet.patch_app("shop", release)?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    for verb in ["pause", "resume", "abort", "retry", "promote", "status", "history", "undo", "restart"] {
        record(&format!("rollout {verb}"), &["shop"])?;
    }

    fleet.deploy("cart", spec())?;
    fleet.patch_app("cart", spec().unset("placement.all").on_clusters_labelled("env", "none"))?;
    fleet.wait_for_reason("cart", "NoClusters")?;
    record("approve-removals", &["cart"])?;

    let backup = fleet.file_path("fleet.backup")?;
    record("backup", &["-f", &backup])?;
    record("restore", &["-f", &backup, "--keys-only", "--plan"])?;
    record("accept", &["--all", "--plan"])?;
    record("doctor", &[])?;
    let key = record("cluster list", &[])?["clusters"][0]["key"].take();
    for verb in ["approve", "cordon", "drain", "uncordon", "orphans", "remove"] {
        record(&format!("cluster {verb}"), &["c00"])?;
    }
    record("cluster readmit", &["c00", "--key", key.as_str().unwrap(), "--cluster-uid=c00"])?;
    record("cluster invite", &["new"])?;
    record("ca rotate", &[])?;

    let released = names().json;
    assert_eq!(Vec::from_iter(printed.keys()), Vec::from_iter(released.keys()));
    for (command, fields) in released {
        let lost = &fields - &printed[&command];
        assert!(lost.is_empty(), "{command} has lost {lost:?}");
    }
    Ok(())
}
