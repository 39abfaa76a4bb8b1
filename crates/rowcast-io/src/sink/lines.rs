//! Rows as JSON Lines.

use rowcast::{Row, Timestamp};

use crate::pipeline::Encoder;

/// Writes a line of JSON for each row.
#[derive(Clone)]
pub struct JsonLines {
    with_destination: bool,
    text: Vec<u8>,
    /// The size of the last batch, and so about that of the next.
    expected: usize,
}

impl JsonLines {
    /// Each line is the row's cells; `with_destination`, inside an object that says where they go.
    pub fn new(with_destination: bool) -> Self {
        Self { with_destination, text: Vec::new(), expected: 0 }
    }
}

impl Encoder for JsonLines {
    type Batch = Vec<u8>;

    #[inline]
    fn row(&mut self, row: &Row<'_>, _: u32, _: Timestamp) {
        if self.text.is_empty() {
            self.text.reserve(self.expected.min(4 << 20).next_power_of_two());
        }
        if self.with_destination {
            row.write_record(&mut self.text);
        } else {
            row.write_cells(&mut self.text);
        }
        self.text.push(b'\n');
    }

    fn take(&mut self) -> Vec<u8> {
        self.expected = self.text.len();
        std::mem::take(&mut self.text)
    }
}
