//! Uploads to MinIO and Azurite, fetched back with curl and Microsoft's client.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use serde_json::json;

use super::Server;
use crate::buckets::google_key;
use crate::readers::read;
use crate::support::{Ran, Sandbox, policy, project, wait_until};

const CURL: &str = "curl -sf --aws-sigv4 aws:amz:us-east-1:s3 --user made-up:made-up-secret";
const AZURE_KEY: &str = "bWFkZS11cA==";

/// A store with the empty bucket `lake`.
pub struct Store<'s> {
    pub server: Server<'s>,
    pub variables: String,
    /// Copies the bucket into `copy/`.
    pub fetch: String,
}

#[cfg(feature = "kafka")]
impl Store<'_> {
    /// From now on, MinIO keeps an object that is overwritten.
    pub fn keep_versions(&self, sandbox: &Sandbox) {
        self.configure(
            sandbox,
            "versioning",
            "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
        );
    }

    pub fn versions(&self, sandbox: &Sandbox) -> String {
        sandbox.sh(&format!("{CURL} 'http://127.0.0.1:{}/lake?versions='", self.server.port)).stdout
    }
}

impl Store<'_> {
    fn configure(&self, sandbox: &Sandbox, setting: &str, body: &str) {
        let hash = format!("x-amz-content-sha256: $(printf %s '{body}' | sha256sum | cut -c-64)");
        let url = format!("http://127.0.0.1:{}/lake?{setting}=", self.server.port);
        assert_eq!(
            sandbox.sh(&format!("{CURL} -X PUT -H \"{hash}\" -d '{body}' '{url}'")).status,
            0
        );
    }
}

pub fn minio(sandbox: &Sandbox) -> Store<'_> {
    let server = Server::start(
        sandbox,
        "MINIO_ROOT_USER=made-up MINIO_ROOT_PASSWORD=made-up-secret MINIO_UPDATE=off MINIO_BROWSER=off \
         MINIO_CALLHOME_ENABLE=off exec minio server --address 127.0.0.1:$PORT minio",
    );
    let url = format!("http://127.0.0.1:{}", server.port);
    wait_until(|| sandbox.sh(&format!("{CURL} -X PUT {url}/lake")).status == 0);
    let keys = format!("{CURL} {url}/lake | grep -oP '(?<=<Key>)[^<]+'");
    Store {
        server,
        variables: format!(
            "AWS_ENDPOINT_URL={url} AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY=made-up-secret"
        ),
        fetch: format!(
            "for key in $({keys}); do {CURL} --create-dirs -o copy/$key {url}/lake/${{key//=/%3D}}; done"
        ),
    }
}

fn azurite(sandbox: &Sandbox) -> Store<'_> {
    let line = format!(
        "mkdir -p azurite; AZURITE_ACCOUNTS=acct:{AZURE_KEY} exec azurite-blob --blobHost 127.0.0.1 --blobPort $PORT \
         --location azurite --disableTelemetry --skipApiVersionCheck"
    );
    let server = Server::start(sandbox, &line);
    let connection = format!(
        "'AccountName=acct;AccountKey={AZURE_KEY};BlobEndpoint=http://127.0.0.1:{}/acct'",
        server.port
    );
    let client = format!(
        "python3 '{}' {connection} lake",
        project().join("tests/services/container.py").display()
    );
    assert_eq!(sandbox.sh(&client).status, 0);
    Store {
        server,
        variables: format!("AZURE_STORAGE_CONNECTION_STRING={connection}"),
        fetch: client + " copy",
    }
}

fn sandbox() -> Sandbox {
    Sandbox::with(
        &policy(r#""n": {"type": "int"}, "f": {"type": "blob", "default": null}"#, ""),
        "",
    )
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    crate::support::numbered(numbers) + "{\"n\": -1, \"f\": \"a\"}\n"
}

/// The number of rows below a folder of the bucket, and of distinct ones.
fn counts(sandbox: &Sandbox, store: &Store<'_>, folder: &str) -> serde_json::Value {
    sandbox.sh(&store.fetch);
    assert_eq!(sandbox.read(&format!("copy/{folder}/blobs/0cc175b9c0f1b6a831c399e269772661")), "a");
    read(
        sandbox,
        "duckdb",
        &format!("\"select count(*), count(distinct n) from 'copy/{folder}/d/t/*/*/*/*.parquet'\""),
    )["rows"][0]
        .take()
}

fn loads_once(sandbox: &Sandbox, store: &Store<'_>, url: &str, folder: &str) {
    sandbox.write("in.jsonl", lines(0..50_000));
    let run = format!(
        "{} rowcast run p.json in.jsonl --out {url}/{folder} --roll-size 64KiB",
        store.variables
    );
    assert_eq!(sandbox.sh(&run).says("new files").status, 0);
    sandbox.sh(&run).says("already loaded");
    // The Google client has only the right to create objects here.
    if !url.starts_with("gs:") {
        sandbox.sh(&format!("rm -r home; {run}")).says("already loaded");
    }
    assert_eq!(counts(sandbox, store, folder), json!([50_001, 50_001]));
}

fn outlasts_a_restart(sandbox: &Sandbox, store: &mut Store<'_>, url: &str) {
    let line =
        format!("{} exec rowcast run p.json --out {url}/live --roll-every 100ms", store.variables);
    let mut child = sandbox.shell(&line).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(lines(0..1000).as_bytes()).unwrap();
    wait_until(|| sandbox.sh(&format!("{}; ls copy/live/d", store.fetch)).status == 0);
    store.server.stop(Signal::TERM);
    input.write_all(lines(1000..2000).as_bytes()).unwrap();
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("it is tried again")));
    store.server.resume();
    drop(input);
    assert_eq!(Ran::of(child).status, 0);
    assert_eq!(counts(sandbox, store, "live"), json!([2002, 2001]));
}

#[test]
#[ignore = "needs MinIO: run tests/services/run"]
fn s3_gets_every_row_once_even_across_a_restart() {
    let sandbox = sandbox();
    let mut store = minio(&sandbox);
    loads_once(&sandbox, &store, "s3://lake", "files");
    outlasts_a_restart(&sandbox, &mut store, "s3://lake");
    sandbox
        .sh(&format!("{} rowcast run p.json in.jsonl --out s3://nowhere", store.variables))
        .says("make the bucket");
    let run = format!(
        "echo '{{\"messageId\": \"m\"}}' | {} rowcast run signal --out s3://lake/twice",
        store.variables
    );
    sandbox.sh(&format!("{run}; {run}; {}", store.fetch));
    assert_eq!(sandbox.files("copy/twice").len(), 2);
}

#[test]
#[ignore = "needs Azurite: run tests/services/run"]
fn azure_gets_every_row_once_even_across_a_restart() {
    let sandbox = sandbox();
    let mut store = azurite(&sandbox);
    loads_once(&sandbox, &store, "az://lake", "blob");
    loads_once(&sandbox, &store, "abfss://lake@acct.dfs.core.windows.net", "adls");
    outlasts_a_restart(&sandbox, &mut store, "az://lake");
}

#[test]
#[ignore = "needs MinIO: run tests/services/run"]
fn the_google_client_fills_a_public_bucket() {
    let sandbox = sandbox();
    let mut store = minio(&sandbox);
    let public = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:PutObject"], "Resource": ["arn:aws:s3:::lake/*"]},
    ]});
    store.configure(&sandbox, "policy", &public.to_string());
    sandbox.write("key.json", google_key(store.server.port));
    store.variables = "GOOGLE_APPLICATION_CREDENTIALS=key.json".to_owned();
    loads_once(&sandbox, &store, "gs://lake", "files");
}
