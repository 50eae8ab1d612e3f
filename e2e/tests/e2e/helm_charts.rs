//! The charts, under Helm 3 and Helm 4.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use flotilla_e2e::{
    chart::{helm, render},
    cluster::Cluster,
    programs,
    sandbox::{Sandbox, run},
    tools::Tool,
    wait, workspace,
};
use serde_json::{Value, json};

use crate::harness::{HUB_NAMESPACE, assert_contains, items, spec, web_app};

const HELM_VERSIONS: [Tool; 2] = [Tool::Helm3, Tool::Helm];
const CHARTS: [&str; 2] = ["flotilla-hub", "flotilla-agent"];

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn a_missing_or_mistyped_value_is_rejected_by_name() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for version in HELM_VERSIONS {
        let run_helm = |args: &[&str]| run(helm(&sandbox, version)?.args(args));
        for (chart, values, expected) in [
            ("flotilla-hub", "replicas=2", "advertise is required"),
            ("flotilla-hub", "advertise={https://hub}", "advertise"),
            ("flotilla-hub", "advertise={hub:1},service.typ=NodePort", "typ"),
            ("flotilla-hub", "advertise={hub:1},lostAfter=soon", "lostAfter"),
            ("flotilla-hub", "advertise={hub:1},dns.domains={*.example.com}", "domains"),
            ("flotilla-hub", "advertise={hub:1},image.digest=latest", "digest"),
            ("flotilla-hub", r"advertise={hub:1},podLabels.flotilla\.dev/leader=a", "Flotilla's own labels"),
            ("flotilla-agent", "token.value=a,clusterName=a,clusterNameAnnotation=b", "not both"),
            ("flotilla-agent", "hub=hub:1", "set one of token.value and token.existingSecret"),
            (
                "flotilla-agent",
                "token.value=a,token.existingSecret=b",
                "set one of token.value and token.existingSecret",
            ),
            ("flotilla-agent", "token.value=a,clusterName=Fra_1", "clusterName"),
            ("flotilla-agent", "token.value=a,allowKinds={*}", "allowKinds"),
            ("flotilla-agent", "token.value=a,allowKinds={Secret}", "set acceptSecrets"),
        ] {
            let error = run_helm(&["template", &format!("charts/{chart}"), "--set", values]).unwrap_err();
            assert_contains(error, expected);
        }
        run_helm(&["lint", "--strict", "charts/flotilla-hub", "--set=advertise={hub:1}"])?;
        run_helm(&["lint", "--strict", "charts/flotilla-agent", "--set=token.value=a"])?;
    }
    Ok(())
}

#[test]
fn no_role_has_a_wildcard_or_access_to_secrets_outside_its_namespace() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for chart in CHARTS {
        // Helm 3 and 4 put the admission kinds in different orders.
        let sorted = |version| {
            let mut objects = render(&sandbox, version, chart, &[])?;
            objects.sort_by_key(|object| object["kind"].to_string());
            anyhow::Ok(objects)
        };
        let objects = sorted(Tool::Helm)?;
        assert_eq!(objects, sorted(Tool::Helm3)?);
        let rules_of =
            |kind| of_kind(&objects, kind).iter().map(|role| role["rules"].to_string()).collect::<String>();

        let namespaced_rules = rules_of("Role");
        assert_contains(&namespaced_rules, "secrets");
        assert!(!namespaced_rules.contains('*'), "{namespaced_rules}");
        let cluster_rules = rules_of("ClusterRole");
        assert_contains(&cluster_rules, "namespaces");
        assert!(!cluster_rules.contains('*') && !cluster_rules.contains("secrets"), "{cluster_rules}");
        assert!(!cluster_rules.contains("dnsendpoints"), "{cluster_rules}");
    }
    Ok(())
}

#[test]
fn the_agents_flag_and_role_follow_from_allow_kinds() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let flag_and_rules = |values: &[&str]| {
        let objects = render(&sandbox, Tool::Helm, "flotilla-agent", values)?;
        let args = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"];
        let flag = items(args).iter().find_map(|arg| arg.as_str()?.strip_prefix("--allow-kinds="));
        anyhow::Ok((flag.map(str::to_owned), of_kind(&objects, "ClusterRole")[0]["rules"].to_string()))
    };
    let mut default_kinds = flotilla_proto::capability::DEFAULT_ALLOWED_KINDS;
    default_kinds.sort();
    let (flag, rules) = flag_and_rules(&[])?;
    assert_eq!(flag, Some(default_kinds.join(",")));
    assert_contains(&rules, r#"{"apiGroups":["networking.k8s.io"],"resources":["networkpolicies"]"#);
    // With no value, the agent falls back on its default kinds, so the role must still grant them.
    assert_eq!(flag_and_rules(&["--set=allowKinds=null"])?, (None, rules));

    let (flag, rules) = flag_and_rules(&["--set=allowKinds={Gateway.example.com,Mouse.example.com/mice}"])?;
    assert_eq!(flag.as_deref(), Some("Gateway.example.com,Mouse.example.com"));
    assert!(
        rules.contains(r#"["example.com"],"resources":["gateways"]"#)
            && rules.contains(r#"["mice"]"#)
            && !rules.contains("cronjobs"),
        "{rules}"
    );
    Ok(())
}

#[test]
fn values_reach_the_pod_template_and_the_program_accepts_the_rendered_flags() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let shared_values = "image.registry=example.com/team,image.tag=v2,logLevel=debug,otlpEndpoint=http://c:4318,\
                         bindAddress=[::],priorityClassName=high,nodeSelector.os=linux,\
                         tolerations[0].operator=Exists,imagePullSecrets[0].name=pull,podAnnotations.a=b,\
                         podLabels.team=c,extraEnv[0].name=X,extraEnv[0].value=y";
    let digest = format!("sha256:{}", "0".repeat(64));
    let shared_values = &format!("{shared_values},image.digest={digest}");
    let shared_flags = ["--log-level=debug", "--otlp-endpoint=http://c:4318"];
    for (chart, values, flags) in [
        (
            "flotilla-hub",
            "ca.existingSecret=ca,lostAfter=1m,certLifetime=2h,dns.domains={a.test,b.test},clusterProfiles.namespace=fleet",
            &[
                "--ca-secret=ca",
                "--cluster-profile-namespace=fleet",
                "--lost-after=1m",
                "--cert-lifetime=2h",
                "--listen=[::]:7443",
                "--dns-domains=a.test,b.test",
            ][..],
        ),
        (
            "flotilla-agent",
            "clusterName=fra-1,hub=[::1]:1,allowNamespaces={team-*,shop},namespaceLabels.a=b,httpsProxy=http://proxy:3128",
            &[
                "--cluster-name=fra-1",
                "--hub=[::1]:1",
                "--allow-namespaces=team-*,shop",
                "--namespace-labels=a=b",
            ],
        ),
    ] {
        let objects =
            render(&sandbox, Tool::Helm, chart, &["--set-string", shared_values, "--set-string", values])?;
        let template = &of_kind(&objects, "Deployment")[0]["spec"]["template"];
        let pod = &template["spec"];
        let container = &pod["containers"][0];
        assert_eq!(template["metadata"]["annotations"]["a"], "b");
        assert_eq!(pod["priorityClassName"], "high");
        assert_eq!(pod["nodeSelector"], json!({"os": "linux"}));
        assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
        assert_eq!(container["image"], format!("example.com/team/{chart}:v2@{digest}"));
        assert_eq!(template["metadata"]["labels"]["team"], "c");
        assert_eq!(container["env"][1], json!({"name": "X", "value": "y"}));

        let args: Vec<_> = items(&container["args"]).iter().filter_map(Value::as_str).collect();
        assert!(flags.iter().chain(&shared_flags).all(|flag| args.contains(flag)), "{args:?}");
        // The program parses these flags, and stops only because it has no cluster.
        let error = run(sandbox.command(programs::folder()?.join(chart)).args(args)).unwrap_err();
        assert_contains(error, "found no cluster");
    }
    Ok(())
}

#[test]
fn the_network_policy_admits_each_port_of_the_pod_and_a_runbook_link_is_a_whole_url() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for chart in CHARTS {
        assert_eq!(of_kind(&render(&sandbox, Tool::Helm, chart, &[])?, "NetworkPolicy").len(), 0);
        let values =
            "--set=networkPolicy.enabled=true,networkPolicy.metricsFrom[0].ipBlock.cidr=192.0.2.0/24";
        let objects = render(&sandbox, Tool::Helm, chart, &[values])?;
        let [policy, deployment] =
            ["NetworkPolicy", "Deployment"].map(|kind| &of_kind(&objects, kind)[0]["spec"]);
        let rule_for = |port: &Value| match port["name"].as_str() {
            Some("admin") => {
                json!({"ports": [{"port": "admin"}], "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]})
            }
            name => json!({"ports": [{"port": name}]}),
        };
        let mut ingress: Vec<_> =
            items(&deployment["template"]["spec"]["containers"][0]["ports"]).iter().map(rule_for).collect();
        ingress.sort_by_key(|rule| rule["ports"].to_string());
        let expected = json!({
            "podSelector": deployment["selector"], "policyTypes": ["Ingress", "Egress"], "ingress": ingress, "egress": [{}],
        });
        assert_eq!(*policy, expected);
    }

    let values = "--set=monitoring.alerts=true,monitoring.manualUrl=https://example.com/docs/";
    let objects = render(&sandbox, Tool::Helm, "flotilla-hub", &[values])?;
    let rules = items(&of_kind(&objects, "PrometheusRule")[0]["spec"]["groups"][0]["rules"]);
    assert!(!rules.is_empty());
    for rule in rules {
        let heading = rule["alert"].as_str().unwrap().to_lowercase();
        let url = json!(format!("https://example.com/docs/reference/monitoring.md#{heading}"));
        assert_eq!([&rule["annotations"]["runbook"], &rule["annotations"]["runbook_url"]], [&url; 2]);
    }
    Ok(())
}

/// Copies the hub's chart, and changes a short name in its CRD so that it stands for an earlier release.
fn older_hub_chart(sandbox: &Sandbox) -> Result<PathBuf> {
    let chart = sandbox.path("older-chart");
    run(sandbox.command("cp").arg("-R").arg(workspace().join("charts/flotilla-hub")).arg(&chart))?;
    let template = chart.join("templates/crds.yaml");
    fs::write(&template, fs::read_to_string(&template)?.replace("- wa\n", "- old\n"))?;
    Ok(chart)
}

/// Checks what the built-in ClusterRoles may do with WebApps: list, scale and approve them, and update their status.
fn check_aggregated_roles(cluster: &Cluster) -> Result<()> {
    let requests = [("list", ""), ("patch", "scale"), ("update", "status"), ("approve", "")];
    for (role, expected) in [
        ("view", [true, false, false, false]),
        ("edit", [true, true, false, false]),
        ("admin", [true, true, false, false]),
    ] {
        let binding = json!({
            "metadata": {"name": role},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": role}],
        });
        let path = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/{role}");
        cluster.request("PUT", &path, Some(&binding))?;
        let allowed = requests.map(|(verb, subresource)| is_allowed(cluster, role, verb, subresource));
        ensure!(allowed == expected, "{role} may {allowed:?}");
    }
    Ok(())
}

fn is_allowed(cluster: &Cluster, user: &str, verb: &str, subresource: &str) -> bool {
    let attributes = json!({
        "namespace": "default", "group": "flotilla.dev", "resource": "webapps",
        "subresource": subresource, "verb": verb,
    });
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    let response = cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review);
    response.is_ok_and(|review| review["status"]["allowed"] == true)
}

#[test]
fn the_charts_install_under_restricted_pod_security_upgrade_their_crds_and_keep_them() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let cluster = Cluster::start_member(&sandbox, "cluster")?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": HUB_NAMESPACE, "labels": labels}}))?;
    let crd = || cluster.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/webapps.flotilla.dev");
    let pod_count =
        || Ok(items(&cluster.get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/pods"))?["items"]).len());
    let older_chart = older_hub_chart(&sandbox)?.display().to_string();
    let package_folder = sandbox.path("").display().to_string();
    let [hub_package, agent_package] = CHARTS.map(|chart| {
        sandbox.path(&format!("{chart}-{}.tgz", env!("CARGO_PKG_VERSION"))).display().to_string()
    });

    for version in HELM_VERSIONS {
        let run_helm = |args: &[&str]| {
            let mut command = helm(&sandbox, version)?;
            run(command.args(args).args(["-n", HUB_NAMESPACE]).env("KUBECONFIG", &cluster.kubeconfig))
        };
        run_helm(&[
            "install",
            "flotilla-hub",
            &older_chart,
            "--set=advertise={hub:1},service.type=ClusterIP",
        ])?;
        run_helm(&[
            "package",
            "charts/flotilla-hub",
            "charts/flotilla-agent",
            "--destination",
            &package_folder,
        ])?;
        run_helm(&["install", "flotilla-agent", &agent_package, "--set=token.existingSecret=token"])?;
        assert_eq!(crd()?["spec"]["names"]["shortNames"], json!(["old"]));
        run_helm(&[
            "upgrade",
            "flotilla-hub",
            &hub_package,
            "--reset-then-reuse-values",
            "--set=monitoring.grafana=true,approvals.separate=true,networkPolicy.enabled=true",
        ])?;
        assert_eq!(crd()?["spec"]["names"]["shortNames"], json!(["wa"]));

        // The namespace admits only pods that meet the restricted level.
        wait::until_equal("two hubs and an agent", 3, pod_count)?;
        cluster.kubectl_with(&["apply"], &web_app("shop", spec().image("shop")).to_string())?;
        wait::until("the roles to aggregate", || check_aggregated_roles(&cluster))?;

        // Only an agent that has already joined, and so has its Secret, can be installed without a token.
        run_helm(&["uninstall", "flotilla-agent"])?;
        assert_contains(
            run_helm(&["install", "flotilla-agent", &agent_package]).unwrap_err(),
            "makes a token",
        );
        let secrets_path = format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets");
        cluster.create(&secrets_path, &json!({"metadata": {"name": "flotilla-agent"}}))?;
        run_helm(&["install", "flotilla-agent", &agent_package])?;
        cluster.delete(&format!("{secrets_path}/flotilla-agent"))?;

        run_helm(&["uninstall", "flotilla-hub", "flotilla-agent"])?;
        wait::until_equal("the pods to be deleted", 0, pod_count)?;
        assert_eq!(crd()?["metadata"]["deletionTimestamp"], Value::Null);
        let app = cluster.get("/apis/flotilla.dev/v1alpha1/namespaces/default/webapps/shop")?;
        assert_eq!(app["spec"]["image"], "shop");
    }
    Ok(())
}
