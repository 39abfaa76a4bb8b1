//! Rows that no table can refuse, gathered into few COPYs: the server takes as long to start one as
//! to read a thousand rows.

use std::collections::BTreeMap;
use std::io::Write;

use postgres::Client;

use super::field::{BINARY_END, BINARY_START};

const WORTHWHILE_ROWS: usize = 8000;
const MOST_BYTES: usize = 8 << 20;
/// The server reads a piece while the next is sent.
pub(super) const PIECE_BYTES: usize = 32 << 10;

/// By their statement.
#[derive(Default)]
pub(super) struct PendingCopies(BTreeMap<String, Rows>);

/// In COPY's binary format.
#[derive(Default)]
pub(super) struct Rows {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl PendingCopies {
    pub fn of(&mut self, sql: String) -> &mut Rows {
        self.0.entry(sql).or_default()
    }

    /// Sends them all; or else as little as is due, so that mapping goes on meanwhile.
    pub fn send(&mut self, client: &mut Client, all: bool) -> Result<(), postgres::Error> {
        while let Some((sql, rows)) = self.0.iter().max_by_key(|(_, rows)| rows.bytes.len()) {
            let is_over =
                all || self.0.values().map(|rows| rows.bytes.len()).sum::<usize>() > MOST_BYTES;
            if !is_over && rows.count < WORTHWHILE_ROWS {
                break;
            }
            let mut stream = client.copy_in(sql)?;
            let pieces = rows.bytes.chunks(PIECE_BYTES);
            for piece in [BINARY_START].into_iter().chain(pieces).chain([BINARY_END]) {
                // If this fails, so does the end.
                if stream.write_all(piece).is_err() {
                    break;
                }
            }
            stream.finish()?;
            self.0.remove(&sql.clone());
            if !is_over {
                break;
            }
        }
        Ok(())
    }
}
