//! The processes of a simulated fleet, the streams between them, and the choice of what happens next.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Duration};

use flotilla_agent::{ledger::News, member::Member as _};
use flotilla_hub::{
    commit::Store,
    world::{Introduction, Outgoing, StreamId},
};
use flotilla_proto::{ClusterName, Instruction, capability};

use super::{
    api::Api,
    hub::{self, Hub},
    member::{self, Cluster},
    oracle::Lineage,
    stage::Stage,
    user::{self, User},
};

pub const CLUSTERS: [&str; 3] = ["a", "b", "c"];
/// A fleet that is still busy after this many steps never comes to rest.
const MOST_STEPS: usize = 20_000;

pub struct Fleet {
    pub stage: Rc<Stage>,
    /// The last holds the Lease. Any before it have been deposed, and do not know.
    pub hubs: Vec<hub::Process>,
    pub members: Vec<Member>,
    /// Streams that their agent has given up, and their hub has not.
    pub half_open: Vec<Stream>,
    pub snapshot: Option<(Api, Lineage)>,
    pub user: User,
}

pub struct Member {
    pub cluster: Rc<Cluster>,
    pub process: member::Process,
    /// An earlier agent that still runs, as on a partitioned node.
    pub old_agent: Option<Rc<member::Agent>>,
    pub stream: Option<Stream>,
    pub is_cut_off: bool,
    /// Instructions from streams that have ended, which may yet arrive.
    pub late: Vec<Instruction>,
}

pub struct Stream {
    pub hub: Rc<Hub>,
    pub id: StreamId,
    pub up: VecDeque<News>,
    pub down: VecDeque<Instruction>,
}

impl Stream {
    /// False if nothing was on its way.
    pub fn carry_up(&mut self) -> bool {
        let Some(news) = self.up.pop_front() else { return false };
        let now = self.hub.now();
        // A stream that has ended finds that out when it next asks for an instruction.
        let _ = self.hub.world(|world| match news {
            News::Reports(reports) => {
                reports.into_iter().try_for_each(|report| world.take_report(&self.id, report, now))
            }
            News::Heartbeat(heartbeat) => world.take_heartbeat(&self.id, heartbeat, now),
        });
        true
    }

    pub fn close(&self) {
        self.hub.world(|world| world.close_stream(&self.id, self.hub.now()));
    }
}

impl Fleet {
    pub fn new(stage: Rc<Stage>, user: impl FnOnce(&Stage) -> User) -> Self {
        let member = |name: &&str| {
            stage.api.borrow_mut().members.put(user::member_cluster(name));
            let cluster = Cluster::new(&stage, ClusterName::new(name));
            Member {
                process: member::Process::start(&cluster),
                cluster,
                old_agent: None,
                stream: None,
                is_cut_off: false,
                late: Vec::new(),
            }
        };
        let (members, hubs) = (CLUSTERS.iter().map(member).collect(), vec![hub::Process::start(&stage)]);
        Self { user: user(&stage), stage, hubs, members, half_open: Vec::new(), snapshot: None }
    }

    /// Lets one part, chosen by chance, take a step. False if none has one to take.
    pub fn step(&mut self) -> bool {
        let (of_hubs, of_members) = (self.hubs.len() * (hub::WATCHES + 1), self.members.len() * 7);
        let (parts, first) = (of_hubs + of_members, self.stage.draw(of_hubs + of_members));
        (0..parts).map(|offset| (first + offset) % parts).any(|part| match part.checked_sub(of_hubs) {
            Some(part) => self.step_member(part / 7, part % 7),
            None => match (&mut self.hubs[part / (hub::WATCHES + 1)], part % (hub::WATCHES + 1)) {
                (process, hub::WATCHES) => process.work(),
                (process, watch) => process.hub.observe(watch, false),
            },
        })
    }

    fn step_member(&mut self, index: usize, part: usize) -> bool {
        let Member { cluster, process, old_agent, stream, is_cut_off, .. } = &mut self.members[index];
        match (part, stream) {
            (0, _) => process.work(),
            (1, _) => {
                let has_news = process.agent.observe();
                old_agent.iter().filter(|_| has_news).for_each(|agent| agent.act_as_old_agent());
                has_news
            }
            (2, _) => cluster.control(),
            (3, None) if !*is_cut_off => self.connect(index, self.hubs.len() - 1),
            (3, Some(stream)) => process
                .agent
                .ledger(|ledger| ledger.take_news())
                .map(|news| stream.up.push_back(news))
                .is_some(),
            (4, Some(stream)) => stream.carry_up(),
            (5, Some(stream)) => match stream.hub.world(|world| world.next_outgoing(&stream.id)) {
                Outgoing::Instruction(instruction) => {
                    let Instruction { app, stamp, replaces, action, .. } = &instruction;
                    self.stage.note(|| {
                        format!(
                            "hub {:04x} sends {} {} {action:?} {stamp:?} over {replaces:?}",
                            stream.hub.id >> 48,
                            cluster.name,
                            app.name
                        )
                    });
                    self.stage.oracle.borrow_mut().sent(&cluster.name, &instruction);
                    stream.down.push_back(instruction);
                    true
                }
                Outgoing::Ended => self.hang_up(index),
                Outgoing::Nothing => false,
            },
            (6, Some(stream)) => stream
                .down
                .pop_front()
                .map(|instruction| process.agent.ledger(|ledger| ledger.receive(instruction)))
                .is_some(),
            _ => false,
        }
    }

    pub fn connect(&mut self, index: usize, hub: usize) -> bool {
        let (member, hub) = (&mut self.members[index], self.hubs[hub].hub.clone());
        let name = &member.cluster.name;
        let open = |world: &mut flotilla_hub::world::World| {
            let identity = world.spec_of(name)?.identity.as_ref()?.fingerprint();
            let kinds = member::KINDS
                .map(|kind| kind.resource())
                .map(|kind| capability::for_kind(&kind.api_version, &kind.kind));
            let agent = Introduction {
                version: "simulated".into(),
                by_former_address: false,
                capabilities: Arc::new(kinds.into()),
            };
            world.open_stream(name, identity, agent, hub.now())
        };
        let Some((id, _)) = hub.world(open) else { return false };
        self.stage.note(|| format!("{name} connects to hub {:04x}", hub.id >> 48));
        member.process.agent.ledger(|ledger| ledger.start_stream());
        member.stream = Some(Stream { hub, id, up: VecDeque::new(), down: VecDeque::new() });
        true
    }

    /// A new agent starts, and the old one loses its stream but runs on.
    pub fn start_second_agent(&mut self, index: usize) {
        let member = &mut self.members[index];
        member.old_agent =
            Some(std::mem::replace(&mut member.process, member::Process::start(&member.cluster)).agent);
        self.hang_up(index);
    }

    /// The agent's end of a stream closes. False if it had none.
    pub fn hang_up(&mut self, index: usize) -> bool {
        let member = &mut self.members[index];
        let Some(mut stream) = member.stream.take() else { return false };
        member.late.extend(stream.down.drain(..));
        if self.stage.one_in(2) {
            stream.close()
        } else {
            self.half_open.push(stream)
        }
        true
    }

    pub fn wait(&mut self, seconds: u64) {
        self.stage.note(|| format!("{seconds} s pass"));
        self.advance_to(self.stage.elapsed.get() + Duration::from_secs(seconds));
    }

    /// Heartbeats flow meanwhile, and a stream that has none times out.
    fn advance_to(&mut self, time: Duration) {
        let is_long = time > self.stage.elapsed.get() + Duration::from_secs(30);
        self.stage.elapsed.update(|elapsed| elapsed.max(time));
        self.members.iter().for_each(|member| _ = member.process.agent.ledger(|ledger| ledger.probed(true)));
        self.half_open.extract_if(.., |_| is_long).for_each(|stream| stream.close());
    }

    /// Steps until nothing is due, but for what waits on a longer timer than a retry's.
    pub fn settle(&mut self) {
        (0..100).take_while(|_| self.hubs.len() > 1 && self.step()).count();
        self.end_deposed_hubs();
        for _ in 0..3 {
            assert!(
                (0..MOST_STEPS).any(|_| !self.step()),
                "the fleet does not come to rest: it is still busy after {MOST_STEPS} steps"
            );
            let timers = self.hubs.iter().map(|process| process.tasks.next_timer());
            let next = timers
                .chain(self.members.iter().map(|member| member.process.tasks.next_timer()))
                .flatten()
                .min();
            match next.filter(|&next| next < self.stage.elapsed.get() + Duration::from_secs(3)) {
                Some(next) => self.advance_to(next),
                None => return,
            }
        }
    }
}
