//! Keeps apart the tables whose names are cleaned to the same, such as `Temp +5` and `Temp -5`.
//!
//! The first name to come keeps the table, and another gets a suffix. Workers share what is decided, and
//! one that meets a new name waits for the earlier chunks, so that the order of the input decides.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};
use rowcast::schema::{Route, suffixed};

use crate::model::{Holding, TableName};
use crate::sink::names::numbered;
use crate::system::locked;

/// What tells one name from another: its cleaned table, and its [`Route::essence`].
type Name = (String, String);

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
    /// The table that it would have had, if another name has that.
    pub lost: Option<String>,
}

impl Names {
    pub fn new(
        holdings: Vec<Holding>,
        table_name: fn(&str, &str) -> TableName,
        max_tables: usize,
    ) -> Arc<Self> {
        let mut state = State::default();
        for Holding { table, policy, .. } in holdings {
            if let Ok((name, given)) = serde_json::from_str(&policy) {
                state.tables.insert((table.0.clone(), name), (given, true));
                state.taken.insert(table);
            }
        }
        let most = max_tables.saturating_mul(2).saturating_add(state.taken.len() + 10_000);
        Arc::new(Self { state: state.into(), has_mapped: Condvar::new(), table_name, most })
    }

    pub fn next_turn(self: &Arc<Self>) -> Turn {
        let mut state = locked(&self.state);
        let place = state.next_chunk;
        state.next_chunk += 1;
        state.mapping.insert(place);
        Turn(Arc::clone(self), place)
    }

    /// Where the rows of a route go.
    pub fn resolve(&self, route: &Arc<Route>, turn: Option<&Turn>) -> (Arc<Route>, Option<Claim>) {
        let stored_as = |table: &str| (self.table_name)(&route.dbms, table);
        let key = (stored_as(&route.table).0, (route.table.clone(), route.essence.clone()));
        let must_wait = |state: &mut State| {
            !state.tables.contains_key(&key)
                && turn.is_some_and(|turn| state.mapping.first() != Some(&turn.1))
        };
        let waited = self.has_mapped.wait_while(locked(&self.state), must_wait);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let (table, is_stored) = state.tables.get(&key).cloned().unwrap_or_else(|| {
            let stem = suffixed(&route.table, &route.spelling);
            let mut candidates = std::iter::once(route.table.clone()).chain(numbered(&stem));
            let table = candidates
                .find(|table| !state.taken.contains(&stored_as(table)))
                .unwrap_or_default();
            if state.taken.len() < self.most {
                state.taken.insert(stored_as(&table));
                state.tables.insert(key.clone(), (table.clone(), false));
                self.has_mapped.notify_all();
            }
            (table, false)
        });
        drop(state);
        let lost = (table != route.table).then(|| route.table.clone());
        let route =
            if lost.is_some() { Arc::new(route.with_table(table)) } else { Arc::clone(route) };
        let claim = || {
            let policy = serde_json::json!([key.1, route.table]).to_string();
            let table = stored_as(&route.table);
            Claim {
                holding: Holding { load: Holding::NAME.to_owned(), table, policy, replayed: 0 },
                lost,
            }
        };
        let claim = (!is_stored).then(claim);
        (route, claim)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        locked(&self.0.state).mapping.remove(&self.1);
        self.0.has_mapped.notify_all();
    }
}
