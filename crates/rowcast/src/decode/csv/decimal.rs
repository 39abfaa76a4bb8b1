//! Finds the decimal mark of a CSV from the cells that are read as numbers.

use bumpalo::Bump;

use super::super::Extent;
use super::super::writer::{Flaw, Result};
use super::{Dialect, cells, names};
use crate::plan::Needs;
use crate::text::shorten;
use crate::value::{Decimal, DecimalMark, Raw};

const ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    Number,
    /// A number is cut out of it. Like `Any`, it counts where no `Number` tells.
    Text,
    /// It is one only if it is spelled exactly so.
    Any,
    Other,
}

/// A cell for each thing that cells can say.
#[derive(Default)]
struct Evidence {
    point: Option<String>,
    comma: Option<String>,
    either: Option<String>,
}

/// The columns that can show the mark.
#[derive(Debug)]
pub(in crate::decode) struct Marks {
    separator: u8,
    columns: Vec<Use>,
}

impl Marks {
    /// `None` if no cell is read as a number.
    pub fn new(dialect: &Dialect, needs: &Needs) -> Option<Self> {
        let separator = dialect.separator();
        let use_of = |name: &String| match name.to_lowercase() {
            name if needs.numbers.contains(&name) => Use::Number,
            name if needs.numbers_in_text.contains(&name) => Use::Text,
            name if needs.types_any && !needs.keys.contains(&name) => Use::Any,
            _ => Use::Other,
        };
        let columns: Vec<_> =
            names(dialect.header.as_ref()?, separator).iter().map(use_of).collect();
        columns.iter().any(|&it| it != Use::Other).then_some(Self { separator, columns })
    }

    /// Adds what a row says, by the use of its cells.
    fn gather(&self, row: &[u8], evidence: &mut [Evidence; 2], arena: &Bump) {
        for (cell, &column) in cells::cells(row, self.separator).flatten().zip(&self.columns) {
            let cell = &row[cell.range];
            if column == Use::Other || !cell.iter().any(|byte| matches!(byte, b'.' | b',')) {
                continue;
            }
            let Ok(text) = str::from_utf8(cell).map(str::trim) else { continue };
            let text = text.trim_matches(|it: char| column == Use::Text && !it.is_ascii_digit());
            let suits = |mark: DecimalMark| match column {
                Use::Number | Use::Text => {
                    mark.number(Raw::Text(text), arena).is_ok_and(|raw| raw.decimal().is_some())
                }
                _ => mark.exact_number(text, arena).is_some(),
            };
            // Only a locale with a decimal comma parts its cells with semicolons.
            let may_be_thousands = || {
                let pointed = text.replace(',', ".");
                self.separator != b';'
                    && Decimal::parse(&pointed).is_some()
                    && DecimalMark::Comma.exact_number(&pointed, arena).is_some()
            };
            let evidence = &mut evidence[usize::from(column != Use::Number)];
            let said = match (suits(DecimalMark::Point), suits(DecimalMark::Comma)) {
                (true, false) => &mut evidence.point,
                (false, true) if !may_be_thousands() => &mut evidence.comma,
                (_, true) => &mut evidence.either,
                (false, false) => continue,
            };
            said.get_or_insert_with(|| shorten(text));
        }
    }

    pub fn has_mark(&self, row: &[u8]) -> bool {
        let mut evidence = Default::default();
        self.gather(row, &mut evidence, &Bump::new());
        evidence.iter().any(|it| it.point.is_some() || it.comma.is_some() || it.either.is_some())
    }

    /// What a text says whose first row, of this length, has a mark. Later rows count only where that one
    /// cannot tell. `None` asks for more of it.
    pub fn decide_from(
        &self,
        text: &[u8],
        first: usize,
        extent: Extent,
    ) -> Result<Option<DecimalMark>> {
        self.decide(&text[..first], Extent::All)
            .or_else(|_| self.decide(text, extent))
            .map(Option::flatten)
    }

    /// What the first rows of a text say. The outer `None` asks for more of it, and the inner one means
    /// that none of them has a mark.
    pub fn decide(&self, text: &[u8], extent: Extent) -> Result<Option<Option<DecimalMark>>> {
        let mut evidence = Default::default();
        let mut arena = Bump::new();
        let mut count = 0;
        for row in cells::rows(text, 0, self.separator, extent == Extent::All).take(ROWS) {
            self.gather(&text[row], &mut evidence, &arena);
            arena.reset();
            count += 1;
        }
        let is_enough = count == ROWS || matches!(extent, Extent::All | Extent::Plenty);
        if !is_enough && extent == Extent::Start {
            return Ok(None);
        }
        let [declared, any] = evidence;
        let deciding = if declared.point.is_some() || declared.comma.is_some() {
            declared
        } else {
            Evidence { either: declared.either.or(any.either), ..any }
        };
        let cause = match deciding {
            Evidence { point: Some(point), comma: Some(comma), .. } => {
                format!("`{point}` has a decimal point, and `{comma}` a decimal comma")
            }
            Evidence { point: Some(_), .. } => return Ok(Some(Some(DecimalMark::Point))),
            Evidence { comma: Some(_), .. } => return Ok(Some(Some(DecimalMark::Comma))),
            Evidence { either: None, .. } => return Ok(Some(None)),
            Evidence { .. } if !is_enough => return Ok(None),
            Evidence { either: Some(cell), .. } => {
                format!(
                    "`{cell}` may have three decimals or be thousands, and no other number tells"
                )
            }
        };
        Err(Flaw::new(0, format!("its `decimal` mark is not clear: {cause}")).with_help(
            r#"add "decimal": "." or "decimal": "," to the policy or the column; with no policy, pass --decimal"#,
        ))
    }
}
