//! What a store keeps beside its rows: rejects, loads, offsets and single values.

use rowcast::Timestamp;

use crate::model::{Error, RejectFilter, Result, StoredLoad, StoredReject, Stream};

/// Changes go into the transaction that the sink's next commit ends.
pub(crate) trait Catalog {
    fn value(&mut self, key: &str) -> Result<Option<String>>;

    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()>;

    fn offset(&mut self, stream: &Stream) -> Result<Option<u64>> {
        offset_in_values(self, stream)
    }

    /// Where other writers may have moved it from `_stored`, that is an error of the kind `Superseded`.
    fn set_offset(&mut self, stream: &Stream, _stored: Option<u64>, next: u64) -> Result<()> {
        self.set_value(&stream.key(), Some(&next.to_string()))
    }

    /// Waits until no other writer loads a file with this start. Gives the loads that it has not given
    /// before, or that others have changed.
    fn claim_loads(&mut self, identity: &str, head: &[u8]) -> Result<Vec<StoredLoad>>;

    fn save_load(&mut self, load: &StoredLoad) -> Result<()>;

    /// It gets an id and a token, unless it has them.
    fn insert_reject(&mut self, reject: &StoredReject) -> Result<()>;

    fn delete_reject(&mut self, id: i64) -> Result<()>;

    /// The first rejects whose ids are above `ids.0` and at most `ids.1`: as many as are sensible to
    /// hold at once.
    fn rejects(&mut self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<StoredReject>>;

    fn last_reject(&mut self) -> Result<i64>;

    /// The rejects of a load's messages that end after `span.0`, and by `span.1`.
    fn rejects_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<StoredReject>>;

    /// Drops rejects and commits. A message goes only if all of its failures were asked for.
    fn clear_rejects(&mut self, filter: &RejectFilter) -> Result<usize>;

    /// Drops some of the oldest rejects, if they were received before `cutoff`. Tells whether it did.
    fn expire_rejects(&mut self, _cutoff: Timestamp) -> Result<bool> {
        Err(Error::bug("this store cannot drop old rejects"))
    }

    /// Only the catalog of databases that can be deleted one by one has this.
    fn replay_log(&mut self) -> Option<&mut dyn ReplayLog> {
        None
    }
}

pub(super) fn offset_in_values(
    catalog: &mut (impl Catalog + ?Sized),
    stream: &Stream,
) -> Result<Option<u64>> {
    Ok(catalog.value(&stream.key())?.and_then(|text| text.parse().ok()))
}

/// A row of a load that a replay has stored.
pub(crate) struct ReplayedRow {
    pub database: String,
    /// Where its message ends in the file.
    pub offset: u64,
    pub name: String,
}

/// Where replayed rows went, so that they are rejects again when that database is deleted.
pub(crate) trait ReplayLog {
    /// Gives the load's identity.
    fn add(&mut self, load: &str, row: &ReplayedRow) -> Result<String>;

    /// Those of the messages that end after `span.0`, and by `span.1`.
    fn rows_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<ReplayedRow>>;

    /// Each load with each database that has such rows of it.
    fn databases(&mut self) -> Result<Vec<(String, String)>>;

    fn forget_database(&mut self, load: &str, database: &str) -> Result<()>;

    /// Also drops the load's rejects.
    fn forget_load(&mut self, load: &str) -> Result<()>;
}
