//! A fleet in which each write is stored but never answered, after which the process that made it is killed.

use anyhow::{Result, bail};
use flotilla_e2e::{api_proxy::ApiProxy, wait};

use super::{
    daemons::route_through_api_proxy, fleet::TestFleet, member::TestMember, objects::HUB_LEASE_PATH,
};

/// Far more than any step needs. A process that writes at every start would otherwise be restarted for ever.
const MAX_RESTARTS: usize = 60;

pub struct CrashingFleet {
    /// The members `a` and `b`.
    pub members: Vec<CrashingMember>,
    hub_proxy: ApiProxy,
    pub fleet: TestFleet,
    pub hub_kills: usize,
    pub agent_kills: usize,
}

pub struct CrashingMember {
    pub name: &'static str,
    pub member: TestMember,
    proxy: ApiProxy,
}

impl CrashingFleet {
    /// Starts a fleet whose writes are answered as usual until `start_crashing`.
    pub fn start() -> Result<Self> {
        let mut fleet = TestFleet::unstarted()?;
        let hub_proxy = route_through_api_proxy(&mut fleet.hub)?;
        fleet.hub.start()?;
        let mut members = Vec::new();
        for name in ["a", "b"] {
            let mut member = fleet.unstarted_member(name)?;
            let proxy = route_through_api_proxy(&mut member.agent)?;
            member.agent.start()?;
            fleet.wait_until_connected(name)?;
            members.push(CrashingMember { name, member, proxy });
        }
        Ok(Self { members, hub_proxy, fleet, hub_kills: 0, agent_kills: 0 })
    }

    pub fn start_crashing(&self) {
        for member in &self.members {
            member.proxy.drop_write_responses(&["secrets", "configmaps", "services", "deployments", "jobs"]);
        }
        self.hub_proxy.drop_write_responses(&["webapps", "controllerrevisions", "configmaps"]);
    }

    /// Has writes answered again. Each process is restarted, because it may be waiting for an answer.
    pub fn stop_crashing(&mut self) -> Result<()> {
        self.hub_proxy.drop_write_responses(&[]);
        self.restart_hub()?;
        self.members.iter_mut().try_for_each(|member| {
            member.proxy.drop_write_responses(&[]);
            member.restart()
        })
    }

    /// Restarts each process after each of its writes, until `check` succeeds.
    pub fn crash_until(&mut self, what: &str, check: impl Fn(&Self) -> Result<()>) -> Result<()> {
        // Each restart begins a new wait, with a new deadline.
        for _ in 0..MAX_RESTARTS {
            let has_succeeded = wait::until(&format!("a write, or {what}"), || {
                if self.has_unanswered_write() {
                    return Ok(false);
                }
                check(self).map(|()| true)
            })?;
            if has_succeeded {
                return Ok(());
            }
            self.restart_writers()?;
        }
        bail!(
            "gave up waiting for {what}, after {MAX_RESTARTS} restarts: {}",
            self.fleet.cluster.get(&self.fleet.apps_path())?
        )
    }

    fn has_unanswered_write(&self) -> bool {
        self.hub_proxy.has_dropped_response()
            || self.members.iter().any(|member| member.proxy.has_dropped_response())
    }

    fn restart_writers(&mut self) -> Result<()> {
        if self.hub_proxy.has_dropped_response() {
            self.restart_hub()?;
        }
        for member in self.members.iter_mut().filter(|member| member.proxy.has_dropped_response()) {
            member.restart()?;
            self.agent_kills += 1;
        }
        Ok(())
    }

    fn restart_hub(&mut self) -> Result<()> {
        self.fleet.hub.kill();
        self.hub_proxy.allow_next_write();
        // This saves the next process from waiting for the Lease to expire.
        self.fleet.cluster.request("DELETE", HUB_LEASE_PATH, None)?;
        self.hub_kills += 1;
        self.fleet.hub.launch().map(drop)
    }
}

impl CrashingMember {
    pub fn restart(&mut self) -> Result<()> {
        self.member.agent.kill();
        self.proxy.allow_next_write();
        self.member.agent.launch().map(drop)
    }
}
