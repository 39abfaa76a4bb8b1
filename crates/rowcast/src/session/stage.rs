//! What must be remembered from one message to the next: their count, and open windows.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use crate::exec::Reader;
use crate::json::{Json, Kind, write_string};
use crate::mapper::Context;
use crate::plan::{Aggregate, Length, Program, Reducer};
use crate::value::{Timestamp, Value};

/// Numbers one stream of messages, and folds them into the windows of an EdgeCommons `aggregate`.
///
/// It stands before a [`Mapper`](crate::Mapper), and gives what that is to map. For other policies
/// it passes each message on.
///
/// ```
/// use rowcast::{Context, Plan, Timestamp, Value};
///
/// let plan = Plan::compile(r#"{"sink": {"type": "file"}, "aggregate": {"window": "1m", "fn": "sum"}}"#)?;
/// let mut stage = plan.stage();
/// let mut mapper = plan.mapper();
/// let mut sums = Vec::new();
/// let mut map = |message: &[u8], context: &Context<'_>| {
///     for outcome in mapper.map(message, context) {
///         sums.push(outcome.unwrap().get("valueDouble") == Some(Value::Float(3.0)));
///     }
/// };
/// let message = r#"{"body": {"samples": [{"value": 1}, {"value": 2}]}}"#;
/// stage.push(message, &Context::at(Timestamp::from_micros(0)), &mut map);
/// stage.finish(&mut map);
/// assert_eq!(sums, [true]);
/// # Ok::<(), rowcast::CompileError>(())
/// ```
pub struct Stage {
    program: Arc<Program>,
    reader: Reader,
    /// How many messages it has given.
    pub(crate) offset: u64,
    /// By group and, for a window of time, its start.
    open: foldhash::HashMap<(String, i64), Window>,
    /// The windows of time, in the order in which they close.
    due: BTreeMap<(i64, u64), (String, i64)>,
    opened: u64,
}

/// Stores keep these, so a field may be added but not changed.
#[derive(Serialize, Deserialize)]
struct Window {
    group: String,
    number: u64,
    start: i64,
    end: i64,
    /// The first message's members but its body, and its signal, each as JSON.
    envelope: BTreeMap<String, String>,
    signal: String,
    count: u64,
    numbers: u64,
    /// As bits, since JSON has no infinity.
    sum: u64,
    extremes: Option<(f64, f64)>,
    first: String,
    last: String,
}

type Each<'e> = &'e mut dyn FnMut(&[u8], &Context<'_>);

impl Stage {
    pub(crate) fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            reader: Reader::default(),
            offset: 0,
            open: Default::default(),
            due: BTreeMap::new(),
            opened: 0,
        }
    }

    /// Takes a message. Gives `each` the windows that it closes, and the message itself unless it
    /// is folded into one.
    pub fn push(
        &mut self,
        message: impl AsRef<[u8]>,
        context: &Context<'_>,
        mut each: impl FnMut(&[u8], &Context<'_>),
    ) {
        self.advance(context.received, &mut each);
        if !self.fold(message.as_ref(), millis(context.received), &mut each) {
            each(message.as_ref(), &self.numbered(*context));
        }
    }

    /// Gives `each` the windows whose time is over at `now`. Call it while no message comes.
    pub fn advance(
        &mut self,
        now: impl Into<Timestamp>,
        mut each: impl FnMut(&[u8], &Context<'_>),
    ) {
        let now = millis(now.into());
        while let Some(first) = self.due.first_entry().filter(|first| first.key().0 <= now) {
            if let Some(window) = self.open.remove(&first.remove()) {
                self.close(window, &mut each);
            }
        }
    }

    /// Gives `each` all open windows, as at the end of a file.
    pub fn finish(&mut self, mut each: impl FnMut(&[u8], &Context<'_>)) {
        let mut windows: Vec<_> = self.open.drain().map(|(_, window)| window).collect();
        self.due.clear();
        windows.sort_by_key(|window| (window.end, window.number));
        windows.into_iter().for_each(|window| self.close(window, &mut each));
    }

    pub(crate) fn first_end(&self) -> Option<Timestamp> {
        Some(Timestamp::from_micros(self.due.first_key_value()?.0.0.saturating_mul(1000)))
    }

    pub(crate) fn numbered<'c>(&mut self, context: Context<'c>) -> Context<'c> {
        self.offset += 1;
        Context { offset: Some(self.offset - 1), ..context }
    }

    /// The open windows as JSON; `None` if there is none.
    pub(crate) fn saved(&self) -> Option<String> {
        let windows: Vec<_> = self.open.values().collect();
        serde_json::to_string(&windows).ok().filter(|_| !windows.is_empty())
    }

    /// Takes in the windows that were [`saved`](Self::saved).
    pub(crate) fn restore(&mut self, saved: &str) -> serde_json::Result<()> {
        let is_timed =
            matches!(self.program.aggregate, Some(Aggregate { length: Length::Millis(_), .. }));
        for window in serde_json::from_str::<Vec<Window>>(saved)? {
            self.opened = self.opened.max(window.number + 1);
            let key = (window.group.clone(), if is_timed { window.start } else { 0 });
            self.due.extend(is_timed.then(|| ((window.end, window.number), key.clone())));
            self.open.insert(key, window);
        }
        Ok(())
    }

    /// Tells whether the message is one that windows take.
    pub(super) fn fold(&mut self, message: &[u8], now: i64, each: Each<'_>) -> bool {
        let Some(aggregate) = &self.program.aggregate else { return false };
        let Some((json, arena)) = self.reader.read_strict(message) else { return false };

        let Some(samples) =
            json.below(&["body", "samples"], arena).filter(|json| json.is(Kind::List))
        else {
            return false;
        };
        let mut values = Vec::new();
        samples
            .elements()
            .filter_map(|sample| sample.get("value", arena))
            .for_each(|value| flatten(value, &mut values));
        let (Some(first), Some(last)) = (values.first(), values.last()) else { return true };

        let group = match json.below(&aggregate.by, arena) {
            Some(json) if json.is_string() => json.text(arena),
            Some(json) if !json.is(Kind::Null) => json.sorted(arena),
            _ => "",
        };
        let span = match aggregate.length {
            Length::Millis(length) => {
                Some(now - now.rem_euclid(length)).map(|start| (start, start + length))
            }
            Length::Values(_) => None,
        };
        let key = (group.to_owned(), span.map_or(0, |(start, _)| start));
        let window = self.open.entry(key.clone()).or_insert_with(|| {
            let number = self.opened;
            let (start, end) = span.unwrap_or((now, now));
            self.opened += 1;
            self.due.extend(span.map(|_| ((end, number), key.clone())));
            let signal = json.below(&["body", "signal"], arena);
            Window {
                group: group.to_owned(),
                number,
                start,
                end,
                envelope: envelope(json, arena),
                signal: signal.map_or("null", |signal| signal.sorted(arena)).to_owned(),
                count: 0,
                numbers: 0,
                sum: 0.0_f64.to_bits(),
                extremes: None,
                first: first.sorted(arena).to_owned(),
                last: String::new(),
            }
        });
        window.add(&values);
        last.sorted(arena).clone_into(&mut window.last);
        if let Length::Values(most) = aggregate.length {
            window.end = now;
            if window.count >= most
                && let Some(window) = self.open.remove(&key)
            {
                self.close(window, each);
            }
        }
        true
    }

    fn close(&mut self, window: Window, each: Each<'_>) {
        let context =
            self.numbered(Context::at(Timestamp::from_micros(window.end.saturating_mul(1000))));
        let reducers =
            self.program.aggregate.as_ref().map_or(&[][..], |aggregate| &aggregate.reducers);
        each(window.message(reducers).as_bytes(), &context);
    }
}

pub(super) fn millis(instant: Timestamp) -> i64 {
    instant.as_micros().div_euclid(1000)
}

fn flatten<'a>(json: Json<'a>, values: &mut Vec<Json<'a>>) {
    match json.kind() {
        Kind::List => json.elements().for_each(|element| flatten(element, values)),
        _ => values.push(json),
    }
}

fn envelope<'a>(message: Json<'a>, arena: &'a Bump) -> BTreeMap<String, String> {
    let members = |json: Json<'a>, but: &'static str| -> BTreeMap<String, String> {
        let all = json.members().map(|(key, value)| (key.text(arena), value));
        all.filter(|(key, _)| *key != but)
            .map(|(key, value)| (key.to_owned(), value.sorted(arena).to_owned()))
            .collect()
    };
    let mut header =
        message.get("header", arena).map(|json| members(json, "name")).unwrap_or_default();
    header.insert("name".to_owned(), "\"ProcessedTelemetry\"".to_owned());
    let mut envelope = members(message, "body");
    envelope.insert("header".to_owned(), object(header));
    envelope
}

/// An object of values that are JSON already.
fn object(members: BTreeMap<impl AsRef<str>, String>) -> String {
    let mut out = vec![b'{'];
    for (key, value) in members {
        out.extend((out.len() > 1).then_some(b','));
        write_string(&mut out, key.as_ref());
        out.push(b':');
        out.extend(value.bytes());
    }
    String::from_utf8_lossy(&out).into_owned() + "}"
}

impl Window {
    fn add(&mut self, values: &[Json<'_>]) {
        self.count += values.len() as u64;
        let numbers =
            values.iter().filter(|json| matches!(json.kind(), Kind::Integer | Kind::Real));
        for number in
            numbers.filter_map(|json| json.spelling().parse().ok().filter(|n: &f64| n.is_finite()))
        {
            let (min, max) = self.extremes.unwrap_or((number, number));
            self.extremes = Some((min.min(number), max.max(number)));
            self.sum = (f64::from_bits(self.sum) + number).to_bits();
            self.numbers += 1;
        }
    }

    fn reduced(&self, reducer: Reducer) -> String {
        let number = self.extremes.map(|(min, max)| (f64::from_bits(self.sum), min, max));
        let number = match reducer {
            Reducer::Count => return self.count.to_string(),
            Reducer::First => return self.first.clone(),
            Reducer::Last => return self.last.clone(),
            Reducer::Avg => number.map(|(sum, ..)| sum / self.numbers as f64),
            Reducer::Sum => number.map(|(sum, ..)| sum),
            Reducer::Min => number.map(|(_, min, _)| min),
            Reducer::Max => number.map(|(.., max)| max),
        };
        number.filter(|number| number.is_finite()).map_or(Value::Null, Value::Float).to_string()
    }

    fn message(mut self, reducers: &[Reducer]) -> String {
        let all = object(
            reducers.iter().map(|&reducer| (reducer.name(), self.reduced(reducer))).collect(),
        );
        let value = reducers.first().map_or("null".to_owned(), |&first| self.reduced(first));
        let Self { signal, start, end, count, .. } = &self;
        let window = format!(r#"{{"count":{count},"endMs":{end},"startMs":{start}}}"#);
        let samples = format!(r#"[{{"quality":"GOOD","value":{value}}}]"#);
        let body =
            format!(r#"{{"agg":{all},"samples":{samples},"signal":{signal},"window":{window}}}"#);
        self.envelope.insert("body".to_owned(), body);
        object(self.envelope)
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stage").field("offset", &self.offset).finish_non_exhaustive()
    }
}
