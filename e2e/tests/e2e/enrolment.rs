//! Clusters join with single-use, open or replacement tokens, and each cluster has exactly one name.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, assert_contains, assert_one_line, shared_cluster, spec};

#[test]
fn a_taken_name_or_a_second_name_is_refused_until_the_cluster_is_replaced() -> Result<()> {
    let fleet = TestFleet::start()?;
    let spare_token = fleet.invite("a")?;
    let first = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    let state_of_first = || {
        anyhow::Ok((fleet.member_cluster("a")?["spec"].take(), first.stream_count()?, first.uids("shop")?))
    };
    let before = state_of_first()?;

    assert_contains(fleet.invite("a").unwrap_err(), "a has already joined; if it was rebuilt, add --replace");
    let mut second = TestMember::new(&fleet, "second", shared_cluster("b"), &spare_token)?;
    assert_one_line(&second.agent.fail_to_start()?, "the name a is taken");
    let mut twice = TestMember::new(&fleet, "twice", shared_cluster("a"), &fleet.invite("twice")?)?;
    assert_one_line(&twice.agent.fail_to_start()?, "has already joined as a");

    // A copy of the identity Secret does not work on another cluster.
    let identity = first.cluster.get(&first.identity_secret_path())?["data"].take();
    second.cluster.patch(&second.identity_secret_path(), &json!({"data": identity}))?;
    second.agent.env.clear();
    second.agent.start()?;
    second.wait_for_log("Secret was copied from another cluster")?;
    assert_eq!((state_of_first()?, second.get("deployments/shop")?), (before.clone(), Value::Null));

    // A replacement token works even with the first cluster's key, which a cluster restored from a backup would have.
    second.set_token(&fleet.cli(&["cluster", "invite", "a", "--replace", "-o", "token"])?);
    assert_eq!(state_of_first()?, before);
    second.agent.restart()?;
    second.wait_for_image("shop", "shop:1")?;
    fleet.wait_for_cluster_states("shop", &["a Ready"])?;
    first.wait_for_log("which holds the name a")?;
    assert_eq!((first.stream_count()?, first.uids("shop")?), (before.1, before.2));
    assert_contains(
        fleet.cli(&["cluster", "invite", "nobody", "--replace"]).unwrap_err(),
        "no cluster nobody to replace",
    );
    Ok(())
}

#[test]
fn an_open_token_admits_a_limited_number_of_clusters_and_each_gets_no_app_until_approved() -> Result<()> {
    let fleet = TestFleet::start()?;
    fleet.create_app("shop", spec())?;
    // This MemberCluster is approved by default. A cluster that takes its name with an open token must not be.
    fleet.invite("b")?;
    let invitation = fleet.cli_json(&["cluster", "invite", "--open", "--uses=2", "-l", "tier=edge"])?;
    assert_contains(invitation["command"].as_str().unwrap(), "clusterName=\"$CLUSTER_NAME\"");
    let [mut a, mut b, mut c] = ["a", "b", "c"]
        .map(|name| fleet.unstarted_member_with_token(name, invitation["token"].as_str().unwrap()).unwrap());

    assert_one_line(&a.agent.fail_to_start()?, "set --cluster-name");
    for (name, member) in [("a", &mut a), ("b", &mut b)] {
        member.agent.set_flag("--cluster-name", name);
        member.agent.start()?;
        fleet.wait_for_member_reason(name, "NotApproved")?;
    }
    c.agent.set_flag("--cluster-name", "c");
    assert_one_line(&c.agent.fail_to_start()?, "is spent");
    a.wait_for_log("flotilla cluster approve a")?;
    fleet.wait_for_reason("shop", "NoClusters")?;
    assert_contains(fleet.doctor()?.text, "a, b: waiting for approval");
    assert_eq!(fleet.member_cluster("a")?["metadata"]["labels"], json!({"tier": "edge"}));

    // The agent and the approval print the same key, so that the user can compare them.
    let key = fleet.member_cluster("a")?["spec"]["identity"]["key"].as_str().unwrap().to_owned();
    assert_contains(a.agent.process()?.log(), &key);
    assert_contains(fleet.cli(&["cluster", "approve", "a"])?, &key);
    fleet.wait_for_cluster_states("shop", &["a Ready"])?;
    let uids = a.uids("shop")?;

    // Withdrawing the approval closes the stream, and leaves the app running.
    fleet.patch_member("a", json!({"approved": false}))?;
    a.wait_for_stream_closed()?;
    fleet.wait_for_cluster_states("shop", &["a Unreachable NotApproved"])?;
    wait::until_equal("the stream to end", 0, || fleet.hub.metric("flotilla_hub_agents"))?;
    assert_eq!((a.uids("shop")?, b.get("deployments/shop")?), (uids, Value::Null));
    Ok(())
}
