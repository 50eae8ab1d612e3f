//! Joins clusters to a test's fleet, and reads and changes their MemberCluster objects.

use std::sync::Arc;

use anyhow::Result;
use flotilla_e2e::{cluster::Cluster, simulated_agents::SimulatedAgents, wait};
use serde_json::{Value, json};

use super::{
    cluster_pool::shared_cluster,
    fleet::TestFleet,
    member::TestMember,
    objects::{items, member_path},
};

impl TestFleet {
    /// Creates a MemberCluster with the label `name=NAME`, and returns its join token.
    pub fn invite(&self, name: &str) -> Result<String> {
        let token = self.cli(&["cluster", "invite", name, "-l", &format!("name={name}"), "-o", "token"])?;
        Ok(token.trim().to_owned())
    }

    /// Joins the shared cluster `a`, `b` or `c`, and waits until its agent is connected.
    pub fn join(&self, name: &str) -> Result<TestMember> {
        self.join_cluster(name, shared_cluster(name))
    }

    /// Joins a new cluster that no other test uses, so that this test may stop or overload it.
    pub fn join_dedicated(&self, name: &str) -> Result<TestMember> {
        self.join_cluster(name, self.start_dedicated_cluster(name)?)
    }

    /// Joins a shared cluster whose agent asks the Prometheus at this URL.
    pub fn join_with_prometheus(&self, name: &str, url: &str) -> Result<TestMember> {
        let mut member = self.unstarted_member(name)?;
        member.agent.set_flag("--prometheus-url", url);
        self.connect(name, member)
    }

    pub fn join_cluster(&self, name: &str, cluster: Arc<Cluster>) -> Result<TestMember> {
        self.connect(name, TestMember::new(self, name, cluster, &self.invite(name)?)?)
    }

    fn connect(&self, name: &str, mut member: TestMember) -> Result<TestMember> {
        member.agent.start()?;
        self.wait_until_connected(name)?;
        Ok(member)
    }

    /// Joins simulated clusters, which are named `c00`, `c01` and so on, and labelled `env=prod`.
    pub fn join_simulated(&self, count: usize) -> Result<SimulatedAgents> {
        SimulatedAgents::join(self, count)
    }

    pub fn start_dedicated_cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        Ok(Arc::new(Cluster::start_member(&self.sandbox, name)?))
    }

    /// Invites the shared cluster `a`, `b` or `c`, and leaves it to the test to start the agent.
    pub fn unstarted_member(&self, name: &str) -> Result<TestMember> {
        self.unstarted_member_with_token(name, &self.invite(name)?)
    }

    pub fn unstarted_member_with_token(&self, name: &str, token: &str) -> Result<TestMember> {
        TestMember::new(self, name, shared_cluster(name), token)
    }

    /// Returns a MemberCluster, or null if it does not exist.
    pub fn member_cluster(&self, name: &str) -> Result<Value> {
        self.cluster.get(&member_path(name))
    }

    /// Applies a merge patch to a MemberCluster's spec.
    pub fn patch_member(&self, name: &str, patch: Value) -> Result<()> {
        self.cluster.patch(&member_path(name), &json!({"spec": patch}))
    }

    /// Sets a label on a MemberCluster. Null removes the label.
    pub fn label_member(&self, name: &str, key: &str, value: impl Into<Value>) -> Result<()> {
        self.cluster.patch(&member_path(name), &json!({"metadata": {"labels": {key: value.into()}}}))
    }

    pub fn wait_until_connected(&self, name: &str) -> Result<Value> {
        self.wait_for_member_reason(name, "Connected")
    }

    /// Waits until a MemberCluster's Ready condition has this reason, and returns the status.
    pub fn wait_for_member_reason(&self, name: &str, reason: &str) -> Result<Value> {
        self.wait_for_ready_condition(&member_path(name), reason)
    }

    pub fn wait_for_member_status(&self, name: &str, field: &str, expected: impl Into<Value>) -> Result<()> {
        wait::until_equal(&format!("status.{field} of {name}"), expected.into(), || {
            Ok(self.member_cluster(name)?["status"][field].take())
        })
    }

    /// Waits until a MemberCluster lists exactly these apps as orphans.
    pub fn wait_for_orphans(&self, name: &str, apps: &[&str]) -> Result<()> {
        let expected: Vec<_> = apps.iter().map(|app| format!("{}/{app}", self.namespace)).collect();
        wait::until_equal(&format!("the orphans of {name}"), expected, || {
            let status = self.member_cluster(name)?["status"].take();
            Ok(items(&status["orphans"]).iter().map(|orphan| orphan["app"].clone()).collect::<Vec<_>>())
        })
    }
}
