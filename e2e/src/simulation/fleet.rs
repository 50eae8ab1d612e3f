//! The processes of a simulated fleet, the streams between them, and the choice of what happens next.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Duration};

use flotilla_agent::{apply::AgentContext as _, kinds::AllowedKinds, report::AgentUpdate};
use flotilla_hub::{
    io::HubIo,
    state::{AgentInfo, LeaderState, Outgoing, StreamId},
};
use flotilla_proto::{ClusterName, Instruction, capability};

use super::{
    agent::{AgentProcess, ModelledAgent},
    api_server::HubApiServer,
    constants::{CLUSTERS, DRAIN_DELAY},
    environment::Environment,
    gate_outcomes::{error_rate, job_behavior},
    hub::{HubProcess, HubWatch, SimulatedHub},
    invariants::{HubTimeline, check_skipped_plan},
    member_cluster::{KINDS, SimulatedCluster},
    user::{SimulatedUser, member_cluster},
};

/// A fleet that is still busy after this many steps is taken never to come to rest.
const MAX_STEPS_TO_SETTLE: usize = 20_000;
/// `settle` waits for timers that are due within this time, such as a retry's.
const SHORT_TIMER: Duration = Duration::from_secs(3);
/// A failed write of a DNSEndpoint is tried again within this time.
const DNS_RETRY_TIMER: Duration = Duration::from_secs(6);
/// A hub closes a stream that has been silent for this long.
const STREAM_TIMEOUT: Duration = Duration::from_secs(30);

pub struct SimulatedFleet {
    pub env: Rc<Environment>,
    /// The last one holds the Lease. Any others have been deposed, and do not know it.
    pub hubs: Vec<HubProcess>,
    pub members: Vec<FleetMember>,
    /// Streams that their agent has closed, and that their hub still takes to be open.
    pub half_open_streams: Vec<SimulatedStream>,
    pub backup: Option<HubBackup>,
    pub user: SimulatedUser,
}

#[derive(Clone)]
pub struct HubBackup {
    pub api_server: HubApiServer,
    pub timeline: HubTimeline,
}

pub struct FleetMember {
    pub cluster: Rc<SimulatedCluster>,
    pub process: AgentProcess,
    /// An agent that has been replaced and still runs, as on a partitioned node.
    pub old_agent: Option<Rc<ModelledAgent>>,
    pub stream: Option<SimulatedStream>,
    /// While this is set, the agent cannot connect to any hub.
    pub is_partitioned: bool,
    /// Instructions that were in flight when their stream ended. They may still arrive, any number of times.
    pub stray_instructions: Vec<Instruction>,
}

/// A stream between one hub and one agent, with the messages that are in flight on it.
pub struct SimulatedStream {
    pub hub: Rc<SimulatedHub>,
    id: StreamId,
    pub to_hub: VecDeque<AgentUpdate>,
    to_agent: VecDeque<Instruction>,
}

/// One thing that can happen next. Each `usize` is an index of a hub or of a member.
#[derive(Clone, Copy)]
enum FleetStep {
    HubWatchEvent(usize, HubWatch),
    HubReconcile(usize),
    Member(usize, MemberStep),
}

#[derive(Clone, Copy)]
enum MemberStep {
    AgentReconcile,
    AgentWatchEvent,
    /// The first of the Deployment, Job, load balancer and autoscaler controllers that has work.
    Controllers,
    /// An agent that has no stream connects instead.
    AgentSends,
    HubReceives,
    HubSends,
    AgentReceives,
}

impl MemberStep {
    const ALL: [Self; 7] = [
        Self::AgentReconcile,
        Self::AgentWatchEvent,
        Self::Controllers,
        Self::AgentSends,
        Self::HubReceives,
        Self::HubSends,
        Self::AgentReceives,
    ];
}

impl SimulatedStream {
    /// Delivers the agent's next message to the hub. Returns false if none is in flight.
    pub fn deliver_to_hub(&mut self) -> bool {
        let Some(message) = self.to_hub.pop_front() else { return false };
        let now = self.hub.now();
        // The error is ignored: a stream that has ended finds that out when it next asks for an instruction.
        let _ = self.hub.with_state(|state| match message {
            AgentUpdate::Reports(reports) => reports.into_iter().try_for_each(|report| {
                check_skipped_plan(state, &report.app.clone(), now, |state| {
                    state.record_report(&self.id, report, now)
                })
            }),
            AgentUpdate::Heartbeat(heartbeat) => state.record_heartbeat(&self.id, heartbeat, now),
        });
        true
    }

    pub fn close_on_hub(&self) {
        self.hub.with_state(|state| state.close_stream(&self.id, self.hub.now()));
    }
}

impl FleetMember {
    fn new(env: &Rc<Environment>, name: &str) -> Self {
        let cluster = SimulatedCluster::new(env, ClusterName::new(name));
        *cluster.job_behavior.borrow_mut() = Box::new(job_behavior);
        cluster.prometheus.replace(Some(Box::new(error_rate)));
        Self {
            process: AgentProcess::start(&cluster),
            cluster,
            old_agent: None,
            stream: None,
            is_partitioned: false,
            stray_instructions: Vec::new(),
        }
    }
}

impl SimulatedFleet {
    pub fn new(env: Rc<Environment>, user: SimulatedUser) -> Self {
        env.checker.borrow_mut().gates.settings = user.gates;
        for name in CLUSTERS {
            env.api_server.borrow_mut().members.put(member_cluster(name));
        }
        let mut fleet = Self {
            members: CLUSTERS.map(|name| FleetMember::new(&env, name)).into(),
            hubs: vec![HubProcess::start(&env)],
            half_open_streams: Vec::new(),
            backup: None,
            user,
            env,
        };
        fleet.deliver_new_value();
        if fleet.user.sizing.is_some() {
            fleet.give_members_sizes();
        }
        fleet
    }

    /// Takes one step, chosen at random from those that are possible. Returns false if none is.
    pub fn step(&mut self) -> bool {
        let mut steps = Vec::new();
        for hub in 0..self.hubs.len() {
            steps.extend(HubWatch::ALL.map(|watch| FleetStep::HubWatchEvent(hub, watch)));
            steps.push(FleetStep::HubReconcile(hub));
        }
        for member in 0..self.members.len() {
            steps.extend(MemberStep::ALL.map(|step| FleetStep::Member(member, step)));
        }
        let first = self.env.random_below(steps.len());
        steps.rotate_left(first);
        steps.into_iter().any(|step| match step {
            FleetStep::HubWatchEvent(hub, watch) => self.hubs[hub].hub.step_watch(watch),
            FleetStep::HubReconcile(hub) => self.hubs[hub].step_reconcile(),
            FleetStep::Member(member, step) => self.step_member(member, step),
        })
    }

    /// Returns false if the step is not possible now.
    fn step_member(&mut self, member_index: usize, step: MemberStep) -> bool {
        let FleetMember { cluster, process, old_agent, stream, is_partitioned, .. } =
            &mut self.members[member_index];
        match (step, stream) {
            (MemberStep::AgentReconcile, _) => process.work(),
            (MemberStep::AgentWatchEvent, _) => {
                let had_event = process.agent.receive_watch_event();
                if had_event && let Some(old_agent) = old_agent {
                    old_agent.act_as_old_agent();
                }
                had_event
            }
            (MemberStep::Controllers, _) => {
                cluster.step_deployment_controller()
                    || cluster.step_job_controller()
                    || cluster.step_load_balancer_controller()
                    || cluster.step_autoscaler_controller()
            }
            (MemberStep::AgentSends, None) if !*is_partitioned => {
                self.connect(member_index, self.hubs.len() - 1)
            }
            (_, None) => false,
            (MemberStep::AgentSends, Some(stream)) => {
                let Some(message) = process.agent.with_state(|state| state.next_update()) else {
                    return false;
                };
                stream.to_hub.push_back(message);
                true
            }
            (MemberStep::HubReceives, Some(stream)) => stream.deliver_to_hub(),
            (MemberStep::HubSends, Some(stream)) => {
                match stream.hub.with_state(|state| state.next_outgoing(&stream.id)) {
                    Outgoing::Instruction(instruction) => {
                        self.env.trace(|| {
                            format!("{} sends {} {}", stream.hub.name(), cluster.name, describe(&instruction))
                        });
                        self.env.checker.borrow_mut().on_instruction_sent(&cluster.name, &instruction);
                        stream.to_agent.push_back(instruction.clone());
                        if self.user.has_cron_job {
                            let (cluster, holders) =
                                (cluster.name.clone(), self.cron_job_holders(&instruction.app));
                            self.env.checker.borrow().check_cron_job_grant(&cluster, &instruction, &holders);
                        }
                        true
                    }
                    Outgoing::Ended => self.disconnect(member_index),
                    Outgoing::Nothing => false,
                }
            }
            (MemberStep::AgentReceives, Some(stream)) => {
                let Some(instruction) = stream.to_agent.pop_front() else { return false };
                process.agent.with_state(|state| state.receive(instruction));
                true
            }
        }
    }

    /// Opens a stream from the member's agent to the hub. Returns false if the hub does not know the cluster.
    pub fn connect(&mut self, member_index: usize, hub_index: usize) -> bool {
        let (member, hub) = (&mut self.members[member_index], self.hubs[hub_index].hub.clone());
        let cluster = &member.cluster.name;
        let open_stream = |state: &mut LeaderState| {
            let fingerprint = state.member_spec(cluster)?.identity.as_ref()?.fingerprint();
            state.open_stream(cluster, fingerprint, agent_info(&member.cluster), hub.now())
        };
        let Some((id, _)) = hub.with_state(open_stream) else { return false };
        self.env.trace(|| format!("{cluster} connects to {}", hub.name()));
        member.process.agent.with_state(|state| state.start_stream());
        member.stream = Some(SimulatedStream { hub, id, to_hub: VecDeque::new(), to_agent: VecDeque::new() });
        true
    }

    /// Closes the agent's end of its stream, which the hub may or may not notice. Returns false if it had none.
    pub fn disconnect(&mut self, member_index: usize) -> bool {
        let member = &mut self.members[member_index];
        let Some(mut stream) = member.stream.take() else { return false };
        member.stray_instructions.extend(stream.to_agent.drain(..));
        if self.env.one_in(2) {
            stream.close_on_hub();
        } else {
            self.half_open_streams.push(stream);
        }
        true
    }

    /// Starts a new agent. The old one loses its stream, but keeps running.
    pub fn start_second_agent(&mut self, member_index: usize) {
        let member = &mut self.members[member_index];
        let old_process = std::mem::replace(&mut member.process, AgentProcess::start(&member.cluster));
        member.old_agent = Some(old_process.agent);
        self.disconnect(member_index);
    }

    /// Stops every hub but the Lease's holder, as their deadlines would.
    ///
    /// The fleet cannot settle until then, because two hubs keep overwriting each other's status.
    pub fn stop_deposed_hubs(&mut self) {
        self.hubs.drain(..self.hubs.len() - 1);
        let leader_id = self.hubs[0].hub.id;
        for member_index in 0..self.members.len() {
            if self.members[member_index].stream.as_ref().is_some_and(|stream| stream.hub.id != leader_id) {
                self.disconnect(member_index);
            }
        }
    }

    pub fn wait_seconds(&mut self, seconds: u64) {
        self.env.trace(|| format!("{seconds} s pass"));
        self.advance_clock_to(self.env.elapsed.get() + Duration::from_secs(seconds));
    }

    /// Moves the clock forward. Each agent then has a heartbeat to send, and half-open streams may time out.
    fn advance_clock_to(&mut self, time: Duration) {
        let do_streams_time_out = time > self.env.elapsed.get() + STREAM_TIMEOUT;
        // The hub times a withdrawal by its cache, so the guarantee assumes a watch that lags by less than the delay.
        if time > self.env.elapsed.get() + DRAIN_DELAY / 2 {
            self.hubs.iter().for_each(|process| process.hub.catch_up_with_dns_endpoints());
        }
        self.env.elapsed.update(|elapsed| elapsed.max(time));
        for member in &self.members {
            member.process.agent.with_state(|state| state.set_api_server_ready(true));
        }
        if do_streams_time_out {
            self.half_open_streams.drain(..).for_each(|stream| stream.close_on_hub());
        }
    }

    /// Takes steps until nothing is left to do but what waits for a long timer.
    pub fn settle(&mut self) {
        // Deposed hubs get some time in which to do harm.
        for _ in 0..100 {
            if self.hubs.len() == 1 || !self.step() {
                break;
            }
        }
        self.stop_deposed_hubs();
        for _ in 0..3 {
            let came_to_rest = (0..MAX_STEPS_TO_SETTLE).any(|_| !self.step());
            assert!(
                came_to_rest,
                "the fleet does not come to rest: it is still busy after {MAX_STEPS_TO_SETTLE} steps"
            );
            match self.next_timer() {
                Some(time) if time < self.env.elapsed.get() + SHORT_TIMER => self.advance_clock_to(time),
                _ => {
                    self.tell_checker_where_bounds_rest();
                    return self.tell_checker_where_jobs_rest();
                }
            }
        }
    }

    /// Returns whether a timer, such as a retry's, is about to end a fleet's rest.
    pub fn has_short_timer(&self) -> bool {
        let limit = if self.user.has_dns { DNS_RETRY_TIMER } else { SHORT_TIMER };
        self.next_timer().is_some_and(|time| time < self.env.elapsed.get() + limit)
    }

    fn next_timer(&self) -> Option<Duration> {
        let hub_timers = self.hubs.iter().map(|process| process.queue.next_due_time());
        let agent_timers = self.members.iter().flat_map(|member| {
            [member.process.queue.next_due_time(), member.process.check_queue.next_due_time()]
        });
        hub_timers.chain(agent_timers).flatten().min()
    }
}

fn agent_info(cluster: &SimulatedCluster) -> AgentInfo {
    let allowed_kinds: AllowedKinds = "default,Widget.example.com".parse().expect("these are valid kinds");
    let mut capabilities = allowed_kinds.capabilities(|kind| KINDS.contains(&kind));
    capabilities.extend(cluster.prometheus.borrow().is_some().then(|| capability::PROMETHEUS.into()));
    AgentInfo {
        version: "simulated".into(),
        by_former_address: false,
        capabilities: Arc::new(capabilities.into_iter().collect()),
    }
}

/// Describes an instruction for the trace.
pub fn describe(Instruction { app, stamp, replaces, action, .. }: &Instruction) -> String {
    format!("{} {action:?} {stamp:?} over {replaces:?}", app.name)
}
