//! Gathers rows into the windows of rollups, and closes those.

mod total;
mod window;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

pub use window::Window;

use crate::exec::{Contribution, write_key};
use crate::plan::{Program, RollupShape};
use crate::row::{Layout, Route};
use crate::value::Timestamp;
use crate::value::scalar::Scalar;
use crate::{Plan, StateError};
use window::{Contents, Saved, Target};

/// Past this, all windows close early, and later rows for them make rows of their own.
const MOST_BYTES: usize = 128 << 20;
/// What a series and a window take beside their keys and their contents.
const SERIES_BYTES: usize = 200;
const WINDOW_BYTES: usize = 100;
const CACHED: usize = 4096;

type Key = Arc<[u8]>;
/// A target's place, with what keeps the addresses that it is known by from being reused.
type Addressed = (u32, Arc<Route>, Arc<RollupShape>);
type Each<'e> = &'e mut dyn FnMut(Window);

/// The open windows of a plan's rollups.
///
/// A [`Session`](crate::Session) has its own. A caller that must choose which rows count
/// [takes them over](crate::Session::detach_windows).
pub struct Windows {
    program: Arc<Program>,
    is_merged: bool,
    targets: Vec<Arc<Target>>,
    /// The places of those: by the name of their table, and by the addresses of what a contribution has.
    by_table: HashMap<Vec<u8>, Vec<u32>>,
    by_address: HashMap<(usize, usize, u32), Addressed>,
    layouts: HashMap<(usize, Vec<Box<str>>), Arc<Layout>>,
    /// By their target's place and their values.
    series: HashMap<Key, Series>,
    /// No later than when each window will have had no row for its length; and its start and its series.
    due: BinaryHeap<Reverse<(i64, i64, Key)>>,
    changed: Vec<Key>,
    /// The numbers of the windows that were saved, and have closed since.
    closed: Vec<u64>,
    opened: u64,
    open: usize,
    bytes: usize,
    key: Vec<u8>,
}

struct Series {
    target: u32,
    is_changed: bool,
    values: Arc<[Scalar]>,
    /// In the order of their starts.
    windows: VecDeque<Open>,
}

struct Open {
    number: u64,
    arrival: i64,
    is_saved: bool,
    is_changed: bool,
    contents: Contents,
}

impl Open {
    fn length(&self) -> i64 {
        self.contents.end - self.contents.start
    }
}

impl Windows {
    /// What the key of each saved window starts with.
    pub const PREFIX: &str = "window ";

    /// With `is_merged`, its rows have the further columns that a database merges them by.
    pub(crate) fn new(program: Arc<Program>, is_merged: bool) -> Self {
        Self {
            program,
            is_merged,
            targets: Vec::new(),
            by_table: HashMap::default(),
            by_address: HashMap::default(),
            layouts: HashMap::default(),
            series: HashMap::default(),
            due: BinaryHeap::new(),
            changed: Vec::new(),
            closed: Vec::new(),
            opened: 0,
            open: 0,
            bytes: 0,
            key: Vec::new(),
        }
    }

    /// For a plan whose rows go into a database, which [merges](crate::schema::Merge) those of one
    /// window. They may be [finished](Self::finish) at any time.
    pub fn merged(plan: &Plan) -> Self {
        Self::new(Arc::clone(&plan.program), true)
    }

    /// For one whose rows stay as they are written.
    pub fn whole(plan: &Plan) -> Self {
        Self::new(Arc::clone(&plan.program), false)
    }

    /// Whether no window is open.
    pub fn is_empty(&self) -> bool {
        self.open == 0
    }

    fn place_of(&mut self, target: Target) -> u32 {
        let of_table = self.by_table.entry(target.route.identity.clone()).or_default();
        let is_same = |&&place: &&u32| {
            let known = &self.targets[place as usize];
            known.entry == target.entry && known.shape == target.shape
        };
        of_table.iter().find(is_same).copied().unwrap_or_else(|| {
            self.targets.push(Arc::new(target));
            *of_table.push_mut(self.targets.len() as u32 - 1)
        })
    }

    #[inline(always)]
    fn target_of(&mut self, Contribution { share, route, .. }: &Contribution<'_>) -> u32 {
        let policy = share.position.policy.unwrap_or_default();
        let shape = &share.rollup.shape;
        let address = (Arc::as_ptr(route).addr(), Arc::as_ptr(shape).addr(), policy.0);
        if let Some((place, ..)) = self.by_address.get(&address) {
            return *place;
        } else if self.by_address.len() > CACHED {
            self.by_address.clear();
        }
        let place = self.place_of(Target {
            route: Arc::clone(route),
            shape: Arc::clone(shape),
            policy,
            entry: self
                .program
                .entries
                .get(policy.0 as usize)
                .map(|entry| entry.key.clone())
                .unwrap_or_default(),
            is_merged: self.is_merged,
            layout: OnceLock::new(),
        });
        self.by_address.insert(address, (place, Arc::clone(route), Arc::clone(shape)));
        place
    }

    /// Adds a row that was received at this time. `each` gets the windows that it closes.
    pub fn add(&mut self, contribution: &Contribution<'_>, received: Timestamp, each: Each<'_>) {
        if self.next_tick().is_some_and(|due| due <= received) {
            self.tick(received, each);
        }
        let share = contribution.share;
        let time = share.time.as_micros();
        let target = self.target_of(contribution);
        let values = &share.values[..share.rollup.shape.series.len()];
        self.key.clear();
        self.key.extend_from_slice(&target.to_le_bytes());
        write_key(&mut self.key, values.iter().copied());
        let series = self.series.get_mut(&*self.key);
        // Most rows are for the last window of a series that has changed before.
        if let Some(series) = series.filter(|series| series.is_changed)
            && series
                .windows
                .front()
                .is_some_and(|first| time < first.contents.end + first.length())
            && let Some(open) = series
                .windows
                .back_mut()
                .filter(|it| (it.contents.start..it.contents.end).contains(&time))
            && share.row.is_none()
        {
            open.contents.add(contribution);
            open.arrival = received.as_micros();
            open.is_changed = true;
            return;
        }
        self.add_to_any(contribution, target, received.as_micros(), each);
    }

    #[inline(never)]
    fn add_to_any(
        &mut self,
        contribution: &Contribution<'_>,
        target: u32,
        arrival: i64,
        each: Each<'_>,
    ) {
        let share = contribution.share;
        let values = || {
            share.values[..share.rollup.shape.series.len()]
                .iter()
                .map(|&value| value.into())
                .collect()
        };
        let key = self.series_at_key(target, values);
        let span = share.rollup.period.window(share.time);
        let Some(series) = self.series.get_mut(&key) else { return };
        if !std::mem::replace(&mut series.is_changed, true) && !self.is_merged {
            self.changed.push(Arc::clone(&key));
        }
        let found =
            series.windows.binary_search_by_key(&span.0.as_micros(), |open| open.contents.start);
        let place = found.unwrap_or_else(|place| {
            let contents = Contents::new(span, &share.rollup.shape);
            self.bytes += WINDOW_BYTES + contents.bytes();
            let open =
                Open { number: self.opened, arrival, is_saved: false, is_changed: true, contents };
            self.opened += 1;
            self.open += 1;
            self.due.extend((!self.is_merged).then(|| {
                Reverse((arrival + open.length(), open.contents.start, Arc::clone(&key)))
            }));
            if series.windows.len() < 2 {
                series.windows.reserve_exact(1);
            }
            series.windows.insert(place, open);
            place
        });
        let open = &mut series.windows[place];
        self.bytes -= open.contents.bytes();
        open.contents.add(contribution);
        self.bytes += open.contents.bytes();
        open.arrival = arrival;
        open.is_changed = true;
        let is_over = |open: &&Open| {
            !share.is_ahead
                && !self.is_merged
                && share.time.as_micros() >= open.contents.end + open.length()
        };
        for _ in 0..series.windows.iter().take_while(is_over).count() {
            self.close(&key, 0).into_iter().for_each(&mut *each);
        }
        if self.bytes > MOST_BYTES {
            self.finish(each);
        } else if self.due.len().max(self.changed.len()) > 2 * self.open + CACHED {
            // Both lists keep entries of windows that have closed.
            self.changed = self
                .series
                .iter()
                .filter(|(_, it)| it.is_changed)
                .map(|(key, _)| Arc::clone(key))
                .collect();
            let deadlines = self
                .series
                .iter()
                .flat_map(|(key, series)| series.windows.iter().map(move |open| (key, open)));
            self.due = deadlines
                .map(|(key, open)| {
                    Reverse((open.arrival + open.length(), open.contents.start, Arc::clone(key)))
                })
                .collect();
        }
    }

    /// The key of the series that `self.key` names, which is made if need be.
    fn series_at_key(&mut self, target: u32, values: impl FnOnce() -> Arc<[Scalar]>) -> Key {
        if let Some((key, _)) = self.series.get_key_value(&*self.key) {
            return Arc::clone(key);
        }
        let key = Key::from(&*self.key);
        self.bytes += SERIES_BYTES + 2 * key.len();
        self.series.insert(
            Arc::clone(&key),
            Series { target, is_changed: false, values: values(), windows: VecDeque::new() },
        );
        key
    }

    fn close(&mut self, key: &[u8], place: usize) -> Option<Window> {
        let series = self.series.get_mut(key)?;
        let open = series.windows.remove(place)?;
        let target = Arc::clone(&self.targets[series.target as usize]);
        let values = Arc::clone(&series.values);
        if series.windows.is_empty() {
            self.series.remove(key);
            self.bytes -= SERIES_BYTES + 2 * key.len();
        }
        self.open -= 1;
        self.bytes -= WINDOW_BYTES + open.contents.bytes();
        self.closed.extend(open.is_saved.then_some(open.number));
        Some(self.closed_window(target, values, open.contents))
    }

    fn closed_window(
        &mut self,
        target: Arc<Target>,
        series: Arc<[Scalar]>,
        contents: Contents,
    ) -> Window {
        if self.layouts.len() > CACHED {
            self.layouts.clear();
        }
        let layout = match contents.starred_names() {
            none if none.is_empty() => target.layout.get_or_init(|| target.layout(&[])),
            names => self
                .layouts
                .entry((Arc::as_ptr(&target).addr(), names))
                .or_insert_with_key(|(_, names)| target.layout(names)),
        };
        Window { layout: Arc::clone(layout), target, series, contents }
    }

    /// The window of one row alone.
    pub fn alone(&mut self, contribution: &Contribution<'_>) -> Window {
        let share = contribution.share;
        let target = self.target_of(contribution);
        let mut contents =
            Contents::new(share.rollup.period.window(share.time), &share.rollup.shape);
        contents.add(contribution);
        let series = share.values[..share.rollup.shape.series.len()]
            .iter()
            .map(|&value| value.into())
            .collect();
        self.closed_window(Arc::clone(&self.targets[target as usize]), series, contents)
    }

    /// A window that was closed before, from the JSON that it displays as.
    ///
    /// # Errors
    /// If that is damaged.
    pub fn reopen(&mut self, text: &[u8]) -> Result<Window, StateError> {
        let saved = Saved::read(text).map_err(|cause| StateError::new("window", cause))?;
        let target = self.place_of(saved.target(&self.program, self.is_merged));
        Ok(self.closed_window(
            Arc::clone(&self.targets[target as usize]),
            saved.series,
            saved.window,
        ))
    }

    /// When [`tick`](Self::tick) may next have something to do.
    #[inline]
    pub fn next_tick(&self) -> Option<Timestamp> {
        self.due.peek().map(|Reverse((due, ..))| Timestamp::from_micros(*due))
    }

    /// Closes the windows that have had no row for their whole length.
    pub fn tick(&mut self, now: Timestamp, each: Each<'_>) {
        let mut over = Vec::new();
        while self.next_tick().is_some_and(|due| due <= now)
            && let Some(Reverse((_, start, key))) = self.due.pop()
        {
            let windows = self.series.get(&key).map(|series| &series.windows);
            let found = windows.and_then(|all| {
                all.get(all.binary_search_by_key(&start, |open| open.contents.start).ok()?)
            });
            match found.map(|open| (open.arrival + open.length(), open.number)) {
                Some((due, _)) if Timestamp::from_micros(due) > now => {
                    self.due.push(Reverse((due, start, key)))
                }
                Some((_, number)) => over.push((start, number, key)),
                None => {}
            }
        }
        self.close_in_order(over, each);
    }

    /// Closes all windows, in the order of their starts, and then of their first rows.
    pub fn finish(&mut self, each: Each<'_>) {
        self.due = BinaryHeap::new();
        self.changed = Vec::new();
        let all = self
            .series
            .iter()
            .flat_map(|(key, series)| series.windows.iter().map(move |open| (key, open)));
        let all =
            all.map(|(key, open)| (open.contents.start, open.number, Arc::clone(key))).collect();
        self.close_in_order(all, each);
        if self.targets.len() > CACHED {
            *self = Self {
                closed: std::mem::take(&mut self.closed),
                opened: self.opened,
                ..Self::new(Arc::clone(&self.program), self.is_merged)
            };
        }
    }

    fn close_in_order(&mut self, mut windows: Vec<(i64, u64, Key)>, each: Each<'_>) {
        windows.sort_unstable_by_key(|&(start, number, _)| (start, number));
        for (start, _, key) in windows {
            let place = self.series.get(&key).and_then(|it| {
                it.windows.binary_search_by_key(&start, |open| open.contents.start).ok()
            });
            place.and_then(|place| self.close(&key, place)).into_iter().for_each(&mut *each);
        }
    }

    /// Gives `each` the key of every window that has changed since the last call, with its value, or with
    /// `None` if it has closed.
    pub fn take_changes(&mut self, each: &mut dyn FnMut(&str, Option<&str>)) {
        for number in std::mem::take(&mut self.closed) {
            each(&format!("{}{number}", Self::PREFIX), None);
        }
        for key in std::mem::take(&mut self.changed) {
            let Some(Series { target, is_changed, values, windows }) = self.series.get_mut(&key)
            else {
                continue;
            };
            *is_changed = false;
            for open in windows.iter_mut().filter(|open| open.is_changed) {
                open.is_changed = false;
                open.is_saved = true;
                let saved =
                    self.targets[*target as usize].saved(values, &open.contents, open.arrival);
                each(&format!("{}{}", Self::PREFIX, open.number), Some(&saved));
            }
        }
    }

    /// Drops all that it has.
    pub fn clear(&mut self) {
        *self = Self::new(Arc::clone(&self.program), self.is_merged);
    }

    /// Takes in a window that [`take_changes`](Self::take_changes) gave. Other keys are passed over, and
    /// so are the windows of policies that the plan lacks.
    ///
    /// # Errors
    /// If the value is damaged.
    pub fn restore(&mut self, key: &str, value: &str) -> Result<(), StateError> {
        let Some(number) =
            key.strip_prefix(Self::PREFIX).and_then(|number| number.parse::<u64>().ok())
        else {
            return Ok(());
        };
        let saved = Saved::read(value.as_bytes()).map_err(|cause| StateError::new(key, cause))?;
        self.opened = self.opened.max(number.saturating_add(1));
        if self.program.entries.iter().all(|entry| entry.key != saved.policy) {
            return Ok(());
        }
        let target = self.place_of(saved.target(&self.program, self.is_merged));
        self.key = target.to_le_bytes().to_vec();
        write_key(&mut self.key, saved.series.iter().map(Scalar::value));
        let key = self.series_at_key(target, || saved.series);
        let open = Open {
            number,
            arrival: saved.arrival,
            is_saved: true,
            is_changed: false,
            contents: saved.window,
        };
        self.open += 1;
        self.bytes += WINDOW_BYTES + open.contents.bytes();
        self.due.push(Reverse((
            open.arrival + open.length(),
            open.contents.start,
            Arc::clone(&key),
        )));
        if let Some(Series { windows, .. }) = self.series.get_mut(&key) {
            windows.insert(
                windows.partition_point(|other| other.contents.start < open.contents.start),
                open,
            );
        }
        Ok(())
    }
}

impl std::fmt::Debug for Windows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Windows").field("open", &self.open).finish_non_exhaustive()
    }
}
