//! Checks against the fixtures that `cargo dev capture-release` takes from the released programs.
//!
//! Each test lists names, one per line. With the released programs, the list is written as the fixture. With the
//! current programs, it must contain the fixture. A test may therefore list only what is the same in every run.

use std::{collections::BTreeSet, env, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    cluster::Cluster,
    programs,
    sandbox::run,
    upgrades::{CAPTURE_VARIABLE, FleetSnapshot, fixture, rollout_progress},
    wait, workspace,
};
use serde_json::{Value, json};

use super::field_paths;
use crate::harness::{
    FakeAgent, TestFleet, items, member_path, spec, wait_until_true, web_app, web_apps_path,
};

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

/// Returns the entries under one heading of a help text, each joined into one line.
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

/// Returns an option's spellings, and its variable, default, choices and aliases.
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

/// Adds a command, its options and its subcommands to `names`.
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

/// Adds the types and choices of each value in a JSON schema to `names`.
fn list_schema(path: &str, schema: &Value, names: &mut Names) {
    let types = schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()]);
    let accepted = types.iter().chain(items(&schema["enum"])).filter_map(Value::as_str);
    names.extend(accepted.map(|word| format!("{path} takes {word}")));
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        list_schema(&format!("{path}.{key}"), property, names);
    }
    for inner in ["items", "additionalProperties"]
        .map(|key| &schema[key])
        .into_iter()
        .filter(|schema| schema.is_object())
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
        let defaults = field_paths(chart, &serde_saphyr::from_str(&read("values.yaml")?)?);
        names.extend(
            defaults.iter().filter_map(|field| Some(format!("{} has a default", field.split_once(' ')?.0))),
        );
    }
    assert_none_lost("values.txt", &names)
}

/// Returns the type of each field that a command prints, except in a rollout's status, which the CRD's tests cover.
fn printed_fields(fleet: &TestFleet, command: &str, arguments: &[&str]) -> Result<Names> {
    let output = fleet
        .cli_command(&[&Vec::from_iter(command.split(' ')), arguments, &["-o=json"]].concat())?
        .output()?;
    let data = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{command}: {}", String::from_utf8_lossy(&output.stderr)))?;
    let is_kept =
        |field: &String| field.contains(' ') && !field.ends_with(" null") && !field.contains(".rollout.");
    Ok(field_paths("", &data)
        .into_iter()
        .filter(is_kept)
        .map(|field| format!("{command}: {field}"))
        .collect())
}

/// Returns each metric's type, and each series with its labels.
fn metric_names(exported: &str) -> impl Iterator<Item = String> {
    exported.lines().filter_map(|line| match line.strip_prefix("# TYPE ") {
        Some(typed) => Some(typed.to_owned()),
        None if line.starts_with('#') => None,
        None => Some(line.rsplit_once(' ')?.0.to_owned()),
    })
}

#[test]
fn every_metric_keeps_its_labels_and_every_printed_list_its_items() -> Result<()> {
    let mut fleet = TestFleet::start_with(&[("--lease-duration", "60s")])?;
    let mut agents = fleet.join_simulated(3)?;
    check_metrics(&fleet)?;

    // Set up a fleet in which every list that a command prints has an item.
    for app in ["drained", "rebalanced"] {
        fleet.deploy(app, spec().on_clusters(&["c00"]).count(1))?;
        fleet.roll_out(app, spec().on_clusters(&["c00", "c01"]))?;
    }
    fleet
        .deploy("shop", spec().on_clusters_labelled("env", "prod").override_on("c00", spec().replicas(2)))?;
    fleet.deploy("orphan", spec())?;
    agents[2].disconnect();
    let taint = json!({"key": "costly", "effect": "PreferNoSchedule"});
    fleet.patch_member("c00", json!({"taints": [taint]}))?;
    fleet.wait_until_connected("c00")?;
    fleet.wait_for_member_reason("c02", "AgentUnreachable")?;
    fleet.wait_for_reason("shop", "ClustersUnreachable")?;

    let mut names = printed_fields(&fleet, "rebalance", &["rebalanced"])?;
    names.extend(printed_fields(&fleet, "rollout status", &["shop"])?);
    names.extend(printed_fields(&fleet, "explain", &["shop"])?);
    names.extend(printed_fields(&fleet, "status", &["shop"])?);
    let mistyped = web_app("shop", spec().image("shop:1").on_clusters_labelled("a", "b"));
    let relabelled = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": "c01", "labels": {"c": "d"}}, "spec": {}});
    let file = fleet.write_file("change.yaml", format!("{mistyped}\n---\n{relabelled}"))?;
    names.extend(printed_fields(&fleet, "plan", &["-f", &file])?);

    // The hub goes back to an earlier decision for one app and loses another, as after a restore.
    let mut earlier = fleet.app("shop")?;
    fleet.set_image("shop", "shop:2")?;
    wait::until_equal("the new image", ["shop:2"; 2], || {
        Ok([0, 1].map(|index| agents[index].running_apps()["shop"].0.clone()))
    })?;
    fleet.hub.stop()?;
    fleet.set_image("shop", "shop:1")?;
    earlier["metadata"] = fleet.app("shop")?["metadata"].take();
    fleet.cluster.request("PUT", &format!("{}/status", fleet.app_path("shop")), Some(&earlier))?;
    fleet.cluster.patch(&fleet.app_path("orphan"), &json!({"metadata": {"finalizers": null}}))?;
    fleet.delete_app("orphan")?;
    names.extend(printed_fields(&fleet, "cluster drain", &["c00"])?);
    fleet.cli(&["cluster", "uncordon", "c00"])?;
    fleet.hub.start()?;
    agents[..2].iter_mut().try_for_each(|member| member.connect())?;
    fleet.wait_for_reason("shop", "HubBehindFleet")?;
    fleet.wait_for_orphans("c00", &["orphan"])?;
    names.extend(printed_fields(&fleet, "accept", &["--all", "--plan"])?);
    names.extend(printed_fields(&fleet, "cluster orphans", &[])?);
    names.extend(printed_fields(&fleet, "cluster list", &[])?);
    assert_none_lost("output.txt", &names)
}

/// A series appears only once it has been counted, so this first causes each action and a refused enrolment.
fn check_metrics(fleet: &TestFleet) -> Result<()> {
    let member = fleet.join("a")?;
    let token = fleet.invite("once")?;
    FakeAgent::enrol(&token, "first")?;
    ensure!(FakeAgent::enrol(&token, "second").is_err(), "a single-use token worked twice");
    fleet.cluster.delete(&member_path("once"))?;
    for (app, policy) in [("removed", "Delete"), ("released", "Keep")] {
        fleet.deploy(app, spec().on_clusters(&["c00"]).set("deletionPolicy", policy))?;
    }
    let wait_until_sent = |action: &str| {
        let series = format!("flotilla_hub_instructions_total{{action=\"{action}\"}}");
        wait_until_true(&series, || Ok(fleet.hub.metric(&series)? > 0))
    };
    fleet.cli(&["hold", "removed", "--cluster=c00", "--for=1h"])?;
    wait_until_sent("restamp")?;
    fleet.cli(&["hold", "removed", "--cluster=c00", "--release"])?;
    ["removed", "released"].into_iter().try_for_each(|app| fleet.delete_app(app))?;
    ["remove", "release"].into_iter().try_for_each(wait_until_sent)?;
    let exported = fleet.hub.get_admin_page("/metrics")? + &member.agent.get_admin_page("/metrics")?;
    fleet.cluster.delete(&member_path("a"))?;
    assert_none_lost("metrics.txt", &metric_names(&exported).collect())
}

/// This needs a real hub, which hashes the Secrets, and an API server, which applies the current CRDs to old objects.
#[test]
fn the_released_backup_restores_and_the_hub_renders_what_the_release_did() -> Result<()> {
    let snapshot = FleetSnapshot::released()?;
    let mut fleet = TestFleet::unstarted_on_new_cluster(Cluster::start)?;
    let file = fleet.write_file("fleet.backup", &snapshot.backup)?;
    let named = |name: &str| snapshot.apps.iter().find(|app| app["metadata"]["name"] == name).unwrap();
    let from_git = web_app("adopted", named("adopted")["spec"].clone());
    fleet.cluster.create(&web_apps_path("default"), &from_git)?;
    assert_none_lost("restore.txt", &printed_fields(&fleet, "restore", &["-f", &file])?)?;
    fleet.enable_secret_delivery()?;
    fleet.hub.start()?;

    // The other apps have holds and deadlines, which expired soon after the snapshot was taken.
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
                rollout_progress(status),
                status["decision"]["content"],
                status["decision"]["revisions"]
            ])
        };
        assert!(before["status"]["decision"]["content"].is_string());
        assert_eq!(summary(&now), summary(before), "{name}");
    }
    Ok(())
}
