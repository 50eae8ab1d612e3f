//! Members that run Kubernetes' own HorizontalPodAutoscaler controller, under a load that the test sets.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use axum::{Router, extract::Path, routing::get};
use flotilla_daemon::lock;
use flotilla_e2e::{cluster::Cluster, wait};
use serde_json::{Value, json};

use super::{fleet::TestFleet, member::TestMember, metrics_servers::HttpsServer, objects::condition};

const GROUP: &str = "external.metrics.k8s.io";
const API_VERSION: &str = "external.metrics.k8s.io/v1beta1";

/// The value of each external metric, by its name.
type Loads = Arc<Mutex<BTreeMap<String, u32>>>;

/// Has a cluster to itself, because the controller would act on other tests' autoscalers.
pub struct AutoscalingMember {
    member: TestMember,
    loads: Loads,
    _metrics_api: HttpsServer,
}

/// Returns the `metrics` of an autoscaler that wants one replica for each unit of this load.
pub fn load_metrics(name: &str) -> Value {
    let target = json!({"type": "AverageValue", "averageValue": "1"});
    json!([{"type": "External", "external": {"metric": {"name": name}, "target": target}}])
}

impl AutoscalingMember {
    pub fn join(fleet: &TestFleet, name: &str) -> Result<Self> {
        let cluster = Arc::new(Cluster::start_autoscaling_member(&fleet.sandbox, name)?);
        let loads = Loads::default();
        let metrics_api = HttpsServer::start(external_metrics_api(loads.clone()))?;
        register_api_service(&cluster, &metrics_api)?;
        Ok(Self { member: fleet.join_cluster(name, cluster)?, loads, _metrics_api: metrics_api })
    }

    /// Sets a load, which is 1 until then.
    pub fn set_load(&self, name: &str, load: u32) {
        lock(&self.loads).insert(name.into(), load);
    }

    /// Waits until the Deployment has exactly this many replicas ready.
    pub fn wait_for_replicas(&self, deployment: &str, count: u32) -> Result<()> {
        wait::until_equal(&format!("the replicas of {deployment}"), json!([count, count]), || {
            let object = self.get(&format!("deployments/{deployment}"))?;
            Ok(json!([object["spec"]["replicas"], object["status"]["readyReplicas"].as_u64().unwrap_or(0)]))
        })
    }

    /// Waits until a condition of an autoscaler has this reason.
    pub fn wait_for_autoscaler(&self, name: &str, condition_type: &str, reason: &str) -> Result<()> {
        wait::until_equal(&format!("{condition_type} of the autoscaler {name}"), reason, || {
            let autoscaler = self.get(&format!("autoscaling/v2:horizontalpodautoscalers/{name}"))?;
            Ok(condition(&autoscaler["status"], condition_type)["reason"].clone())
        })
    }
}

impl Deref for AutoscalingMember {
    type Target = TestMember;

    fn deref(&self) -> &TestMember {
        &self.member
    }
}

impl DerefMut for AutoscalingMember {
    fn deref_mut(&mut self) -> &mut TestMember {
        &mut self.member
    }
}

fn external_metrics_api(loads: Loads) -> Router {
    let respond = |body: &Value| ([("content-type", "application/json")], body.to_string());
    let discovery =
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": []});
    let read = async move |Path((_namespace, name)): Path<(String, String)>| {
        let load = lock(&loads).get(&name).copied().unwrap_or(1);
        let item =
            json!({"metricName": name, "value": load.to_string(), "timestamp": jiff::Timestamp::now()});
        respond(&json!({"apiVersion": API_VERSION, "kind": "ExternalMetricValueList", "items": [item]}))
    };
    Router::new()
        .route(&format!("/apis/{API_VERSION}"), get(respond(&discovery)))
        .route(&format!("/apis/{API_VERSION}/namespaces/{{namespace}}/{{name}}"), get(read))
}

/// An ExternalName Service leads the API server to loopback, where an endpoint may not.
fn register_api_service(cluster: &Cluster, server: &HttpsServer) -> Result<()> {
    let spec = json!({"type": "ExternalName", "externalName": server.address.ip()});
    cluster.create(
        "/api/v1/namespaces/default/services",
        &json!({"metadata": {"name": "load"}, "spec": spec}),
    )?;
    let spec = json!({
        "group": GROUP, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "load", "port": server.address.port()},
        "insecureSkipTLSVerify": true,
    });
    let api_service = json!({"metadata": {"name": format!("v1beta1.{GROUP}")}, "spec": spec});
    cluster.create("/apis/apiregistration.k8s.io/v1/apiservices", &api_service)?;
    wait::until_equal("the metrics API", "1", || {
        Ok(cluster.get(&format!("/apis/{API_VERSION}/namespaces/default/probe"))?["items"][0]["value"]
            .clone())
    })
}
