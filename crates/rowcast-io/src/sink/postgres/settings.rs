//! A connection's settings, from where libpq takes them: the URL, a service, the environment, and the
//! password file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

/// Each keyword that has a variable.
const VARIABLES: [(&str, &str); 21] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslsni", "PGSSLSNI"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
];

/// By their keywords.
#[derive(Default)]
pub(super) struct Settings(BTreeMap<String, String>);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A file that libpq looks for in the user's home.
pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}

impl Settings {
    /// `url` is what follows `postgres://`. An error is the end of a sentence, and shows no value.
    pub fn read(url: &str) -> Result<Self, String> {
        let mut settings = Self::of_url(url)?;
        if let Some(name) = settings.take("service").or_else(|| variable("PGSERVICE")) {
            settings.add_service(&name)?;
        }
        for (keyword, name) in VARIABLES {
            settings.set_if_unset(keyword, &variable(name).unwrap_or_default());
        }
        Ok(settings)
    }

    fn of_url(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_in_password = |start: &str| start.contains('@') && !start.contains('=');
        if base.matches('@').count() > 1
            || query.split_inclusive('@').next().is_some_and(is_in_password)
        {
            return Err(
                "`@` and `?` in a user or a password must be written %40 and %3F".to_owned()
            );
        }
        let mut settings = Self::default();
        let mut set = |keyword: &str, value: &str| {
            settings.set_if_unset(keyword, &percent_decode_str(value).decode_utf8_lossy())
        };
        for pair in query.rsplit('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or("a setting after `?` has no `=`")? {
                ("ssl", "true") => set("sslmode", "require"),
                (keyword, value) => set(keyword, value),
            }
        }
        let (login, rest) = base.split_once('@').unwrap_or(("", base));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(host_and_port).unzip();
        set("user", user);
        set("password", password);
        set("dbname", database);
        set("host", &hosts.join(","));
        if ports.iter().any(|port| !port.is_empty()) {
            set("port", &ports.join(","));
        }
        Ok(settings)
    }

    fn add_service(&mut self, name: &str) -> Result<(), String> {
        let own =
            variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
        let shared =
            variable("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
        let heading = format!("[{name}]");
        for text in
            own.into_iter().chain(shared).filter_map(|file| std::fs::read_to_string(file).ok())
        {
            let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
            if lines.any(|line| line == heading) {
                let section = lines.take_while(|line| !line.starts_with('['));
                for (keyword, value) in section.filter_map(|line| line.split_once('=')) {
                    self.set_if_unset(keyword, value);
                }
                return Ok(());
            }
        }
        Err("no service file has its `service`".to_owned())
    }

    pub fn set_if_unset(&mut self, keyword: &str, value: &str) {
        if !value.is_empty() {
            self.0.entry(keyword.to_owned()).or_insert_with(|| value.to_owned());
        }
    }

    pub fn has(&self, keyword: &str) -> bool {
        self.0.contains_key(keyword)
    }

    pub fn take(&mut self, keyword: &str) -> Option<String> {
        self.0.remove(keyword)
    }

    /// As `keyword='value'`.
    pub fn to_text(&self) -> String {
        let quoted =
            |value: &str| format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
        Vec::from_iter(self.0.iter().map(|(keyword, value)| format!("{keyword}={}", quoted(value))))
            .join(" ")
    }
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

/// The password on the first line of a password file that is for a host, port, database and user.
pub(super) fn password_in(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut fields = vec![String::new()];
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match c {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(chars.next()),
                _ => fields.last_mut()?.push(c),
            }
        }
        let is_for_it =
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| is_for_it)
    })
}
