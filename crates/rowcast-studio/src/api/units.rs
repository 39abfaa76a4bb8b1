//! The library counts bytes of a text, and the page UTF-16 units.

use std::ops::Range;

pub struct Units {
    /// For each character that is not ASCII, the byte and the unit after it.
    marks: Vec<(usize, usize)>,
}

impl Units {
    pub fn of(text: &str) -> Self {
        let mut marks = Vec::new();
        let mut units = 0;
        for (at, c) in text.char_indices() {
            units += c.len_utf16();
            marks.extend((!c.is_ascii()).then_some((at + c.len_utf8(), units)));
        }
        Self { marks }
    }

    pub fn span(&self, bytes: &Range<usize>) -> [usize; 2] {
        [bytes.start, bytes.end].map(|byte| {
            let before = self.marks[..self.marks.partition_point(|(mark, _)| *mark <= byte)].last();
            before.map_or(byte, |(mark, units)| units + byte - mark)
        })
    }

    pub fn byte(&self, unit: usize) -> usize {
        let before = self.marks[..self.marks.partition_point(|(_, mark)| *mark <= unit)].last();
        before.map_or(unit, |(byte, mark)| (byte - mark).saturating_add(unit))
    }
}
