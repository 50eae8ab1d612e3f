//! The dashboard, in a browser, with what a real kubelet says.

use anyhow::Result;
use flotilla_e2e::{browser::Browser, nodes::Node, port::ReservedPort, programs, sandbox::Sandbox};

use crate::ensure_contains;

/// The app `pull` has an image that cannot be pulled.
pub fn shows_the_pull_failure(sandbox: &Sandbox, node: &Node) -> Result<()> {
    let port = ReservedPort::reserve()?;
    let mut command = programs::cli(sandbox, &node.cluster)?;
    let dashboard = sandbox
        .spawn("dashboard", command.args(["dashboard", "--no-browser", &format!("--listen={port}")]))?;
    dashboard.wait_for_log(&format!("http://{port}/"))?;
    let browser = Browser::start(sandbox)?;
    browser.set_width(390)?;
    browser.open(&format!("http://{port}/?q=ImagePullBackOff"))?;
    let page = browser.wait_for_text("localhost:1/nothing:1")?;
    ensure_contains(
        &page,
        &["default/pull", "0 of 1 app Ready", "flotilla events pull -n default --cluster own"],
    )?;
    assert_eq!(browser.eval("document.documentElement.scrollWidth")?, 390);

    browser.open(&format!("http://{port}/apps/default/pull"))?;
    browser.eval("document.querySelector('.inspect button').click()")?;
    browser.wait_for_text("Failed to pull image")?;
    browser.save_screenshot("pull-failure")?;
    assert_eq!(browser.eval("document.documentElement.scrollWidth")?, 390);
    Ok(())
}
