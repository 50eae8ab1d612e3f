//! Tests on real nodes, where pods run and Flotilla comes from its charts. They need root: `cargo real-nodes`.

mod dashboard;
mod dns;
mod looking_inside;
mod readme;
mod release;
mod release_gates;

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    nodes::{self, Node, PAGE},
    sandbox::Sandbox,
    shell::Shell,
    wait, workspace,
};
use serde_json::{Value, json};

const IMAGE: &str = "nginxinc/nginx-unprivileged:1.27";

/// Returns the shell blocks of one section of a page.
fn shell_blocks(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(workspace().join(page))?;
    let section = text
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .with_context(|| format!("{page} has no {heading}"))?;
    Ok(section
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .map(str::to_owned)
        .collect())
}

fn ensure_contains(text: &str, phrases: &[&str]) -> Result<()> {
    phrases.iter().try_for_each(|phrase| {
        ensure!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
        Ok(())
    })
}

/// Returns each pod's UID and its container's id, both of which a restart changes.
fn pods(node: &Node, namespace: &str, name: &str) -> Result<Vec<Value>> {
    let list = node
        .cluster
        .get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector=app.kubernetes.io/name={name}"))?;
    let pod = |pod: &Value| {
        let container = &pod["status"]["containerStatuses"][0];
        json!({"uid": pod["metadata"]["uid"], "container": container["containerID"], "restarts": container["restartCount"]})
    };
    Ok(list["items"].as_array().into_iter().flatten().map(pod).collect())
}

#[test]
fn an_app_with_files_a_secret_and_a_sidecar_serves_and_each_broken_pod_is_explained() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let (nodes, shell) = install(&sandbox, &["own"])?;
    let node = &nodes[0];
    shell.run("kubectl create secret generic db --from-literal=word=sesame; kubectl label secret db flotilla.dev/deliver=true")?;

    let apps = "/apis/flotilla.dev/v1alpha1/namespaces/default/webapps";
    let create = |name: &str, query: &str, mut spec: Value| {
        spec.as_object_mut().context("a spec is an object")?.entry("image").or_insert(json!(IMAGE));
        let app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
        node.cluster.create(&format!("{apps}{query}"), &app)
    };
    // The API server calls the webhook through the chart's Service, and trusts the hub's certificate.
    wait::until("the webhook", || {
        create("x", "?dryRun=All", json!({"args": ["$(cluster.labels.no)"]}))
            .err()
            .context("it accepts an invalid app")
    })?;

    let shared = json!([{"name": "site", "mountPath": "/www"}]);
    let write = "/busybox cat /site/title /secret/word >/www/page && /busybox mv /www/page /www/index.html; exec /busybox sleep 9999";
    let mounts = json!([shared[0], {"name": "db", "mountPath": "/secret"}]);
    let site = json!({
        "command": ["/busybox", "sh", "-c", write], "files": {"/site/title": "On $(cluster.name): "},
        "podSpec": {
            "volumes": [{"name": "site", "emptyDir": {}}, {"name": "db", "secret": {"secretName": "db"}}],
            "containers": [{"name": "app", "volumeMounts": mounts}, {"name": "server", "image": IMAGE, "volumeMounts": shared}],
        },
    });
    create("site", "", site)?;
    let absent = json!({"volumes": [{"name": "v", "secret": {"secretName": "absent"}}], "containers": [{"name": "app", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]});
    let broken = [
        ("pull", json!({"image": "localhost:1/nothing:1"}), "ImagePullBackOff", "localhost:1/nothing:1"),
        ("crash", json!({"command": ["/busybox", "sh", "-c", "exit 3"]}), "CrashLoopBackOff", "exit code 3"),
        (
            "probe",
            json!({"readinessProbe": {"httpGet": {"port": 8080, "path": "/no"}, "periodSeconds": 2}}),
            "ProbeFailing",
            "statuscode: 404",
        ),
        ("variable", json!({"envFrom": [{"secretRef": {"name": "absent"}}]}), "MissingSecret", "absent"),
        ("volume", json!({"podSpec": absent}), "MissingSecret", "absent"),
        ("huge", json!({"resources": {"requests": {"cpu": 9999}}}), "Unschedulable", "Insufficient cpu"),
    ];
    broken.iter().try_for_each(|(name, spec, ..)| create(name, "", spec.clone()).map(drop))?;
    wait::within(Duration::from_secs(15), "explaining every broken pod", || {
        broken.iter().try_for_each(|(name, _, reason, phrase)| {
            wait::until(&format!("{name} to be explained"), || {
                let entry = node.cluster.get(&format!("{apps}/{name}"))?["status"]["clusters"][0].clone();
                let has_phrase = entry["message"].as_str().is_some_and(|message| message.contains(phrase));
                ensure!(entry["reason"] == *reason && has_phrase, "{entry}");
                Ok(())
            })
        })
    })?;
    assert_eq!(node.fetch("default", "site")?, "On own: sesame");
    dashboard::shows_the_pull_failure(&sandbox, node)
}

/// Installs the hub on the first node and an agent on each, from the charts. Every member has the default label.
fn install(sandbox: &Arc<Sandbox>, members: &[&str]) -> Result<(Vec<Node>, Shell)> {
    let nodes = nodes::start(sandbox, members)?;
    let shell = Shell::new(sandbox, &nodes.iter().map(|node| &node.cluster).collect::<Vec<_>>())?;
    let values = format!(
        "deliverSecrets=true,dns.domains={{{}}},service.type=NodePort,service.nodePort=30443,advertise={{{}:30443}}",
        dns::ZONE,
        nodes[0].address
    );
    shell.run(&format!(
        "helm install flotilla-hub ./charts/flotilla-hub -n hub --create-namespace --wait --set '{values}'"
    ))?;
    for (member, node) in members.iter().zip(&nodes) {
        let invitation =
            shell.run(&format!("flotilla cluster invite {member} -l flotilla.dev/default=true"))?;
        let values = format!(
            "acceptSecrets=true,allowAccess={{logs,exec,port-forward}},prometheus.url=http://{}",
            node.prometheus_address()
        );
        shell.install_from_invitation(&format!("{} --set '{values}'", invitation.trim()), member)?;
    }
    shell.run("kubectl wait --for=condition=Ready memberclusters --all --timeout=90s")?;
    Ok((nodes, shell))
}

/// Takes one sample after another for as long as `act` runs.
fn while_sampling<T: Send>(
    sample: impl Fn() -> T + Sync,
    act: impl FnOnce() -> Result<()>,
) -> Result<Vec<T>> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sampler =
            scope.spawn(|| std::iter::from_fn(|| (!is_done.load(Ordering::SeqCst)).then(&sample)).collect());
        let outcome = act();
        is_done.store(true, Ordering::SeqCst);
        outcome.and(sampler.join().ok().context("the sampler panicked"))
    })
}

fn apply_app(shell: &Shell, name: &str, mut spec: Value) -> Result<()> {
    spec["image"] = json!(IMAGE);
    let app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec});
    shell.run(&format!("kubectl apply -f - <<'END'\n{app}\nEND")).map(drop)
}

#[test]
fn a_whole_app_runs_gates_judge_releases_and_no_request_fails_during_a_drain_or_a_crashing_release()
-> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let (nodes, shell) = install(&sandbox, &["fra-1", "ams-1"])?;
    // The gates mostly wait for readings, so they run beside the other apps.
    std::thread::scope(|scope| {
        let gates = scope.spawn(|| release_gates::run(&sandbox, &shell, &nodes));
        looking_inside::run(&sandbox, &shell, &nodes)?;
        the_whole_app_example_runs_rolls_forward_and_back_and_leaves_its_claim(&shell, &nodes)?;
        a_crashing_release_stops_at_the_canary_and_no_request_fails(&shell, &nodes)?;
        gates.join().ok().context("the test of the gates panicked")?
    })?;
    a_drain_always_leaves_every_replica_serving_somewhere(&shell, &nodes)?;
    dns::run(&sandbox, &shell, &nodes)
}

fn the_whole_app_example_runs_rolls_forward_and_back_and_leaves_its_claim(
    shell: &Shell,
    nodes: &[Node],
) -> Result<()> {
    // Each node has a /var/lib of its own.
    let volume = json!({"metadata": {"name": "pages"}, "spec": {
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/var/lib/pages", "type": "DirectoryOrCreate"},
    }});
    nodes.iter().try_for_each(|node| node.cluster.create("/api/v1/persistentvolumes", &volume).map(drop))?;
    let kubectl =
        |node: &Node, args: &str| shell.run(&format!("kubectl --context {} {args}", node.cluster.name));
    let on_each = |args: &str| nodes.iter().map(|node| kubectl(node, args)).collect::<Result<Vec<_>>>();
    let roll_out = |command: &str, site: &str| {
        shell.run(&format!("{command} && flotilla rollout status forum --timeout=2m"))?;
        nodes.iter().try_for_each(|node| {
            let expected = format!("Sending the mail of {site} on {}\n", node.cluster.name);
            wait::until_equal("the worker's log", expected, || {
                kubectl(node, "logs -l flotilla.dev/process=mailer --tail=1")
            })
        })
    };

    roll_out("kubectl apply -f examples/forum.yaml", "forum")?;
    for node in nodes {
        assert_eq!([node.fetch("default", "forum")?, node.fetch("default", "forum-cache")?], [PAGE; 2]);
        kubectl(node, "get networkpolicy forum")?;
    }
    let claims = || {
        on_each(
            "get pvc forum-cache -o 'jsonpath={.metadata.uid} {.status.phase} {.metadata.deletionTimestamp}'",
        )
    };
    let caches = || nodes.iter().map(|node| pods(node, "default", "forum-cache")).collect::<Result<Vec<_>>>();
    let cron_jobs = || on_each("get cronjobs -o name");
    let (bound, cached, scheduled) = (claims()?, caches()?, cron_jobs()?);
    assert!(bound.iter().all(|claim| claim.ends_with(" Bound ")), "{bound:?}");
    assert_eq!(scheduled.concat(), "cronjob.batch/forum-digest\n");

    let runner = &nodes[usize::from(scheduled[0].is_empty())];
    let status = shell.run("flotilla status forum")?;
    let on_runner = format!("on {}", runner.cluster.name);
    ensure!(status.lines().any(|line| line.contains("digest") && line.contains(&on_runner)), "{status}");
    ensure!(
        status.lines().any(|line| line.starts_with("Note:") && line.contains("ServiceMonitor")),
        "{status}"
    );
    kubectl(runner, "create job tonight --from=cronjob/forum-digest")?;

    roll_out("sed 's/SITE: forum/SITE: board/' examples/forum.yaml | kubectl apply -f -", "board")?;
    wait::until_equal("the job's log", format!("Writing the digest of forum {on_runner}\n"), || {
        kubectl(runner, "logs job/tonight")
    })?;
    roll_out("flotilla rollout undo forum", "forum")?;
    assert_eq!((caches()?, cron_jobs()?), (cached, scheduled));

    shell.run("kubectl delete webapp forum")?;
    wait::until_equal("all but the claims to go", ["persistentvolumeclaim/forum-cache\n"; 2], || {
        on_each("get all,networkpolicies,configmaps,pvc -o name | grep -e forum -e tonight")
    })?;
    assert_eq!(claims()?, bound);
    Ok(())
}

fn a_crashing_release_stops_at_the_canary_and_no_request_fails(shell: &Shell, nodes: &[Node]) -> Result<()> {
    let mut spec = json!({"replicas": 2, "rollout": {"stages": [{"name": "canary", "clusters": ["fra-1"], "soak": "5s"}]}});
    apply_app(shell, "cart", spec.clone())?;
    shell.run("flotilla rollout status cart --timeout=2m")?;
    let services =
        nodes.iter().map(|node| node.fetch("default", "cart").and(node.address_of("default", "cart")));
    let services: Vec<_> = nodes.iter().zip(services.collect::<Result<Vec<_>>>()?).collect();
    let running = [pods(&nodes[0], "default", "cart")?, pods(&nodes[1], "default", "cart")?];

    spec["command"] = json!(["/busybox", "sh", "-c", "exit 3"]);
    let answers = while_sampling(
        || {
            services
                .iter()
                .map(|(node, address)| node.request(address).map_err(|error| error.to_string()))
                .collect::<Vec<_>>()
        },
        || {
            apply_app(shell, "cart", spec)?;
            let printed = shell.run("flotilla rollout status cart --timeout=2m 2>&1 || echo \"exit $?\"")?;
            ensure!(
                ["rolled back to revision 1", "exit code 3", "exit 1"]
                    .iter()
                    .all(|phrase| printed.contains(phrase)),
                "{printed}"
            );
            wait::until_equal("the crashing pod to go", &running[0][..], || {
                pods(&nodes[0], "default", "cart")
            })
        },
    )?
    .concat();
    println!("{} requests during the release", answers.len());
    assert!(!answers.is_empty() && answers.iter().all(|answer| answer.as_deref() == Ok(PAGE)), "{answers:?}");
    assert_eq!(
        nodes[1].cluster.get("/apis/apps/v1/namespaces/default/deployments/cart")?["metadata"]["generation"],
        1
    );
    assert_eq!(pods(&nodes[1], "default", "cart")?, running[1]);
    shell.run("kubectl delete webapp cart").map(drop)
}

fn a_drain_always_leaves_every_replica_serving_somewhere(shell: &Shell, nodes: &[Node]) -> Result<()> {
    shell.run("flotilla cluster cordon ams-1")?;
    let slow = json!({"httpGet": {"port": 8080}, "initialDelaySeconds": 5, "periodSeconds": 1});
    apply_app(
        shell,
        "shop",
        json!({"replicas": 3, "readinessProbe": slow, "placement": {"all": true, "count": 1}}),
    )?;
    shell.run(
        "kubectl wait --for=condition=Ready webapp/shop --timeout=90s; flotilla cluster uncordon ams-1",
    )?;

    // The old cluster is sampled first, so that a handover between the two samples does not look like a gap.
    let serving_pod_count = |node: &Node| {
        let slices = node.cluster.get(
            "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?labelSelector=flotilla.dev/app=shop",
        );
        let slices = slices.unwrap_or_default()["items"].as_array().cloned().unwrap_or_default();
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready = endpoints
            .filter(|endpoint| endpoint["conditions"]["ready"] == true)
            .filter_map(|endpoint| endpoint["addresses"][0].as_str());
        ready
            .filter(|address| node.request(&format!("{address}:8080")).is_ok_and(|page| page == PAGE))
            .count()
    };
    let samples = while_sampling(
        || [serving_pod_count(&nodes[0]), serving_pod_count(&nodes[1])],
        || {
            ensure!(
                shell.run("flotilla cluster drain fra-1 --wait --timeout=90s")?.contains("fra-1 is drained")
            );
            wait::until_equal("the old pods to go", 0, || Ok(pods(&nodes[0], "default", "shop")?.len()))
        },
    )?;
    println!("{} samples during the drain", samples.len());
    assert!(samples.iter().all(|sample| sample.contains(&3)), "{samples:?}");
    assert_eq!((samples.first(), samples.last()), (Some(&[3, 0]), Some(&[0, 3])));
    Ok(())
}
