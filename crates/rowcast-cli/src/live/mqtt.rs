//! Which brokers are read, and with which filters.

use std::path::PathBuf;

use rowcast::text::shorten;
use rowcast::{Client, Plan, topic_filter};
use rowcast_io::live::{Broker, Filter, Trust};

use super::secret;
use crate::failure::Error;

const TLS_PORT: u16 = 8883;
/// MQTT gives a text's length two bytes.
const LONGEST_TEXT: usize = 65_000;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "MQTT")]
pub struct MqttFlags {
    /// The broker: mqtt://HOST:PORT, mqtts:// for TLS, or ws:// and wss:// with any path for WebSockets
    #[arg(long, value_name = "URL")]
    pub mqtt: Option<String>,
    /// A topic filter, or a Kafka topic [default: the policies' own, and for MQTT # for one with none]
    #[arg(long, value_name = "FILTER", value_parser = filter)]
    subscribe: Vec<String>,
    /// The user. The password is in ROWCAST_MQTT_PASSWORD, or in a file
    #[arg(long, value_name = "NAME", env = "ROWCAST_MQTT_USER", hide_env_values = true)]
    mqtt_user: Option<String>,
    /// A file that holds the password
    #[arg(long, value_name = "FILE")]
    mqtt_password_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file or hashed folder, and not the system's
    #[arg(long, value_name = "FILE")]
    mqtt_ca: Option<PathBuf>,
    /// The client's certificate, as a PEM file
    #[arg(long, value_name = "FILE")]
    mqtt_cert: Option<PathBuf>,
    /// Its private key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "mqtt_cert")]
    mqtt_key: Option<PathBuf>,
    /// The protocol to ask for in the TLS handshake, such as x-amzn-mqtt-ca for AWS IoT on port 443
    #[arg(long, value_name = "NAME")]
    mqtt_alpn: Option<String>,
    /// One that was typed into the studio. The environment's is then for another broker.
    #[arg(skip)]
    typed_password: Option<String>,
}

fn filter(text: &str) -> Result<String, &'static str> {
    topic_filter(text).ok_or("`+` and `#` must be whole levels, and `#` the last")
}

/// A script's option. The last one wins.
pub(super) fn option<'c>(client: &'c Client, name: &str) -> Result<Option<&'c str>, Error> {
    match client.options.iter().rev().find(|(key, _)| key == name) {
        Some((_, Err(variable))) => {
            let message = format!(
                "the script's `{name}` needs the variable `{}`, which is not set",
                shorten(variable)
            );
            Err(Error::new(message, format!("give it a value: --var {}=VALUE", shorten(variable))))
        }
        other => {
            Ok(other.and_then(|(_, text)| text.as_deref().ok()).filter(|text| !text.is_empty()))
        }
    }
}

pub(super) fn is_rest(client: &Client) -> bool {
    option(client, "broker")
        .is_ok_and(|broker| broker.is_some_and(|broker| broker.eq_ignore_ascii_case("rest")))
}

/// Its errors do not repeat the text, which may hold a password.
fn parse(url: &str, port: Option<&str>) -> Result<Broker, Error> {
    let wrong = |what: &str| {
        Error::new(
            format!("the broker's {what}"),
            "write it as mqtt://HOST:PORT, mqtts://HOST:PORT for TLS, or ws://HOST:PORT/PATH or wss://HOST:PORT/PATH",
        )
    };
    let (scheme, rest) = url
        .split_once("://")
        .map_or((None, url), |(scheme, rest)| (Some(scheme.to_ascii_lowercase()), rest));
    let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (address, path) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
    let is_websocket = matches!(scheme.as_deref(), Some("ws" | "wss"));
    let (host, url_port) = match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    };
    let port = url_port
        .or(port)
        .map(|port| {
            port.parse::<u16>()
                .ok()
                .filter(|&port| port > 0)
                .ok_or_else(|| wrong("port is no number from 1 to 65535"))
        })
        .transpose()?;
    let has_tls = match scheme.as_deref() {
        Some("mqtts" | "ssl" | "tls" | "wss") => true,
        Some("mqtt" | "tcp" | "ws") => false,
        None => port == Some(TLS_PORT),
        Some(_) => return Err(wrong("URL is of a kind that is not known")),
    };
    let host = host.trim_matches(['[', ']']);
    if !path.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(wrong("path must be written with %20 and the like"));
    } else if host.is_empty() || host.contains(' ') || !is_websocket && !matches!(path, "" | "/") {
        return Err(wrong("URL must be just a host and a port"));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let stated = |text: &str| {
        (!text.is_empty())
            .then(|| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned())
    };
    Ok(Broker {
        host: if host.eq_ignore_ascii_case("local") { "127.0.0.1" } else { host }.to_owned(),
        port: port.unwrap_or(match (is_websocket, has_tls) {
            (false, false) => 1883,
            (false, true) => TLS_PORT,
            (true, false) => 80,
            (true, true) => 443,
        }),
        websocket_path: is_websocket
            .then(|| if path.starts_with('/') { path.to_owned() } else { format!("/mqtt{path}") }),
        trust: has_tls.then(Trust::default),
        user: stated(user),
        password: stated(password),
        password_file: None,
        client_id: None,
    })
}

pub fn check_broker_url(url: &str) -> Result<(), Error> {
    parse(url, None).map(drop)
}

impl MqttFlags {
    pub fn of_login(login: &rowcast_studio::Login) -> Self {
        let filled = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Self {
            mqtt: filled(&login.url),
            mqtt_user: filled(&login.user),
            typed_password: Some(login.password.clone()),
            ..Self::default()
        }
    }

    /// The keys of `[mqtt]` that stand for them, with no secret.
    pub fn project_keys(&self) -> Vec<(&'static str, Vec<String>)> {
        let Some(broker) = self.mqtt.as_ref().and_then(|_| self.broker(None).ok()) else {
            return Vec::new();
        };
        let path = broker
            .websocket_path
            .as_deref()
            .and_then(|path| path.split('?').next())
            .unwrap_or_default();
        let file = |path: &Option<PathBuf>| {
            Vec::from_iter(
                path.iter()
                    .flat_map(std::path::absolute)
                    .map(|path| path.to_string_lossy().into_owned()),
            )
        };
        vec![
            ("url", vec![format!("{broker}{path}")]),
            ("user", Vec::from_iter(broker.user)),
            ("password-file", file(&self.mqtt_password_file)),
            ("ca", file(&self.mqtt_ca)),
            ("cert", file(&self.mqtt_cert)),
            ("key", file(&self.mqtt_key)),
            ("alpn", Vec::from_iter(self.mqtt_alpn.clone())),
            ("subscribe", self.subscribe.clone()),
        ]
    }

    /// Flags win over the environment, and that over the URL and the script.
    pub fn broker(&self, client: Option<&Client>) -> Result<Broker, Error> {
        let scripted = |name| client.map_or(Ok(None), |client| option(client, name));
        let mut broker = match &self.mqtt {
            Some(url) => parse(url, None)?,
            None => {
                let no_broker = || {
                    Error::new(
                        "the script's client has no `broker`",
                        "pass --mqtt mqtt://HOST:PORT",
                    )
                };
                parse(scripted("broker")?.ok_or_else(no_broker)?, scripted("port")?)?
            }
        };
        // With another broker, the script's variables need not be set.
        let or_scripted = |given: Option<String>, name| match given {
            None if self.mqtt.is_none() => scripted(name).map(|text| text.map(str::to_owned)),
            None => Ok(scripted(name).ok().flatten().map(str::to_owned)),
            given => Ok(given),
        };
        let password = match &self.typed_password {
            Some(typed) => Some(typed.clone()).filter(|typed| !typed.is_empty()),
            None => secret(self.mqtt_password_file.as_deref(), "ROWCAST_MQTT_PASSWORD")?,
        };
        broker.user = or_scripted(self.mqtt_user.clone().or(broker.user), "user")?;
        broker.password = or_scripted(password.or(broker.password), "password")?
            .filter(|_| broker.user.is_some());
        broker.password_file.clone_from(&self.mqtt_password_file);
        if broker.user.is_none() && self.mqtt_password_file.is_some() {
            return Err(Error::new("there is a password, and no user", "pass --mqtt-user"));
        }
        if self.mqtt_ca.is_some() || self.mqtt_cert.is_some() || self.mqtt_alpn.is_some() {
            if broker.trust.is_none() && self.mqtt.is_some() {
                return Err(Error::new(
                    "certificates are for TLS, and the broker's URL has none",
                    "write it as mqtts://HOST:PORT or wss://HOST:PORT",
                ));
            }
            let identity = self.mqtt_cert.clone().map(|certificate| {
                (certificate.clone(), self.mqtt_key.clone().unwrap_or(certificate))
            });
            broker.trust = Some(Trust {
                authority: self.mqtt_ca.clone(),
                identity,
                alpn: self.mqtt_alpn.clone(),
            });
        }
        Ok(broker)
    }

    /// Each broker with its filters, which with a `group` are shared.
    pub fn brokers(
        &self,
        plan: &Plan,
        group: Option<&str>,
        client_id: Option<&str>,
    ) -> Result<Vec<(Broker, Vec<Filter>)>, Error> {
        let clients = plan
            .clients()
            .iter()
            .filter(|client| self.mqtt.is_some() || !client.is_kafka && !is_rest(client));
        let mut brokers = Vec::<(Broker, Vec<Filter>)>::new();
        for client in clients {
            let broker = self.broker(Some(client))?;
            let usual_qos = option(client, "qos").ok().flatten();
            let filter = |(topic, qos): &(String, Option<String>)| Filter {
                topic: topic.clone(),
                qos: u8::from(qos.as_deref().or(usual_qos) != Some("0")),
            };
            let is_same = |other: &Broker| {
                self.mqtt.is_some()
                    || other.to_string() == broker.to_string() && other.user == broker.user
            };
            match brokers.iter_mut().find(|(other, _)| is_same(other)) {
                Some((_, filters)) => filters.extend(client.topics.iter().map(filter)),
                None => brokers.push((broker, client.topics.iter().map(filter).collect())),
            }
        }
        if brokers.is_empty() && self.mqtt.is_some() {
            brokers.push((self.broker(None)?, Vec::new()));
        }
        let durable = |topic: &str| Filter { topic: topic.to_owned(), qos: 1 };
        for (broker, filters) in &mut brokers {
            filters.extend(plan.topics().into_iter().map(durable));
            if !self.subscribe.is_empty() {
                *filters = self.subscribe.iter().map(|topic| durable(topic)).collect();
            } else if filters.is_empty() {
                filters.push(durable("#"));
            }
            *filters = Filter::uncovered(std::mem::take(filters));
            if let Some(group) = group {
                for filter in
                    filters.iter_mut().filter(|filter| !filter.topic.starts_with("$share/"))
                {
                    filter.topic = format!("$share/{group}/{}", filter.topic);
                }
            }
            broker.client_id = client_id.map(str::to_owned);
            let mut texts = [&broker.user, &broker.password, &broker.client_id]
                .into_iter()
                .flatten()
                .chain(filters.iter().map(|filter| &filter.topic));
            if texts.any(|text| text.len() > LONGEST_TEXT) {
                return Err(Error::new(
                    "a filter, the user, the password or the client id is too long for MQTT",
                    "shorten it",
                ));
            }
        }
        Ok(brokers)
    }

    pub fn subscriptions(&self) -> &[String] {
        &self.subscribe
    }
}
