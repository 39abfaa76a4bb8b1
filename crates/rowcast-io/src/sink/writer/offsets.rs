//! The offsets of a broker's partitions, committed with the rows that they cover.

use std::sync::Arc;

use super::{Tables, Writer};
use crate::error::Result;
use crate::sink::Batch;
use crate::sink::state::meta;

/// A partition's step from one commit to the next.
pub(crate) struct Advance {
    pub stream: String,
    /// What the store had.
    pub from: Option<i64>,
    pub next: i64,
}

impl Writer {
    /// The next offset of a partition. Files keep none, since they cannot share a commit with it.
    pub(crate) fn offset(&mut self, stream: &str) -> Result<Option<i64>> {
        match &mut self.tables {
            Tables::Sqlite(shelves) => {
                let next = self
                    .state
                    .with(|connection| meta::get(connection, &meta::offset(stream)))?
                    .and_then(|text| text.parse().ok());
                shelves.note_ahead(stream, next).map(|()| next)
            }
            Tables::Files(_) => Ok(None),
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) => postgres.offset(stream),
        }
    }

    /// Has the next commit move offsets. `false` if another writer has moved one: then this one must
    /// not commit.
    pub(crate) fn advance(&mut self, steps: &[Advance]) -> Result<bool> {
        self.guarded(|writer| match &mut writer.tables {
            Tables::Sqlite(shelves) => {
                shelves.advance(steps)?;
                let set = |step: &Advance| {
                    writer.state.change(|connection| {
                        meta::set(
                            connection,
                            &meta::offset(&step.stream),
                            Some(&step.next.to_string()),
                        )
                    })
                };
                steps.iter().try_for_each(set).map(|()| true)
            }
            Tables::Files(_) => Ok(true),
            #[cfg(feature = "postgres")]
            Tables::Postgres(postgres) => {
                steps.iter().try_fold(true, |all, step| Ok(all && postgres.advance(step)?))
            }
        })
    }

    /// Drops the rows that a database committed just before a kill, ahead of the state. `place`
    /// gives a frame's stream and offset.
    pub(crate) fn drop_stored<'p>(
        &self,
        batch: &mut Batch,
        place: impl Fn(u32) -> Option<(&'p str, i64)>,
    ) {
        if let (Tables::Sqlite(shelves), Batch::Sqlite(batch)) = (&self.tables, batch)
            && let Some(batch) = Arc::get_mut(batch)
        {
            shelves.drop_stored(batch, place);
        }
    }
}
