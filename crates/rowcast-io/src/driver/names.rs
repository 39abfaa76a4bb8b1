//! Keeps apart the tables, and the columns, whose names are cleaned to the same, such as `Temp +5` and `Temp -5`.
//!
//! The first name to come keeps it, and another gets a suffix. Workers share what is decided, and
//! one that meets a new name waits for the earlier chunks, so that the order of the input decides.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};
use rowcast::schema::{Route, Spelling, suffixed};
use rowcast::text::shorten;

use crate::model::{Holding, TableName};
use crate::sink::names::numbered;
use crate::system::locked;

/// What tells one name from another: its cleaned table, and its [`Route::essence`]. For a column
/// these are `TABLE/COLUMN` and its [`Spelling::marks`].
type Name = (String, String);

/// How many more names are remembered than there may be tables.
const SPARE_NAMES: usize = 100_000;

pub(super) struct Names {
    state: Mutex<State>,
    has_mapped: Condvar,
    table_name: fn(&str, &str) -> TableName,
    /// The tables beyond this are refused anyway, and so are not remembered.
    most: usize,
}

#[derive(Default)]
struct State {
    /// For each database and name, its table, and whether the store knows that.
    tables: HashMap<(String, Name), (String, bool)>,
    taken: HashSet<TableName>,
    /// The chunks that are being mapped, by their place in the input.
    mapping: BTreeSet<u64>,
    next_chunk: u64,
}

/// A chunk's place in the input. Later ones may wait until it is dropped.
pub(super) struct Turn(Arc<Names>, u64);

/// A name that the store is yet to be told of.
pub(super) struct Claim {
    pub holding: Holding,
    /// What to tell the user, if another name has what this one would have had.
    pub warning: Option<String>,
}

impl Claim {
    fn new(table: TableName, name: &Name, given: &str, warning: Option<String>) -> Self {
        let policy = serde_json::json!([name, given]).to_string();
        Self {
            holding: Holding { load: Holding::NAME.to_owned(), table, policy, replayed: 0 },
            warning,
        }
    }

    /// Whether a holding is of the same table, or the same column.
    pub fn competes_with(&self, other: &Holding) -> bool {
        other.table == self.holding.table && subject(other) == subject(&self.holding)
    }
}

fn read(holding: &Holding) -> Option<(Name, String)> {
    serde_json::from_str(&holding.policy).ok()
}

/// The table, or the column, that a holding takes.
fn subject(holding: &Holding) -> TableName {
    match read(holding) {
        Some((_, given)) if given.contains('/') => (holding.table.0.clone(), given),
        _ => holding.table.clone(),
    }
}

impl Names {
    pub fn new(
        holdings: Vec<Holding>,
        table_name: fn(&str, &str) -> TableName,
        max_tables: usize,
    ) -> Arc<Self> {
        let mut state = State::default();
        for holding in holdings {
            if let Some((name, given)) = read(&holding) {
                state.taken.insert(subject(&holding));
                state.tables.insert((holding.table.0, name), (given, true));
            }
        }
        let most = max_tables.saturating_mul(2).saturating_add(state.taken.len() + SPARE_NAMES);
        Arc::new(Self { state: state.into(), has_mapped: Condvar::new(), table_name, most })
    }

    pub fn next_turn(self: &Arc<Self>) -> Turn {
        let mut state = locked(&self.state);
        let place = state.next_chunk;
        state.next_chunk += 1;
        state.mapping.insert(place);
        Turn(Arc::clone(self), place)
    }

    /// What a name of a database is given, and whether the store knows that.
    fn decide(
        &self,
        key: &(String, Name),
        spelling: &str,
        subject: impl Fn(&str) -> TableName,
        turn: Option<&Turn>,
    ) -> (String, bool) {
        let must_wait = |state: &mut State| {
            !state.tables.contains_key(key)
                && turn.is_some_and(|turn| state.mapping.first() != Some(&turn.1))
        };
        let waited = self.has_mapped.wait_while(locked(&self.state), must_wait);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.tables.get(key).cloned().unwrap_or_else(|| {
            let (_, (wanted, _)) = key;
            let stem = suffixed(wanted, spelling);
            let mut candidates = std::iter::once(wanted.clone()).chain(numbered(&stem));
            let given =
                candidates.find(|name| !state.taken.contains(&subject(name))).unwrap_or_default();
            if state.taken.len() < self.most {
                state.taken.insert(subject(&given));
                state.tables.insert(key.clone(), (given.clone(), false));
                self.has_mapped.notify_all();
            }
            (given, false)
        })
    }

    /// Where the rows of a route go.
    pub fn table(&self, route: &Arc<Route>, turn: Option<&Turn>) -> (Arc<Route>, Option<Claim>) {
        let Route { dbms, table, essence, spelling, .. } = &**route;
        let stored_as = |table: &str| (self.table_name)(dbms, table);
        let key = (stored_as(table).0, (table.clone(), essence.clone()));
        let (given, is_stored) = self.decide(&key, spelling, stored_as, turn);
        let warning = (given != *table).then(|| {
            let spelling = shorten(spelling);
            format!("another name has made `{dbms}.{table}`, so the rows of \"{spelling}\" go to `{dbms}.{given}`")
        });
        let claim = (!is_stored).then(|| Claim::new(stored_as(&given), &key.1, &given, warning));
        (if given == *table { Arc::clone(route) } else { Arc::new(route.with_table(given)) }, claim)
    }

    /// The column that the values of a key go to. `name` is what the key is cleaned to.
    pub fn column(
        &self,
        table: &TableName,
        name: &str,
        spelling: &Spelling,
        turn: Option<&Turn>,
    ) -> (String, Option<Claim>) {
        let (dbms, of) = table;
        let key = (dbms.clone(), (format!("{of}/{name}"), spelling.marks.clone()));
        let subject = |column: &str| (dbms.clone(), column.to_owned());
        let (given, is_stored) = self.decide(&key, &spelling.text, subject, turn);
        let column = given.get(of.len() + 1..).unwrap_or(name).to_owned();
        let warning = (column != name).then(|| {
            let key = shorten(&spelling.text);
            format!("another key has made `{name}` in `{dbms}.{of}`, so the values of \"{key}\" go to `{column}`")
        });
        (column, (!is_stored).then(|| Claim::new(table.clone(), &key.1, &given, warning)))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        locked(&self.0.state).mapping.remove(&self.1);
        self.0.has_mapped.notify_all();
    }
}
