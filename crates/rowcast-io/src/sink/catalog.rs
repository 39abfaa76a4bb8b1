//! What a store keeps beside its rows: rejects, loads, offsets and single values.

use rowcast::Timestamp;

use crate::model::{Holding, RejectFilter, Result, Sample, StoredLoad, StoredReject, Stream};

/// Changes go into the transaction that the sink's next commit ends.
pub(crate) trait Catalog {
    fn value(&mut self, key: &str) -> Result<Option<String>>;

    /// Gives `each` the keys that start with a text, with their values. There may be millions.
    fn each_value(
        &mut self,
        prefix: &str,
        each: &mut dyn FnMut(&str, &str) -> Result<()>,
    ) -> Result<()>;

    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()>;

    /// Sets several, in their order.
    fn set_values(&mut self, values: &[(String, Option<String>)]) -> Result<()> {
        values.iter().try_for_each(|(key, value)| self.set_value(key, value.as_deref()))
    }

    fn offset(&mut self, stream: &Stream) -> Result<Option<u64>> {
        offset_in_values(self, stream)
    }

    /// Where other writers may have moved it from `_stored`, that is an error of the kind `Superseded`.
    fn set_offset(&mut self, stream: &Stream, _stored: Option<u64>, next: u64) -> Result<()> {
        self.set_value(&stream.key(), Some(&next.to_string()))
    }

    /// Waits until no other writer loads a file with this start.
    fn lock_loads(&mut self, _head: &[u8]) -> Result<()> {
        Ok(())
    }

    /// The loads that it has not given before, or that others have changed.
    fn loads(&mut self) -> Result<Vec<StoredLoad>>;

    fn hold(&mut self, holding: &Holding) -> Result<()>;

    fn holdings(&mut self, load: &str) -> Result<Vec<Holding>>;

    /// Keeps samples of the load with this number. Of two with one hash, it keeps the lighter.
    fn add_samples(&mut self, load: i64, samples: &[Sample]) -> Result<()>;

    /// Gives `each` every sample with one of these hashes, after the number of its load.
    fn find_samples(&mut self, hashes: &[u64], each: &mut dyn FnMut(i64, Sample)) -> Result<()>;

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

    /// Drops some of the oldest rejects, if they were stored before `cutoff` and are of one of these
    /// policies or of none. Tells whether it did.
    fn expire_rejects(&mut self, cutoff: Timestamp, policies: &[String]) -> Result<bool>;

    /// If its disk is nearly full, drops some of the oldest rejects of the commonest code. Gives that
    /// code, and how many.
    fn make_room(&mut self) -> Result<Option<(String, u64)>> {
        Ok(None)
    }
}

pub(super) fn offset_in_values(
    catalog: &mut (impl Catalog + ?Sized),
    stream: &Stream,
) -> Result<Option<u64>> {
    Ok(catalog.value(&stream.key())?.and_then(|text| text.parse().ok()))
}
