//! Checks against the fixtures that `cargo dev capture-release` takes from the released programs.
//!
//! Each test lists names, one a line. With the released programs the list becomes the fixture, and with today's it
//! must contain the fixture. So a test may list only what is the same in every run.

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    cluster::Cluster,
    programs,
    sandbox::run,
    upgrades::{CAPTURE_VARIABLE, Snapshot, fixture, progress},
    wait, workspace,
};
use serde_json::{Value, json};

use super::fields;
use crate::rig::{Crowd, Fleet, Impostor, items, member_path, web_app};

type Names = BTreeSet<String>;

fn assert_none_lost(file: &str, found: &Names) -> Result<()> {
    let path = fixture(file);
    if env::var_os(CAPTURE_VARIABLE).is_some() && !path.exists() {
        fs::write(&path, found.iter().map(|name| format!("{name}\n")).collect::<String>())?;
    }
    let released = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let lost: Vec<_> = released.lines().filter(|&name| !found.contains(name)).collect();
    ensure!(!released.is_empty() && lost.is_empty(), "these released names of {file} are gone: {lost:#?}");
    Ok(())
}

/// The entries under one heading of a help text, each joined into one line.
fn help_entries(section: &str) -> Vec<String> {
    let mut entries = Vec::<String>::new();
    for line in section.lines().skip(1) {
        match entries.last_mut() {
            Some(entry) if line.starts_with("       ") => *entry += &format!(" {}", line.trim()),
            _ => entries.push(line.trim().to_owned()),
        }
    }
    entries
}

/// An option's spellings, and its variable, default, choices and aliases.
fn describe_option(entry: &str) -> Vec<String> {
    let words = entry.split([' ', ',']).filter(|word| !word.is_empty());
    let flags: Vec<_> = words.take_while(|word| word.starts_with('-')).collect();
    let name = flags.last().copied().unwrap_or("argument");
    let note =
        |label: &str| entry.split_once(&format!("[{label}: ")).and_then(|(_, rest)| rest.split(']').next());

    let mut names: Vec<_> = flags.iter().map(ToString::to_string).collect();
    names.extend(entry.contains(&format!("{name} <")).then(|| format!("{name} takes a value")));
    names.extend(note("env").map(|variable| format!("{name} reads {}", variable.trim_end_matches('='))));
    // A default with spaces is a description.
    names.extend(
        note("default").filter(|text| !text.contains(' ')).map(|text| format!("{name} defaults to {text}")),
    );
    for (label, verb) in [("possible values", "takes"), ("aliases", "is also"), ("alias", "is also")] {
        names.extend(
            note(label)
                .into_iter()
                .flat_map(|list| list.split(", "))
                .map(|word| format!("{name} {verb} {word}")),
        );
    }
    names
}

fn list_command(command: &str, names: &mut Names) -> Result<()> {
    let (program, words) = command.split_once(' ').unwrap_or((command, ""));
    let help = run(Command::new(programs::folder()?.join(program))
        .args(words.split_whitespace())
        .arg("-h")
        .env_clear())?;
    names.insert(command.to_owned());
    for section in help.split("\n\n") {
        let entries = help_entries(section);
        match section.lines().next().unwrap_or_default() {
            "Commands:" => {
                let subcommands = entries.iter().filter_map(|entry| entry.split(' ').next());
                for subcommand in subcommands.filter(|&name| name != "help") {
                    list_command(&format!("{command} {subcommand}"), names)?;
                }
            }
            // Every subcommand repeats these.
            "Connection:" if !words.is_empty() => {}
            heading if heading.ends_with(':') && !heading.starts_with("Example") => {
                names.extend(
                    entries
                        .iter()
                        .flat_map(|entry| describe_option(entry))
                        .map(|name| format!("{command} {name}")),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

#[test]
fn every_flag_keeps_its_variable_its_default_and_its_choices() -> Result<()> {
    let mut names = Names::new();
    ["flotilla", "flotilla-hub", "flotilla-agent"]
        .into_iter()
        .try_for_each(|program| list_command(program, &mut names))?;
    assert_none_lost("commands.txt", &names)
}

fn list_schema(path: &str, schema: &Value, names: &mut Names) {
    let types = schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()]);
    let accepted = types.iter().chain(items(&schema["enum"])).filter_map(Value::as_str);
    names.extend(accepted.map(|word| format!("{path} takes {word}")));
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        list_schema(&format!("{path}.{key}"), property, names);
    }
    for inner in
        ["items", "additionalProperties"].map(|key| &schema[key]).into_iter().filter(|own| own.is_object())
    {
        list_schema(&format!("{path}[]"), inner, names);
    }
}

#[test]
fn every_chart_value_keeps_its_type_its_choices_and_a_default() -> Result<()> {
    let source = env::var_os(CAPTURE_VARIABLE).map_or_else(|| workspace().to_owned(), PathBuf::from);
    let mut names = Names::new();
    for chart in ["flotilla-hub", "flotilla-agent"] {
        let read = |file: &str| fs::read_to_string(source.join("charts").join(chart).join(file));
        list_schema(chart, &serde_json::from_str(&read("values.schema.json")?)?, &mut names);
        let defaults = fields(chart, &serde_saphyr::from_str(&read("values.yaml")?)?);
        names.extend(
            defaults.iter().filter_map(|field| Some(format!("{} has a default", field.split_once(' ')?.0))),
        );
    }
    assert_none_lost("values.txt", &names)
}

/// The type of each field that a command prints. A rollout's status is left to the check of the CRD.
fn printed_fields(fleet: &Fleet, command: &str, arguments: &[&str]) -> Result<Names> {
    let output =
        fleet.command(&[&Vec::from_iter(command.split(' ')), arguments, &["-o=json"]].concat())?.output()?;
    let data = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{command}: {}", String::from_utf8_lossy(&output.stderr)))?;
    let is_kept =
        |field: &String| field.contains(' ') && !field.ends_with(" null") && !field.contains(".rollout.");
    Ok(fields("", &data).into_iter().filter(is_kept).map(|field| format!("{command}: {field}")).collect())
}

/// Each metric's type, and each series with its labels.
fn metric_names(exported: &str) -> impl Iterator<Item = String> {
    exported.lines().filter_map(|line| match line.strip_prefix("# TYPE ") {
        Some(typed) => Some(typed.to_owned()),
        None if line.starts_with('#') => None,
        None => Some(line.rsplit_once(' ')?.0.to_owned()),
    })
}

#[test]
fn every_metric_keeps_its_labels_and_every_printed_list_its_items() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--lease-duration", "60s");
    fleet.hub.start()?;
    let mut crowd = Crowd::join(&fleet, 3)?;
    check_metrics(&fleet)?;

    let on_first = json!({"placement": {"clusters": ["c00"], "count": 1}});
    let anywhere = json!({"placement": {"clusters": ["c00", "c01"]}});
    for app in ["drained", "rebalanced"] {
        fleet.create_ready(app, on_first.clone())?;
        fleet.edit(app, anywhere.clone())?;
        fleet.wait_for(app, "Ready")?;
    }
    let prod = json!({"selector": {"matchLabels": {"env": "prod"}}});
    fleet.create_ready(
        "shop",
        json!({"placement": prod, "overrides": [{"clusters": ["c00"], "replicas": 2}]}),
    )?;
    fleet.create_ready("orphan", json!({}))?;
    crowd.0[2].disconnect();
    let taint = json!({"key": "costly", "effect": "PreferNoSchedule"});
    fleet.cluster.patch(&member_path("c00"), &json!({"spec": {"taints": [taint]}}))?;
    fleet.wait_for_cluster("c00", "Connected")?;
    fleet.wait_for_cluster("c02", "AgentUnreachable")?;
    fleet.wait_for("shop", "ClustersUnreachable")?;

    let mut names = printed_fields(&fleet, "rebalance", &["rebalanced"])?;
    names.extend(printed_fields(&fleet, "rollout status", &["shop"])?);
    names.extend(printed_fields(&fleet, "explain", &["shop"])?);
    names.extend(printed_fields(&fleet, "status", &["shop"])?);
    let mistyped =
        web_app("shop", json!({"image": "shop:1", "placement": {"selector": {"matchLabels": {"a": "b"}}}}));
    let relabelled = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": "c01", "labels": {"c": "d"}}, "spec": {}});
    let file = fleet.sandbox.write("change.yaml", format!("{mistyped}\n---\n{relabelled}"))?;
    names.extend(printed_fields(&fleet, "plan", &["-f", file.to_str().unwrap()])?);

    // The hub goes back to an earlier decision for one app and loses another, as after a restore.
    let mut earlier = fleet.app("shop")?;
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    wait::until_equal("the new image", ["shop:2"; 2], || {
        Ok([0, 1].map(|index| crowd.0[index].running()["shop"].0.clone()))
    })?;
    fleet.hub.stop()?;
    fleet.edit("shop", json!({"image": "shop:1"}))?;
    earlier["metadata"] = fleet.app("shop")?["metadata"].take();
    fleet.cluster.request("PUT", &format!("{}/status", fleet.app_path("shop")), Some(&earlier))?;
    fleet.cluster.patch(&fleet.app_path("orphan"), &json!({"metadata": {"finalizers": null}}))?;
    fleet.delete("orphan")?;
    names.extend(printed_fields(&fleet, "cluster drain", &["c00"])?);
    fleet.cli(&["cluster", "uncordon", "c00"])?;
    fleet.hub.start()?;
    crowd.0[..2].iter_mut().try_for_each(|member| member.connect())?;
    fleet.wait_for("shop", "HubBehindFleet")?;
    fleet.wait_for_orphans("c00", &["orphan"])?;
    names.extend(printed_fields(&fleet, "accept", &["--all", "--plan"])?);
    names.extend(printed_fields(&fleet, "cluster orphans", &[])?);
    names.extend(printed_fields(&fleet, "cluster list", &[])?);
    assert_none_lost("output.txt", &names)
}

/// A label's value appears once it has been counted, so this causes each action and a refused enrolment.
fn check_metrics(fleet: &Fleet) -> Result<()> {
    let member = fleet.join("a")?;
    let token = fleet.invite("once")?;
    Impostor::enrol(&token, "first")?;
    ensure!(Impostor::enrol(&token, "second").is_err(), "a token was good twice");
    fleet.cluster.delete(&member_path("once"))?;
    for (app, policy) in [("removed", "Delete"), ("released", "Keep")] {
        fleet.create_ready(app, json!({"placement": {"clusters": ["c00"]}, "deletionPolicy": policy}))?;
    }
    let wait_until_sent = |action: &str| {
        let series = format!("flotilla_hub_instructions_total{{action=\"{action}\"}}");
        wait::until_equal(&series, true, || Ok(fleet.hub.metric(&series)? > 0))
    };
    fleet.cli(&["hold", "removed", "--cluster=c00", "--for=1h"])?;
    wait_until_sent("restamp")?;
    fleet.cli(&["hold", "removed", "--cluster=c00", "--release"])?;
    ["removed", "released"].into_iter().try_for_each(|app| fleet.delete(app))?;
    ["remove", "release"].into_iter().try_for_each(wait_until_sent)?;
    let exported = fleet.hub.admin("/metrics")? + &member.agent.admin("/metrics")?;
    fleet.cluster.delete(&member_path("a"))?;
    assert_none_lost("metrics.txt", &metric_names(&exported).collect())
}

/// Only the hub's process hashes Secrets, and only an API server applies today's CRDs to what the release stored.
#[test]
fn the_released_backup_restores_and_the_hub_renders_what_the_release_did() -> Result<()> {
    let snapshot = Snapshot::released()?;
    let mut fleet = Fleet::prepare(Cluster::start)?;
    let file = fleet.sandbox.write("fleet.backup", &snapshot.backup)?;
    let named = |name: &str| snapshot.apps.iter().find(|app| app["metadata"]["name"] == name).unwrap();
    let from_git = web_app("adopted", named("adopted")["spec"].clone());
    fleet.cluster.create("/apis/flotilla.dev/v1alpha1/namespaces/default/webapps", &from_git)?;
    assert_none_lost("restore.txt", &printed_fields(&fleet, "restore", &["-f", file.to_str().unwrap()])?)?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.start()?;

    // The others have holds and deadlines, which ran out soon after the snapshot was taken.
    for name in ["full", "split", "rolled-back"] {
        let path = format!("/apis/flotilla.dev/v1alpha1/namespaces/team/webapps/{name}");
        let (before, now) = wait::until(&format!("the hub to plan {name}"), || {
            let now = fleet.cluster.get(&path)?;
            ensure!(now["status"]["observedGeneration"] == now["metadata"]["generation"], "{now}");
            Ok((named(name), now))
        })?;
        let summary = |app: &Value| {
            let status = &app["status"];
            json!([
                app["spec"],
                progress(status),
                status["decision"]["content"],
                status["decision"]["revisions"]
            ])
        };
        assert!(before["status"]["decision"]["content"].is_string());
        assert_eq!(summary(&now), summary(before), "{name}");
    }
    Ok(())
}
