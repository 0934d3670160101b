//! S3-compatible storage: SeaweedFS, with one bucket and one pair of keys.

use std::process::Command;
use std::sync::{Arc, LazyLock};

use serde_json::json;

use super::process::{Kind, Service};
use super::{Folder, Port, WAIT_TIMEOUT, cache, http, sandbox};

const LISTENERS: [&str; 8] = [
    "s3.port",
    "filer.port",
    "master.port",
    "volume.port",
    "s3.port.grpc",
    "filer.port.grpc",
    "master.port.grpc",
    "volume.port.grpc",
];

pub struct ObjectStorage {
    service: Service,
    ports: [Port; LISTENERS.len()],
    folder: Folder,
}

impl ObjectStorage {
    pub const BUCKET: &str = "payloads";
    pub const REGION: &str = "us-east-1";
    pub const ACCESS_KEY: &str = "test-access-key";
    pub const SECRET_KEY: &str = "test-secret-key";

    /// The shared server. To simulate an outage, put a proxy in front of it.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<ObjectStorage>> =
            LazyLock::new(|| Arc::new(ObjectStorage::start()));
        SHARED.clone()
    }

    fn start() -> Self {
        let (ports, folder) = (LISTENERS.map(|_| Port::reserve()), Folder::new("storage"));
        let identity = json!({
            "name": "relay",
            "credentials": [{"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY}],
            "actions": ["Read", "Write", "List"],
        });
        folder.write("s3.json", json!({"identities": [identity]}).to_string());
        let mut weed = Command::new(cache::installed("seaweedfs").join("bin/weed"));
        weed.current_dir(&*folder).env("TMPDIR", &*folder);
        weed.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        weed.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=256",
            "-master.raftHashicorp",
        ]);
        weed.args(["-volume.max=32", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock"]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]);
        weed.args(LISTENERS.iter().zip(&ports).map(|(flag, port)| format!("-{flag}={port}")));
        // SeaweedFS opens a Unix socket for each gRPC port, always in /tmp.
        for (flag, port) in LISTENERS.iter().zip(&ports) {
            if let Some(part) = flag.strip_suffix(".port.grpc") {
                sandbox::remove_file_at_exit(&format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
            }
        }
        let service = Service::new(Kind::Ordinary, weed, folder.join("log"));
        service.launch();
        let storage = Self { service, ports, folder };
        let process = storage.service.process();
        process.wait_until("the S3 port", || http::get(&storage.endpoint()).is_some());
        // Creates the bucket, which SeaweedFS's filer stores as a folder.
        process.wait_until("the bucket", || {
            http::send("POST", &storage.filer_url(""), "", WAIT_TIMEOUT)
                .is_some_and(|it| it.status == 201)
        });
        storage
    }

    pub fn address(&self) -> String {
        self.ports[0].address()
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Reads an object from the filer, bypassing the S3 API.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        Some(self.filer("GET", key)).filter(|it| it.status == 200).map(|it| it.body)
    }

    pub fn delete(&self, key: &str) {
        assert_eq!(self.filer("DELETE", key).status, 204);
    }

    /// The keys of all objects below `folder`, which is empty or ends in a slash.
    pub fn list(&self, folder: &str) -> Vec<String> {
        const IS_FOLDER: u64 = 1 << 31;
        let listing = self.filer("GET", &format!("{folder}?limit=100000"));
        if listing.status == 404 {
            return Vec::new();
        }
        let mut keys = Vec::new();
        for entry in listing.json()["Entries"].as_array().into_iter().flatten() {
            let name = entry["FullPath"].as_str().unwrap().rsplit('/').next().unwrap();
            match entry["Mode"].as_u64().unwrap() & IS_FOLDER {
                0 => keys.push(format!("{folder}{name}")),
                _ => keys.extend(self.list(&format!("{folder}{name}/"))),
            }
        }
        keys
    }

    fn filer(&self, method: &str, key: &str) -> http::Response {
        http::send(method, &self.filer_url(key), "", WAIT_TIMEOUT)
            .expect("the storage did not answer")
    }

    fn filer_url(&self, key: &str) -> String {
        format!("http://{}/buckets/{}/{key}", self.ports[1].address(), Self::BUCKET)
    }
}
