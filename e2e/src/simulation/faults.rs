//! All that goes wrong, and its end.

use flotilla_agent::{child::Kind, member::Member as _};

use super::{
    api::{Api, App},
    fleet::Fleet,
    hub, member,
    oracle::Lineage,
};

impl Fleet {
    pub fn strike(&mut self) {
        let (stage, index) = (self.stage.clone(), self.stage.draw(self.members.len()));
        let (member, hub) = (&mut self.members[index], stage.draw(self.hubs.len()));
        let name = member.cluster.name.clone();
        let say = |what: &str| stage.note(|| format!("FAULT {}", what.replace('@', name.as_str())));
        match stage.draw(30) {
            0..3 => {
                say("the hub crashes");
                self.replace_hubs();
            }
            3..5 if self.hubs.len() < 3 => {
                say("another hub takes the Lease, and the old one carries on");
                self.hubs.push(hub::Process::start(&stage));
            }
            5..7 => {
                say("a watch of a hub breaks");
                self.hubs[hub].hub.observe(stage.draw(hub::WATCHES), true);
            }
            7 => {
                say("a second agent starts on @, and the old one runs on");
                self.start_second_agent(index);
            }
            8..10 => {
                say("the agent of @ crashes");
                member.process = member::Process::start(&member.cluster);
                self.hang_up(index);
            }
            10..13 => {
                say("the stream of @ breaks, and it dials any hub");
                if !member.is_cut_off && self.hang_up(index) {
                    self.connect(index, hub);
                }
            }
            13..16 => {
                member.is_cut_off = !member.is_cut_off;
                say(if member.is_cut_off { "@ is cut off" } else { "@ can dial again" });
                self.hang_up(index);
            }
            16..19 if !member.late.is_empty() => {
                let late = member.late[stage.draw(member.late.len())].clone();
                say(&format!(
                    "@ gets, late, {} {:?} {:?} over {:?}",
                    late.app.name, late.action, late.stamp, late.replaces
                ));
                member.process.agent.ledger(|ledger| ledger.receive(late));
            }
            19 => {
                say("the watches of @ break");
                member.process.agent.list_again();
            }
            20..22 => {
                member.cluster.is_jammed.update(|is_jammed| !is_jammed);
                say(if member.cluster.is_jammed.get() {
                    "no new pod starts on @"
                } else {
                    "pods start on @ again"
                });
            }
            22..24 => {
                let children: Vec<_> = member.cluster.children.borrow().keys().cloned().collect();
                let Some(key) = children.get(stage.draw(children.len().max(1))) else { return };
                if key.1.kind == Kind::Deployment && !stage.one_in(3) {
                    say(&format!("a pod of {} crashes on @", key.0.name));
                    member.cluster.crash_a_pod(key);
                } else {
                    say(&format!("someone deletes {} on @", key.1));
                    member.cluster.remove(key).ok();
                }
            }
            24 => self.half_open.iter_mut().for_each(|stream| _ = stream.carry_up()),
            25..27 => {
                say("(a snapshot is taken)");
                self.snapshot = Some((stage.api.borrow().clone(), stage.oracle.borrow().lineage.clone()));
            }
            27..30 if let Some((api, lineage)) = self.snapshot.clone() => {
                let is_export = stage.one_in(3);
                say(if is_export {
                    "the snapshot's objects are applied to a new cluster"
                } else {
                    "the snapshot is restored"
                });
                let (api, lineage) =
                    if is_export { (self.export(&api), Lineage::default()) } else { (api, lineage) };
                stage.api.replace(api);
                stage.oracle.borrow_mut().restored(lineage);
                self.replace_hubs();
                self.user_changed_something();
            }
            _ => {}
        }
    }

    /// New UIDs, no status, no revisions and no tombstones.
    fn export(&self, snapshot: &Api) -> Api {
        let mut api = Api::default();
        for mut member in snapshot.members.objects.values().cloned() {
            member.status = Ok(Default::default());
            api.members.put(member);
        }
        for mut app in
            snapshot.apps.objects.values().filter(|app| app.metadata.deletion_timestamp.is_none()).cloned()
        {
            (app.metadata.uid, app.metadata.finalizers) = (Some(self.stage.random().to_string()), None);
            api.apps.put(App { status: Ok(Default::default()), ..app });
        }
        api
    }

    fn replace_hubs(&mut self) {
        (0..self.members.len()).for_each(|index| _ = self.hang_up(index));
        (self.hubs, self.half_open) = (vec![hub::Process::start(&self.stage)], Vec::new());
    }

    /// The leader stays, so that what it has got wrong is not mended by a restart.
    pub fn stop_faults(&mut self) {
        self.stage.note(|| "THE FAULTS STOP".into());
        self.stage.has_faults.set(false);
        self.end_deposed_hubs();
        for member in &mut self.members {
            (member.is_cut_off, member.old_agent) = (false, None);
            member.cluster.is_jammed.set(false);
        }
    }

    /// Two hubs overwrite each other's status for as long as both run, and a deposed one stops by its own deadline.
    pub fn end_deposed_hubs(&mut self) {
        self.hubs.drain(..self.hubs.len() - 1);
        for index in 0..self.members.len() {
            if self.members[index].stream.as_ref().is_some_and(|stream| stream.hub.id != self.hubs[0].hub.id)
            {
                self.hang_up(index);
            }
        }
    }
}
