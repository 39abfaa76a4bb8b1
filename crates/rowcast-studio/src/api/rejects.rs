//! The store's rejects, by their cause.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use rowcast::Context;
use rowcast::decode::Recorded;
use rowcast_io::{Error, Rejects, Replay, Stay, StoredReject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::documents::Document;
use super::overview::{ids_of, label_of};
use super::{Answer, Nothing, capitalised, data, preview};
use crate::app::App;
use crate::feed::SAMPLES;

/// What the rejects of a group share: the policy, and the code and the column of their first failure.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Cause {
    policy: Option<String>,
    code: String,
    column: Option<String>,
}

impl Cause {
    fn of(reject: &StoredReject) -> Self {
        let first = reject.failures.first();
        let code = first.map(|failure| failure.code.clone()).unwrap_or_default();
        Self {
            policy: reject.policy.clone(),
            code,
            column: first.and_then(|failure| failure.field.clone()),
        }
    }

    fn rejects(&self, app: &App) -> Rejects {
        let mut rejects = Rejects::of(&app.store());
        rejects.filter.codes = vec![self.code.clone()];
        rejects
    }

    fn each(&self, app: &App, mut each: impl FnMut(StoredReject)) -> Result<(), Error> {
        self.rejects(app).list(|reject| {
            if Self::of(&reject) == *self {
                each(reject);
            }
            Ok(())
        })
    }
}

fn recorded(reject: &StoredReject) -> Recorded {
    let context = Context::at(reject.received);
    let context = reject.topic.as_deref().map_or(context, |topic| context.with_topic(topic));
    Recorded::of(&reject.payload, reject.label.clone().unwrap_or_default(), &context)
}

/// The newest of a group.
pub(super) fn samples(app: &App, cause: &Cause) -> Result<Vec<Arc<Recorded>>, Error> {
    let mut newest = VecDeque::new();
    cause.each(app, |reject| {
        newest.push_back(reject);
        newest.drain(..newest.len().saturating_sub(SAMPLES));
    })?;
    Ok(newest.iter().map(recorded).map(Arc::new).collect())
}

pub(super) fn groups(app: &App, _: Nothing) -> Answer {
    let store = app.store();
    let mut groups = BTreeMap::<Cause, (u64, i64, StoredReject)>::new();
    if data::exists(&store)? {
        Rejects::of(&store).list(|reject| {
            let first = reject.received.as_micros() / 1000;
            let (count, _, last) =
                groups.entry(Cause::of(&reject)).or_insert_with(|| (0, first, reject.clone()));
            *count += 1;
            *last = reject;
            Ok::<_, Error>(())
        })?;
    }
    let loaded = app.project();
    let files: Vec<_> =
        loaded.project.policies.iter().map(|file| (label_of(app, file), ids_of(file))).collect();
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (count, ..))| std::cmp::Reverse(*count));
    let described = |(cause, (count, first, last)): &(Cause, (u64, i64, StoredReject))| {
        // A policy that runs twice has more after its id.
        let is_its = |id: &String| {
            cause.policy.as_deref().is_some_and(|key| {
                key.strip_prefix(id)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['#', ' ', '@']))
            })
        };
        let file = files
            .iter()
            .find(|(_, ids)| ids.iter().any(is_its))
            .or(files.first().filter(|_| files.len() == 1));
        json!({
            "cause": cause,
            "count": count,
            "first": first,
            "last": last.received.as_micros() / 1000,
            "message": last.failures.first().map(|failure| capitalised(&failure.message)),
            "help": last.failures.first().map(|failure| capitalised(&failure.help)),
            "topic": last.topic,
            "payload": rowcast::text::shorten_to(&String::from_utf8_lossy(&last.payload[..last.payload.len().min(2000)]), 400),
            "file": file.map(|(name, _)| name),
        })
    };
    Ok(json!({"groups": Value::from_iter(groups.iter().map(described))}))
}

#[derive(Deserialize)]
pub(super) struct Trial {
    cause: Cause,
    document: Document,
}

/// How many of a whole group would give rows and no reject.
pub(super) fn mend(app: &App, Trial { cause, document }: Trial) -> Answer {
    let mut sessions = Vec::new();
    let mut count = 0;
    let mut mended = 0;
    cause.each(app, |reject| {
        count += 1;
        let place =
            sessions.iter().position(|(flags, _)| *flags == reject.flags).unwrap_or_else(|| {
                let plan = preview::compile(app, &document, Some(&reject.flags)).ok();
                sessions.push((reject.flags.clone(), plan.map(|plan| plan.session())));
                sessions.len() - 1
            });
        let Some(session) = sessions[place].1.as_mut().filter(|_| reject.is_replayable) else {
            return;
        };
        let message = recorded(&reject);
        let mut has_row = false;
        let mut has_reject = false;
        session.replay(message.labelled(), &message.context(), None, |mapped| {
            has_row |= mapped.outcomes.contributions().len() > 0;
            for outcome in mapped.outcomes {
                *if outcome.is_ok() { &mut has_row } else { &mut has_reject } = true;
            }
        });
        mended += u64::from(has_row && !has_reject);
    })?;
    Ok(json!({"count": count, "mended": mended}))
}

fn reason(stay: &Stay) -> &'static str {
    match stay {
        Stay::Fails => "still fail",
        Stay::Skipped => "now give no row",
        Stay::Renumbered => "are partly stored, under other readings",
        Stay::Incomplete => "were not kept whole",
        Stay::OtherPolicy(_) => "are of a policy that the project no longer has",
    }
}

pub(super) fn replay(app: &App, cause: Cause) -> Answer {
    let mut ids = BTreeSet::new();
    cause.each(app, |reject| _ = ids.insert(reject.id))?;
    let mut settings = Replay::default();
    settings.only = Some(ids);
    let files = &app.reread().project.policies;
    let compile = |flags: &Value| {
        let broken = |_| {
            Error::new(
                "a policy of the project has an error",
                "mend that under Policy, and save it",
            )
        };
        app.host.compile(files, Some(flags)).map_err(broken)
    };
    let tally = cause.rejects(app).replay(&settings, compile, &())?.tally;
    let staying = tally.staying.iter().map(|(stay, count)| json!([count, reason(stay)]));
    Ok(json!({"mended": tally.mended, "rows": tally.rows, "staying": Value::from_iter(staying)}))
}
