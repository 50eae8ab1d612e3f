//! A fleet for one test. Its hub has an API server to itself. Its members share three clusters with the other
//! tests, and keep apart from them by namespace.

mod browser;
mod false_hub;
mod impostor;
mod member;
mod pool;

use std::{
    process::Command,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
pub use browser::Browser;
pub use false_hub::FalseHub;
use flotilla_crds::hub::Profile;
pub use flotilla_e2e::crowd::Crowd;
use flotilla_e2e::{
    chart,
    cluster::Cluster,
    port::Port,
    programs::{self, Daemon},
    sandbox::{self, Sandbox},
    tools::Tool,
    wait,
};
pub use impostor::Impostor;
use k8s_openapi::api::core::v1::Secret;
pub use member::Member;
use serde_json::{Value, json};

pub const HUB_NAMESPACE: &str = "flotilla-system";
const API: &str = "/apis/flotilla.dev/v1alpha1";

static SHARED: [LazyLock<Arc<Cluster>>; 3] = [const { LazyLock::new(start_shared) }; 3];

fn start_shared() -> Arc<Cluster> {
    Arc::new(Cluster::start_member(&Arc::new(Sandbox::new().unwrap()), "member").unwrap())
}

/// A test that keeps both cores busy holds this throughout, so that two of them never starve each other and the rest.
pub fn take_turn_as_heavy_test() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    flotilla_daemon::lock(&TURN)
}

pub struct Fleet {
    pub hub: Daemon,
    pub listen: Port,
    pub cluster: Arc<Cluster>,
    /// Where this test's WebApps live, and so their children.
    pub namespace: String,
    pub sandbox: Arc<Sandbox>,
    webhook_port: Option<Port>,
    /// Keeps the first hub cluster from the next test, even if this one replaces `cluster`.
    _first_cluster: Arc<Cluster>,
}

impl Fleet {
    pub fn start() -> Result<Self> {
        let mut fleet = Self::unstarted()?;
        fleet.hub.start()?;
        Ok(fleet)
    }

    /// With timers that a busy machine cannot trip.
    pub fn patient() -> Result<Self> {
        let mut fleet = Self::unstarted()?;
        ["--lost-after", "--lease-duration"].into_iter().for_each(|flag| fleet.hub.set(flag, "60s"));
        fleet.hub.start()?;
        Ok(fleet)
    }

    /// A patient fleet whose API server calls the hub's webhook, as the chart configures it.
    pub fn with_webhook() -> Result<Self> {
        let (mut fleet, port) = (Self::unstarted()?, Port::reserve()?);
        let objects = chart::render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &[])?;
        let mut configuration =
            objects.into_iter().find(|object| object["kind"] == "ValidatingWebhookConfiguration").unwrap();
        configuration["webhooks"][0]["clientConfig"] = json!({"url": format!("https://{port}/review")});
        fleet.cluster.kubectl_with(&["create"], &configuration.to_string())?;
        fleet.hub.set("--webhook-listen", &port);
        ["--lost-after", "--lease-duration"].into_iter().for_each(|flag| fleet.hub.set(flag, "60s"));
        fleet.hub.start()?;
        fleet.webhook_port = Some(port);
        Ok(fleet)
    }

    /// All but starting the hub.
    pub fn unstarted() -> Result<Self> {
        Self::on(Arc::new(Sandbox::new()?), pool::hub_cluster()?)
    }

    /// The same, on a new cluster of the given kind rather than one from the pool.
    pub fn prepare(start: fn(&Arc<Sandbox>, &str) -> Result<Cluster>) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::new()?);
        let cluster = pool::start_hub_cluster(&sandbox, start)?;
        Self::on(sandbox, cluster)
    }

    fn on(sandbox: Arc<Sandbox>, cluster: Arc<Cluster>) -> Result<Self> {
        static TESTS: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test-{}", TESTS.fetch_add(1, Ordering::SeqCst));
        cluster.create_namespace(&namespace)?;
        let listen = Port::reserve()?;
        let hub = Self::replica(&sandbox, "hub", &cluster, &listen)?;
        Ok(Self {
            hub,
            listen,
            _first_cluster: cluster.clone(),
            cluster,
            namespace,
            sandbox,
            webhook_port: None,
        })
    }

    pub fn replica(sandbox: &Arc<Sandbox>, name: &str, cluster: &Cluster, listen: &Port) -> Result<Daemon> {
        Ok(Daemon::hub(sandbox, name, cluster, listen)?.with(&["--lost-after=9s", "--lease-duration=9s"]))
    }

    /// The shared cluster that stands behind the member `a`, `b` or `c`.
    pub fn shared(name: &str) -> Arc<Cluster> {
        SHARED[usize::from(name.as_bytes()[0] - b'a')].clone()
    }

    /// Joins `a`, `b` or `c`, labelled `name=NAME`.
    pub fn join(&self, name: &str) -> Result<Member> {
        self.join_cluster(name, Self::shared(name))
    }

    pub fn join_cluster(&self, name: &str, cluster: Arc<Cluster>) -> Result<Member> {
        let mut member = Member::new(self, name, cluster, &self.invite(name)?)?;
        member.agent.start()?;
        self.wait_for_cluster(name, "Connected")?;
        Ok(member)
    }

    pub fn invite(&self, name: &str) -> Result<String> {
        Ok(self
            .cli(&["cluster", "invite", name, "-l", &format!("name={name}"), "-o", "token"])?
            .trim()
            .to_owned())
    }

    /// `flotilla` in this fleet's namespace, not yet started.
    pub fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = programs::cli(&self.sandbox, &self.cluster)?;
        command.args(args).args(["-n", &self.namespace]);
        Ok(command)
    }

    pub fn cli(&self, args: &[&str]) -> Result<String> {
        sandbox::run(&mut self.command(args)?)
    }

    /// All that a command printed, and its exit code.
    pub fn cli_outcome(&self, args: &[&str]) -> Result<(String, i32)> {
        let output = self.command(args)?.output()?;
        Ok((
            String::from_utf8([output.stdout, output.stderr].concat())?,
            output.status.code().context("it was killed")?,
        ))
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["-n", &self.namespace], args].concat())
    }

    pub fn apps_path(&self) -> String {
        format!("{API}/namespaces/{}/webapps", self.namespace)
    }

    pub fn app_path(&self, name: &str) -> String {
        format!("{}/{name}", self.apps_path())
    }

    /// Makes a WebApp on all clusters with the image `NAME:1`, unless `spec` says otherwise.
    pub fn create(&self, name: &str, spec: Value) -> Result<()> {
        let mut whole = json!({"image": format!("{name}:1"), "placement": {"all": true}});
        whole.as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap_or_default());
        self.cluster.create(&self.apps_path(), &web_app(name, whole)).map(drop)
    }

    pub fn create_ready(&self, name: &str, spec: Value) -> Result<()> {
        self.create(name, spec)?;
        self.wait_for(name, "Ready").map(drop)
    }

    pub fn edit(&self, name: &str, spec: Value) -> Result<()> {
        self.cluster.patch(&self.app_path(name), &json!({"spec": spec}))
    }

    /// Deletes a WebApp, and waits until it has gone from the hub.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.cluster.delete(&self.app_path(name))?;
        wait::until_equal(&format!("{name} to go"), Value::Null, || self.app(name))
    }

    pub fn app(&self, name: &str) -> Result<Value> {
        self.cluster.get(&self.app_path(name))
    }

    /// Waits until the current spec's Ready condition has this reason, and gives the status.
    pub fn wait_for(&self, name: &str, reason: &str) -> Result<Value> {
        self.wait_for_reason(&self.app_path(name), reason)
    }

    pub fn wait_for_all(&self, reason: &str) -> Result<()> {
        wait::until_none_left(&format!("every app to read {reason}"), || {
            let table = self.kubectl(&["get", "webapps", "--no-headers"])?;
            Ok(table.lines().filter(|line| line.split_whitespace().all(|cell| cell != reason)).count())
        })
    }

    pub fn wait_for_orphans(&self, cluster: &str, apps: &[&str]) -> Result<()> {
        let expected: Vec<_> = apps.iter().map(|app| format!("{}/{app}", self.namespace)).collect();
        wait::until_equal(&format!("{cluster}'s orphans"), expected, || {
            let member = self.cluster.get(&member_path(cluster))?;
            Ok(items(&member["status"]["orphans"])
                .iter()
                .map(|orphan| orphan["app"].clone())
                .collect::<Vec<_>>())
        })
    }

    pub fn wait_for_cluster(&self, name: &str, reason: &str) -> Result<Value> {
        self.wait_for_reason(&member_path(name), reason)
    }

    fn wait_for_reason(&self, path: &str, reason: &str) -> Result<Value> {
        wait::until(&format!("{path} to read {reason}"), || {
            let object = self.cluster.get(path)?;
            let ready = condition(&object["status"], "Ready");
            let is_current = ready["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current && ready["reason"] == reason, "its status is {:#}", object["status"]);
            Ok(object["status"].clone())
        })
    }

    /// Waits until each cluster reads as given: `NAME STATE` or `NAME STATE REASON`, worst first.
    pub fn wait_for_rows(&self, name: &str, rows: &[&str]) -> Result<()> {
        wait::until_equal(&format!("the rows of {name}"), rows, || {
            let word = |row: &Value, key: &str| row[key].as_str().map(str::to_owned);
            let line = |row: &Value| {
                ["name", "state", "reason"]
                    .iter()
                    .filter_map(|key| word(row, key))
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            Ok(items(&self.app(name)?["status"]["clusters"]).iter().map(line).collect::<Vec<_>>())
        })
    }

    /// Waits for a Warning Event about an app that has these words, and gives its message.
    pub fn wait_for_warning(&self, app: &str, words: &str) -> Result<String> {
        let about = format!("type=Warning,involvedObject.name={app}");
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector={about}", self.namespace);
        wait::until(&format!("a warning that says {words:?}"), || {
            let events = self.cluster.get(&path)?;
            let notes: Vec<_> =
                items(&events["items"]).iter().filter_map(|e| e["message"].as_str()).collect();
            let found = notes.iter().find(|note| note.contains(words));
            found.map(|note| note.to_string()).with_context(|| format!("there are only {notes:?}"))
        })
    }

    pub fn wait_for_member_field(&self, name: &str, field: &str, expected: Value) -> Result<()> {
        wait::until_equal(&format!("{name}'s {field}"), expected, || {
            Ok(self.cluster.get(&member_path(name))?["status"][field].take())
        })
    }

    pub fn tombstones(&self) -> Result<usize> {
        let path = format!(
            "/api/v1/namespaces/{HUB_NAMESPACE}/configmaps?labelSelector=flotilla.dev/holds=tombstone"
        );
        Ok(items(&self.cluster.get(&path)?["items"]).len())
    }

    pub fn profile(&self) -> Result<Profile> {
        let stored =
            self.cluster.get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/configmaps/flotilla-hub"))?;
        Ok(Profile::from_config_map(&serde_json::from_value(stored)?)?)
    }

    /// What `flotilla doctor` printed, and whether it passed.
    pub fn doctor(&self) -> Result<(String, bool)> {
        let output = programs::cli(&self.sandbox, &self.cluster)?.arg("doctor").output()?;
        Ok((String::from_utf8(output.stdout)?, output.status.success()))
    }

    pub fn lease(&self) -> Result<Value> {
        Ok(
            self.cluster.get(&format!(
                "/apis/coordination.k8s.io/v1/namespaces/{HUB_NAMESPACE}/leases/flotilla-hub"
            ))?["spec"]
                .take(),
        )
    }

    /// Lets the leader renew its Lease this often. It measures a stretch in which nothing else must happen.
    pub fn let_renewals_pass(&self, renewals: usize) -> Result<()> {
        (0..renewals).try_for_each(|_| {
            let before = self.lease()?;
            wait::until("a renewal", || (self.lease()? != before).then_some(()).context("none yet"))
        })
    }
}

impl AsRef<Cluster> for Fleet {
    fn as_ref(&self) -> &Cluster {
        &self.cluster
    }
}

/// The test harness shows what is printed only if the test fails.
impl Drop for Fleet {
    fn drop(&mut self) {
        print_log(&self.hub);
    }
}

pub fn print_log(daemon: &Daemon) {
    println!("--- {} ---\n{}", daemon.name, sandbox::tail(&daemon.whole_log(), 40));
}

/// The JSON that a Secret holds under a key.
pub fn stored_json(cluster: &Cluster, namespace: &str, secret: &str, key: &str) -> Result<Value> {
    let secret: Secret =
        serde_json::from_value(cluster.get(&format!("/api/v1/namespaces/{namespace}/secrets/{secret}"))?)?;
    Ok(serde_json::from_slice(&secret.data.unwrap_or_default().get(key).context("no such key")?.0)?)
}

pub fn web_app(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": name}, "spec": spec})
}

pub fn member_path(name: &str) -> String {
    format!("{API}/memberclusters/{name}")
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

#[track_caller]
pub fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// A program that cannot start prints one line, which names the cause.
#[track_caller]
pub fn assert_one_line(log: &str, expected: &str) {
    assert_eq!(log.lines().count(), 1, "{log}");
    assert_says(log, expected);
}
