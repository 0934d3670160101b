//! Headless Chromium, driven by the DevTools protocol over a pair of pipes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::{Folder, Process, WAIT_TIMEOUT, poll};

/// `tests/servers/install` looks for the same programs.
const PROGRAMS: [&str; 4] =
    ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];
const FLAGS: [&str; 12] = [
    "--headless",
    "--remote-debugging-pipe",
    "--user-data-dir=profile",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    commands: File,
    messages: mpsc::Receiver<Value>,
    last_id: u64,
    /// The tab's DevTools session id, once it is attached.
    session: Option<Value>,
    events: Vec<Value>,
    process: Process,
    _folder: Folder,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let exists = |name: &&str| std::env::split_paths(&path).any(|at| at.join(name).exists());
        let program = PROGRAMS.into_iter().find(exists);
        let program = program.expect("Chromium is not installed\n  fix: run ./dev test once");
        let folder = Folder::new("browser");
        Process::run(Command::new("mkfifo").args(["in", "out"]).current_dir(&*folder)).success();
        let mut command = Command::new("bash");
        command.args(["-c", r#"exec "$0" "$@" 3<in 4>out"#, program]).args(FLAGS);
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.current_dir(&*folder).env("HOME", &*folder).env("TMPDIR", &*folder);
        let process = Process::spawn(&command, &folder.join("log"));
        let commands = File::options().write(true).open(folder.join("in")).unwrap();
        let answers = BufReader::new(File::open(folder.join("out")).unwrap());
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut texts = answers.split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });

        let (session, events) = (None, Vec::new());
        let mut browser =
            Browser { commands, messages, last_id: 0, session, events, process, _folder: folder };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", tab)["sessionId"].take());
        for domain in ["Log", "Runtime", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1200, 800);
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // Ignore a failed write. If Chromium has exited, the panic below reports it with its log.
        let _ = self.commands.write_all(format!("{command}\0").as_bytes());
        loop {
            let Ok(mut message) = self.messages.recv_timeout(WAIT_TIMEOUT) else {
                panic!("Chromium did not answer {method}:\n{}", self.process.log_tail(20));
            };
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Evaluates JavaScript in the page. Returns `null` if the expression throws.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// The element's visible text, with each run of white space as one space.
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?}).innerText"));
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until the element's text contains `wanted`, and returns all of that text.
    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, wanted: &str) -> String {
        let found = poll(WAIT_TIMEOUT, || Some(self.text(selector)).filter(|t| t.contains(wanted)));
        let Some(text) = found else {
            panic!("{selector} lacks {wanted:?}: {}\n{:?}", self.text("body"), self.page_errors());
        };
        text
    }

    /// Replaces what is in a field, and presses Enter.
    pub fn submit(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!(
            "{{ const f = document.querySelector({selector:?}); f.focus(); f.select() }}"
        ));
        self.call("Input.insertText", json!({"text": text}));
        self.press("Enter", 13);
    }

    /// Presses a key on the element that has the focus.
    pub fn press(&mut self, key: &str, code: u32) {
        let text = if key == "Enter" { "\r" } else { "" };
        let event =
            json!({"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code});
        self.call("Input.dispatchKeyEvent", event);
    }

    pub fn focus(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).focus()"));
    }

    pub fn tone(&mut self) -> Value {
        self.evaluate("document.querySelector('#banner').dataset.tone")
    }

    /// Asserts that nothing overflows on a desktop or on a small phone, and takes a screenshot of each.
    #[track_caller]
    pub fn assert_fits(&mut self, name: &str) {
        let fits = "[document.documentElement, ...document.querySelectorAll('.card, .card > div')]
            .every(box => box.scrollWidth <= box.clientWidth + 1)";
        for (scheme, width) in [("dark", 320), ("light", 1200)] {
            self.prefer(scheme);
            self.resize(width, 800);
            self.screenshot(&format!("{name}-{scheme}"));
            assert_eq!(self.evaluate(fits), true, "at {width} pixels");
        }
    }

    pub fn resize(&mut self, width: u64, height: u64) {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// Sets `prefers-color-scheme` to `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }

    /// Saves the whole page, if `POSTRIDER_DEV_SCREENSHOTS` names a folder.
    fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("POSTRIDER_DEV_SCREENSHOTS") else { return };
        let shot = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }

    fn events(&self, method: &str) -> impl Iterator<Item = &Value> {
        let events = self.events.iter().filter(move |event| event["method"] == method);
        events.map(|event| &event["params"])
    }

    /// Uncaught exceptions, failed requests and whatever the content security policy refused.
    pub fn page_errors(&self) -> Vec<&Value> {
        self.events("Runtime.exceptionThrown").chain(self.events("Log.entryAdded")).collect()
    }

    /// `METHOD url` of each request so far.
    pub fn requests(&self) -> Vec<String> {
        let line = |sent: &Value| {
            ["method", "url"].map(|part| sent["request"][part].as_str().unwrap()).join(" ")
        };
        self.events("Network.requestWillBeSent").map(line).collect()
    }
}
