//! Turns the first rows of a queue into one file.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use rowcast::files::Naming;
use rowcast::schema::segment;
use tempfile::TempPath;

use super::batch::HOUR;
use super::cell::{self, Cell};
use super::dictionary::Dictionary;
use super::format::{self, Counted};
use super::publisher::{Publisher, Staged};
use super::queue::Spill;
use super::schema::{Columns, Rules};
use super::{Files, Partition, Table, UNTIL};
use crate::model::{Error, Result};
use crate::system::{fresh_id, now};

/// These two bound the memory of a row group.
const GROUP_BYTES: u64 = 4 << 20;
const GROUP_CELLS: usize = 2 << 20;
/// Each group adds to a footer, whose size is not known until the end.
const SMALL_GROUPS: usize = 16;

pub(super) struct Roller {
    pub files: Files,
    pub rules: Rules,
    pub publisher: Publisher,
    pub spill: Spill,
    pub dictionary: Dictionary,
    pub numbered: AtomicU64,
}

/// A file that was staged.
pub(super) struct Rolled {
    pub file: (Staged, TempPath),
    pub table: usize,
    /// Its size, over the size that its rows had in their queue.
    pub ratio: f64,
}

impl Roller {
    /// The file ends at about `most_bytes`.
    pub fn roll(
        &self,
        table: &Table,
        partition: &mut Partition,
        most_bytes: u64,
    ) -> Result<Rolled> {
        let mut rows_left = self.files.file_settings.roll_rows.unwrap_or(u64::MAX);
        let last_hour = partition.last_hour;
        let queue = &mut partition.queue;
        let unreadable = |error| Error::io("read a temporary file in", &self.spill.folder, error);
        let mut file_columns = Columns::default();
        let mut noted = String::new();
        let dictionary = self.dictionary.all();
        if table.record_schema.sorted_after.is_some() {
            let absorb = |shape: u32, cells: &[u8]| {
                let classes = cell::all(cells, &dictionary).map(Cell::classes);
                file_columns.absorb(
                    shape as usize,
                    &table.shapes[shape as usize],
                    classes,
                    &self.rules,
                );
            };
            queue.peek(&self.spill, rows_left, absorb).map_err(unreadable)?;
        }
        if self.files.file_settings.naming == Naming::Noted {
            let name = |shape: u32, cells: &[u8]| {
                let mut notes =
                    cell::all(cells, &dictionary).skip(table.shapes[shape as usize].fields.len());
                noted = notes.next().map(|name| name.value().to_string()).unwrap_or_default();
            };
            queue.peek(&self.spill, 1, name).map_err(unreadable)?;
        }
        let columns =
            if table.record_schema.sorted_after.is_some() { &file_columns } else { &table.columns };
        let schema = columns.schema(&table.shapes, &dictionary, table.record_schema);

        let mut taken = 0;
        let mut size = 0;
        let mut small_groups = 0;
        let mut groups = |size: u64| -> io::Result<_> {
            let room = most_bytes.saturating_sub(size);
            let is_full = taken > 0 && room <= most_bytes / 10 || small_groups == SMALL_GROUPS;
            if queue.rows == 0 || rows_left == 0 || is_full {
                return Ok(None);
            }
            let ratio =
                if taken > 0 { size as f64 / taken as f64 } else { table.ratio.unwrap_or(2.0) };
            // However well rows have shrunk so far, the next may not.
            let bytes =
                ((room as f64 * 0.95 / ratio) as u64).min(GROUP_BYTES).min(most_bytes) as usize;
            small_groups += usize::from((bytes as u64) < GROUP_BYTES);
            let rows = rows_left.min((GROUP_CELLS / schema.columns.len()).max(1) as u64);
            let (group, count) = queue.take(&self.spill, bytes, rows)?;
            taken += group.len();
            rows_left -= count;
            Ok(Some((group, count as usize)))
        };
        let stem =
            partition.folder.clone() + &self.stem(table.record_schema.mark, &noted, last_hour);
        let extension = format::extension(&self.files.file_settings);
        let is_unique = self.files.file_settings.naming != Naming::Noted;
        let file = self.publisher.stage(stem, extension, is_unique, |inner| {
            let mut out = Counted { inner, bytes: 0 };
            format::write(&mut out, &schema, &self.files, &mut groups)?;
            size = out.bytes;
            Ok(())
        })?;
        Ok(Rolled { file, table: partition.table, ratio: size as f64 / taken as f64 })
    }

    fn stem(&self, mark: &str, noted: &str, last_hour: i32) -> String {
        let millis = now().as_micros() / 1000;
        let number = self.numbered.fetch_add(1, Ordering::Relaxed);
        match self.files.file_settings.naming {
            Naming::Unique => {
                // With no folder to tell it, `--keep` must see from the name that rows are of the future.
                let start = i64::from(last_hour) * HOUR / 1000;
                let is_ahead = start > millis && self.files.file_settings.partition.is_empty();
                let until = if is_ahead {
                    format!("{UNTIL}{}", start + HOUR / 1000)
                } else {
                    String::new()
                };
                format!("part-{millis}-{number:06}-{}{until}", &fresh_id()[..12])
            }
            Naming::Numbered => format!("part-{millis}-{number}{mark}"),
            Naming::Noted => segment(noted),
        }
    }
}
