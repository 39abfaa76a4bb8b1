//! What is sent to a bucket, as a mock on loopback sees it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{Ran, Sandbox, numbered, policy};

const SECRET: &str = "bWFkZS11cC1zZWNyZXQ=";

struct Mock {
    port: u16,
    /// The head of each request that writes, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    fn answering(statuses: &'static [u16]) -> Self {
        Self::with_code(statuses, "Nope")
    }

    /// Answers with these statuses in turn, and then with the last. 0 hangs up. It lets nothing be read.
    fn with_code(statuses: &'static [u16], code: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let lines = stream
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                let length = head
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                stream.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
                let mut status = 403;
                if !head.starts_with("get ") {
                    let mut seen = seen.lock().unwrap();
                    status = statuses[seen.len().min(statuses.len() - 1)];
                    seen.push(head);
                }
                let body = format!("<Code>{code}</Code><Message>{SECRET}</Message>");
                if status != 0 {
                    let head = format!(
                        "HTTP/1.1 {status} X\r\nETag: \"1\"\r\nConnection: close\r\nContent-Length: {}",
                        body.len()
                    );
                    _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
                }
            }
        });
        Self { port, requests }
    }

    /// Every address that a client could turn to is the mock's.
    fn run(&self, sandbox: &Sandbox, variables: &str, arguments: &str) -> Ran {
        let host = format!("127.0.0.1:{}", self.port);
        sandbox.write("key.json", google_key(self.port));
        sandbox.sh(&format!(
            "AWS_ENDPOINT_URL=http://{host} AWS_METADATA_ENDPOINT=http://{host} GOOGLE_BASE_URL=http://{host} \
             GCE_METADATA_HOST={host} GCE_METADATA_IP={host} AZURE_STORAGE_ENDPOINT=http://{host} \
             AZURE_MSI_ENDPOINT=http://{host} AZURE_STORAGE_ACCOUNT_NAME=a {variables} rowcast {arguments}"
        ))
    }

    fn paths(&self) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .map(|head| {
                head.strip_prefix("put ").unwrap().split([' ', '?']).next().unwrap().to_owned()
            })
            .collect()
    }
}

pub fn google_key(port: u16) -> String {
    format!(
        r#"{{"gcs_base_url": "http://127.0.0.1:{port}", "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}}"#
    )
}

fn amazon() -> String {
    format!("AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY={SECRET}")
}

fn sandbox() -> Sandbox {
    Sandbox::with(&policy(r#""*": {}"#, ""), numbered(0..1))
}

#[test]
fn with_no_credentials_nothing_is_sent() {
    let mock = Mock::answering(&[404]);
    let sandbox = sandbox();
    for out in ["s3://b", "gs://b", "az://b", "abfss://b@a.dfs.core.windows.net"] {
        for variables in ["", "AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY= AZURE_CLIENT_ID=only"] {
            let ran = mock.run(&sandbox, variables, &format!("run p.json in.jsonl --out {out}"));
            assert_eq!(
                ran.says("there are no credentials").says("--instance-credentials").status,
                2
            );
        }
    }
    assert!(mock.requests.lock().unwrap().is_empty() && !sandbox.path("home").exists());
    mock.run(
        &sandbox,
        "",
        "run p.json in.jsonl --out s3://b --instance-credentials --retry-for 0s",
    );
    assert!(mock.requests.lock().unwrap()[0].contains("/latest/api/token"));
}

#[test]
fn each_cloud_gets_one_put_that_only_creates() {
    for (out, variables, header) in [
        ("s3://b/x", amazon(), "if-none-match: *"),
        (
            "gs://b/x",
            "GOOGLE_APPLICATION_CREDENTIALS=key.json".to_owned(),
            "x-goog-if-generation-match: 0",
        ),
        ("az://b/x", format!("AZURE_STORAGE_KEY={SECRET}"), "if-none-match: *"),
        (
            "abfss://b@a.dfs.core.windows.net/x",
            "AZURE_STORAGE_SAS_TOKEN=sig=made-up".to_owned(),
            "if-none-match: *",
        ),
    ] {
        let mock = Mock::answering(&[200]);
        let sandbox = sandbox();
        for _ in 0..2 {
            assert_eq!(
                mock.run(&sandbox, &variables, &format!("run p.json in.jsonl --out {out}")).status,
                0,
                "{out}"
            );
        }
        let paths = mock.paths();
        assert!(
            paths.len() == 1 && paths[0].starts_with("/b/x") && paths[0].ends_with("parquet"),
            "{paths:?}"
        );
        assert!(mock.requests.lock().unwrap()[0].contains(header), "{out}");
    }
}

#[test]
fn a_taken_name_gets_a_suffix_unless_our_own_put_may_have_taken_it() {
    for (statuses, names) in
        [(&[412, 200][..], 2), (&[0, 412], 1), (&[503, 200], 1), (&[409, 200], 1)]
    {
        let mock = Mock::answering(statuses);
        assert_eq!(mock.run(&sandbox(), &amazon(), "run p.json in.jsonl --out s3://b").status, 0);
        let mut paths = mock.paths();
        assert_eq!(paths.len(), 2);
        paths.dedup();
        assert_eq!(paths.len(), names, "{statuses:?}");
    }
}

#[test]
fn a_refusal_shows_no_secret_and_leaves_the_input_to_be_loaded() {
    let mock = Mock::answering(&[403, 400, 503, 200]);
    let sandbox = sandbox();
    for help in ["check the credentials", "check the region", "check the endpoint"] {
        let ran = mock.run(&sandbox, &amazon(), "run p.json in.jsonl --out s3://b --retry-for 0s");
        assert!(ran.says("Nope").says(help).status == 2 && !ran.stderr.contains(SECRET), "{ran:?}");
    }
    mock.run(&sandbox, &amazon(), "run p.json in.jsonl --out s3://b").says("1 new file");
    assert_eq!(sandbox.sh(&format!("grep -r {SECRET} home")).status, 1);
    sandbox.run("rejects list --out s3://b/", 0);
}

#[test]
fn malformed_settings_are_errors() {
    let mock = Mock::answering(&[200]);
    let sandbox = sandbox();
    for wrong in ["AWS_ENDPOINT_URL=127.0.0.1:1", "AWS_ACCESS_KEY_ID=$'a\\nb'", "AWS_REGION='a b'"]
    {
        let ran = mock.run(
            &sandbox,
            &format!("{} {wrong}", amazon()),
            "run p.json in.jsonl --out s3://b",
        );
        assert_eq!(ran.says("cannot use s3://b").status, 2);
    }
}

#[test]
fn azure_has_a_name_taken_only_if_it_says_so() {
    for (statuses, code, status, puts) in [
        (&[409, 201], "BlobAlreadyExists", 0, 2),
        (&[412, 201], "ConditionNotMet", 0, 2),
        (&[409, 201], "BlobImmutableDueToPolicy", 2, 1),
        (&[412, 201], "LeaseIdMissing", 2, 1),
    ] {
        let mock = Mock::with_code(statuses, code);
        let ran = mock.run(
            &sandbox(),
            &format!("AZURE_STORAGE_KEY={SECRET}"),
            "run p.json in.jsonl --out az://b",
        );
        assert_eq!((ran.status, mock.paths().len()), (status, puts), "{ran:#?}");
    }
}
