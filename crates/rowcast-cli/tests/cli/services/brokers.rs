//! Subscriptions and transports, against mosquitto and RabbitMQ.

use rustix::process::Signal;
use serde_json::json;

use super::Server;
use super::mqtt::{count, mosquitto, older_broker, publish};
use crate::limits::CAP;
use crate::service::{Service, free_port};
use crate::support::{Sandbox, policy, signal, wait_until};

/// A policy that stores its own id with `n`.
fn named(id: &str, more: &str) -> String {
    let schema = format!(r#""n": {{"type": "int"}}, "by": {{"type": "varchar", "value": "{id}"}}"#);
    policy(&schema, more).replace("\"p\"", &format!("\"{id}\""))
}

fn send(sandbox: &Sandbox, broker: &Server<'_>, topic: &str, n: u32) {
    publish(sandbox, broker, &format!(r#"-t {topic} -m '{{"n":{n}}}'"#));
}

/// Two policies whose filters overlap get each of their messages once.
fn overlap(sandbox: &Sandbox, broker: &Server<'_>, flags: &str) {
    sandbox.sh("rm -rf rowcast-data seen");
    sandbox.write("all/a.json", named("a", r#""topic": "a/+""#));
    sandbox.write("all/b.json", named("b", r#""topic": "+/b""#));
    let mut service = Service::start(sandbox, &format!("all {flags} --record seen"));
    for (topic, n) in [("a/b", 1), ("x/y", 2), ("a/y", 3), ("a/b", 4), ("x/b", 5)] {
        send(sandbox, broker, topic, n);
    }
    wait_until(|| count(sandbox) >= 6);
    assert_eq!(service.end(Signal::TERM), Some(0));
    assert_eq!(
        sandbox.column("d", "SELECT by || n FROM t ORDER BY 1"),
        json!(["a1", "a3", "a4", "b1", "b4", "b5"]),
        "{flags}"
    );
    assert!(!sandbox.read("seen").contains("x/y"));
}

#[test]
#[ignore = "needs mosquitto: run tests/services/run"]
fn filters_that_overlap_bring_each_message_once_in_both_versions() {
    let sandbox = Sandbox::new();
    let broker = mosquitto(&sandbox, "");
    for port in [broker.port, older_broker(broker.port)] {
        overlap(&sandbox, &broker, &format!("--mqtt 127.0.0.1:{port}"));
    }
}

#[test]
#[ignore = "needs RabbitMQ and openssl: run tests/services/run"]
fn rabbitmq_is_read_over_tcp_and_websockets_with_and_without_tls() {
    let sandbox = Sandbox::new();
    super::make_certificates(&sandbox);
    let [peers, plain, secure] = [(); 3].map(|()| free_port());
    // Erlang would start its name server as a daemon, which would outlive the test.
    let name_server = Server::start(&sandbox, "exec epmd -address 127.0.0.1 -port $PORT");
    let names = name_server.port;
    sandbox.write("plugins", "[rabbitmq_mqtt, rabbitmq_web_mqtt].");
    let settings = format!(
        "listeners.tcp = none\\nmqtt.listeners.tcp.1 = 127.0.0.1:$PORT\\n\
         distribution.listener.interface = 127.0.0.1\\n\
         web_mqtt.tcp.ip = 127.0.0.1\\nweb_mqtt.tcp.port = {plain}\\n\
         web_mqtt.ssl.ip = 127.0.0.1\\nweb_mqtt.ssl.port = {secure}\\n\
         web_mqtt.ssl.certfile = $PWD/server.pem\\nweb_mqtt.ssl.keyfile = $PWD/server.key\\n"
    );
    let broker = Server::start(
        &sandbox,
        &format!(
            "printf \"{settings}\" >rabbitmq.conf; export HOME=$PWD LANG=C.UTF-8 ERL_EPMD_PORT={names} \
             ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {{127,0,0,1}}' \
             RABBITMQ_NODENAME=test@localhost RABBITMQ_DIST_PORT={peers} RABBITMQ_LOGS=- \
             RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins \
             RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD; exec rabbitmq-server"
        ),
    );
    wait_until(|| sandbox.read("server.log").contains("startup complete"));
    for flags in [
        format!("--mqtt 127.0.0.1:{}", broker.port),
        format!("--mqtt ws://127.0.0.1:{plain}/ws"),
        format!("--mqtt wss://localhost:{secure}/ws --mqtt-ca ca.pem"),
    ] {
        overlap(&sandbox, &broker, &flags);
    }
    sandbox.run(&format!("serve all --mqtt ws://127.0.0.1:{plain}/other"), 2).says("404");
}

#[test]
#[ignore = "needs mosquitto: run tests/services/run"]
fn a_policy_with_no_topic_keeps_its_messages_when_another_is_added() {
    let sandbox = Sandbox::new();
    let broker = mosquitto(&sandbox, "");
    sandbox.write("all/a.json", named("a", ""));
    let arguments = format!("all --mqtt 127.0.0.1:{}", broker.port);
    Service::start(&sandbox, &arguments).end(Signal::TERM);
    sandbox.write("all/b.json", named("b", r#""topic": "b/#""#));
    let service = Service::start(&sandbox, &arguments);
    signal(&service.child, Signal::HUP);
    send(&sandbox, &broker, "x", 1);
    send(&sandbox, &broker, "b/1", 2);
    wait_until(|| count(&sandbox) >= 3);
    assert_eq!(sandbox.column("d", "SELECT by || n FROM t"), json!(["a1", "a2", "b2"]));
}

#[test]
#[ignore = "needs mosquitto: run tests/services/run"]
fn a_subscribe_packet_has_at_most_eight_filters() {
    let topics = json!(Vec::from_iter((0..17).map(|n| format!("t{n}"))));
    let sandbox = Sandbox::with(&named("p", &format!(r#""topic": {topics}"#)), "");
    let broker = mosquitto(&sandbox, "log_type all");
    let port = older_broker(broker.port);
    let _service = Service::start(&sandbox, &format!("p.json --mqtt 127.0.0.1:{port}"));
    let log = sandbox.read("server.log");
    let filters =
        log.split("Received SUBSCRIBE").skip(1).map(|lines| lines.matches("(QoS 1)").count());
    assert_eq!(Vec::from_iter(filters), [8, 8, 1]);
}

#[test]
#[ignore = "needs mosquitto: run tests/services/run"]
fn a_resumed_session_with_qos_2_packets_is_stored_once() {
    let sandbox = Sandbox::with(&named("p", r#""topic": "t""#), "");
    let broker = mosquitto(&sandbox, "");
    let port = broker.port;
    sandbox.sh(&format!("mosquitto_sub -h 127.0.0.1 -p {port} -i old -c -q 2 -t t -E"));
    for n in 1..=3 {
        send(&sandbox, &broker, "t -q 2", n);
    }
    for n in 4..=5 {
        let mut service =
            Service::start(&sandbox, &format!("p.json --mqtt 127.0.0.1:{port} --client-id old"));
        send(&sandbox, &broker, "t", n);
        wait_until(|| count(&sandbox) >= n.into());
        service.end(Signal::KILL);
    }
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1, 2, 3, 4, 5]));
}

#[test]
#[ignore = "needs mosquitto: run tests/services/run"]
fn messages_of_60_and_200_mib_stop_no_service_under_512_mib() {
    let sandbox = Sandbox::with(&policy(r#""*": {}"#, ""), "");
    let broker = mosquitto(&sandbox, "");
    let line = format!("{CAP}; exec rowcast serve p.json --mqtt 127.0.0.1:{}", broker.port);
    Service::shell(&sandbox, &line).end(Signal::TERM);
    for (n, mebibytes) in [(1, 60), (2, 60), (3, 200), (4, 60)] {
        sandbox.write("large", format!(r#"{{"n":{n},"pad":"{}"}}"#, "x".repeat(mebibytes << 20)));
        publish(&sandbox, &broker, "-t t -f large");
    }
    send(&sandbox, &broker, "t", 5);
    let mut service = Service::shell(&sandbox, &line);
    wait_until(|| {
        assert!(service.child.try_wait().unwrap().is_none(), "{}", sandbox.read("serve.log"));
        count(&sandbox) == 4
    });
    assert_eq!(sandbox.column("d", "SELECT n FROM t"), json!([1, 2, 4, 5]));
    assert_eq!(
        (service.end(Signal::TERM), sandbox.reject_codes()),
        (Some(0), json!(["too-large"]))
    );
}
