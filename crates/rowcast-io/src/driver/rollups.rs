//! Adds to the rollups what their tables lack, and writes the windows that close.

use rowcast::{Contribution, Plan, Window, Windows};

use super::mapped::Made;
use super::output::{At, Output};
use crate::model::{Content, Frame};

pub(super) struct Rollups {
    /// The windows that last from chunk to chunk. A sink that merges rows needs none.
    pub open: Option<Windows>,
    /// Those that end with the chunk.
    partial: Windows,
    is_merged: bool,
    closed: Vec<Window>,
}

impl Rollups {
    pub fn new(plan: &Plan, is_merged: bool) -> Self {
        Self {
            open: (!is_merged).then(|| Windows::whole(plan)),
            partial: if is_merged { Windows::merged(plan) } else { Windows::whole(plan) },
            is_merged,
            closed: Vec::new(),
        }
    }
}

impl Output {
    /// Takes the contributions of the document whose rows start at `first_row` in the log.
    #[inline(never)]
    pub fn roll_up<'c>(
        &mut self,
        contributions: impl Iterator<Item = Contribution<'c>>,
        (at, frame): (At<'_>, &Frame),
        received: rowcast::Timestamp,
        first_row: usize,
    ) {
        let mut rows = first_row..self.log.rows.len();
        for contribution in contributions {
            if !self.takes_rows || !self.is_owed(&contribution, at, frame) {
                continue;
            }
            let Rollups { open, partial, is_merged, closed } = &mut self.rollups;
            if *is_merged && contribution.follows_key() {
                // Only the sink knows whether its key drops the row, so it is not merged before that.
                let leader = rows
                    .clone()
                    .find(|&row| self.log.rows[row].position == contribution.position());
                rows.start = leader.unwrap_or(rows.start);
                let window = partial.alone(&contribution);
                self.window(window, at, frame, leader.map(|row| row as u32));
                continue;
            }
            let is_replay = matches!(at.message.content, Content::Replayed(_));
            let windows = open.as_mut().filter(|_| !is_replay).unwrap_or(partial);
            windows.add(&contribution, received, &mut |window| closed.push(window));
            self.write_closed(at, frame);
        }
    }

    /// Whether a rollup's table is one of the destination's, and has not had a contribution before.
    #[inline(always)]
    fn is_owed(&mut self, contribution: &Contribution<'_>, at: At<'_>, frame: &Frame) -> bool {
        if !self.notes_rows {
            return true;
        }
        let table = self.table(contribution.route());
        let note = &mut self.log.tables[table as usize];
        note.is_selected
            && match self.coverage {
                Some(_) => !note.holds(
                    contribution.position(),
                    at.message.mark_of(frame),
                    contribution.follows_key(),
                ),
                None => at.highest_floor == 0 || !at.has_stored(frame, &contribution.route().dbms),
            }
    }

    /// Closes the open windows that are over at the time of a tick, or all of them.
    pub fn close_windows(&mut self, at: At<'_>, frame: &Frame) {
        let Rollups { open: Some(open), closed, .. } = &mut self.rollups else { return };
        match at.message.content {
            Content::Tick => open.tick(at.message.received, &mut |window| closed.push(window)),
            _ => open.finish(&mut |window| closed.push(window)),
        }
        self.write_closed(at, frame);
    }

    /// Ends a chunk, whose first message this is.
    pub fn close_partial_windows(&mut self, at: At<'_>) {
        let Rollups { partial, closed, .. } = &mut self.rollups;
        if !partial.is_empty() {
            partial.finish(&mut |window| closed.push(window));
            let first = at.message.frames().first().cloned().unwrap_or(Frame::whole(0));
            self.write_closed(at, &Frame { line: 0, ..first });
        }
    }

    #[inline(always)]
    fn write_closed(&mut self, at: At<'_>, frame: &Frame) {
        if !self.rollups.closed.is_empty() {
            for window in std::mem::take(&mut self.rollups.closed) {
                self.window(window, at, frame, None);
            }
        }
    }

    fn window(&mut self, window: Window, at: At<'_>, frame: &Frame, leader: Option<u32>) {
        let unit = self.log.units.len() as u32;
        self.leader = leader;
        window.with_row(|row| match row {
            Ok(row) => _ = self.row(&row, unit, at.message.received, false, 0),
            Err(reject) => self.log.rejects.push((unit, reject)),
        });
        self.leader = None;
        self.add_unit(
            at,
            &Frame { is_unfinished: false, ..frame.clone() },
            Some(Made::Rollup(window)),
        );
    }

    /// The window that a reject has kept.
    pub fn reopen(&mut self, text: &[u8]) -> Result<Window, rowcast::StateError> {
        self.rollups.partial.reopen(text)
    }
}
