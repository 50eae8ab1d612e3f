//! The Services, and the Ingress and HTTPRoute that lead to the main Service.

use std::collections::BTreeSet;

use flotilla_crds::{
    Port,
    blocks::{HttpRoute, HttpRouteRule, Ingress, IngressPath, IngressTls, Service, ServicePort, ServiceType},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::builder::ChildBuilder;

impl ChildBuilder<'_> {
    pub(super) fn services_and_routes(&self) -> Result<(Vec<Value>, Vec<Value>), String> {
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

        let mut services = Vec::from_iter(main);
        for settings in self.spec.extra_services.iter().flatten() {
            services.extend(self.service(settings)?);
        }
        let mut names = BTreeSet::new();
        for name in services.iter().map(|service| &service["metadata"]["name"]) {
            if !names.insert(name.as_str()) {
                return Err(format!("two Services are named {name}; rename the one in extraServices"));
            }
        }
        Ok((services, routes))
    }

    /// Fields that belong to another type of Service are left out, so that a user can change the type alone.
    fn service(&self, settings: &Service) -> Result<Option<Value>, String> {
        let name = settings.name.as_deref().unwrap_or(&self.app.name);
        let (service_type, is_headless) =
            (settings.r#type.unwrap_or_default(), settings.headless == Some(true));
        let app_ports = self.spec.ports_or_default();
        let ports =
            settings.ports.clone().unwrap_or_else(|| app_ports.iter().map(default_service_port).collect());
        if settings.enabled == Some(false) || (ports.is_empty() && !is_headless) {
            return Ok(None);
        }
        let is_external = service_type != ServiceType::ClusterIp;
        let is_load_balancer = service_type == ServiceType::LoadBalancer;
        if is_headless && is_external {
            return Err(format!("the Service {name} is headless, so its type must be ClusterIP"));
        }

        let selector = settings.selector.as_ref().filter(|selector| !selector.is_empty());
        let mut service = self.object("v1", "Service", name, &settings.labels, &settings.annotations);
        service["spec"] = json!({
            "type": service_type,
            "clusterIP": is_headless.then_some("None"),
            "selector": selector.map_or(self.selector(), |selector| json!(selector)),
            "ports": ports.iter().map(|port| service_port(port, &app_ports, is_external)).collect::<Value>(),
            "sessionAffinity": settings.session_affinity,
            "externalTrafficPolicy": settings.external_traffic_policy.as_ref().filter(|_| is_external),
            "loadBalancerClass": settings.load_balancer_class.as_ref().filter(|_| is_load_balancer),
            "loadBalancerIP": settings.load_balancer_ip.as_ref().filter(|_| is_load_balancer),
            "loadBalancerSourceRanges": settings.load_balancer_source_ranges.as_ref().filter(|_| is_load_balancer),
        });
        Ok(Some(service))
    }

    fn ingress(&self, settings: &Ingress, service: &Value) -> Result<Value, String> {
        let path = |path: &IngressPath| {
            let port = port_number(service, &path.port, "ingress.paths")?;
            Ok(json!({
                "path": path.path.as_deref().unwrap_or("/"),
                "pathType": path.path_type.as_deref().unwrap_or("Prefix"),
                "backend": {"service": {"name": service["metadata"]["name"], "port": {"number": port}}},
            }))
        };
        let paths = or_one_default(&settings.paths).iter().map(path).collect::<Result<Value, String>>()?;
        let hosts = settings.hosts.clone().map(|hosts| hosts.into_iter().map(Some).collect());
        let rules: Value = or_one_default(&hosts)
            .iter()
            .map(|host| json!({"host": host, "http": {"paths": paths}}))
            .collect();
        let tls = |tls: &IngressTls| {
            let hosts = tls.hosts.as_ref().filter(|hosts| !hosts.is_empty()).or(settings.hosts.as_ref());
            json!({"hosts": hosts, "secretName": tls.secret_name})
        };

        let mut ingress =
            self.object("networking.k8s.io/v1", "Ingress", &self.app.name, &None, &settings.annotations);
        ingress["spec"] = json!({
            "ingressClassName": settings.class_name,
            "rules": rules,
            "tls": settings.tls.iter().flatten().map(tls).collect::<Value>(),
        });
        Ok(ingress)
    }

    fn http_route(&self, settings: &HttpRoute, service: &Value) -> Result<Value, String> {
        let rule = |rule: &HttpRouteRule| {
            let port = port_number(service, &rule.port, "httpRoute.rules")?;
            // The Gateway API forbids a backend on a rule that redirects.
            let mut filter_types = rule.filters.iter().flatten().filter_map(|filter| filter.0.get("type"));
            let redirects = filter_types.any(|filter_type| filter_type == "RequestRedirect");
            let backends = (!redirects).then(|| json!([{"name": service["metadata"]["name"], "port": port}]));
            Ok(json!({"matches": rule.matches, "filters": rule.filters, "backendRefs": backends}))
        };
        let rules = or_one_default(&settings.rules).iter().map(rule).collect::<Result<Value, String>>()?;
        let spec =
            json!({"parentRefs": settings.parent_refs, "hostnames": settings.hostnames, "rules": rules});
        Ok(self.object_with_spec("gateway.networking.k8s.io/v1", "HTTPRoute", spec))
    }
}

/// Exposes a container port under the same name and number.
fn default_service_port(port: &Port) -> ServicePort {
    ServicePort {
        name: port.name.clone(),
        port: port.container_port,
        target_port: None,
        node_port: None,
        protocol: Some(port.protocol),
        app_protocol: port.app_protocol.clone(),
    }
}

/// Targets the container port by name where it can, so that old and new pods both serve while its number changes.
fn service_port(port: &ServicePort, app_ports: &[Port], is_external: bool) -> Value {
    let app_port_named =
        |name: &String| app_ports.iter().find(|app_port| app_port.name.as_ref() == Some(name));
    let by_name = port.name.clone().filter(|name| app_port_named(name).is_some()).map(IntOrString::String);
    let target = port.target_port.clone().or(by_name).unwrap_or(IntOrString::Int(port.port));
    let app_port = if let IntOrString::String(name) = &target { app_port_named(name) } else { None };
    let protocol = port.protocol.or(app_port.map(|app_port| app_port.protocol)).unwrap_or_default();
    json!({
        "name": port.name.clone().unwrap_or_else(|| format!("{protocol}-{}", port.port)),
        "port": port.port,
        "targetPort": target,
        "protocol": protocol,
        "nodePort": port.node_port.filter(|_| is_external),
        "appProtocol": port.app_protocol.as_ref().or(app_port.and_then(|app_port| app_port.app_protocol.as_ref())),
    })
}

/// Returns the list, or one default item if it is absent or empty.
fn or_one_default<T: Clone + Default>(list: &Option<Vec<T>>) -> Vec<T> {
    list.clone().filter(|list| !list.is_empty()).unwrap_or_else(|| vec![T::default()])
}

/// Looks up a Service's port by name or number. With neither, it returns the first.
fn port_number(service: &Value, wanted: &Option<IntOrString>, field: &str) -> Result<Value, String> {
    let wanted = json!(wanted);
    let mut ports = service["spec"]["ports"].as_array().into_iter().flatten();
    let found = ports.find(|port| wanted.is_null() || port["name"] == wanted || port["port"] == wanted);
    found
        .map(|port| port["port"].clone())
        .ok_or_else(|| format!("{field} names the port {wanted}, which the main Service does not have"))
}
