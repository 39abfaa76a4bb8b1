//! When rows were stored, with no column for that in their table.
//!
//! Each row has the id of the transaction that wrote it. A mark in `_rowcast.clock` says that all
//! transactions below a horizon had ended by some time. Without a mark, rows only count as younger.

use super::connection::Connection;
use crate::model::Result;

/// Adds a mark, and leaves the last of each stretch of time. A stretch is at most a sixteenth of its age.
const MARK: &str = "
BEGIN;
SET LOCAL synchronous_commit = off;
INSERT INTO _rowcast.clock
  SELECT clock_timestamp(), txid_snapshot_xmin(txid_current_snapshot()), txid_current() % 4294967296;
DELETE FROM _rowcast.clock WHERE pg_try_advisory_xact_lock(hashtext('rowcast'), 2) AND at NOT IN (
  SELECT max(at) FROM _rowcast.clock,
    LATERAL (SELECT 2 ^ floor(ln(greatest(extract(epoch FROM now() - at) / 16, 1)) / ln(2)) AS stretch) s
  GROUP BY stretch, floor(extract(epoch FROM at) / stretch));
COMMIT";

/// It must be outside any transaction.
pub(super) fn mark(connection: &mut Connection) -> Result<()> {
    connection.run(MARK)
}
