//! Headless Chromium, driven through ChromeDriver, behind an interface that blocks like the rest of the harness.

use std::{fs, net::TcpStream};

use anyhow::{Context, Result, ensure};
use fantoccini::{
    Client, ClientBuilder,
    actions::{InputSource, KeyAction, KeyActions},
    wd::{Capabilities, WebDriverCompatibleCommand},
};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use url::Url;

use crate::{
    RUNTIME,
    port::ReservedPort,
    sandbox::{Process, Sandbox},
    tools::on_path,
    wait, workspace,
};

const CHROMIUM_FLAGS: [&str; 10] = [
    "--headless",
    "--window-size=1280,1090",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
];

pub struct Browser {
    client: Client,
    _driver: Process,
    _driver_port: ReservedPort,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let program =
            on_path("chromedriver").context("this test needs Chromium and its chromedriver on PATH")?;
        let port = ReservedPort::reserve()?;
        let mut command = sandbox.command(program);
        command.arg(format!("--port={}", port.number)).env("TMPDIR", sandbox.path(""));
        let mut driver = sandbox.spawn("chromedriver", &mut command)?;
        driver.wait_until_up(|| Ok(TcpStream::connect(port.address()).map(drop)?))?;

        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client =
            RUNTIME.block_on(builder.capabilities(capabilities()).connect(&format!("http://{port}")))?;
        // The session ends with ChromeDriver. A request to close it could reach the next test that reserves the port.
        RUNTIME.block_on(client.persist())?;
        Ok(Self { client, _driver: driver, _driver_port: port })
    }

    pub fn open(&self, url: &str) -> Result<()> {
        Ok(RUNTIME.block_on(self.client.goto(url))?)
    }

    /// Sets the width of the page, which unlike that of a window may be as small as a phone's.
    pub fn set_width(&self, pixels: u32) -> Result<()> {
        let params = json!({"width": pixels, "height": 844, "deviceScaleFactor": 1, "mobile": false});
        let body = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params});
        Ok(RUNTIME
            .block_on(self.client.issue_cmd(DriverCommand { path: "goog/cdp/execute", body }))
            .map(drop)?)
    }

    /// Evaluates a JavaScript expression in the page.
    pub fn eval(&self, expression: &str) -> Result<Value> {
        Ok(RUNTIME.block_on(self.client.execute(&format!("return {expression}"), Vec::new()))?)
    }

    /// Waits until the page shows `expected`, and returns all of the page's text.
    pub fn wait_for_text(&self, expected: &str) -> Result<String> {
        wait::until(&format!("the page to show {expected:?}"), || {
            let text = self.eval("document.body.innerText")?.as_str().unwrap_or_default().to_owned();
            ensure!(text.contains(expected), "it shows:\n{text}");
            Ok(text)
        })
    }

    /// Presses and releases each key in turn.
    pub fn press(&self, keys: &str) -> Result<()> {
        let mut actions = KeyActions::new("keyboard".into());
        for value in keys.chars() {
            actions = actions.then(KeyAction::Down { value }).then(KeyAction::Up { value });
        }
        Ok(RUNTIME.block_on(self.client.perform_actions(actions))?)
    }

    /// Returns the script errors, failed loads and Content Security Policy violations since the last call.
    pub fn errors(&self) -> Result<Value> {
        Ok(RUNTIME.block_on(
            self.client.issue_cmd(DriverCommand { path: "se/log", body: json!({"type": "browser"}) }),
        )?)
    }

    /// Saves a screenshot in `target/tmp`.
    pub fn save_screenshot(&self, name: &str) -> Result<()> {
        let png = RUNTIME.block_on(self.client.screenshot())?;
        let folder = workspace().join("target/tmp");
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join(format!("{name}.png")), png)?)
    }
}

fn capabilities() -> Capabilities {
    let mut flags = CHROMIUM_FLAGS.to_vec();
    // Chromium refuses to start as root without this flag.
    if rustix::process::geteuid().is_root() {
        flags.push("--no-sandbox");
    }
    Capabilities::from_iter([
        ("goog:chromeOptions".into(), json!({"args": flags})),
        ("goog:loggingPrefs".into(), json!({"browser": "SEVERE"})),
    ])
}

/// A command of ChromeDriver's that is not in the WebDriver standard, and so not in the client library.
#[derive(Debug)]
struct DriverCommand {
    path: &'static str,
    body: Value,
}

impl WebDriverCompatibleCommand for DriverCommand {
    fn endpoint(&self, base_url: &Url, session_id: Option<&str>) -> Result<Url, url::ParseError> {
        base_url.join(&format!("session/{}/{}", session_id.unwrap_or_default(), self.path))
    }

    fn method_and_body(&self, _: &Url) -> (http::Method, Option<String>) {
        (http::Method::POST, Some(self.body.to_string()))
    }
}
