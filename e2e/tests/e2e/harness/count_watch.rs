//! Records every value that a count takes on some members, and notices if their sum ever passes a limit.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use flotilla_daemon::{
    lock,
    watch::{WatchEvent, WatchFilter, list_and_watch},
};
use flotilla_e2e::{RUNTIME, wait};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{fleet::TestFleet, member::TestMember};

const READ_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A field in the spec of one object on each member.
#[derive(Clone)]
struct Count {
    apis: Vec<Api<DynamicObject>>,
    name: &'static str,
    field: &'static str,
}

struct History {
    /// The values on each member, in order and without repeats.
    values: Vec<Vec<u64>>,
    /// Values that the members had at the same moment, and whose sum is over the limit.
    excess: Option<Vec<u64>>,
}

pub struct CountWatch {
    field: &'static str,
    history: Arc<Mutex<History>>,
    _tasks: JoinSet<()>,
}

impl CountWatch {
    /// Watches `spec.replicas` of a Deployment.
    pub fn replicas(fleet: &TestFleet, members: &[&TestMember], name: &'static str, limit: u64) -> Self {
        let kind = GroupVersionKind::gvk("apps", "v1", "Deployment");
        Self::start(Count::new(fleet, members, &kind, name, "replicas"), limit)
    }

    /// Watches `spec.maxReplicas` of a HorizontalPodAutoscaler.
    pub fn bounds(fleet: &TestFleet, members: &[&TestMember], name: &'static str, limit: u64) -> Self {
        let kind = GroupVersionKind::gvk("autoscaling", "v2", "HorizontalPodAutoscaler");
        Self::start(Count::new(fleet, members, &kind, name, "maxReplicas"), limit)
    }

    fn start(count: Count, limit: u64) -> Self {
        let (mut tasks, (sender, mut changes)) = (JoinSet::new(), mpsc::unbounded_channel());
        let Count { name, field, .. } = count;
        for (member, api) in count.apis.iter().cloned().enumerate() {
            let sender = sender.clone();
            let read = move |object: DynamicObject| {
                object.data["spec"][field].as_u64().filter(|_| object.name_any() == name)
            };
            let on_event = move |event| {
                let values: Vec<Option<u64>> = match event {
                    WatchEvent::Listed(values) => values,
                    WatchEvent::Applied(value) => vec![value],
                    WatchEvent::Deleted(_) | WatchEvent::Broken => Vec::new(),
                };
                values.into_iter().flatten().for_each(|value| _ = sender.send((member, value)));
            };
            tasks.spawn_on(list_and_watch(field, api, WatchFilter::All, read, on_event), RUNTIME.handle());
        }
        let history =
            Arc::new(Mutex::new(History { values: vec![Vec::new(); count.apis.len()], excess: None }));
        let shared = history.clone();
        let record = async move {
            while let Some((member, value)) = changes.recv().await {
                // One member's watch may lag behind another's, so only the members themselves can confirm an excess.
                if lock(&shared).add(member, value) > limit {
                    let values = count.read_at_one_moment().await;
                    if values.iter().sum::<u64>() > limit {
                        lock(&shared).excess = Some(values);
                    }
                }
            }
        };
        tasks.spawn_on(record, RUNTIME.handle());
        Self { field, history, _tasks: tasks }
    }

    /// Returns the values that each member has had. Fails if their sum has been over the limit.
    pub fn history(&self) -> Result<Vec<Vec<u64>>> {
        let History { values, excess } = &*lock(&self.history);
        ensure!(excess.is_none(), "{} was over the limit with {excess:?}, in {values:?}", self.field);
        Ok(values.clone())
    }

    pub fn latest(&self) -> Result<Vec<u64>> {
        Ok(self.history()?.iter().map(|values| values.last().copied().unwrap_or(0)).collect())
    }

    pub fn wait_for(&self, expected: &[u64]) -> Result<()> {
        wait::until_equal(self.field, expected, || self.latest())
    }
}

impl History {
    /// Returns the new sum.
    fn add(&mut self, member: usize, value: u64) -> u64 {
        self.values[member].push(value);
        self.values[member].dedup();
        self.values.iter().filter_map(|values| values.last()).sum()
    }
}

impl Count {
    fn new(
        fleet: &TestFleet,
        members: &[&TestMember],
        kind: &GroupVersionKind,
        name: &'static str,
        field: &'static str,
    ) -> Self {
        let api = |member: &&TestMember| {
            Api::namespaced_with(
                member.cluster.client.clone(),
                &fleet.namespace,
                &ApiResource::from_gvk(kind),
            )
        };
        Self { apis: members.iter().map(api).collect(), name, field }
    }

    /// Reads until two rounds in a row agree. The members then had those values between the two rounds.
    async fn read_at_one_moment(&self) -> Vec<u64> {
        let mut previous = None;
        loop {
            match self.read().await {
                Ok(values) if previous.as_ref() == Some(&values) => return values,
                Ok(values) => previous = Some(values),
                Err(_) => tokio::time::sleep(READ_RETRY_DELAY).await,
            }
        }
    }

    async fn read(&self) -> kube::Result<Vec<u64>> {
        let objects =
            futures::future::try_join_all(self.apis.iter().map(|api| api.get_opt(self.name))).await?;
        let value = |object: Option<DynamicObject>| object?.data["spec"][self.field].as_u64();
        Ok(objects.into_iter().map(|object| value(object).unwrap_or(0)).collect())
    }
}
