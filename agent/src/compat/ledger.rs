//! The released `ledger` module.

use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{AppId, Digest, FleetId, Instruction, MemberFacts, Refusal};
use kube::api::DynamicObject;

use super::{app::App, child::Kind, seen::Sighting, terms::Terms};
pub use crate::report::{AgentUpdate as News, REPORTS_PER_MESSAGE};
use crate::{
    kinds::ChildKind,
    state::{AgentState, ObservedAutoscaler, ScaleTarget},
};

#[derive(Default)]
pub struct Ledger {
    state: AgentState,
    /// The app that [`Self::app`] last returned. It goes back into `state` before `state` is next changed.
    lent_app: Option<(AppId, App)>,
}

impl Ledger {
    pub(super) fn state_mut(&mut self) -> &mut AgentState {
        if let Some((app_id, app)) = self.lent_app.take() {
            *self.state.app(&app_id) = app.into_current();
        }
        &mut self.state
    }

    pub fn app(&mut self, app_id: &AppId) -> &mut App {
        let app = App::from_current(std::mem::take(self.state_mut().app(app_id)));
        &mut self.lent_app.insert((app_id.clone(), app)).1
    }

    pub fn take_wakes(&mut self) -> Vec<AppId> {
        self.state_mut().take_apps_to_reconcile()
    }

    pub fn is_whole(&self) -> bool {
        self.state.is_synced()
    }

    pub fn is_watching(&self) -> bool {
        self.state.is_watching()
    }

    pub fn probed(&mut self, answers: bool) -> bool {
        let was_ready = self.state.is_api_server_ready;
        self.state_mut().set_api_server_ready(answers);
        answers && !was_ready
    }

    pub fn surveyed(&mut self, facts: MemberFacts) {
        self.state_mut().set_member_facts(facts);
    }

    pub fn recognise(&mut self, kind: Kind, object: &DynamicObject, fleet: FleetId) -> Sighting {
        Sighting::from_current(kind, self.state_mut().summarize(kind.to_current(), object, fleet))
    }

    pub fn observe_autoscalers(&mut self, event: WatchEvent<(AppId, Option<AppId>)>) {
        self.state_mut().observe_autoscalers(map_event(event, |(id, target)| ObservedAutoscaler {
            id,
            target: target.map(|id| ScaleTarget { id, kind: ChildKind::DEPLOYMENT.name().into() }),
        }));
    }

    pub fn observe(&mut self, kind: Kind, event: WatchEvent<Sighting>) {
        self.state_mut().observe_children(kind.to_current(), map_event(event, Sighting::into_current));
    }

    pub fn wrote(&mut self, sighting: Sighting, wanted: Digest, terms: Terms) {
        self.state_mut().observe_applied(sighting.into_current(), wanted, terms);
    }

    pub fn start_stream(&mut self) {
        self.state_mut().start_stream();
    }

    pub fn receive(&mut self, instruction: Instruction) {
        self.state_mut().receive(instruction);
    }

    pub fn refuse(&mut self, app_id: &AppId, refusal: Refusal) {
        self.state_mut().refuse(app_id, refusal);
    }

    pub fn passed(&mut self, app_id: &AppId) {
        self.state_mut().queue_report(app_id);
    }

    pub fn has_news(&self) -> bool {
        self.state.has_updates()
    }

    pub fn take_news(&mut self) -> Option<News> {
        self.state_mut().next_update()
    }
}

fn map_event<T, U>(event: WatchEvent<T>, convert: impl Fn(T) -> U) -> WatchEvent<U> {
    match event {
        WatchEvent::Listed(objects) => WatchEvent::Listed(objects.into_iter().map(convert).collect()),
        WatchEvent::Applied(object) => WatchEvent::Applied(convert(object)),
        WatchEvent::Deleted(object) => WatchEvent::Deleted(convert(object)),
        WatchEvent::Broken => WatchEvent::Broken,
    }
}
