//! The placements that use `share: Demand`, `weighBy` and `prefer`, and the changes of load, room and size that they meet.

use flotilla_agent::apply::AgentContext as _;
use flotilla_crds::WebAppSpec;
use serde_json::{Value, json};

use super::{
    constants::{CLUSTERS, ZONE_LABEL},
    environment::Environment,
    fleet::SimulatedFleet,
    user::from_json,
};

/// How a user whose app is placed by capacity sizes it. Such a user has only one app.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sizing {
    Fixed,
    /// The app has a split, and autoscalers with `share: Demand`.
    ByDemand,
}

pub const DEMANDS: [u64; 6] = [1, 2, 5, 9, 16, 50];
const MILLICORES: [u64; 5] = [10_000, 11_000, 20_000, 23_000, 40_000];

impl Sizing {
    pub fn random_placement(self, env: &Environment) -> Value {
        let mut placement = json!({"selector": {"matchLabels": {"env": "prod"}}});
        if env.one_in(2) {
            placement["failover"] =
                json!({"after": "10s", "failback": env.choose(&[None, Some("Manual"), Some("Automatic")])});
        }
        let has_count = self == Self::Fixed && env.one_in(3);
        if has_count {
            placement["count"] = json!(1 + env.random_below(2));
        } else {
            let weigh_by = env.one_in(2).then_some("AllocatableCPU");
            placement["split"] = json!({"totalReplicas": 3 + env.random_below(7), "weighBy": weigh_by});
        }
        if has_count || env.one_in(if self == Self::Fixed { 2 } else { 4 }) {
            let mut order = CLUSTERS;
            order.rotate_left(env.random_below(CLUSTERS.len()));
            let by_zone = |zone| json!({"selector": {"matchLabels": {ZONE_LABEL: zone}}});
            placement["prefer"] = env.choose(&[
                json!([by_zone(order[0])]),
                json!([by_zone(order[0]), by_zone(order[1])]),
                json!([{"clusters": order[..2]}]),
            ]);
        }
        placement
    }

    /// Makes `autoscaling` agree with a placement that has just been set.
    pub fn follow_placement(self, spec: &mut WebAppSpec) {
        let split = spec.placement.as_ref().and_then(|placement| placement.split.as_ref());
        if let (Self::ByDemand, Some(split)) = (self, split) {
            let autoscaling = spec.autoscaling.get_or_insert_with(|| {
                from_json(json!({"enabled": true, "maxReplicas": 30, "share": "Demand"}))
            });
            autoscaling.min_replicas = Some(split.total_replicas);
        }
    }
}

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
