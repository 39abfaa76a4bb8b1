//! The writer's work on rejects and their replays.

use rowcast::Timestamp;
use rowcast::schema::Route;
use rusqlite::params;

use super::{Tables, Writer};
use crate::error::Result;
use crate::sink::sqlite::database_name;
use crate::sink::state::{Kept, RejectFilter};

impl Writer {
    /// Keeps rejects; and first drops the one with the id `replaced`.
    pub(crate) fn keep(&mut self, records: &[Kept], replaced: Option<i64>) -> Result<()> {
        let change = |connection: &rusqlite::Connection| {
            if let Some(id) = replaced {
                connection
                    .prepare_cached("DELETE FROM _rowcast_rejects WHERE id = ?1")?
                    .execute([id])?;
            }
            records.iter().try_for_each(|record| record.insert(connection))
        };
        self.guarded(|writer| match &mut writer.tables {
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) => postgres.keep(records, replaced),
            _ => writer.state.change(change),
        })
    }

    /// The first rejects whose ids are above `ids.0` and at most `ids.1`.
    pub(crate) fn rejects(&mut self, filter: &RejectFilter, ids: (i64, i64)) -> Result<Vec<Kept>> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            return postgres.rejects(filter, ids);
        }

        self.state.with(|connection| filter.page(connection, ids))
    }

    /// Drops some of the oldest rejects, if they were received before `cutoff`. Tells whether it did.
    pub(crate) fn drop_rejects(&mut self, cutoff: Timestamp) -> Result<bool> {
        let old = "SELECT id FROM (SELECT id, received FROM _rowcast_rejects ORDER BY id LIMIT 5000) WHERE received < ?1";
        let cutoff = [cutoff.to_string()];
        let has_old =
            self.state.with(|connection| connection.prepare_cached(old)?.exists(cutoff.clone()))?;
        if has_old {
            self.change_state(|connection| {
                connection
                    .execute(&format!("DELETE FROM _rowcast_rejects WHERE id IN ({old})"), cutoff)
            })?;
        }
        Ok(has_old)
    }

    pub(crate) fn last_reject(&mut self) -> Result<i64> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            return postgres.last_reject();
        }

        self.state.with(|connection| {
            connection
                .query_row("SELECT ifnull(max(id), 0) FROM _rowcast_rejects", [], |row| row.get(0))
        })
    }

    /// Has a mark committed with a row that answers a reject, unless it already was: then the row
    /// is there.
    pub(crate) fn mark_replayed(&mut self, kept: &Kept, route: &Route, row: &str) -> bool {
        match &mut self.tables {
            Tables::Sqlite(shelves) => {
                shelves.mark_replayed(route, format!("{}/{row}", kept.token))
            }
            _ => true,
        }
    }

    /// Records where a replayed row went, so that deleting that database is noticed.
    pub(crate) fn log_replay(&mut self, kept: &Kept, route: &Route, row: &str) -> Result<()> {
        let (Some(load), Tables::Sqlite(_)) = (&kept.load, &self.tables) else { return Ok(()) };
        let name = database_name(&route.dbms);
        let identity = self.change_state(|connection| {
            let sql = "INSERT OR IGNORE INTO _rowcast_replays VALUES (?1, ?2, ?3, ?4)";
            connection.prepare_cached(sql)?.execute(params![load, name, kept.offset, row])?;
            connection
                .prepare_cached("SELECT identity FROM _rowcast_loads WHERE load = ?1")?
                .query_row([load], |row| row.get(0))
        })?;
        if let Tables::Sqlite(shelves) = &mut self.tables {
            shelves.note_replay(&name, load, identity);
        }
        Ok(())
    }

    /// The rejects of a load's messages that end after `span.0`, and by `span.1`.
    pub(crate) fn rejects_of(&mut self, load: &str, span: (u64, u64)) -> Result<Vec<Kept>> {
        #[cfg(feature = "postgres")]
        if let Tables::Postgres(postgres) = &mut self.tables {
            return postgres.rejects_of(load, span);
        }

        let sql = "SELECT * FROM _rowcast_rejects WHERE load = ?1 AND offset > ?2 AND offset <= ?3";
        self.state.with(|connection| {
            connection
                .prepare_cached(sql)?
                .query_map(params![load, span.0, span.1], Kept::read)?
                .collect()
        })
    }

    /// Likewise, the rows that were replayed: each as its message's end, its name and its database.
    pub(crate) fn replays_of(
        &self,
        load: &str,
        span: (u64, u64),
    ) -> Result<Vec<(u64, String, String)>> {
        if self.is_shared() {
            return Ok(Vec::new());
        }
        let sql = "SELECT offset, row, dbms FROM _rowcast_replays WHERE load = ?1 AND offset > ?2 \
                   AND offset <= ?3";
        self.state.with(|connection| {
            connection
                .prepare_cached(sql)?
                .query_map(params![load, span.0, span.1], |row| row.try_into())?
                .collect()
        })
    }
}
