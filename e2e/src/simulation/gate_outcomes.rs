//! How each simulated image fares in its hooks and in the check.

use std::time::Duration;

use flotilla_proto::{AppId, Number, Sample};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    constants::NAMESPACE,
    gates::{ANSWERS_ERRORS, BREAKS_QUERY, FAILS_MIGRATION, HAS_NO_METRICS},
    job::{JobBehavior, image_in},
    member_cluster::SimulatedCluster,
    release::Release,
};

/// Some migrations take long enough for much else to happen meanwhile.
pub fn job_behavior(job: &Value) -> JobBehavior {
    match image_in(&job["spec"]["template"]) {
        image if image.ends_with(FAILS_MIGRATION) => {
            JobBehavior::Exits { after: Duration::from_secs(1), code: 3 }
        }
        image if image.ends_with(['3', '7']) => {
            JobBehavior::Exits { after: Duration::from_secs(30), code: 0 }
        }
        _ => JobBehavior::by_image(job),
    }
}

/// Answers with the error rate of the image that the app serves, and tells the invariant checker of a good one.
pub fn error_rate(cluster: &SimulatedCluster, app: &str, _: Option<Timestamp>) -> Sample {
    let templates = cluster.serving_templates.borrow();
    let Some(release) = templates.get(&AppId::new(NAMESPACE, app)).map(Release::of_pods) else {
        return Sample::NoData;
    };
    if release.image.ends_with(HAS_NO_METRICS) {
        return Sample::NoData;
    }
    if release.image.ends_with(BREAKS_QUERY) {
        return Sample::Error("too many samples".into());
    }
    let is_good = !release.image.ends_with(ANSWERS_ERRORS);
    if is_good {
        cluster.env.checker.borrow_mut().on_good_reading(app, &cluster.name, &release);
    }
    Number::new(if is_good { 0.0 } else { 0.5 }).map_or(Sample::NoData, Sample::Value)
}
