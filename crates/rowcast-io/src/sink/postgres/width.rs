//! Keeps a row within one page, which is all that PostgreSQL gives it.

use std::sync::Arc;

use crate::sink::rows::{Cell, Run};

/// A row of so many fits a page, whatever its values.
pub(super) const COLUMNS_THAT_FIT: usize = 200;
/// In place of a column's name: the value goes into `_extra`. No column has this name.
pub(super) const OVERFLOW: &str = "";
/// Of a page's 8,160 bytes for a row, what its header, a bit for each column and `_extra` leave.
const ROOM: usize = 7900;
/// A longer value is moved out of a row that is too large.
const LONGEST: usize = 24;

/// The most that a value takes, with the padding that may follow it.
fn width(cell: Cell) -> usize {
    match cell {
        Cell::Null => 0,
        Cell::Text { length, .. } => (length as usize + 1).next_multiple_of(8).min(LONGEST),
        Cell::Bool(_) | Cell::Int(_) | Cell::Float(_) => 8,
    }
}

/// The names of a run's columns, with [`OVERFLOW`] for each `*` value that some row has no room for.
/// `is_numeric` tells whether a column keeps its numbers as digits.
pub(super) fn fitted(
    names: Arc<[String]>,
    run: &Run,
    cells: &[Cell],
    is_numeric: impl Fn(&str) -> bool,
) -> Arc<[String]> {
    if names.len() <= COLUMNS_THAT_FIT {
        return names;
    }
    let widest = |place: usize| {
        let column = cells.iter().skip(place).step_by(names.len());
        let bytes = column.map(|&cell| width(cell)).max().unwrap_or(0);
        if bytes > 0 && is_numeric(&names[place]) { LONGEST } else { bytes }
    };
    let is_starred = |place: &usize| {
        run.layout
            .fields
            .get(*place)
            .is_some_and(|field| field.is_starred() || field.declared.is_none())
    };
    let (starred, declared): (Vec<_>, Vec<_>) = (0..names.len()).partition(is_starred);
    let mut taken: usize = declared.into_iter().map(widest).sum();
    let mut fitted = names.to_vec();
    for place in starred {
        taken += widest(place);
        if taken > ROOM {
            OVERFLOW.clone_into(&mut fitted[place]);
        }
    }
    fitted.into()
}
