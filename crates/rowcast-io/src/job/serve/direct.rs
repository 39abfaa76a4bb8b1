//! Into a database: a message is acknowledged when its rows are committed.

use std::sync::Arc;

use super::Context;
use super::queue::{Queue, messages};
use super::storing::Storing;
use super::trouble::Trouble;

pub(super) fn run(context: &Arc<Context>, mut queue: Queue, mut storing: Storing) {
    let mut trouble = Trouble::new(context, "the store");
    while let Some(group) = queue.group() {
        if let Err(error) = storing.give_way(None).and_then(|_| storing.tend(true)) {
            storing.done.clear();
            queue.put_back(group);
            queue.pause(trouble.failed(&error));
            continue;
        }
        let until = storing.closing_time();
        let has_work = !group.is_empty() || until.is_some();
        // Once a database has a part of the group, it can no longer be refused, and is repeated as it is.
        let report = loop {
            let stored = has_work.then(|| {
                storing
                    .write(&messages(&group), until)
                    .and_then(|report| storing.commit(None).map(|()| report))
            });
            match stored.transpose() {
                Ok(report) => break Ok(report),
                Err(error) if storing.done.is_empty() || context.is_stopping() => break Err(error),
                Err(error) => queue.pause(trouble.failed(&error)),
            }
        };
        match report {
            Ok(report) => {
                trouble.passed(has_work);
                queue.acknowledge(
                    group,
                    report.map(|report| report.publish(context)).unwrap_or_default(),
                    false,
                );
            }
            Err(error) => {
                storing.done.clear();
                queue.put_back(group);
                queue.pause(trouble.failed(&error));
            }
        }
    }
}
