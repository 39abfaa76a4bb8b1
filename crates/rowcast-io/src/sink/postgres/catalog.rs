//! The schema `_rowcast`: rejects, loads, offsets and single values.

use std::collections::{BTreeMap, BTreeSet};

use postgres::Row;
use postgres::fallible_iterator::FallibleIterator;
use rowcast::Timestamp;
use serde::de::DeserializeOwned;

use super::connection::{Connection, Values};
use super::{Server, holdings, schema};
use crate::model::{Error, Holding, RejectFilter, Result, Sample, StoredLoad, StoredReject};
#[cfg(feature = "kafka")]
use crate::model::{ErrorKind, Stream};
use crate::sink::catalog::Catalog;
#[cfg(feature = "kafka")]
use crate::sink::catalog::offset_in_values;
use crate::system::fresh_id;

const PAGE_BYTES: usize = 4 << 20;
const REJECTS: &str =
    "SELECT *, (extract(epoch FROM received) * 1000000)::bigint AS micros FROM _rowcast.rejects";
const FILTER: &str = "(cardinality($1::text[]) = 0 OR codes && $1) \
                      AND ($2::text IS NULL OR received < $2::text::timestamptz)";

/// PostgreSQL's text has no NUL.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn json<T: DeserializeOwned>(row: &Row, column: &str) -> Option<T> {
    serde_json::from_str(row.try_get(column).ok()?).ok()
}

fn damaged(what: &str) -> Error {
    Error::new(
        format!("a row of _rowcast.{what} cannot be read"),
        "undo what changed it, or delete it",
    )
}

fn read_reject(row: &Row) -> Option<StoredReject> {
    Some(StoredReject {
        id: row.try_get("id").ok()?,
        token: row.try_get("token").ok()?,
        load: row.try_get("load").ok()?,
        offset: row.try_get::<_, i64>("offset").ok()? as u64,
        is_unfinished: row.try_get("unfinished").ok()?,
        file: row.try_get("file").ok()?,
        line: row.try_get::<_, Option<i64>>("line").ok()?.map(|line| line as u64),
        topic: row.try_get("topic").ok()?,
        received: Timestamp::from_micros(row.try_get("micros").ok()?),
        is_load_time: row.try_get("load_time").unwrap_or(true),
        record: row.try_get("record").unwrap_or(None),
        label: row.try_get::<_, &str>("label").ok().and_then(|label| label.parse().ok()),
        policy: row.try_get("policy").ok()?,
        flags: json(row, "flags")?,
        failures: json(row, "failures")?,
        is_partly_stored: row.try_get("partly_stored").ok()?,
        is_replayable: row.try_get("replayable").ok()?,
        // Format 1 lacks `compressed`, as it does `load_time`, `record` and `label`.
        payload: StoredReject::unpack(
            row.try_get("payload").ok()?,
            row.try_get("compressed").unwrap_or(false),
        )
        .ok()?,
    })
}

fn read_rejects(rows: &[Row]) -> Result<Vec<StoredReject>> {
    rows.iter().map(|row| read_reject(row).ok_or_else(|| damaged("rejects"))).collect()
}

impl Server {
    /// The catalog of a store that is there.
    pub fn catalog(&self) -> Result<Box<dyn Catalog>> {
        let mut connection = Connection::open(self)?;
        if schema::format(&mut connection)?.is_none() {
            let help = "name the database that `rowcast run` wrote";
            return Err(Error::new(format!("there is no store in {self}"), help));
        }
        Ok(Box::new(connection))
    }
}

impl Catalog for Connection {
    fn value(&mut self, key: &str) -> Result<Option<String>> {
        let rows = self.query("SELECT value FROM _rowcast.meta WHERE key = $1", &[&key])?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    fn each_value(
        &mut self,
        prefix: &str,
        each: &mut dyn FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        let sql = "SELECT key, value FROM _rowcast.meta WHERE starts_with(key, $1)";
        let mut rows =
            self.client.query_raw(sql, [prefix]).map_err(|error| self.server.failure(&error))?;
        while let Some(row) = rows.next().map_err(|error| self.server.failure(&error))? {
            each(row.get(0), row.get(1))?;
        }
        Ok(())
    }

    fn set_values(&mut self, values: &[(String, Option<String>)]) -> Result<()> {
        let sql = "WITH sent AS (SELECT * FROM unnest($1::text[], $2::text[]) sent (key, value)), \
                   gone AS (DELETE FROM _rowcast.meta WHERE key = ANY (ARRAY(SELECT key FROM sent WHERE value IS NULL))) \
                   INSERT INTO _rowcast.meta SELECT * FROM sent WHERE value IS NOT NULL \
                   ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        // One statement changes a key once. In their order, two writers' keys do not deadlock.
        let last: BTreeMap<_, _> = values.iter().map(|(key, value)| (key, value)).collect();
        let (keys, values): (Vec<_>, Vec<_>) = last.into_iter().unzip();
        self.change(sql, &[&keys, &values]).map(drop)
    }

    fn set_value(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let upsert =
            "INSERT INTO _rowcast.meta VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2";
        match value {
            Some(value) => self.change(upsert, &[&key, &value])?,
            None => self.change("DELETE FROM _rowcast.meta WHERE key = $1", &[&key])?,
        };
        Ok(())
    }

    #[cfg(feature = "kafka")]
    fn offset(&mut self, stream: &Stream) -> Result<Option<u64>> {
        let Stream::Partition(name) = stream else { return offset_in_values(self, stream) };
        let rows =
            self.query("SELECT next FROM _rowcast.offsets WHERE stream = $1", &[&&**name])?;
        Ok(rows.first().map(|row| row.get::<_, i64>(0) as u64))
    }

    #[cfg(feature = "kafka")]
    fn set_offset(&mut self, stream: &Stream, stored: Option<u64>, next: u64) -> Result<()> {
        let Stream::Partition(name) = stream else {
            return self.set_value(&stream.key(), Some(&next.to_string()));
        };
        let sql = "INSERT INTO _rowcast.offsets AS o VALUES ($1, $3) \
                   ON CONFLICT (stream) DO UPDATE SET next = $3 WHERE o.next = $2 RETURNING 1";
        let stored = stored.map(|offset| offset as i64);
        if self.change(sql, &[&&**name, &stored, &(next as i64)])?.is_empty() {
            let message = format!("another member has stored records of {name}");
            return Err(
                Error::new(message, "none is stored twice").with_kind(ErrorKind::Superseded)
            );
        }
        Ok(())
    }

    fn lock_loads(&mut self, head: &[u8]) -> Result<()> {
        self.run("SELECT pg_advisory_unlock_all()")?;
        let key = twox_hash::XxHash3_64::oneshot(head).cast_signed();
        self.query("SELECT pg_advisory_lock($1)", &[&key]).map(drop)
    }

    fn loads(&mut self) -> Result<Vec<StoredLoad>> {
        let sql = "SELECT load, identity, record, txid_snapshot_xmin(txid_current_snapshot()) \
                   FROM _rowcast.loads WHERE changed >= $1";
        let seen = self.loads_seen;
        let rows = self.query(sql, &[&seen])?;
        self.loads_seen = rows.first().map_or(seen, |row| row.get(3));
        let load = |row: &Row| {
            Some(StoredLoad {
                id: row.try_get(0).ok()?,
                identity: row.try_get(1).ok()?,
                record: json(row, "record")?,
            })
        };
        rows.iter().map(|row| load(row).ok_or_else(|| damaged("loads"))).collect()
    }

    fn hold(&mut self, holding: &Holding) -> Result<()> {
        self.holdings.push(holding.clone());
        self.has_changes = true;
        self.begin()
    }

    fn holdings(&mut self, load: &str) -> Result<Vec<Holding>> {
        let mut all = holdings::read(self, load)?;
        let of_rows = all.iter().filter(|_| load != Holding::NAME);
        for table in BTreeSet::from_iter(of_rows.map(|holding| holding.table.clone())) {
            if holdings::release_if_empty(self, &table)? {
                all.retain(|holding| holding.table != table);
            }
        }
        Ok(all)
    }

    fn add_samples(&mut self, load: i64, samples: &[Sample]) -> Result<()> {
        let (hashes, weights): (Vec<_>, Vec<_>) =
            samples.iter().map(|(hash, weight)| (hash.cast_signed(), weight.cast_signed())).unzip();
        let sql = "INSERT INTO _rowcast.samples AS s \
    SELECT hash, $2, min(weight) FROM unnest($1::bigint[], $3::int[]) u (hash, weight) GROUP BY hash \
    ON CONFLICT (hash, load) DO UPDATE SET weight = least(s.weight, excluded.weight)";
        self.change(sql, &[&hashes, &load, &weights]).map(drop)
    }

    fn find_samples(&mut self, hashes: &[u64], each: &mut dyn FnMut(i64, Sample)) -> Result<()> {
        let hashes: Vec<_> = hashes.iter().map(|hash| hash.cast_signed()).collect();
        for row in self.query("SELECT * FROM _rowcast.samples WHERE hash = ANY ($1)", &[&hashes])? {
            each(
                row.get(1),
                (row.get::<_, i64>(0).cast_unsigned(), row.get::<_, i32>(2).cast_unsigned()),
            );
        }
        Ok(())
    }

    fn expire_rejects(&mut self, cutoff: Timestamp, policies: &[String]) -> Result<bool> {
        let old = "SELECT id FROM (
          SELECT id, received, stored FROM _rowcast.rejects
          WHERE policy IS NULL OR policy = ANY ($2) ORDER BY id LIMIT 5000
        ) r WHERE greatest(received, stored) < $1::text::timestamptz";
        let policies: Vec<_> = policies.iter().map(|policy| without_nul(policy)).collect();
        let ids: Vec<i64> = self
            .query(old, &[&cutoff.to_string(), &policies])?
            .iter()
            .map(|row| row.get(0))
            .collect();
        if !ids.is_empty() {
            self.change("DELETE FROM _rowcast.rejects WHERE id = ANY ($1)", &[&ids])?;
        }
        Ok(!ids.is_empty())
    }

    fn save_load(&mut self, StoredLoad { id, identity, record }: &StoredLoad) -> Result<()> {
        let sql = "INSERT INTO _rowcast.loads VALUES ($1, $2, $3, txid_current()) \
                   ON CONFLICT (load) DO UPDATE SET identity = $2, record = $3, changed = txid_current()";
        self.change(sql, &[id, &without_nul(identity), &serde_json::json!(record).to_string()])
            .map(drop)
    }

    fn insert_reject(&mut self, reject: &StoredReject) -> Result<()> {
        let sql = "INSERT INTO _rowcast.rejects VALUES (\
                   coalesce(nullif($1::bigint, 0), nextval('_rowcast.rejects_id_seq')), \
                   $2, $3, $4, $5, $6, $7, $8, \
                   'epoch'::timestamptz + ($9::bigint || ' microseconds')::interval, \
                   $10, $11, $12, $13, $14, $15, $16, $17, $18, DEFAULT, $19, $20, $21)";
        let (payload, is_compressed) = reject.packed_payload();
        let mut codes: Vec<_> = reject.failures.iter().map(|failure| &failure.code).collect();
        codes.dedup();
        let values: Values<'_> = &[
            &reject.id,
            &if reject.token.is_empty() { fresh_id() } else { reject.token.clone() },
            &reject.load,
            &(reject.offset as i64),
            &reject.is_unfinished,
            &without_nul(&reject.file),
            &reject.line.map(|line| line as i64),
            &reject.topic.as_deref().map(without_nul),
            &reject.received.as_micros(),
            &reject.policy.as_deref().map(without_nul),
            &reject.flags.to_string(),
            &codes,
            &reject.failures.first().map_or(String::new(), |first| without_nul(&first.message)),
            &serde_json::json!(reject.failures).to_string(),
            &reject.is_partly_stored,
            &reject.is_replayable,
            &&*payload,
            &is_compressed,
            &reject.is_load_time,
            &reject.record,
            &reject.label.as_ref().map(ToString::to_string),
        ];
        self.change(sql, values).map(drop)
    }

    fn delete_reject(&mut self, id: i64) -> Result<()> {
        self.change("DELETE FROM _rowcast.rejects WHERE id = $1", &[&id]).map(drop)
    }

    fn rejects(&mut self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<StoredReject>> {
        let sql = format!(
            "SELECT * FROM (\
             SELECT *, \
               sum(octet_length(payload)) OVER (ORDER BY id) - octet_length(payload) AS before \
             FROM ({REJECTS} WHERE id > $3 AND id <= $4 AND {FILTER} ORDER BY id LIMIT 1000) r) r \
             WHERE before < {PAGE_BYTES} ORDER BY id"
        );
        let before = filter.before.map(|instant| instant.to_string());
        let mut page = Vec::new();
        let mut bytes = 0;
        // Compressed payloads take more than the server has counted.
        for row in self.query(&sql, &[&filter.codes, &before, &ids.0, &ids.1])? {
            if bytes < PAGE_BYTES {
                bytes += page
                    .push_mut(read_reject(&row).ok_or_else(|| damaged("rejects"))?)
                    .payload
                    .len();
            }
        }
        Ok(page)
    }

    fn last_reject(&mut self) -> Result<i64> {
        let rows = self.query("SELECT max(id) FROM _rowcast.rejects", &[])?;
        Ok(rows.first().and_then(|row| row.get(0)).unwrap_or(0))
    }

    fn rejects_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<StoredReject>> {
        let sql = format!("{REJECTS} WHERE load = $1 AND \"offset\" > $2 AND \"offset\" <= $3");
        read_rejects(&self.query(&sql, &[&load, &(span.0 as i64), &(span.1 as i64)])?)
    }

    fn clear_rejects(&mut self, filter: &RejectFilter) -> Result<usize> {
        let sql = format!(
            "DELETE FROM _rowcast.rejects WHERE {FILTER} AND (cardinality($1) = 0 OR codes <@ $1) \
             RETURNING 1"
        );
        let before = filter.before.map(|instant| instant.to_string());
        let count = self.change(&sql, &[&filter.codes, &before])?.len();
        self.commit().map(|()| count)
    }
}
