//! A model of a member's Jobs: the API calls for them, and the Job controller.

use flotilla_agent::{children::HOOK_ID_ANNOTATION, record::RunState};
use flotilla_proto::AppId;
use kube::api::Preconditions;
use serde_json::{Value, json};

use super::{
    api_server::api_error,
    invariants::HookRun,
    job::{JobBehavior, SimulatedJob},
    member_cluster::SimulatedCluster,
    release::Release,
};

impl SimulatedCluster {
    /// Returns the app's Jobs that exist.
    pub fn live_jobs(&self, app_id: &AppId) -> Vec<Value> {
        let jobs = self.jobs.borrow();
        jobs.iter()
            .filter(|job| job.app_id == *app_id && !job.is_deleted)
            .map(|job| job.object.clone())
            .collect()
    }

    pub fn job_pods(&self, job_uid: &str) -> Vec<Value> {
        let jobs = self.jobs.borrow();
        jobs.iter()
            .filter(|job| job.object["metadata"]["uid"] == job_uid)
            .filter_map(SimulatedJob::pod)
            .collect()
    }

    fn job_index(&self, app_id: &AppId, name: &str) -> kube::Result<usize> {
        let is_it = |job: &SimulatedJob| job.app_id == *app_id && job.name == name && !job.is_deleted;
        self.jobs.borrow().iter().position(is_it).ok_or_else(|| api_error(404))
    }

    pub fn create_job(&self, app_id: &AppId, mut object: Value) -> kube::Result<Value> {
        let text = |value: &Value| value.as_str().expect("a hook's Job has a name and an id").to_owned();
        let name = text(&object["metadata"]["name"]);
        if self.job_index(app_id, &name).is_ok() {
            return Err(api_error(409));
        }
        assert_eq!(object["spec"]["suspend"], true, "{} creates {name} ready to run", self.name);
        let version = json!(self.next_version());
        (object["metadata"]["uid"], object["metadata"]["resourceVersion"]) = (version.clone(), version);
        object["metadata"]["generation"] = json!(1);
        self.env.trace(|| format!("{} creates the Job {name}", self.name));
        let job = SimulatedJob {
            app_id: app_id.clone(),
            hook_id: text(&object["metadata"]["annotations"][HOOK_ID_ANNOTATION]),
            name,
            behavior: (self.job_behavior.borrow())(&object),
            object: object.clone(),
            started_at: None,
            ended_at: None,
            exit_code: None,
            is_deleted: false,
        };
        self.jobs.borrow_mut().push(job);
        Ok(object)
    }

    /// Merges a patch of the spec and the annotations. A Job that this resumes has its pod at once.
    pub fn patch_job(&self, app_id: &AppId, name: &str, patch: &Value) -> kube::Result<()> {
        let index = self.job_index(app_id, name)?;
        let mut job = self.jobs.borrow()[index].clone();
        if patch["metadata"]["uid"] != job.object["metadata"]["uid"] {
            return Err(api_error(422));
        }
        for section in ["/spec", "/metadata/annotations"] {
            for (key, value) in patch.pointer(section).and_then(Value::as_object).into_iter().flatten() {
                job.object.pointer_mut(section).expect("a hook's Job has both")[key] = value.clone();
            }
        }
        job.object["metadata"]["generation"] = json!(2);
        job.object["metadata"]["resourceVersion"] = json!(self.next_version());
        if job.started_at.is_none() && !job.is_stopped() {
            self.check_job_start(&job);
            self.env.trace(|| format!("{} starts the Job {name} of the hook {}", self.name, job.hook_id));
            job.started_at = Some(self.env.elapsed.get());
            self.env.checker.borrow_mut().gates.on_job_started(HookRun {
                app: app_id.name.to_string(),
                cluster: self.name.clone(),
                job: name.into(),
                hook_id: job.hook_id.clone(),
                release: Release::of_pods(&job.object["spec"]["template"]),
                has_passed: None,
                is_of_former_copy: self
                    .stored_record(app_id)
                    .is_none_or(|record| !record.slot.intent.is_run()),
            });
        }
        self.jobs.borrow_mut()[index] = job;
        Ok(())
    }

    /// Checks that the stored record holds the Job that starts, and that no other Job of the app is running.
    fn check_job_start(&self, SimulatedJob { app_id, name, object, .. }: &SimulatedJob) {
        let record = self.stored_record(app_id);
        let run = record.as_ref().and_then(|record| record.ledger.as_ref()?.running());
        assert!(
            run.is_some_and(
                |run| matches!(&run.state, RunState::Running { uid, .. } if object["metadata"]["uid"] == *uid)
            ),
            "{} starts {name} before recording it",
            self.name
        );
        let has_other = self.jobs.borrow().iter().any(|job| job.app_id == *app_id && job.is_running());
        assert!(!has_other, "{} starts {name} while another hook of {app_id} runs", self.name);
    }

    /// Deletes a Job, which kills its pod if that is running.
    pub fn delete_job(&self, app_id: &AppId, name: &str, preconditions: &Preconditions) -> kube::Result<()> {
        let index = self.job_index(app_id, name)?;
        let job = &mut self.jobs.borrow_mut()[index];
        let metadata = &job.object["metadata"];
        let differs =
            |key, wanted: &Option<String>| wanted.as_ref().is_some_and(|wanted| metadata[key] != *wanted);
        if differs("uid", &preconditions.uid) || differs("resourceVersion", &preconditions.resource_version) {
            return Err(api_error(409));
        }
        assert!(
            preconditions.uid.is_none() || !job.is_running(),
            "{} deletes {name} while it runs",
            self.name
        );
        self.env.trace(|| format!("the Job {name} is deleted on {}", self.name));
        if job.is_running() {
            job.ended_at = Some(self.env.elapsed.get());
            self.env.checker.borrow_mut().gates.on_job_ended(&self.name, name, false);
        }
        job.is_deleted = true;
        Ok(())
    }

    /// Ends one Job whose time has come, or that the agent has stopped. Returns false if there is none.
    pub fn step_job_controller(&self) -> bool {
        let now = self.env.elapsed.get();
        for job in self.jobs.borrow_mut().iter_mut().filter(|job| job.is_running()) {
            job.exit_code = match job.behavior {
                _ if job.is_stopped() => None,
                JobBehavior::Exits { after, code } if job.started_at <= now.checked_sub(after) => Some(code),
                _ => continue,
            };
            job.ended_at = Some(now);
            self.env.checker.borrow_mut().gates.on_job_ended(&self.name, &job.name, job.exit_code == Some(0));
            let condition = if job.exit_code == Some(0) { "Complete" } else { "Failed" };
            job.object["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
            job.object["metadata"]["resourceVersion"] = json!(self.next_version());
            self.env.trace(|| format!("the Job {} is {condition} on {}", job.name, self.name));
            return true;
        }
        false
    }
}
