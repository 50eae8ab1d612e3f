//! Picks the child through which users reach an app. Its addresses are the ones that the hub may publish in DNS.

use flotilla_proto::AppId;

use crate::{
    children::{ChildId, DesiredChild},
    kinds::{ChildKind, http_route},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryPoint {
    /// The namespace and name of each Gateway that the HTTPRoute attaches to.
    Gateways(Vec<AppId>),
    /// An Ingress, or a Service of the type LoadBalancer.
    LoadBalancer(ChildId),
}

impl EntryPoint {
    /// Takes the app's HTTPRoute, else its Ingress, else its main Service. A route or an Ingress with another name comes
    /// from `objects`, and counts only if there is none of these.
    pub(super) fn of(children: &[DesiredChild], app_id: &AppId) -> Option<Self> {
        let of_kind = |kind| children.iter().filter(move |child| child.id.kind == kind);
        let routes = || of_kind(ChildKind::HTTP_ROUTE).chain(of_kind(ChildKind::INGRESS));
        // The hub renders the main Service before any other.
        let main_service = of_kind(ChildKind::SERVICE)
            .take(1)
            .filter(|child| child.object["spec"]["type"] == "LoadBalancer");
        let own_routes = routes().filter(|child| child.id.name == *app_id.name);
        own_routes.chain(main_service).chain(routes()).find_map(|child| {
            if child.id.kind != ChildKind::HTTP_ROUTE {
                return Some(Self::LoadBalancer(child.id.clone()));
            }
            let gateways = http_route::gateways(&child.object, &app_id.namespace);
            (!gateways.is_empty()).then_some(Self::Gateways(gateways))
        })
    }
}
