//! rowcast connects wherever psql and mosquitto_sub do, and refuses wherever they refuse.

use std::io::{BufRead, BufReader};

use super::Server;
use super::mqtt::mosquitto;
use super::postgres::Postgres;
use crate::support::{Ran, Sandbox, policy, wait_until};

/// Each has its authority, and whether a check of its chain and of its name passes.
const CERTIFICATES: [(&str, &str, bool, bool); 8] = [
    ("sound", "ca", true, true),
    ("version1", "ca", true, true),
    ("common-name", "ca", true, true),
    ("self-signed", "self-signed", true, true),
    ("expired", "ca", false, true),
    ("wrong-name", "ca", true, false),
    ("revoked", "ca", true, true),
    ("stranger", "ca", false, true),
];

const MAKE: &str = r#"set -e
printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\nrand_serial=yes\nnew_certs_dir=.\nunique_subject=no
default_md=sha256\npolicy=any\ncertificate=ca.pem\nprivate_key=ca.key\n[any]\ncommonName=supplied\n' >ca.cnf
touch index
openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out server.key
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
request="openssl req -new -key server.key -subj /CN=localhost"
$request -out request
for name in self-signed stranger; do $request -x509 -addext "nsComment=$name" -out $name.pem; done
# From OpenSSL 3.2 on, version 1 must be asked for.
$request -x509v1 -CA ca.pem -CAkey ca.key -out version1.pem ||
  openssl x509 -req -in request -CA ca.pem -CAkey ca.key -out version1.pem
openssl x509 -in version1.pem -text | grep -q 'Version: 1 '
sign() { openssl ca -batch -notext -config ca.cnf -in request -out $1.pem -extfile <(echo $2) ${3:--days 2}; }
sign sound subjectAltName=DNS:localhost
sign common-name basicConstraints=CA:FALSE
sign expired subjectAltName=DNS:localhost '-startdate 20200101000000Z -enddate 20210101000000Z'
sign wrong-name subjectAltName=DNS:other.example
sign revoked subjectAltName=DNS:localhost
openssl ca -config ca.cnf -revoke revoked.pem
openssl ca -config ca.cnf -gencrl -crldays 2 -out ca.crl"#;

fn with_certificates() -> Sandbox {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "{}");
    let ran = sandbox.sh(MAKE);
    assert_eq!(ran.status, 0, "{ran:?}");
    sandbox
}

/// Whether `rowcast serve` gets ready. If not, it must have ended with an error.
fn serves(sandbox: &Sandbox, variables: &str, flags: &str) -> bool {
    let line = format!("{variables} exec rowcast serve p.json {flags}");
    let mut child = sandbox.shell(&line).spawn().unwrap();
    let mut ready = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut ready).unwrap();
    if !ready.is_empty() {
        crate::support::signal(&child, rustix::process::Signal::TERM);
    }
    let ran = Ran::of(child);
    assert_eq!(ran.status, if ready.is_empty() { 2 } else { 0 }, "{line}: {ran:?}");
    !ready.is_empty()
}

#[test]
#[ignore = "needs mosquitto and openssl: run tests/services/run"]
fn a_broker_is_trusted_where_mosquitto_sub_trusts_it() {
    let sandbox = with_certificates();
    for (name, authority, has_chain, has_name) in CERTIFICATES {
        let broker = mosquitto(&sandbox, &format!("certfile {name}.pem\\nkeyfile server.key"));
        let port = broker.port;
        let peer = sandbox
            .sh(&format!("mosquitto_sub -h localhost -p {port} --cafile {authority}.pem -t t -E"));
        let flags =
            format!("--mqtt mqtts://localhost:{port} --mqtt-ca {authority}.pem --out {name}");
        assert_eq!(
            [peer.status == 0, serves(&sandbox, "", &flags)],
            [has_chain && has_name; 2],
            "{name}"
        );
    }
}

/// The user `ann` may connect in any way, and `bob` only with TLS.
fn postgres(sandbox: &Sandbox) -> Postgres<'_> {
    let postgres = Postgres::start(
        sandbox,
        "cp sound.pem pg/server.crt; cp server.key pg; echo 'ssl = on' >>pg/postgresql.conf
         printf 'host all ann all trust\\nhostssl all bob all trust\\n' >pg/pg_hba.conf",
    );
    postgres.psql("CREATE USER bob SUPERUSER");
    postgres
}

fn runs(sandbox: &Sandbox, variables: &str, url: &str) -> bool {
    let ran =
        sandbox.sh(&format!("{variables} timeout 30 rowcast run p.json in.jsonl --out '{url}'"));
    assert!([0, 2].contains(&ran.status), "{url}: {ran:?}");
    ran.status == 0
}

fn psql_connects(sandbox: &Sandbox, variables: &str, url: &str) -> bool {
    sandbox.sh(&format!("{variables} psql -Xwc '' '{url}'")).status == 0
}

#[test]
#[ignore = "needs PostgreSQL and openssl: run tests/services/run"]
fn a_server_is_trusted_where_psql_trusts_it_in_every_sslmode() {
    let sandbox = with_certificates();
    let mut postgres = postgres(&sandbox);
    for (name, authority, has_chain, has_name) in CERTIFICATES {
        sandbox.write("pg/server.crt", sandbox.read(&format!("{name}.pem")));
        postgres.restart();
        let list = if authority == "ca" { "&sslcrl=ca.crl" } else { "" };
        let trust = format!("&sslrootcert={authority}.pem{list}");
        let url = |user: &str, mode: &str, trust: &str| {
            format!(
                "postgres://{user}@localhost:{}/postgres?sslmode={mode}{trust}",
                postgres.0.port
            )
        };
        for mode in ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] {
            for url in [url("ann", mode, &trust), url("bob", mode, &trust), url("bob", mode, "")] {
                assert_eq!(
                    runs(&sandbox, "", &url),
                    psql_connects(&sandbox, "", &url),
                    "{name}: {url}"
                );
            }
        }
        let strictest =
            format!("--http 0 --name {name} --out '{}'", url("bob", "verify-full", &trust));
        assert_eq!(
            serves(&sandbox, "", &strictest),
            has_chain && has_name && name != "revoked",
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL and openssl: run tests/services/run"]
fn what_libpq_trusts_unasked_is_checked_too() {
    let sandbox = with_certificates();
    let mut postgres = postgres(&sandbox);
    sandbox.write("pg/server.crt", sandbox.read("revoked.pem"));
    postgres.restart();
    let url = format!("postgres://bob@localhost:{}/postgres", postgres.0.port);
    let usual = "home/.postgresql/root.crt";
    for (root, variables, connects) in [
        ("ca.pem", "PGSSLMODE=verify-full", true),
        ("stranger.pem", "PGSSLMODE=require", false),
        ("ca.pem", "PGSSLMODE=require PGSSLCRL=ca.crl", false),
    ] {
        sandbox.write(usual, sandbox.read(root));
        let both = [psql_connects(&sandbox, variables, &url), runs(&sandbox, variables, &url)];
        assert_eq!(both, [connects; 2], "{root} {variables}");
    }
    // psql has this from version 16 on.
    let system = format!("{url}?sslrootcert=system");
    assert!(runs(&sandbox, "SSL_CERT_FILE=ca.pem", &system) && !runs(&sandbox, "", &system));
    assert!(!runs(&sandbox, "SSL_CERT_FILE=ca.pem", &system.replace("localhost", "127.0.0.1")));
}

#[test]
#[ignore = "needs openssl: run tests/services/run"]
fn the_handshake_names_the_alpn_protocol() {
    let sandbox = with_certificates();
    let server = Server::start(
        &sandbox,
        "exec stdbuf -oL openssl s_server -www -alpn x-amzn-mqtt-ca -accept 127.0.0.1:$PORT -cert sound.pem -key server.key",
    );
    let flags = format!("--mqtt mqtts://localhost:{} --mqtt-ca ca.pem", server.port);
    let mut child = sandbox.spawn(&format!("serve p.json {flags} --mqtt-alpn x-amzn-mqtt-ca"));
    wait_until(|| sandbox.read("server.log").contains("ALPN protocols selected: x-amzn-mqtt-ca"));
    child.kill().and_then(|()| child.wait()).unwrap();
}
