//! Today's agent logic, started on the records and children of one member in a snapshot.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use flotilla_agent::{
    app::Write,
    apply,
    child::{Child, ChildId, Kind},
    ledger::{Ledger, News},
    member::Member,
    record,
    seen::Sighting,
};
use flotilla_daemon::watch::Change;
use flotilla_proto::{AppId, Cause, FleetId, Instruction, Report, label};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta};

use super::read;
use crate::upgrades::{fleet::text, snapshot::MemberSnapshot};

pub struct Agent {
    ledger: RefCell<Ledger>,
    fleet: FleetId,
    now: Timestamp,
    apps: BTreeSet<AppId>,
    records: RefCell<BTreeMap<String, Secret>>,
    children: RefCell<BTreeMap<(AppId, ChildId), DynamicObject>>,
    /// What it has done to children, as `VERB APP`.
    pub changes: RefCell<BTreeSet<String>>,
}

impl Agent {
    pub fn start(stored: &MemberSnapshot, now: Timestamp) -> Self {
        let fleet = read(&stored.records[0]["metadata"]["labels"][label::FLEET]);
        let open = |secret| record::Record::from_secret(read(secret), fleet).expect("a record opens").0;
        let apps = stored.records.iter().map(open).collect();
        let (ledger, children, changes) = Default::default();
        let records = stored.records.iter().map(read::<Secret>).map(|secret| (secret.name_any(), secret));
        let records = RefCell::new(records.collect());
        let agent = Self { ledger, fleet, now, apps, records, children, changes };
        stored.records.iter().for_each(|secret| record::load(&agent, read(secret)));

        for kind in Kind::ALL {
            let objects = stored.children.get(&kind.resource().kind).into_iter().flatten();
            let sightings = objects.map(read::<DynamicObject>).map(|object| {
                let sighting = agent.ledger(|ledger| ledger.recognise(kind, &object, fleet));
                agent.children.borrow_mut().insert((sighting.app.clone(), sighting.child.clone()), object);
                sighting
            });
            let listed = Change::Listed(sightings.collect());
            agent.ledger(|ledger| ledger.observe(kind, listed));
        }
        let autoscalers = stored.children["HorizontalPodAutoscaler"].iter().map(|object| {
            let id = |name| AppId::new(text(&object["metadata"]["namespace"]), text(name));
            (id(&object["metadata"]["name"]), Some(id(&object["spec"]["scaleTargetRef"]["name"])))
        });
        agent.ledger(|ledger| {
            ledger.observe_autoscalers(Change::Listed(autoscalers.collect()));
            ledger.probed(true);
            ledger.start_stream();
        });
        agent
    }

    pub fn receive(&self, instruction: Instruction) {
        self.ledger(|ledger| ledger.receive(instruction));
    }

    /// Reconciles every app once, and gives the reports that have changed.
    pub fn reconcile(&self) -> Vec<Report> {
        for app in &self.apps {
            apply::pass(self, app).now_or_never().expect("nothing here waits");
        }
        let news = std::iter::from_fn(|| self.ledger(Ledger::take_news));
        news.flat_map(|news| if let News::Reports(reports) = news { reports } else { Vec::new() }).collect()
    }

    fn remove(&self, verb: &str, app: &AppId, child: &ChildId) -> kube::Result<()> {
        self.changes.borrow_mut().insert(format!("{verb} {app}"));
        let object = self.children.borrow_mut().remove(&(app.clone(), child.clone())).expect("it exists");
        self.ledger(|ledger| ledger.observe(child.kind, Change::Deleted(Sighting::of(child.kind, &object))));
        Ok(())
    }
}

impl Member for Agent {
    fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T {
        act(&mut self.ledger.borrow_mut())
    }

    fn fleet(&self) -> FleetId {
        self.fleet
    }

    fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind> {
        Kind::ALL.into_iter()
    }

    fn now(&self) -> (Instant, Timestamp) {
        (Instant::now(), self.now)
    }

    /// Every app is reconciled in every round anyway.
    fn wake_after(&self, _: &AppId, _: Duration) {}

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        Ok(self.records.borrow().get(name).cloned())
    }

    async fn save_record(&self, record: &Secret) -> kube::Result<Option<String>> {
        self.records.borrow_mut().insert(record.name_any(), record.clone());
        Ok(record.resource_version())
    }

    async fn drop_record(&self, name: &str, _: Option<String>) -> kube::Result<()> {
        panic!("{name} is dropped, though it is only minutes old")
    }

    async fn admit_namespace(&self, _: &str) -> Result<(), Cause> {
        Ok(())
    }

    async fn write_child(&self, app: &AppId, child: Child, _: &Write) -> Result<(), Cause> {
        self.changes.borrow_mut().insert(format!("writes {} of {app}", child.id));
        Ok(())
    }

    async fn list_children(&self, app: &AppId, kind: Kind) -> kube::Result<Vec<ObjectMeta>> {
        let children = self.children.borrow();
        let listed = children.iter().filter(|((owner, child), _)| owner == app && child.kind == kind);
        Ok(listed.map(|(_, object)| object.metadata.clone()).collect())
    }

    async fn delete_child(&self, app: &AppId, child: &ChildId, _: Option<String>) -> kube::Result<()> {
        self.remove("deletes", app, child)
    }

    async fn release_child(&self, app: &AppId, child: &ChildId, _: ObjectMeta) -> kube::Result<()> {
        self.remove("releases", app, child)
    }

    async fn read_pods(&self, _: &AppId, _: Option<&str>) -> kube::Result<Option<Cause>> {
        Ok(None)
    }
}
