//! Where requests are taken, and from whom.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use rowcast::Plan;
use rowcast::text::shorten;
use rowcast_io::live::Http;

use super::{mqtt, secret};
use crate::failure::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpFlags {
    /// Take POST and PUT requests on a port of this machine alone, or on HOST:PORT
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// A file that holds the bearer token of requests [default: the token in ROWCAST_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Take requests from other machines with no token
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// Let a request's `dbms` and `table` headers say where its rows go
    #[arg(long)]
    allow_routing_headers: bool,
}

fn resolved(text: &str) -> Result<Vec<SocketAddr>, Error> {
    let whole = match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => text.trim_start_matches("http://").trim_end_matches('/').to_owned(),
    };
    let no_address = |_| {
        Error::new(
            format!("`{}` is no address to listen on", shorten(text)),
            "give a port, such as 8080, or HOST:PORT, such as 0.0.0.0:8080",
        )
    };
    whole.to_socket_addrs().map(Iterator::collect).map_err(no_address)
}

pub fn listen(text: &str) -> Result<TcpListener, Error> {
    TcpListener::bind(resolved(text)?.as_slice()).map_err(|error| {
        Error::new(
            Error::io("listen on", text, error).to_string(),
            "choose another port or address, or end the program that has it",
        )
    })
}

impl HttpFlags {
    pub fn is_given(&self) -> bool {
        self.http.is_some()
    }

    /// A script's `broker = rest` gives the port, if it has one.
    pub fn open(&self, plan: &Plan, has_other_source: bool) -> Result<Option<Http>, Error> {
        let address = match (&self.http, plan.clients().iter().find(|client| mqtt::is_rest(client)))
        {
            (Some(address), _) => address,
            (None, Some(_)) if has_other_source => return Ok(None),
            (None, Some(client)) => mqtt::option(client, "port")?.ok_or_else(|| {
                Error::new("the script has `broker = rest`, and no port", "pass --http PORT")
            })?,
            (None, None) => return Ok(None),
        };
        let token = secret(self.token_file.as_deref(), "ROWCAST_TOKEN")?
            .filter(|_| !self.no_auth)
            .map(|token| token.trim().to_owned());
        if token.is_none()
            && !self.no_auth
            && resolved(address)?.iter().any(|socket| !socket.ip().is_loopback())
        {
            let message = format!("anyone who reaches {address} could write to the store");
            return Err(Error::new(
                message,
                "set a bearer token in ROWCAST_TOKEN or with --token-file, or pass --no-auth",
            ));
        }
        Ok(Some(Http {
            listener: listen(address)?,
            token,
            allows_routing: self.allow_routing_headers,
        }))
    }
}
