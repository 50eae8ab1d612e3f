//! The changes of load, room and size that an app placed by capacity meets.

use flotilla_agent::apply::AgentContext as _;

use super::{fleet::SimulatedFleet, sizing::Sizing};

pub const DEMANDS: [u64; 6] = [1, 2, 5, 9, 16, 50];
const MILLICORES: [u64; 5] = [10_000, 11_000, 20_000, 23_000, 40_000];

impl SimulatedFleet {
    pub fn give_members_sizes(&mut self) {
        (0..self.members.len()).for_each(|member| self.resize(member, self.env.choose(&MILLICORES)));
    }

    pub fn take_random_capacity_action(&mut self) {
        let env = self.env.clone();
        let member = env.random_below(self.members.len());
        let cluster = self.members[member].cluster.clone();
        let is_autoscaled = self.user.sizing == Some(Sizing::ByDemand);
        match env.random_below(if is_autoscaled { 20 } else { 5 }) {
            0..3 => self.set_room(member, env.choose(&[None, None, None, Some(0), Some(2), Some(5)])),
            3..5 => self.resize(member, env.choose(&MILLICORES)),
            5 => {
                let is_stalled = !cluster.capacity.is_controller_stalled.get();
                env.trace(|| format!("FAULT the autoscalers of {} are stalled: {is_stalled}", cluster.name));
                cluster.capacity.is_controller_stalled.set(is_stalled);
            }
            6 => self.edit_spec(self.user.app_names[0], |spec| {
                spec.autoscaling.get_or_insert_default().max_replicas = Some(env.choose(&[12, 30, 45]));
            }),
            _ => self.set_demand(member, env.choose(&DEMANDS)),
        }
        // A loan takes many steps, so this gets one under way for the next fault to meet.
        for _ in 0..env.choose(&[0, 20, 60]) {
            self.step();
        }
    }

    /// Call this only when the fleet is at rest.
    pub fn tell_checker_where_bounds_rest(&self) {
        let api_server = self.env.api_server.borrow();
        let is_connected = self.members.iter().all(|member| member.stream.is_some());
        let app = api_server.apps.objects.get(self.user.app_names[0]).filter(|_| is_connected);
        if let Some(status) = app.and_then(|app| app.status.as_ref().ok()) {
            self.env.checker.borrow_mut().bounds.on_fleet_at_rest(status);
        }
    }

    pub fn set_demand(&self, member: usize, replicas: u64) {
        let cluster = &self.members[member].cluster;
        self.env.trace(|| format!("LOAD on {} calls for {replicas} replicas", cluster.name));
        cluster.capacity.demand.set(replicas);
    }

    pub fn set_room(&self, member: usize, pods: Option<u64>) {
        let cluster = &self.members[member].cluster;
        self.env.trace(|| format!("NODES of {} have room for {pods:?} pods", cluster.name));
        cluster.capacity.room.set(pods);
    }

    pub fn resize(&self, member: usize, millicores: u64) {
        let (cluster, agent) = (&self.members[member].cluster, &self.members[member].process.agent);
        self.env.trace(|| format!("NODES of {} have {millicores}m of CPU", cluster.name));
        cluster.capacity.millicores.set(Some(millicores));
        agent.with_state(|state| cluster.capacity.facts().map(|facts| state.set_member_facts(facts)));
    }
}
