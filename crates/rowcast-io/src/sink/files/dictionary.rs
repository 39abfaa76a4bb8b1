//! Short texts that repeat, such as names and units. A row that waits holds just their numbers.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

const LONGEST: usize = 64;
const MOST: usize = 8192;
const REMEMBERED: usize = 1024;

pub(super) type DictionaryEntry = Arc<[u8]>;

/// The entries of all threads. It only grows.
#[derive(Clone, Default)]
pub(super) struct Dictionary(Arc<Mutex<Numbered>>);

#[derive(Default)]
struct Numbered {
    all: Arc<Vec<DictionaryEntry>>,
    numbers: HashMap<DictionaryEntry, u16>,
}

impl Dictionary {
    fn lock(&self) -> MutexGuard<'_, Numbered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those so far, by number.
    pub fn all(&self) -> Arc<Vec<DictionaryEntry>> {
        Arc::clone(&self.lock().all)
    }
}

/// One thread's way to the entries.
pub(super) struct DictionaryCache {
    dictionary: Dictionary,
    known: HashMap<DictionaryEntry, u16>,
    /// Hashes of texts seen once. Only the second sight makes an entry, to leave out unique texts.
    seen: Box<[u64; REMEMBERED]>,
    is_full: bool,
}

impl DictionaryCache {
    pub fn new(dictionary: &Dictionary) -> Self {
        Self {
            dictionary: dictionary.clone(),
            known: HashMap::default(),
            seen: Box::new([0; REMEMBERED]),
            is_full: false,
        }
    }

    #[inline(always)]
    pub fn number(&mut self, text: &[u8]) -> Option<u16> {
        if text.len() > LONGEST {
            return None;
        }
        self.known.get(text).copied().or_else(|| self.learn(text))
    }

    fn learn(&mut self, text: &[u8]) -> Option<u16> {
        let hash = self.known.hasher().hash_one(text);
        if self.is_full
            || std::mem::replace(&mut self.seen[hash as usize % REMEMBERED], hash) != hash
        {
            return None;
        }
        let Numbered { all, numbers } = &mut *self.dictionary.lock();
        let entry = DictionaryEntry::from(text);
        let number = *numbers.entry(Arc::clone(&entry)).or_insert_with(|| {
            Arc::make_mut(all).push(Arc::clone(&entry));
            all.len() as u16 - 1
        });
        self.known.insert(entry, number);
        self.is_full = all.len() >= MOST;
        Some(number)
    }
}
