//! Through the spool: one thread acknowledges what it has spooled, and another stores that.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcast::{Row, Timestamp};

use super::mapping::{Mapping, stretches};
use super::queue::{Queue, messages};
use super::report::Report;
use super::spool::{Appender, Spool};
use super::storing::Storing;
use super::trouble::Trouble;
use super::{Context, TICK};
use crate::error::{Error, Result};
use crate::pipeline::Encoder;
use crate::source::live::{Parcel, Verdict};

const SILENCE: Duration = Duration::from_secs(30);

/// For a reply's counts, the rows need only be made.
#[derive(Clone)]
struct Discard;

impl Encoder for Discard {
    type Batch = ();

    fn row(&mut self, _: &Row<'_>, _: u32, _: Timestamp) {}

    fn take(&mut self) {}
}

fn verdicts(mapping: &mut Mapping<Discard>, group: &[Parcel]) -> Result<Vec<Verdict>> {
    let requests: Vec<_> = group
        .iter()
        .filter(|parcel| parcel.awaits_reply())
        .flat_map(|parcel| &parcel.messages)
        .collect();
    let mut report = Report::default();
    stretches(&requests)
        .try_for_each(|messages| mapping.map(messages, None).map(|stretch| report.add(stretch)))?;
    Ok(report.verdicts)
}

/// Notices a database that has stopped answering, which the thread that waits for it cannot.
struct Watch {
    trouble: Trouble,
    /// How far the spool is stored, and since when something has waited there.
    stored: (u64, Instant),
}

impl Watch {
    fn look(&mut self, context: &Context, spool: &Spool) {
        let (span, mut counts) = (spool.span(), context.metrics.counts());
        counts.spooled_bytes = span.end - span.start;
        let is_known = counts.troubles.contains_key("the store");
        drop(counts);
        if span.is_empty()
            || span.start != self.stored.0
            || is_known
            || context.settings.files.is_some()
        {
            self.stored = (span.start, Instant::now());
            self.trouble.passed(!is_known);
        } else if self.stored.1.elapsed() > SILENCE {
            let message =
                format!("the database has committed nothing for {} seconds", SILENCE.as_secs());
            self.trouble.failed(&Error::new(message, "see what its sessions wait for"));
        }
    }
}

pub(super) fn take_in(context: &Arc<Context>, mut queue: Queue, spool: &Spool) {
    let (mut appender, mut trouble) = (Appender::new(spool), Trouble::new(context, "the spool"));
    let mut mapping = Mapping::new(context.policies(), Discard, None);
    let mut watch =
        Watch { trouble: Trouble::new(context, "the database"), stored: (0, Instant::now()) };
    while let Some(group) = queue.group() {
        watch.look(context, spool);
        if !Arc::ptr_eq(&mapping.policies, &context.policies()) {
            mapping = Mapping::new(context.policies(), Discard, None);
        }
        let has_work = !group.is_empty();
        let spooled =
            if has_work { appender.append(messages(&group).into_iter()) } else { Ok(true) };
        let pause = match spooled {
            Ok(true) => {
                trouble.passed(has_work);
                let verdicts = verdicts(&mut mapping, &group).unwrap_or_default();
                queue.acknowledge(group, verdicts, true);
                continue;
            }
            Ok(false) => {
                let message = format!(
                    "the spool has its {} bytes, so no message is acknowledged",
                    spool.limit
                );
                trouble
                    .failed(&Error::new(message, "mend the destination, or raise --spool-size"))
                    .min(TICK)
            }
            Err(error) => trouble.failed(&error),
        };
        spool.ask_for_room();
        queue.put_back(group);
        queue.pause(pause);
    }
    spool.close();
}

pub(super) fn store(context: &Arc<Context>, mut storing: Storing, spool: &Spool) {
    let mut trouble = Trouble::new(context, "the store");
    // What was read before a failure is in the log and the metrics already.
    let mut told = 0;
    while let Err(error) = drain(context, &mut storing, spool, (&mut trouble, &mut told)) {
        storing.done.clear();
        let mut wait = trouble.failed(&error);
        while !wait.is_zero() && !spool.is_closed() {
            std::thread::sleep(wait.min(TICK));
            wait = wait.saturating_sub(TICK);
        }
        if spool.is_closed() {
            return context.log.note(&format!(
                "{} bytes stay in the spool, and are stored at the next start",
                spool.length()
            ));
        }
    }
    spool.remove();
}

/// Stores the spool until it is closed and empty.
fn drain(
    context: &Context,
    storing: &mut Storing,
    spool: &Spool,
    (trouble, told): (&mut Trouble, &mut u64),
) -> Result<()> {
    let mut position = storing.position()?.max(spool.span().start);
    spool.release(position);
    let holds_rows = context.settings.files.is_some();
    loop {
        let (was_closed, start) = (spool.is_closed(), position);
        let messages = match spool.read(&mut position, TICK) {
            Err(error) if position > start => {
                context.log.setback(&error);
                Vec::new()
            }
            other => other?,
        };
        if storing.give_way(Some(start))? {
            spool.release(start);
        }
        let span = spool.span();
        let is_idle = position == span.end;
        let until = storing.closing_time().filter(|_| is_idle);
        if !messages.is_empty() || until.is_some() {
            let report = storing.write(&Vec::from_iter(&messages), until)?;
            if position > *told || messages.is_empty() {
                *told = position.max(*told);
                report.publish(context);
            }
        }
        storing.tend(false)?;
        let is_last = was_closed && is_idle;
        let needs_room =
            position - span.start > spool.limit / 2 || is_idle && spool.take_need_for_room();
        let has_news = position > span.start || until.is_some();
        if is_last || storing.is_due() || has_news && (needs_room || is_idle && !holds_rows) {
            storing.commit(Some(position))?;
            spool.release(position);
            trouble.passed(has_news);
        }
        trouble.passed(false);
        if is_last {
            return Ok(());
        }
    }
}
