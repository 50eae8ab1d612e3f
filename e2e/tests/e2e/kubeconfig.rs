//! Kubeconfig lists, credential plugins and proxies: each program finds its server as kubectl does.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use flotilla_e2e::{
    relay::{NetworkCondition, Relay},
    sandbox::run,
};
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains};

/// A host that only this test's proxy can reach. Its first label is too long for DNS, so a direct attempt fails with no
/// packet sent.
const REMOTE_HOST: &str = "a-label-of-over-sixty-three-characters-which-no-resolver-will-look-up.corp.com";
/// Makes a relay act as a proxy that refuses every tunnel.
const REFUSE_TUNNELS: NetworkCondition = NetworkCondition::Connect("no request holds this");

#[test]
fn the_cli_finds_its_api_server_as_kubectl_does() -> Result<()> {
    let fleet = TestFleet::unstarted()?;
    check_kubeconfig_lists(&fleet)?;
    check_credential_plugins(&fleet)?;
    check_proxies(&fleet)
}

/// Returns a kubectl command and a flotilla command, each of which lists the WebApps.
fn kubectl_and_flotilla(fleet: &TestFleet) -> Result<[Command; 2]> {
    let mut kubectl = fleet.cluster.kubectl_command()?;
    kubectl.args(["get", "--raw", &fleet.apps_path()]).current_dir(fleet.sandbox.path(""));
    Ok([kubectl, flotilla_status(fleet)?])
}

fn flotilla_status(fleet: &TestFleet) -> Result<Command> {
    fleet.cli_command(&["status"])
}

/// Writes the administrator's kubeconfig, as changed by `customize`, to a file.
fn write_kubeconfig(fleet: &TestFleet, name: &str, customize: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let mut config = fleet.cluster.admin_kubeconfig();
    customize(&mut config);
    fleet.sandbox.write(name, config.to_string())
}

fn check_kubeconfig_lists(fleet: &TestFleet) -> Result<()> {
    let missing = fleet.sandbox.path("missing");
    let blank = fleet
        .sandbox
        .write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n")?;
    let empty = fleet.sandbox.write("empty", "")?;
    let list = std::env::join_paths([&missing, &blank, &empty, &fleet.cluster.kubeconfig])?;
    for mut command in kubectl_and_flotilla(fleet)? {
        run(command.env("KUBECONFIG", &list))?;
    }
    assert_contains(
        run(flotilla_status(fleet)?.env("KUBECONFIG", &missing)).unwrap_err(),
        "there is no file",
    );
    Ok(())
}

fn check_credential_plugins(fleet: &TestFleet) -> Result<()> {
    let api_version = "client.authentication.k8s.io/v1";
    let token = fleet.cluster.admin_kubeconfig()["users"][0]["user"]["token"].take();
    let kubeconfig_with_plugin = |command: &str, script: &str| {
        let plugin = json!({
            "apiVersion": api_version, "command": command, "args": ["-c", script],
            "interactiveMode": "Never", "installHint": "ask the platform team",
        });
        write_kubeconfig(fleet, "with-plugin", |config| config["users"][0]["user"] = json!({"exec": plugin}))
    };
    let script_printing = |status| {
        format!(
            "printf %s '{}'",
            json!({"apiVersion": api_version, "kind": "ExecCredential", "status": status})
        )
    };
    // Each run of the plugin appends one byte to this file.
    let runs_file = fleet.sandbox.path("runs");
    let count_plugin_runs = |command: &mut Command, script: &str| {
        let _ = fs::remove_file(&runs_file);
        run(command.env("KUBECONFIG", kubeconfig_with_plugin("sh", &format!("{script}; echo >> runs"))?))?;
        anyhow::Ok(fs::read(&runs_file)?.len())
    };

    let client = rcgen::generate_simple_self_signed(["user".into()])?;
    let plain_token = script_printing(json!({"token": token}));
    let valid_token = script_printing(json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}));
    let token_and_certificate = script_printing(json!({
        "token": token,
        "clientCertificateData": client.cert.pem(),
        "clientKeyData": client.signing_key.serialize_pem(),
    }));
    for script in [&plain_token, &valid_token, &token_and_certificate] {
        for mut command in kubectl_and_flotilla(fleet)? {
            assert_eq!(count_plugin_runs(&mut command, script)?, 1, "{}", command.get_program().display());
        }
    }
    let expired_token =
        script_printing(json!({"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    let expired_at_first = format!("if [ -e runs ]; then {valid_token}; else {expired_token}; fi");
    assert_eq!(count_plugin_runs(&mut flotilla_status(fleet)?, &expired_at_first)?, 2);

    for (command, script, expected) in [
        ("./no-such-plugin", "", "no-such-plugin was not found; ask the platform team"),
        (
            "sh",
            "echo s3cret; echo log in first >&2; exit 3",
            "log in first\nerror: the credential plugin sh failed",
        ),
        ("sh", "echo s3cret", "printed no ExecCredential"),
    ] {
        let kubeconfig = kubeconfig_with_plugin(command, script)?;
        let error = run(flotilla_status(fleet)?.env("KUBECONFIG", kubeconfig)).unwrap_err();
        assert!(!error.to_string().contains("s3cret"), "{error}");
        assert_contains(error, expected);
    }
    Ok(())
}

fn check_proxies(fleet: &TestFleet) -> Result<()> {
    let api_address = fleet.cluster.site.api_address();
    let port = api_address.port();
    let proxy = Relay::to(api_address)?;
    let proxy_url = format!("http://me:s3cret@{}", proxy.address);
    let remote_kubeconfig = write_kubeconfig(fleet, "remote", |config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = json!(format!("https://{REMOTE_HOST}:{port}"));
        cluster["tls-server-name"] = json!("127.0.0.1");
    })?;
    let each_succeeds = |kubeconfig: &Path, no_proxy: &str| {
        let variables = [("HTTPS_PROXY", proxy_url.as_str()), ("NO_PROXY", no_proxy)];
        let succeeds =
            |mut command: Command| run(command.env("KUBECONFIG", kubeconfig).envs(variables)).is_ok();
        anyhow::Ok(kubectl_and_flotilla(fleet)?.map(succeeds))
    };

    proxy.set(NetworkCondition::Connect("CONNECT"));
    for (no_proxy, uses_proxy) in [
        ("other.com,", true),
        ("*", false),
        ("corp.com", false),
        ("other.com, .corp.com,", false),
        (&format!("{REMOTE_HOST}:{port}"), false),
        (&format!("{REMOTE_HOST}:1"), true),
    ] {
        assert_eq!(each_succeeds(&remote_kubeconfig, no_proxy)?, [uses_proxy; 2], "NO_PROXY={no_proxy}");
    }

    // From here a command succeeds only if it does not use the proxy.
    proxy.set(REFUSE_TUNNELS);
    assert_eq!(each_succeeds(&fleet.cluster.kubeconfig, "")?, [true; 2], "a loopback server needs no proxy");
    for (url, expected) in [
        (proxy_url.clone(), format!("through the proxy {}", proxy.address)),
        (proxy_url.replace("http:", "socks5:"), "HTTPS_PROXY names a socks5 proxy".into()),
    ] {
        let mut command = flotilla_status(fleet)?;
        let error = run(command.env("KUBECONFIG", &remote_kubeconfig).env("HTTPS_PROXY", url)).unwrap_err();
        assert!(!error.to_string().contains("s3cret"), "{error}");
        assert_contains(error, &expected);
    }

    proxy.set(NetworkCondition::Connect("Proxy-Authorization: Basic bWU6czNjcmV0"));
    let lower_case_variables =
        [("https_proxy", proxy_url.trim_start_matches("http://")), ("no_proxy", "other.com,")];
    for mut command in kubectl_and_flotilla(fleet)? {
        run(command.env("KUBECONFIG", &remote_kubeconfig).envs(lower_case_variables))?;
    }
    Ok(())
}

#[test]
fn the_agent_matches_no_proxy_by_the_same_rules() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut a = fleet.unstarted_member("a")?;
    let proxy = Relay::to(fleet.hub_port.address())?;
    proxy.set(REFUSE_TUNNELS);
    let hub_address = format!("{REMOTE_HOST}:{}", fleet.hub_port.number);
    a.agent.set_flag("--hub", &hub_address);
    a.agent.env.push(("HTTPS_PROXY", format!("http://{}", proxy.address)));

    // This entry is for another port, so the agent asks the proxy, which refuses.
    a.agent.env.push(("NO_PROXY", format!("{REMOTE_HOST}:1, other.com,")));
    a.agent.launch()?.wait_for_log("proxy authorization required")?;
    a.agent.stop()?;

    // This entry matches, so the agent dials directly and fails to resolve the name.
    a.agent.env.push(("NO_PROXY", format!("other.com, {hub_address},")));
    a.agent.launch()?.wait_for_log("failed to lookup address")?;
    let log = a.agent.process()?.log();
    assert!(!log.contains("proxy authorization required"), "{log}");
    Ok(())
}
