//! Kubeconfig lists, credential plugins and proxies: each program finds its server as kubectl does.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use flotilla_e2e::{
    relay::{Relay, Wire},
    sandbox::run,
};
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, assert_says};

/// Only a proxy of this test leads here. The first label is too long for DNS, so a direct attempt fails with no packet sent.
const REMOTE: &str = "a-label-of-over-sixty-three-characters-which-no-resolver-will-look-up.corp.com";

#[test]
fn the_command_line_finds_its_server_as_kubectl_does() -> Result<()> {
    let fleet = Fleet::unstarted()?;
    check_file_lists(&fleet)?;
    check_plugins(&fleet)?;
    check_proxies(&fleet)
}

/// kubectl and flotilla, each about to list the WebApps.
fn both(fleet: &Fleet) -> Result<[Command; 2]> {
    let mut kubectl = fleet.cluster.kubectl_command()?;
    kubectl.args(["get", "--raw", &fleet.apps_path()]).current_dir(fleet.sandbox.path(""));
    Ok([kubectl, fleet.command(&["status"])?])
}

fn kubeconfig(fleet: &Fleet, name: &str, edit: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let mut config = fleet.cluster.admin_kubeconfig();
    edit(&mut config);
    fleet.sandbox.write(name, config.to_string())
}

/// Points a kubeconfig at `REMOTE`, and gives the port.
fn make_remote(config: &mut Value) -> String {
    let cluster = &mut config["clusters"][0]["cluster"];
    let port = cluster["server"].as_str().unwrap().rsplit(':').next().unwrap().to_owned();
    (cluster["server"], cluster["tls-server-name"]) =
        (json!(format!("https://{REMOTE}:{port}")), json!("127.0.0.1"));
    port
}

fn check_file_lists(fleet: &Fleet) -> Result<()> {
    let missing = fleet.sandbox.path("missing");
    let blank = fleet
        .sandbox
        .write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n")?;
    let list = std::env::join_paths([
        &missing,
        &blank,
        &fleet.sandbox.write("empty", "")?,
        &fleet.cluster.kubeconfig,
    ])?;
    for mut command in both(fleet)? {
        run(command.env("KUBECONFIG", &list))?;
    }
    assert_says(
        run(fleet.command(&["status"])?.env("KUBECONFIG", &missing)).unwrap_err(),
        "there is no file",
    );
    Ok(())
}

fn check_plugins(fleet: &Fleet) -> Result<()> {
    let token = fleet.cluster.admin_kubeconfig()["users"][0]["user"]["token"].take();
    let (version, runs) = ("client.authentication.k8s.io/v1", fleet.sandbox.path("runs"));
    let with_plugin = |command: &str, script: &str| {
        let hint = "ask the platform team";
        let plugin = json!({"apiVersion": version, "command": command, "args": ["-c", script], "interactiveMode": "Never", "installHint": hint});
        kubeconfig(fleet, "with-plugin", |config| config["users"][0]["user"] = json!({"exec": plugin}))
    };
    let answer = |status| {
        format!("printf %s '{}'", json!({"apiVersion": version, "kind": "ExecCredential", "status": status}))
    };
    let count_runs = |command: &mut Command, script: &str| {
        let _ = fs::remove_file(&runs);
        run(command.env("KUBECONFIG", with_plugin("sh", &format!("{script}; echo >> runs"))?))?;
        anyhow::Ok(fs::read(&runs)?.len())
    };

    let own = rcgen::generate_simple_self_signed(["user".into()])?;
    let lasting = answer(json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}));
    let with_certificate = json!({"token": token, "clientCertificateData": own.cert.pem(), "clientKeyData": own.signing_key.serialize_pem()});
    for script in [&answer(json!({"token": token})), &lasting, &answer(with_certificate)] {
        for mut command in both(fleet)? {
            assert_eq!(count_runs(&mut command, script)?, 1, "{}", command.get_program().display());
        }
    }
    let expired = answer(json!({"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    let renewing = format!("if [ -e runs ]; then {lasting}; else {expired}; fi");
    assert_eq!(count_runs(&mut fleet.command(&["status"])?, &renewing)?, 2);

    for (command, script, expected) in [
        ("./no-such-plugin", "", "no-such-plugin was not found; ask the platform team"),
        (
            "sh",
            "echo s3cret; echo log in first >&2; exit 3",
            "log in first\nerror: the credential plugin sh failed",
        ),
        ("sh", "echo s3cret", "printed no ExecCredential"),
    ] {
        let error =
            run(fleet.command(&["status"])?.env("KUBECONFIG", with_plugin(command, script)?)).unwrap_err();
        assert!(!error.to_string().contains("s3cret"), "{error}");
        assert_says(error, expected);
    }
    Ok(())
}

fn check_proxies(fleet: &Fleet) -> Result<()> {
    let proxy = Relay::to(fleet.cluster.site.api_address())?;
    let (url, mut port) = (format!("http://me:s3cret@{}", proxy.address), String::new());
    let remote = kubeconfig(fleet, "remote", |config| port = make_remote(config))?;

    let succeeds = |file: &PathBuf, no_proxy: &str| {
        let variables = [("HTTPS_PROXY", &*url), ("NO_PROXY", no_proxy)];
        Ok::<_, anyhow::Error>(
            both(fleet)?.map(|mut command| run(command.env("KUBECONFIG", file).envs(variables)).is_ok()),
        )
    };

    proxy.set(Wire::Connect("CONNECT"));
    for (no_proxy, uses_proxy) in [
        ("other.com,", true),
        ("*", false),
        ("corp.com", false),
        ("other.com, .corp.com,", false),
        (&format!("{REMOTE}:{port}"), false),
        (&format!("{REMOTE}:1"), true),
    ] {
        assert_eq!(succeeds(&remote, no_proxy)?, [uses_proxy; 2], "NO_PROXY={no_proxy}");
    }

    // The proxy now refuses every tunnel, so a command succeeds only if it goes around it.
    proxy.set(Wire::Connect("no request holds this"));
    assert_eq!(succeeds(&fleet.cluster.kubeconfig, "")?, [true; 2], "a loopback server needs no proxy");
    for (url, expected) in [
        (url.clone(), format!("through the proxy {}", proxy.address)),
        (url.replace("http:", "socks5:"), "HTTPS_PROXY names a socks5 proxy".into()),
    ] {
        let error =
            run(fleet.command(&["status"])?.env("KUBECONFIG", &remote).env("HTTPS_PROXY", url)).unwrap_err();
        assert!(!error.to_string().contains("s3cret"), "{error}");
        assert_says(error, &expected);
    }

    proxy.set(Wire::Connect("Proxy-Authorization: Basic bWU6czNjcmV0"));
    for mut command in both(fleet)? {
        let without_scheme = url.trim_start_matches("http://");
        run(command
            .env("KUBECONFIG", &remote)
            .envs([("https_proxy", without_scheme), ("no_proxy", "other.com,")]))?;
    }
    Ok(())
}

#[test]
fn an_agent_reads_no_proxy_by_the_same_rules() -> Result<()> {
    let fleet = Fleet::start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    let proxy = Relay::to(fleet.listen.address())?;
    proxy.set(Wire::Connect("no request holds this"));
    // The resolver reads this as 127.0.0.1. To the rules it is a host name, so a proxy applies to it.
    let hub = format!("0x7f000001:{}", a.relay.address.port());
    a.agent.set("--hub", &hub);
    a.agent.env.push(("HTTPS_PROXY", format!("http://{}", proxy.address)));

    a.agent.env.push(("NO_PROXY", "0x7f000001:1, corp.com,".into()));
    a.agent.launch()?.wait_for_log("proxy authorization required")?;
    a.agent.stop()?;

    a.agent.env.push(("NO_PROXY", format!("corp.com, {hub},")));
    a.agent.start()?;
    fleet.wait_for_cluster("a", "Connected").map(drop)
}
