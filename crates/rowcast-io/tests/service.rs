//! A service in an embedding program.

#![cfg(test)]
#![cfg(feature = "live")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rowcast::Plan;
use rowcast::files::FileFormat;
use rowcast_io::live::Http;
use rowcast_io::{Destination, Error, Rejects, Service, Sources, StoreFormat};

#[test]
fn it_stores_requests_and_keeps_their_rejects() {
    let folder = tempfile::tempdir().unwrap();
    let policy =
        r#"{"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": {"n": {"type": "int"}}}}"#;
    let mut files = Destination::new(folder.path().join("files"));
    files.format = Some(StoreFormat::Files(FileFormat::Csv));
    let destinations = [Destination::new(folder.path().join("sqlite")), files];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut sources = Sources::default();
    sources.http = Some(Http { listener, token: None, allows_routing: false });
    let plan = Plan::compile(policy).unwrap();
    let service = Service::start(plan, sources, &destinations, Arc::new(())).unwrap();

    let body = r#"{"n": 1} {"n": "x"}"#;
    let head = "POST / HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length";
    write!(client, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut reply = String::new();
    client.read_to_string(&mut reply).unwrap();
    assert!(reply.contains(r#""rows":1,"skipped":0,"rejected":1"#), "{reply}");

    let reports = service.stop().unwrap();
    let counts = reports.iter().map(|report| (report.tally.rows, report.tally.files_made));
    assert_eq!(Vec::from_iter(counts), [(1, 0), (1, 1)]);
    for destination in &destinations {
        let mut payloads = Vec::new();
        let rejects = Rejects::of(destination);
        let gather = |reject: rowcast_io::StoredReject| {
            payloads.push(reject.payload);
            Ok::<_, Error>(())
        };
        rejects.list(gather).unwrap();
        assert_eq!(payloads, [r#"{"n": "x"}"#]);
        assert_eq!(rejects.clear().unwrap(), 1);
    }
}
