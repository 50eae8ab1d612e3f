//! Services, and the Ingress and HTTPRoute that lead to the main one.

use std::collections::BTreeSet;

use flotilla_crds::{
    Port,
    blocks::{HttpRoute, HttpRouteRule, Ingress, IngressPath, IngressTls, Service, ServicePort, ServiceType},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::Parts;

impl Parts<'_> {
    /// The Services, and the routes.
    pub(super) fn network(&self) -> Result<(Vec<Value>, Vec<Value>), String> {
        let main = self.service(&self.spec.service.clone().unwrap_or_default())?;
        let backend = |field| {
            main.as_ref().ok_or(format!("{field} needs the main Service; give the app a port, or enable it"))
        };
        let mut routes = Vec::new();
        if let Some(ingress) = self.spec.ingress.as_ref().filter(|ingress| ingress.enabled == Some(true)) {
            routes.push(self.ingress(ingress, backend("ingress")?)?);
        }
        if let Some(route) = self.spec.http_route.as_ref().filter(|route| route.enabled == Some(true)) {
            routes.push(self.http_route(route, backend("httpRoute")?)?);
        }

        let extra =
            self.spec.extra_services.iter().flatten().filter_map(|service| self.service(service).transpose());
        let services: Vec<_> = main.map(Ok).into_iter().chain(extra).collect::<Result<_, _>>()?;
        let mut names = BTreeSet::new();
        match services
            .iter()
            .map(|service| service["metadata"]["name"].to_string())
            .find(|name| !names.insert(name.clone()))
        {
            Some(name) => Err(format!("two Services are named {name}; rename the one in extraServices")),
            None => Ok((services, routes)),
        }
    }

    /// Fields that belong to another type are left out, so that changing the type alone is enough.
    fn service(&self, own: &Service) -> Result<Option<Value>, String> {
        let (name, kind) = (own.name.as_deref().unwrap_or(&self.app.name), own.r#type.unwrap_or_default());
        let (app_ports, headless) = (self.spec.ports_or_default(), own.headless == Some(true));
        let ports = own.ports.clone().unwrap_or_else(|| app_ports.iter().map(at_own_number).collect());
        if own.enabled == Some(false) || (ports.is_empty() && !headless) {
            return Ok(None);
        }
        let (is_external, is_balanced) = (kind != ServiceType::ClusterIp, kind == ServiceType::LoadBalancer);
        if headless && is_external {
            return Err(format!("the Service {name} is headless, so its type must be ClusterIP"));
        }

        let port = |port: &ServicePort| {
            let named = |name: &String| app_ports.iter().find(|known| known.name.as_ref() == Some(name));
            let by_name = port.name.clone().filter(|name| named(name).is_some()).map(IntOrString::String);
            let target = port.target_port.clone().or(by_name).unwrap_or(IntOrString::Int(port.port));
            let known = if let IntOrString::String(name) = &target { named(name) } else { None };
            let protocol = port.protocol.or(known.map(|known| known.protocol)).unwrap_or_default();
            json!({
                "name": port.name.clone().unwrap_or_else(|| format!("{protocol}-{}", port.port)),
                "port": port.port,
                "targetPort": target,
                "protocol": protocol,
                "nodePort": port.node_port.filter(|_| is_external),
                "appProtocol": port.app_protocol.as_ref().or(known.and_then(|known| known.app_protocol.as_ref())),
            })
        };
        let mut service = self.child("v1", "Service", name, &own.labels, &own.annotations);
        service["spec"] = json!({
            "type": kind,
            "clusterIP": headless.then_some("None"),
            "selector": own.selector.as_ref().filter(|selector| !selector.is_empty()).map_or(self.selector(), |selector| json!(selector)),
            "ports": ports.iter().map(port).collect::<Value>(),
            "sessionAffinity": own.session_affinity,
            "externalTrafficPolicy": own.external_traffic_policy.as_ref().filter(|_| is_external),
            "loadBalancerClass": own.load_balancer_class.as_ref().filter(|_| is_balanced),
            "loadBalancerIP": own.load_balancer_ip.as_ref().filter(|_| is_balanced),
            "loadBalancerSourceRanges": own.load_balancer_source_ranges.as_ref().filter(|_| is_balanced),
        });
        Ok(Some(service))
    }

    fn ingress(&self, own: &Ingress, service: &Value) -> Result<Value, String> {
        let path = |path: &IngressPath| {
            let port = port_number(service, &path.port, "ingress.paths")?;
            Ok(json!({
                "path": path.path.as_deref().unwrap_or("/"),
                "pathType": path.path_type.as_deref().unwrap_or("Prefix"),
                "backend": {"service": {"name": service["metadata"]["name"], "port": {"number": port}}},
            }))
        };
        let paths = or_one_default(&own.paths).iter().map(path).collect::<Result<Value, String>>()?;
        let hosts = own.hosts.clone().map(|hosts| hosts.into_iter().map(Some).collect());
        let rules: Value = or_one_default(&hosts)
            .iter()
            .map(|host| json!({"host": host, "http": {"paths": paths}}))
            .collect();
        let tls = |tls: &IngressTls| json!({"hosts": tls.hosts.as_ref().filter(|hosts| !hosts.is_empty()).or(own.hosts.as_ref()), "secretName": tls.secret_name});

        let mut ingress =
            self.child("networking.k8s.io/v1", "Ingress", &self.app.name, &None, &own.annotations);
        ingress["spec"] = json!({"ingressClassName": own.class_name, "rules": rules, "tls": own.tls.iter().flatten().map(tls).collect::<Value>()});
        Ok(ingress)
    }

    fn http_route(&self, own: &HttpRoute, service: &Value) -> Result<Value, String> {
        let rule = |rule: &HttpRouteRule| {
            let backend = json!([{"name": service["metadata"]["name"], "port": port_number(service, &rule.port, "httpRoute.rules")?}]);
            let redirects = rule
                .filters
                .iter()
                .flatten()
                .any(|filter| filter.0.get("type").is_some_and(|kind| kind == "RequestRedirect"));
            Ok(
                json!({"matches": rule.matches, "filters": rule.filters, "backendRefs": (!redirects).then_some(backend)}),
            )
        };
        let rules = or_one_default(&own.rules).iter().map(rule).collect::<Result<Value, String>>()?;
        let spec = json!({"parentRefs": own.parent_refs, "hostnames": own.hostnames, "rules": rules});
        Ok(self.plain_child("gateway.networking.k8s.io/v1", "HTTPRoute", spec))
    }
}

/// By name where there is one, so that old and new pods both serve while a port's number changes.
fn at_own_number(port: &Port) -> ServicePort {
    ServicePort {
        name: port.name.clone(),
        port: port.container_port,
        target_port: None,
        node_port: None,
        protocol: Some(port.protocol),
        app_protocol: port.app_protocol.clone(),
    }
}

fn or_one_default<T: Clone + Default>(list: &Option<Vec<T>>) -> Vec<T> {
    list.clone().filter(|list| !list.is_empty()).unwrap_or_else(|| vec![T::default()])
}

fn port_number(service: &Value, wanted: &Option<IntOrString>, field: &str) -> Result<Value, String> {
    let wanted = json!(wanted);
    let mut ports = service["spec"]["ports"].as_array().into_iter().flatten();
    let found = ports.find(|port| wanted.is_null() || port["name"] == wanted || port["port"] == wanted);
    found
        .map(|port| port["port"].clone())
        .ok_or_else(|| format!("{field} names the port {wanted}, which the main Service does not have"))
}
