//! Starts and stops storing, and tells how it goes.

use rowcast_io::{Error, Load};
use serde_json::{Value, json};

use super::{Answer, Nothing, capitalised, sentence};
use crate::app::App;
use crate::storing::HISTORY;
use crate::{feed, locked};

const SHOWN: usize = 50;

/// A unit that runs the command as this user, in the project's folder.
fn unit(app: &App, command: &[String]) -> String {
    let escaped = |text: &str| text.replace('%', "%%").replace(['\n', '\r'], " ");
    let program = std::env::current_exe()
        .map_or("rowcast".into(), |path| path.to_string_lossy().into_owned());
    let program = if program.contains([' ', '\'', '"', '\\']) {
        Value::from(program).to_string()
    } else {
        program
    };
    let arguments = command[1..].join(" ").replace('$', "$$");
    let folder = std::env::current_dir().unwrap_or_else(|_| app.folder.root().to_owned());
    let user =
        std::env::var("USER").map(|name| format!("User={}\n", escaped(&name))).unwrap_or_default();
    let password = match needs_password(app) {
        true => {
            "# This file has the line ROWCAST_MQTT_PASSWORD=…\nEnvironmentFile=/etc/rowcast/environment\n"
        }
        false => "",
    };
    format!(
        "[Unit]\nDescription=rowcast\nWants=network-online.target\nAfter=network-online.target\n\n\
         [Service]\n{user}WorkingDirectory={}\n{password}ExecStart={} {}\nExecReload=kill -HUP $MAINPID\nRestart=always\nRestartSec=5\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        escaped(&folder.to_string_lossy()),
        escaped(&program),
        escaped(&arguments),
    )
}

/// Whether the broker has a password that no file holds.
fn needs_password(app: &App) -> bool {
    app.project()
        .project
        .broker
        .as_ref()
        .is_some_and(|(broker, _)| broker.password.is_some() && broker.password_file.is_none())
}

fn silent_topics(app: &App) -> (usize, Vec<Value>) {
    let now = feed::now();
    let feed = locked(&app.feed);
    let mut silent: Vec<_> =
        feed.topics.iter().filter_map(|(name, topic)| Some((name, topic.silence(now)?))).collect();
    silent.sort_by(|a, b| a.1.1.total_cmp(&b.1.1));
    let shown = silent
        .iter()
        .take(SHOWN)
        .map(|(name, (usual, since))| json!({"topic": &***name, "usual": usual, "since": since}));
    (silent.len(), shown.collect())
}

pub(super) fn status(app: &App, _: Nothing) -> Answer {
    let is_running = app.storing.is_running();
    let health =
        locked(&app.storing.service).as_ref().map(|service| (service.is_ready(), service.health()));
    let command = app.host.serve_command(&app.choices());
    let (silent_count, silent) = silent_topics(app);
    let stores = app
        .project()
        .project
        .destinations
        .iter()
        .map(|it| it.name())
        .collect::<Result<Vec<_>, _>>()?;
    let (unit, needs_password) = (unit(app, &command), needs_password(app));

    let readings = locked(&app.storing.meter.0);
    let now = readings.started.filter(|_| is_running).map_or(0, |start| start.elapsed().as_secs());
    let of_second = |second| {
        readings
            .seconds
            .iter()
            .find(|[known, ..]| *known == second)
            .map_or([0, 0], |it| [it[1], it[2]])
    };
    let tally = &readings.tally;
    let table = |((dbms, table), rows): (&(String, String), &u64)| json!({"dbms": dbms, "table": table, "rows": rows});
    Ok(json!({
        "isRunning": is_running,
        "isReady": health.as_ref().is_some_and(|(is_ready, _)| *is_ready),
        "seconds": now,
        "failure": readings.failure.as_ref().map(sentence),
        "problems": health.as_ref().map(|(_, it)| Vec::from_iter(it.problems.iter().map(|line| capitalised(line)))).unwrap_or_default(),
        "backlogBytes": health.as_ref().map_or(0, |(_, it)| it.backlog_bytes),
        "commitMillis": readings.last_commit.map(|took| took.as_secs_f64() * 1000.0),
        "history": Vec::from_iter((now.saturating_sub(HISTORY as u64)..now).map(of_second)),
        "messages": tally.messages,
        "rows": tally.rows,
        "rejects": tally.rejected(),
        "tables": Value::from_iter(tally.tables.iter().take(SHOWN).map(table)),
        "silentCount": silent_count,
        "silent": silent,
        "stores": stores,
        "command": command.join(" "),
        "needsPassword": needs_password,
        "unit": unit,
    }))
}

pub(super) fn start(app: &App, _: Nothing) -> Answer {
    let choices = app.choices();
    app.storing.start(|observer| app.host.serve(&choices, observer)).map(|()| json!({}))
}

pub(super) fn stop(app: &App, _: Nothing) -> Answer {
    app.storing.stop().map(|()| json!({}))
}

/// Does what `rowcast run` does with the files that the command line names.
pub(super) fn load(app: &App, _: Nothing) -> Answer {
    let project = &app.reread().project;
    let (paths, reading) = app.host.inputs();
    if paths.is_empty() {
        return Err(Error::new("the studio was given no file", "name some: rowcast studio FILE"));
    }
    let broken = |_| {
        Error::new(
            "a policy of the project has an error, or it has none",
            "mend that under Policy, and save it",
        )
    };
    let mut load = Load::new(&app.host.compile(&project.policies, None).map_err(broken)?, paths);
    load.reading = reading;
    let reports =
        load.run_all(&project.destinations, &())?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let tally = reports.first().map(|report| report.tally.clone()).unwrap_or_default();
    Ok(json!({"messages": tally.messages, "rows": tally.rows, "rejects": tally.rejected()}))
}
