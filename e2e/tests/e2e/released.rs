//! The commands, flags, JSON and chart values that a release has had stay. Its metrics are checked with the others.

mod captured;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use anyhow::{Context, Result};
use flotilla_e2e::{programs, sandbox::run, workspace};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, web_app};

#[derive(Deserialize)]
pub struct Names {
    /// By command.
    flags: BTreeMap<String, Vec<String>>,
    /// By command: each field's path, and its type unless it was null.
    json: BTreeMap<String, BTreeSet<String>>,
    /// By chart.
    values: BTreeMap<String, Vec<String>>,
    pub metrics: Vec<String>,
}

pub fn names() -> Names {
    serde_json::from_str(include_str!("../../fixtures/names-1.json")).unwrap()
}

#[test]
fn every_command_and_flag_is_still_there() -> Result<()> {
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
fn every_chart_value_is_still_there() -> Result<()> {
    for (chart, values) in names().values {
        let schema = fs::read(workspace().join(format!("charts/{chart}/values.schema.json")))?;
        let schema: Value = serde_json::from_slice(&schema)?;
        for value in values {
            let own = value.split('.').fold(&schema, |schema, key| &schema["properties"][key]);
            assert!(own.is_object(), "{chart} has lost {value}");
        }
    }
    Ok(())
}

/// Each field under `path`, both with and without its type.
fn fields(path: &str, value: &Value) -> BTreeSet<String> {
    let (kind, mut found) = match value {
        Value::Object(map) => {
            ("object", map.iter().flat_map(|(key, value)| fields(&format!("{path}.{key}"), value)).collect())
        }
        Value::Array(list) => {
            ("list", list.iter().flat_map(|item| fields(&format!("{path}[]"), item)).collect())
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
fn every_field_of_the_commands_json_is_still_there() -> Result<()> {
    let fleet = Fleet::patient()?;
    let _crowd = Crowd::join(&fleet, 3)?;
    let mut printed = BTreeMap::new();
    let mut print = |command: &str, args: &[&str]| -> Result<Value> {
        let args = [&command.split(' ').collect::<Vec<_>>(), args, &["-o=json"]].concat();
        let output = fleet.command(&args)?.output()?;
        let data = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("{command}: {}", String::from_utf8_lossy(&output.stderr)))?;
        printed.insert(command.to_owned(), fields("", &data));
        Ok(data)
    };

    let stages = json!([{"name": "first", "percent": 100, "approval": true}]);
    fleet.create_ready("shop", json!({"placement": {"all": true, "count": 2}}))?;
    let cluster = print("status", &["shop"])?["apps"][0]["clusters"][0]["name"].take();
    let cluster = cluster.as_str().unwrap();
    print("explain", &["shop"])?;
    print("hold", &["shop", "--cluster", cluster, "--for=1h"])?;
    fleet.cli(&["hold", "shop", "--cluster", cluster, "--release"])?;
    print("rebalance", &["shop"])?;

    let spec = json!({"image": "shop:2", "replicas": 2, "placement": {"all": true, "count": 3}, "rollout": {"stages": stages}});
    let file = fleet.sandbox.write("shop.json", web_app("shop", spec.clone()).to_string())?;
    print("plan", &["-f", file.to_str().unwrap()])?;
    fleet.edit("shop", spec)?;
    fleet.wait_for("shop", "AwaitingPromotion")?;
    for verb in ["pause", "resume", "abort", "retry", "promote", "status", "history", "undo", "restart"] {
        print(&format!("rollout {verb}"), &["shop"])?;
    }

    fleet.create_ready("cart", json!({}))?;
    fleet.edit("cart", json!({"placement": {"all": null, "selector": {"matchLabels": {"env": "none"}}}}))?;
    fleet.wait_for("cart", "NoClusters")?;
    print("approve-removals", &["cart"])?;

    let backup = fleet.sandbox.path("fleet.backup");
    print("backup", &["-f", backup.to_str().unwrap()])?;
    print("restore", &["-f", backup.to_str().unwrap(), "--keys-only", "--plan"])?;
    print("accept", &["--all", "--plan"])?;
    print("doctor", &[])?;
    let key = print("cluster list", &[])?["clusters"][0]["key"].take();
    for verb in ["approve", "cordon", "drain", "uncordon", "orphans", "remove"] {
        print(&format!("cluster {verb}"), &["c00"])?;
    }
    print("cluster readmit", &["c00", "--key", key.as_str().unwrap(), "--cluster-uid=c00"])?;
    print("cluster invite", &["new"])?;
    print("ca rotate", &[])?;

    let released = names().json;
    assert_eq!(Vec::from_iter(printed.keys()), Vec::from_iter(released.keys()));
    for (command, fields) in released {
        let lost = &fields - &printed[&command];
        assert!(lost.is_empty(), "{command} has lost {lost:?}");
    }
    Ok(())
}
