//! Logs, Events, exec and port-forward through the hub. What needs a real container is in the tests on real nodes.

use std::{collections::BTreeMap, io::Read, process::Command, time::Duration};

use anyhow::{Result, ensure};
use flotilla_e2e::{
    RUNTIME, chart,
    kubelet::{PREVIOUS_LOG, PodLog},
    sandbox::{Process, run},
    terminal::Terminal,
    tools::Tool,
    wait,
};
use flotilla_proto::grpc::wire::{ExecQuery, LogsQuery, OpenRequest, PodFilter, PortQuery, query::Query};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{
    AccessSession, HUB_NAMESPACE, LONG_TIMEOUTS, TestFleet, TestMember, assert_contains, assert_contains_all,
    heavy_test_lock, items, name_of, shared_cluster, spec, wait_until_true,
};

fn set_log(fleet: &TestFleet, member: &TestMember, pod_prefix: &str, log: PodLog) {
    member.cluster.stand_in_node.set_log(&format!("{}/{pod_prefix}", fleet.namespace), log);
}

/// Returns a `flotilla` command that runs as this user.
fn cli_as(fleet: &TestFleet, user: &str, args: &[&str]) -> Result<Command> {
    let mut command = fleet.cli_command(args)?;
    command.env("KUBECONFIG", fleet.write_file(user, fleet.cluster.kubeconfig_as(user))?);
    Ok(command)
}

fn log_request(app: &str) -> Value {
    json!({"spec": {"app": app}})
}

fn logs_of_pod(pod: &str) -> Query {
    let filter = Some(PodFilter { pod: pod.into(), ..PodFilter::default() });
    Query::Logs(LogsQuery { filter, ..LogsQuery::default() })
}

fn exec(command: &[&str]) -> Query {
    Query::Exec(ExecQuery {
        command: command.iter().map(ToString::to_string).collect(),
        ..ExecQuery::default()
    })
}

fn refusal_to_open(fleet: &TestFleet, request: &OpenRequest) -> String {
    fleet
        .open_session(request)
        .map(drop)
        .unwrap_err()
        .downcast::<tonic::Status>()
        .unwrap()
        .message()
        .to_owned()
}

#[test]
fn only_a_fresh_request_of_a_user_with_the_right_reaches_the_apps_own_pods() -> Result<()> {
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    // A finalizer keeps a request in the API after the hub has deleted it. The chart's policy, which refuses
    // one, is not installed here.
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"app": "shop"}});
    let stale = fleet.create_access_request(kept.clone())?;
    fleet.create_access_request(log_request("shop"))?;

    let a = fleet.join("a")?;
    let mut b = fleet.unstarted_member("b")?;
    b.agent.allow_access(&b.cluster, "logs,exec,port-forward")?;
    b.agent.start()?;
    fleet.wait_until_connected("b")?;
    for member in [&a, &b] {
        set_log(&fleet, member, "", PodLog::of("not for the shop\n"));
        set_log(&fleet, member, "shop", PodLog::of("from the shop\n"));
    }
    set_log(&fleet, &b, "cart", PodLog::Requests);
    fleet.deploy_each(&["shop", "cart"])?;
    let slow = ["logs", "cart", "--cluster=b", "-f", "--tail=0", "--no-prefix"];
    let slow = fleet.sandbox.spawn("cli", &mut fleet.cli_command(&slow)?)?;

    // The right to logs is granted by namespace, and is not the right to exec.
    let only_access = ["-n", HUB_NAMESPACE, "--show-only=templates/access.yaml"];
    for object in chart::render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &only_access)? {
        if object["kind"] == "Role" || object["kind"] == "RoleBinding" {
            fleet.cluster.kubectl_with(&["create"], &object.to_string())?;
        }
    }
    let logs = ["logs", "shop", "--cluster=a", "--no-prefix"];
    assert_contains_all(run(&mut cli_as(&fleet, "alice", &logs)?).unwrap_err(), &["alice", "logrequests"]);
    fleet.kubectl(&["create", "role", "logs", "--verb=create", "--resource=logrequests"])?;
    fleet.kubectl(&["create", "rolebinding", "logs", "--role=logs", "--user=alice"])?;
    wait::until_equal("alice's right", "from the shop\n", || run(&mut cli_as(&fleet, "alice", &logs)?))?;
    for args in
        [&["exec", "shop", "--cluster=b", "true"][..], &["port-forward", "shop", "--cluster=b", "0:80"]]
    {
        let mut command = cli_as(&fleet, "alice", &args[..3])?;
        assert_contains(run(command.arg("--").arg(args[3])).unwrap_err(), "execrequests");
    }
    let audited = fleet.cluster.audited_writes_with("logrequests")?;
    let is_alices = |entry: &Value| {
        entry["impersonatedUser"]["username"] == "alice" && entry["responseStatus"]["code"] == 201
    };
    assert!(audited.iter().any(is_alices), "{audited:?}");

    // Neither another app's pod nor one that only carries this app's labels is this app's.
    let labels = a.list("pods", "shop")?[0]["metadata"]["labels"].take();
    let mut labels = labels.as_object().unwrap().clone();
    // With this label, the app's ReplicaSet would adopt the pod.
    labels.remove("pod-template-hash");
    let containers = json!([{"name": "app", "image": "other:1"}]);
    let foreign =
        json!({"metadata": {"name": "foreign", "labels": labels}, "spec": {"containers": containers}});
    a.cluster.create(&a.path("pods"), &foreign)?;
    a.wait_for_field("pods/foreign", "/status/phase", "Running")?;
    assert_eq!(fleet.cli(&logs)?, "from the shop\n");
    assert!(!fleet.cli(&["pods", "shop"])?.contains("foreign"));

    let request = fleet.create_access_request(kept)?;
    let wrong_secret = OpenRequest { secret: "guess".into(), ..request.clone() };
    assert_contains(refusal_to_open(&fleet, &wrong_secret), "secret");
    let mut session = fleet.open_session(&request)?;
    assert_contains(refusal_to_open(&fleet, &request), "has been used");
    for pod in [name_of(&a.list("pods", "cart")?[0]), "foreign"] {
        assert_contains(session.refusal_of("a", logs_of_pod(pod)).message(), &format!("has no pod {pod}"));
    }
    let port = Query::Port(PortQuery { port: 8080, ..PortQuery::default() });
    for query in [exec(&["true"]), port.clone()] {
        assert_eq!(session.refusal_of("b", query).code(), Code::PermissionDenied);
    }

    // An ExecRequest allows its command on its cluster, once.
    let spec = json!({"app": "shop", "user": "admin", "cluster": "b", "command": ["ls", "/"]});
    let mut session = fleet.open_session(&fleet.create_access_request(json!({"spec": spec}))?)?;
    for query in [exec(&["ls", "/", "/etc"]), exec(&["ls /"]), port, logs_of_pod("")] {
        assert_eq!(session.refusal_of("b", query).code(), Code::PermissionDenied);
    }
    assert_contains(session.refusal_of("a", exec(&["ls", "/"])).message(), "not for this cluster");
    assert_contains(session.refusal_of("b", exec(&["ls", "/"])).message(), "a stand-in pod");
    assert_eq!(session.refusal_of("b", exec(&["ls", "/"])).code(), Code::PermissionDenied);

    // A member that has not allowed exec says so, and its agent's account could not do it anyway.
    let refusal = run(fleet.cli_command(&["exec", "shop", "--cluster=a"])?.args(["--", "true"])).unwrap_err();
    assert_contains(refusal, "allowAccess");
    let account = format!("--as=system:serviceaccount:{}:flotilla-agent", a.agent_namespace);
    for subresource in ["--subresource=exec", "--subresource=portforward"] {
        for verb in ["get", "create"] {
            let mut can_i = a.cluster.kubectl_command()?;
            can_i.args(["auth", "can-i", verb, "pods", subresource, &account]);
            assert_eq!(can_i.output()?.stdout, b"no\n");
        }
    }

    wait_until_true("the hub to delete every request", || {
        let list = fleet.cluster.get(&fleet.apps_path().replace("webapps", "logrequests"))?;
        Ok(items(&list["items"]).iter().all(|request| request["metadata"]["deletionTimestamp"].is_string()))
    })?;
    assert_contains(refusal_to_open(&fleet, &stale), "minute");
    assert_eq!(fleet.kubectl(&["get", "execrequests", "-o=name"])?, "");

    // A session outlasts its request, and a log that trickles keeps it open with no reconnection.
    wait_until_true("half a minute of lines", || Ok(slow.log().lines().count() > 10))?;
    assert!(slow.log().split_inclusive('\n').take(10).all(|line| line.contains("GET /")), "{}", slow.log());
    Ok(())
}

#[test]
fn logs_reach_a_pipe_unchanged_and_a_terminal_made_safe_from_a_bounded_number_of_clusters() -> Result<()> {
    const CONTENT: &[u8] =
        b"first\n\xff\xfe\0 not text\r\n\x1b]0;title\x07\x1b[2J\xc2\x9b2J escapes\nunfinished";
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    set_log(&fleet, &a, "shop", PodLog::of(CONTENT));
    set_log(&fleet, &b, "shop", PodLog::of("one\ntwo\nthree\n"));
    fleet.deploy("shop", spec())?;
    let pod = b.list("pods", "shop")?.remove(0);
    assert_eq!(b.kubectl(&["logs", name_of(&pod), "--tail=2"])?, "two\nthree\n");

    let mut on_a = fleet.cli_command(&["logs", "shop", "--cluster=a", "--no-prefix"])?;
    assert_eq!(on_a.output()?.stdout.escape_ascii().to_string(), CONTENT.escape_ascii().to_string());
    let mut terminal = Terminal::start(&fleet.sandbox, "terminal", &on_a)?;
    assert!(terminal.process.wait_for_exit()?.success());
    let shown = terminal.process.log();
    assert_contains_all(&shown, &["first", "not text", "escapes", "unfinished"]);
    assert!(!shown.contains(|c: char| c.is_control() && !"\r\n".contains(c)), "{shown:?}");

    let on_b = |args: &[&str]| fleet.cli(&[&["logs", "shop", "-l", "name=b"], args].concat());
    let last = on_b(&["--tail=1"])?;
    assert!(
        last.contains(name_of(&pod)) && last.ends_with(" three\n") && last.lines().count() == 1,
        "{last}"
    );
    let stamped = on_b(&["--tail=1", "--timestamps", "--no-prefix", "--since=1h"])?;
    stamped.strip_suffix(" three\n").unwrap().parse::<jiff::Timestamp>()?;
    wait::until_equal("the lines to be a second old", "", || on_b(&["--since=1s"]))?;

    assert_contains(on_b(&["--previous"]).unwrap_err(), "b: no container has crashed or restarted");
    let mut container = pod["status"]["containerStatuses"][0].clone();
    container["restartCount"] = json!(1);
    container["lastState"] = json!({"terminated": {"exitCode": 1}});
    b.patch_pod_status(&pod, &json!({"containerStatuses": [container]}))?;
    assert_eq!(on_b(&["--previous", "--no-prefix"])?, PREVIOUS_LOG);
    assert_contains_all(
        fleet.cli(&["pods", "shop"])?,
        &[name_of(&pod), name_of(&a.list("pods", "shop")?[0])],
    );
    assert_contains(fleet.cli(&["events", "shop", "--cluster=b"])?, name_of(&pod));

    let bounded = fleet.cli_command(&["logs", "shop", "--max-clusters=1"])?.output()?;
    let printed = String::from_utf8_lossy(&bounded.stdout);
    assert!(printed.contains("first") != printed.contains("three"), "{printed}");
    assert_contains_all(String::from_utf8(bounded.stderr)?, &["--cluster", "--max-clusters"]);
    Ok(())
}

#[test]
fn stalled_readers_of_an_endless_log_take_bounded_memory_hold_up_no_rollout_and_leave_nothing_open()
-> Result<()> {
    let _lock = heavy_test_lock();
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let a = fleet.join("a")?;
    set_log(&fleet, &a, "flood", PodLog::Flood);
    fleet.deploy_each(&["flood", "shop"])?;
    wait::until_equal("an idle agent's connections", 1, || Ok(a.relay.open_connections()))?;
    let daemon_peaks = || anyhow::Ok([fleet.hub.peak_mib()?, a.agent.peak_mib()?]);
    let assert_growth = |before: &[u64], after: &[u64], mib| {
        println!("peak memory went from {before:?} to {after:?} MiB");
        assert!(before.iter().zip(after).all(|(before, after)| after - before <= mib));
    };
    let roll_out = |image: &str| {
        wait::within(Duration::from_secs(5), "a rollout", || fleet.roll_out("shop", spec().image(image)))
    };

    let (cli, mut pipe) =
        fleet.sandbox.spawn_piped("cli", &mut fleet.cli_command(&["logs", "flood", "-f"])?)?;
    let mut mebibyte = vec![0; 1 << 20];
    pipe.read_exact(&mut mebibyte)?;
    let peaks = || anyhow::Ok([&daemon_peaks()?[..], &[cli.peak_mib()?]].concat());
    let before = peaks()?;
    roll_out("shop:2")?;
    // The stall outlasts the time after which a silent connection is closed.
    fleet.wait_for_lease_renewals(2)?;
    assert_growth(&before, &peaks()?, 16);
    (0..8).try_for_each(|_| pipe.read_exact(&mut mebibyte))?;
    assert_eq!(cli.log(), "");

    let requests =
        (0..200).map(|_| fleet.create_access_request(log_request("flood"))).collect::<Result<Vec<_>>>()?;
    let (profile, before) = (fleet.profile()?, daemon_peaks()?);
    let follow = async |request| {
        let mut session = AccessSession::open(&profile, request).await?;
        let answer =
            session.relay("a", Query::Logs(LogsQuery { follow: true, ..LogsQuery::default() })).await?;
        anyhow::Ok((session, answer))
    };
    // On a busy machine, 200 handshakes at once would outlast the time that the hub allows for one.
    let readers: Vec<_> = RUNTIME.block_on(stream::iter(requests).map(follow).buffer_unordered(20).collect());
    for error in readers.iter().filter_map(|reader| reader.as_ref().err()) {
        let code = error.downcast_ref::<tonic::Status>().map(tonic::Status::code);
        assert_eq!(code, Some(Code::ResourceExhausted), "{error:#}");
    }
    // A namespace may have 48 queries to a cluster, and the command has one.
    assert_eq!(readers.iter().flatten().count(), 47);
    fleet.wait_for_hub_metric("flotilla_hub_access_relays", 48)?;
    roll_out("shop:3")?;
    assert_growth(&before, &daemon_peaks()?, 128);

    drop(readers);
    fleet.wait_for_hub_metric("flotilla_hub_access_sessions", 1)?;
    drop(cli);
    fleet.wait_for_hub_metric("flotilla_hub_access_sessions", 0)?;
    fleet.wait_for_hub_metric("flotilla_hub_access_relays", 0)?;
    wait::until_equal("the agent's connections", 1, || Ok(a.relay.open_connections()))?;
    wait::until_equal("the reads of the kubelet", 0, || {
        Ok(a.cluster.stand_in_node.open_reads(&fleet.namespace))
    })?;
    assert_eq!(a.stream_count()?, 1);
    Ok(())
}

/// Counts the lines that a follower has printed under each prefix, and asserts that none is lost or repeated.
fn line_counts(follower: &Process) -> BTreeMap<String, u64> {
    let (log, mut counts) = (follower.log(), BTreeMap::new());
    for line in log.split_inclusive('\n') {
        if let Some((prefix, number)) = line.strip_suffix('\n').and_then(|line| line.split_once(" line "))
            && let Ok(number) = number.parse::<u64>()
        {
            let count = counts.entry(prefix.to_owned()).or_default();
            assert_eq!(number, *count, "{log}");
            *count += 1;
        }
    }
    counts
}

/// Waits until the follower has printed ten more lines of each member's newest pod.
fn wait_for_more_lines(follower: &Process, members: &[&TestMember]) -> Result<()> {
    let before = line_counts(follower);
    members.iter().try_for_each(|member| {
        wait::until("more lines", || {
            let pods = member.list("pods", "shop")?;
            let count = |counts: &BTreeMap<String, u64>| {
                counts
                    .iter()
                    .find(|(prefix, _)| prefix.contains(name_of(&pods[0])))
                    .map_or(0, |(_, &count)| count)
            };
            ensure!(
                pods.len() == 1 && count(&line_counts(follower)) >= count(&before) + 10,
                "{}",
                follower.log()
            );
            Ok(())
        })
    })
}

#[test]
fn following_loses_and_repeats_no_line_through_an_absence_a_hub_restart_and_a_rollout() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let (a, away) = (fleet.join("a")?, fleet.join_cluster("away-1", shared_cluster("b"))?);
    for member in [&a, &away] {
        set_log(&fleet, member, "shop", PodLog::Counter);
    }
    fleet.deploy("shop", spec())?;
    let follower =
        fleet.sandbox.spawn("cli", &mut fleet.cli_command(&["logs", "shop", "-f", "--tail=100000"])?)?;
    wait_for_more_lines(&follower, &[&a, &away])?;

    away.cut_network();
    wait_until_true("the absence to be named", || {
        Ok(follower.log().lines().any(|line| line.contains("away-1") && !line.contains(" line ")))
    })?;
    wait_for_more_lines(&follower, &[&a])?;
    let once = wait::within(Duration::from_secs(5), "logs with a cluster away", || {
        fleet.cli_output(&["logs", "shop"])
    })?;
    assert_contains_all(once.text, &["[a/shop-", "warning: away-1: its agent is not connected"]);
    away.restore_network();
    wait_for_more_lines(&follower, &[&a, &away])?;

    fleet.hub.kill();
    fleet.hub.start()?;
    wait_for_more_lines(&follower, &[&a, &away])?;

    fleet.roll_out("shop", spec().image("shop:2"))?;
    wait_for_more_lines(&follower, &[&a, &away])?;
    assert_eq!(line_counts(&follower).len(), 4, "{}", follower.log());
    Ok(())
}
