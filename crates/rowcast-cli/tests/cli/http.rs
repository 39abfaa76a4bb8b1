//! What browsers, proxies and other clients send to a service.

use std::io::Write;
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use serde_json::json;

use crate::serve::serving;
use crate::support::policy;

const TEXT: &str = r#""v": {"type": "varchar"}"#;

#[test]
fn a_page_of_another_site_cannot_post() {
    let (sandbox, service) = serving(&policy(TEXT, ""), "");
    for origin in ["https://example.org", "null"] {
        assert_eq!(service.post(&format!("/\nOrigin: {origin}"), r#"{"v":"page"}"#).0, 403);
    }
    assert_eq!(service.post("/", r#"{"v":"device"}"#).0, 200);
    assert_eq!(sandbox.column("d", "SELECT v FROM t"), json!(["device"]));
}

#[test]
fn idle_connections_make_way_for_a_request() {
    let (_sandbox, service) = serving(&policy(TEXT, ""), "");
    let connect = |_| TcpStream::connect(service.address("http")).unwrap();
    let idle = Vec::from_iter((0..800).map(connect));
    assert_eq!(service.post("/", r#"{"v":"a"}"#).0, 200);
    // Had it waited for them to time out, the one in the middle would be closed.
    idle[400].set_nonblocking(true).unwrap();
    assert_eq!(idle[400].peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_body_is_read_as_its_headers_say() {
    let (sandbox, service) = serving(&policy(TEXT, ""), "");
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(br#"{"v":"zlib"}"#).unwrap();
    raw.write_all(br#"{"v":"raw"}"#).unwrap();
    let utf16 = Vec::from_iter(r#"{"v":"Ω"}"#.encode_utf16().flat_map(u16::to_le_bytes));
    for (header, body, status) in [
        ("Content-Encoding: deflate", zlib.finish().unwrap(), 200),
        ("Content-Encoding: Deflate", raw.finish().unwrap(), 200),
        ("Content-Type: application/json; charset=ISO-8859-1", b"{\"v\":\"\xb0C\"}".into(), 200),
        ("Content-Type: text/plain;charset=\"utf-16le\"", utf16, 200),
        ("Content-Encoding: br", br#"{"v":"x"}"#.into(), 415),
        ("Content-Type: text/plain; charset=klingon", br#"{"v":"x"}"#.into(), 415),
    ] {
        assert_eq!(service.post(&format!("/\n{header}"), body).0, status, "{header}");
    }
    assert_eq!(sandbox.column("d", "SELECT v FROM t"), json!(["zlib", "raw", "°C", "Ω"]));
}
