//! The faults that the simulation injects, besides delayed and lost API calls.

use flotilla_agent::{apply::AgentContext as _, kinds::ChildKind};
use flotilla_crds::Stored;

use super::{
    agent::AgentProcess,
    api_server::HubApiServer,
    constants::{CLUSTERS, NAMESPACE},
    fleet::{HubBackup, SimulatedFleet, describe},
    gate_outcomes::error_rate,
    hub::{HubProcess, HubWatch},
    invariants::HubTimeline,
};
use flotilla_proto::{AppId, Sample};

const MAX_CONCURRENT_HUBS: usize = 3;

impl SimulatedFleet {
    pub fn inject_random_fault(&mut self) {
        let env = self.env.clone();
        let (member_index, hub_index) =
            (env.random_below(self.members.len()), env.random_below(self.hubs.len()));
        let member = &mut self.members[member_index];
        let cluster = member.cluster.name.clone();
        let trace = |fault: &str| env.trace(|| format!("FAULT {fault}"));
        match env.random_below(35) {
            0..3 => {
                trace("the hub crashes");
                self.replace_hubs();
            }
            3..5 if self.hubs.len() < MAX_CONCURRENT_HUBS => {
                trace("another hub takes the Lease, and the old one carries on");
                self.hubs.push(HubProcess::start(&env));
            }
            5..7 => {
                trace("a watch of a hub breaks");
                self.hubs[hub_index].hub.break_watch(env.choose(&HubWatch::ALL));
            }
            7 => {
                trace(&format!("a second agent starts on {cluster}, and the old one keeps running"));
                self.start_second_agent(member_index);
            }
            8..10 => {
                trace(&format!("the agent of {cluster} crashes"));
                member.process = AgentProcess::start(&member.cluster);
                self.disconnect(member_index);
            }
            10..13 => {
                trace(&format!("the stream of {cluster} breaks, and it connects to any hub"));
                if !member.is_partitioned && self.disconnect(member_index) {
                    self.connect(member_index, hub_index);
                }
            }
            13..16 => {
                member.is_partitioned = !member.is_partitioned;
                trace(&format!(
                    "{cluster} {}",
                    if member.is_partitioned { "is partitioned" } else { "can connect again" }
                ));
                self.disconnect(member_index);
            }
            16..19 if !member.stray_instructions.is_empty() => {
                let instruction = env.choose(&member.stray_instructions);
                trace(&format!("{cluster} gets, late, {}", describe(&instruction)));
                member.process.agent.with_state(|state| state.receive(instruction));
            }
            19 => {
                trace(&format!("the watches of {cluster} break"));
                member.process.agent.restart_watches();
            }
            20..22 => {
                let is_blocked = !member.cluster.blocks_new_pods.get();
                member.cluster.blocks_new_pods.set(is_blocked);
                trace(&format!(
                    "new pods {} on {cluster}",
                    if is_blocked { "cannot start" } else { "start again" }
                ));
            }
            22..24 => self.damage_random_child(member_index),
            24 => self.half_open_streams.iter_mut().for_each(|stream| _ = stream.deliver_to_hub()),
            25..27 => {
                trace("(a backup is taken)");
                self.backup = Some(self.take_backup());
            }
            27..30 if let Some(backup) = self.backup.clone() => {
                if env.one_in(3) {
                    trace("the backup's objects are applied to a new cluster");
                    self.restore(self.reapply_to_empty_cluster(&backup, env.one_in(2)));
                } else {
                    trace("the backup is restored");
                    self.restore(backup);
                }
            }
            30 => {
                let app_id = AppId::new(NAMESPACE, env.choose(self.user.app_names));
                trace(&format!("someone else creates the Service {} on {cluster}", app_id.name));
                member.cluster.create_foreign_service(&app_id, env.one_in(3));
            }
            31..33 => member.cluster.change_widget_availability(),
            33.. => {
                let answer =
                    env.choose(&[None, None, Some(Sample::NoData), Some(Sample::Error("down".into()))]);
                trace(&format!("the Prometheus of {cluster} answers {answer:?} in place of its readings"));
                member.cluster.prometheus.replace(Some(match answer {
                    Some(answer) => Box::new(move |_, _, _| answer.clone()),
                    None => Box::new(error_rate),
                }));
            }
            _ => {}
        }
    }

    /// Deletes one of the member's children, or crashes one of its pods.
    fn damage_random_child(&self, member_index: usize) {
        let cluster = &self.members[member_index].cluster;
        let keys: Vec<_> = cluster.children.borrow().keys().cloned().collect();
        if keys.is_empty() {
            return;
        }
        let key = self.env.choose(&keys);
        let (app, child) = &key;
        if child.kind == ChildKind::DEPLOYMENT && !self.env.one_in(3) {
            self.env.trace(|| format!("FAULT a pod of {} crashes on {}", app.name, cluster.name));
            cluster.crash_a_pod(&key);
        } else {
            self.env.trace(|| format!("FAULT someone deletes {child} on {}", cluster.name));
            cluster.remove_child(&key).ok();
        }
    }

    pub fn take_backup(&self) -> HubBackup {
        let timeline = self.env.checker.borrow().timeline.clone();
        HubBackup { api_server: self.env.api_server.borrow().clone(), timeline }
    }

    /// Returns what applying a backup's objects to an empty cluster gives: new UIDs, and nothing that a hub has written
    /// but perhaps the DNSEndpoints.
    pub fn reapply_to_empty_cluster(&self, backup: &HubBackup, with_dns_endpoints: bool) -> HubBackup {
        let (source, mut api_server) = (&backup.api_server, HubApiServer::default());
        let mut timeline = HubTimeline::default();
        if with_dns_endpoints {
            timeline = HubTimeline::starting_with(backup.timeline.dns.reapplied());
            for endpoint in source.dns_endpoints.objects.values().cloned() {
                api_server.dns_endpoints.put(endpoint);
            }
        }
        for member in source.members.objects.values().cloned() {
            api_server.members.put(Stored { status: Ok(Default::default()), ..member });
        }
        for policy in source.policies.objects.values().cloned() {
            api_server.policies.put(policy);
        }
        for secret in source.source_secrets.objects.values().cloned() {
            api_server.source_secrets.put(secret);
        }
        for mut app in
            source.apps.objects.values().filter(|app| app.metadata.deletion_timestamp.is_none()).cloned()
        {
            app.metadata.uid = Some(self.env.random().to_string());
            app.metadata.finalizers = None;
            api_server.apps.put(Stored { status: Ok(Default::default()), ..app });
        }
        HubBackup { api_server, timeline }
    }

    pub fn restore(&mut self, HubBackup { api_server, timeline }: HubBackup) {
        self.env.api_server.replace(api_server);
        self.env.checker.borrow_mut().on_hub_restored(timeline);
        self.env.checker.borrow_mut().excuse_forgotten_runners(self.user.app_names, &CLUSTERS);
        self.env.checker.borrow_mut().gates.excuse_migrations(self.user.app_names, &self.user.images);
        self.replace_hubs();
        self.tell_checker_what_user_wants();
    }

    /// Stops every hub, and starts a new one.
    fn replace_hubs(&mut self) {
        (0..self.members.len()).for_each(|member_index| _ = self.disconnect(member_index));
        self.hubs = vec![HubProcess::start(&self.env)];
        self.half_open_streams.clear();
    }

    /// Ends all faults. The leader is not restarted, since that would hide any mistake in its state.
    pub fn stop_faults(&mut self) {
        self.env.trace(|| "THE FAULTS STOP".into());
        self.env.has_faults.set(false);
        self.stop_deposed_hubs();
        for member in &mut self.members {
            member.is_partitioned = false;
            member.old_agent = None;
            member.cluster.foreign_objects.borrow_mut().clear();
            member.cluster.blocks_new_pods.set(false);
            member.cluster.blocks_load_balancers.set(false);
            member.cluster.widgets.take();
            member.cluster.capacity.room.take();
            member.cluster.capacity.is_controller_stalled.take();
            member.cluster.prometheus.replace(Some(Box::new(error_rate)));
        }
    }
}
