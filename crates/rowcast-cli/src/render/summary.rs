//! What a job has done, in lines for people.

use indicatif::HumanCount;
use rowcast::text::shorten;
use rowcast::{OnErrorCount, Skip, Skips};
use rowcast_io::Tally;

use super::counted;

const LISTED_TABLES: usize = 30;

/// A line for each table that got rows.
pub fn tables(tally: &Tally) -> Vec<String> {
    let listed = tally.tables.iter().take(LISTED_TABLES);
    let stored = |table, rows: u64| match rows == 0 && tally.merged.contains_key(table) {
        true => "its windows were updated".to_owned(),
        false => counted(rows, "row"),
    };
    let named: Vec<_> = listed
        .map(|(name @ (dbms, table), rows)| (format!("{dbms}.{table}"), stored(name, *rows)))
        .collect();
    let width = named.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let more = Some(tally.tables.len() - named.len()).filter(|&more| more > 0);
    let lines = named.iter().map(|(name, rows)| format!("{name:width$}  {rows}"));
    lines.chain(more.map(|more| format!("and {}", counted(more as u64, "more table")))).collect()
}

/// The counts: what became of the messages, and of the rows that are not stored.
pub fn totals(tally: &Tally) -> Vec<String> {
    let Tally { messages, rowless, .. } = tally;
    let mut lines =
        vec![format!("{} from {}", counted(tally.rows, "row"), counted(*messages, "message"))];
    if rowless.total() > 0 {
        let skipped = rowless
            .skipped
            .by_reason()
            .map(|(reason, count)| (count, format!("skipped ({})", reason.as_str())));
        let mapped = (messages.saturating_sub(rowless.total()), "gave rows".to_owned());
        let rejected = (rowless.rejected > 0).then(|| (rowless.rejected, "rejected".to_owned()));
        let fates = [mapped].into_iter().chain(skipped).chain(rejected);
        let fates: Vec<_> =
            fates.map(|(count, fate)| format!("{} {fate}", HumanCount(count))).collect();
        lines.push(format!("Messages: {}", fates.join(", ")));
    }
    // That a message is for only some of the policies is no news.
    let telling = |skips: &Skips| {
        Vec::from_iter(skips.by_reason().filter(|(reason, _)| *reason != Skip::Topic))
    };
    let total = |skips: &Skips| telling(skips).iter().map(|(_, count)| count).sum::<u64>();
    if total(&tally.skips) > total(&rowless.skipped) {
        for (reason, count) in telling(&tally.skips) {
            lines.push(format!("{} skipped: {}", HumanCount(count), reason.as_str()));
        }
    }
    let untimely = [
        (tally.untimely.late, "older than the last of its series"),
        (tally.untimely.ahead, "over a day ahead of its receive time"),
    ];
    for (count, why) in untimely.into_iter().filter(|(count, _)| *count > 0) {
        lines.push(format!("{} changed no memory: {why}", counted(count, "row")));
    }
    let dropped: u64 = tally.dropped.values().sum();
    for (count, effect) in
        [(dropped, "added no row"), (tally.conflicts - dropped, "updated its row")]
    {
        if count > 0 {
            lines.push(format!(
                "{} had a key that was already there, and {effect}",
                HumanCount(count)
            ));
        }
    }
    for (code, count) in &tally.rejects {
        lines.push(format!("{} rejected: {code}", HumanCount(*count)));
    }
    if tally.sequence_gaps > 0 {
        lines.push(format!(
            "{} in the `seq` of Sparkplug nodes",
            counted(tally.sequence_gaps, "gap")
        ));
    }
    for OnErrorCount { policy, column, fate, count } in &tally.on_error {
        let values = counted(*count, "value");
        lines.push(format!(
            "{values} did not suit `{}` of `{}`: {fate}",
            shorten(column),
            shorten(policy)
        ));
    }
    lines
}

/// One count for several destinations. They read the same messages, so only their rows add up.
pub fn combined<'t>(tallies: impl Iterator<Item = &'t Tally> + Clone) -> Tally {
    let furthest = tallies.clone().max_by_key(|tally| tally.messages);
    let mut all = furthest.cloned().unwrap_or_default();
    all.rows = tallies.clone().map(|tally| tally.rows).sum();
    all.conflicts = tallies.clone().map(|tally| tally.conflicts).sum();
    for (code, count) in tallies.flat_map(|tally| &tally.rejects) {
        let most = all.rejects.entry(code).or_default();
        *most = (*most).max(*count);
    }
    all
}
