//! The cron jobs that would start, stop or move to another cluster.

use std::collections::BTreeMap;

use flotilla_crds::CronJobRow;
use flotilla_proto::ClusterName;
use serde::Serialize;

/// One job with `per: Fleet`, or one value of the label of a job with `perLabel`.
#[derive(Serialize)]
pub struct CronJobMove {
    name: String,
    /// The label, such as `region=eu`.
    group: Option<String>,
    from: Option<ClusterName>,
    to: Option<ClusterName>,
    /// Why no cluster would run it, unless it leaves the spec.
    why: Option<String>,
}

pub fn cron_job_moves(current: &[CronJobRow], next: &[CronJobRow]) -> Vec<CronJobMove> {
    let mut rows_by_job = BTreeMap::<_, [Option<&CronJobRow>; 2]>::new();
    for (side, rows) in [current, next].into_iter().enumerate() {
        for row in rows {
            rows_by_job.entry((&row.name, &row.group)).or_default()[side] = Some(row);
        }
    }
    let mut moves = Vec::new();
    for ((name, group), rows @ [_, next_row]) in rows_by_job {
        let [from, to] = rows.map(|row| row?.cluster.clone());
        let why = next_row.filter(|_| to.is_none()).map(|row| row.message.clone());
        if from != to || why.is_some() {
            moves.push(CronJobMove { name: name.clone(), group: group.clone(), from, to, why });
        }
    }
    moves
}

impl CronJobMove {
    pub fn to_line(&self) -> String {
        let group = self.group.as_ref().map(|group| format!(" for {group}")).unwrap_or_default();
        let job = format!("the cron job {}{group}", self.name);
        match (&self.from, &self.to, &self.why) {
            (_, _, Some(why)) => format!("  ! {job} is unassigned: {why}"),
            (Some(from), Some(to), _) => format!("  ~ moves {job} from {from} to {to}"),
            (None, Some(to), _) => format!("  + runs {job} on {to}"),
            (_, None, _) => format!("  - no longer picks a cluster for {job}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_job_that_changes_its_cluster_or_has_none_gets_a_line() {
        let rows = |rows: &[(&str, Option<&str>)]| {
            let row = |(name, cluster): &_| json!({"name": name, "cluster": cluster, "state": "Scheduled", "message": "why"});
            serde_json::from_value::<Vec<CronJobRow>>(rows.iter().map(row).collect()).unwrap()
        };
        let current = rows(&[("gone", Some("a")), ("moved", Some("a")), ("same", Some("a"))]);
        let next = rows(&[("moved", Some("b")), ("new", Some("b")), ("same", Some("a")), ("stuck", None)]);
        let expected = [
            "  - no longer picks a cluster for the cron job gone",
            "  ~ moves the cron job moved from a to b",
            "  + runs the cron job new on b",
            "  ! the cron job stuck is unassigned: why",
        ];
        assert_eq!(
            Vec::from_iter(cron_job_moves(&current, &next).iter().map(CronJobMove::to_line)),
            expected
        );
    }
}
