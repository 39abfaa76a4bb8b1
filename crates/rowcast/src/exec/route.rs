//! A row's destination, with a cache from names as messages spell them.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use super::message::Run;
use super::probe;
use crate::bytes::is_same;
use crate::code::Code;
use crate::plan::{Name, Policy, Rollup};
use crate::reject::Reject;
use crate::row::Route;
use crate::text::shorten;
use crate::value::name;

const CACHED_BYTES: usize = 1 << 20;
/// What an entry takes beside its names.
const ENTRY_BYTES: usize = 200;
const RECENT: usize = 1024;

#[derive(Default)]
pub(crate) struct Routes {
    pub all: Vec<Arc<Route>>,
    by_spelling: hashbrown::HashTable<(Box<str>, Box<str>, u32)>,
    hasher: foldhash::fast::RandomState,
    /// Some short names, each pair in the place that it hashes to, with 1 more than its route.
    recent: Vec<([u128; 2], u32)>,
    /// By route: each rollup that it has met, by its address, with the route of that.
    of_rollups: Vec<Vec<(usize, u32)>>,
    bytes: usize,
}

/// The half of a destination that is no valid name, and why.
enum BadName {
    Dbms(&'static str),
    Table(&'static str),
}

#[inline(always)]
fn hash(state: &foldhash::fast::RandomState, dbms: &str, table: &str) -> u64 {
    let mut hasher = state.build_hasher();
    hasher.write(dbms.as_bytes());
    hasher.write(table.as_bytes());
    hasher.finish()
}

impl Routes {
    /// Keeps the cache bounded. Rows refer to routes by index, so this runs between messages.
    #[inline(always)]
    pub fn trim(&mut self) {
        if self.bytes > CACHED_BYTES {
            self.forget();
        }
    }

    #[cold]
    fn forget(&mut self) {
        *self = Self::default();
    }

    #[inline(always)]
    fn find(&mut self, dbms: &str, table: &str) -> Result<u32, BadName> {
        self.known(dbms, table).map_or_else(|| self.add(dbms, table), Ok)
    }

    #[inline(always)]
    pub(super) fn known(&self, dbms: &str, table: &str) -> Option<u32> {
        let known = self.by_spelling.find(
            hash(&self.hasher, dbms, table),
            #[inline(always)]
            |(d, t, _)| {
                is_same(t.as_bytes(), table.as_bytes()) && is_same(d.as_bytes(), dbms.as_bytes())
            },
        );
        known.map(|&(_, _, index)| index)
    }

    /// What [`known`](Self::known) gives for some `names`, which these words tell from all others. It has no
    /// branch on their lengths.
    #[inline(always)]
    pub(super) fn recall<'n>(
        &mut self,
        words: [u128; 2],
        names: impl FnOnce() -> Option<[&'n str; 2]>,
    ) -> Option<u32> {
        if self.recent.is_empty() {
            self.recent.resize(RECENT, ([0; 2], 0));
        }
        let mixed = words[0].rotate_left(7) ^ words[1];
        let mixed = (mixed as u64 ^ ((mixed >> 64) as u64).rotate_left(29))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let place = (mixed >> (u64::BITS - RECENT.ilog2())) as usize;
        if let (known, route @ 1..) = self.recent[place]
            && known == words
        {
            return Some(route - 1);
        }
        let [dbms, table] = names()?;
        let route = self.known(dbms, table)?;
        self.recent[place] = (words, route + 1);
        Some(route)
    }

    /// The route of a rollup of a route's rows.
    #[inline(always)]
    pub(super) fn of_rollup(&mut self, route: u32, rollup: &Rollup) -> Result<u32, Reject> {
        let address = std::ptr::from_ref(rollup).addr();
        match self
            .of_rollups
            .get(route as usize)
            .and_then(|all| all.iter().find(|(known, _)| *known == address))
        {
            Some(&(_, index)) => Ok(index),
            None => self.add_rollup(route as usize, rollup),
        }
    }

    #[cold]
    fn add_rollup(&mut self, route: usize, rollup: &Rollup) -> Result<u32, Reject> {
        let raw = Arc::clone(&self.all[route]);
        let table = rollup.table_for(&raw.spelling);
        let index = self.find(&raw.dbms_spelling, &table).map_err(
            |(BadName::Dbms(why) | BadName::Table(why))| {
                let message =
                    format!("the name \"{}\" of the rollup's table {why}", shorten(&table));
                Reject::new(Code::BadName, message, "give the rollup a \"table\"")
            },
        )?;
        self.of_rollups.resize(self.all.len(), Vec::new());
        self.of_rollups[route].push((std::ptr::from_ref(rollup).addr(), index));
        Ok(index)
    }

    #[inline(never)]
    fn add(&mut self, dbms: &str, table: &str) -> Result<u32, BadName> {
        let hash = |dbms: &str, table: &str| hash(&self.hasher, dbms, table);
        let mut route = Route::new(
            name::destination(dbms).map_err(BadName::Dbms)?,
            name::destination(table).map_err(BadName::Table)?,
            format!("{}.{}", name::essence(dbms), name::essence(table)),
        );
        table.trim().clone_into(&mut route.spelling);
        dbms.clone_into(&mut route.dbms_spelling);
        let index = self.all.len() as u32;
        self.all.push(Arc::new(route));
        self.bytes += 4 * (dbms.len() + table.len()) + ENTRY_BYTES;
        let entry = (dbms.into(), table.into(), index);
        self.by_spelling.insert_unique(hash(dbms, table), entry, |(d, t, _)| hash(d, t));
        Ok(index)
    }
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn route(&mut self, policy: &'a Policy) -> Result<u32, Reject> {
        let dbms = self.name_text(&policy.dbms);
        let table = self.name_text(&policy.table);
        if let Some((last_dbms, last_table, index)) = self.last_route
            && std::ptr::eq(dbms, last_dbms)
            && std::ptr::eq(table, last_table)
        {
            return Ok(index);
        }
        let index = self.state.routes.find(dbms, table).map_err(|error| match error {
            BadName::Dbms(why) => self.bad_name("dbms", &policy.dbms, dbms, why),
            BadName::Table(why) => self.bad_name("table", &policy.table, table, why),
        })?;
        self.last_route = Some((dbms, table, index));
        Ok(index)
    }

    #[cold]
    fn bad_name(&self, attribute: &str, name: &'a Name, text: &str, why: &str) -> Reject {
        match (self.checked_name(name), name.bring()) {
            (Err(reject), _) => reject,
            _ if matches!(name, Name::Missing) => Reject::new(
                Code::MissingValue,
                format!("the row has no {attribute}"),
                format!("give this policy, or the one that switches to it, a \"{attribute}\""),
            ),
            (_, Some(bring)) if text.is_empty() => {
                let fallback =
                    format!("add a fallback, such as \"bring [a]:[b]\", or pass --{attribute}");
                let help =
                    probe::nearest(bring.paths(), &self.frame).map_or(fallback, |(_, help)| help);
                let message = format!("`{}` gives no {attribute} name", shorten(&bring.text));
                Reject::new(Code::MissingValue, message, help)
            }
            _ => Reject::new(
                Code::BadName,
                format!("the {attribute} name \"{}\" {why}", shorten(text)),
                format!("a {attribute} name needs a letter or a digit, and at most 128 bytes"),
            ),
        }
    }
}
