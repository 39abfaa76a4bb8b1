//! A whole CSV that a policy names, such as that of a lookup.

use super::super::formats::as_utf8;
use super::super::writer::{Flaw, Place, Writer};
use super::super::{Extent, Format, lines};
use super::{Header, Layout, cells, names};
use crate::Reject;
use crate::plan::{CsvOptions, Needs};
use crate::value::DecimalMark;

/// Its text, and how that is written.
pub(crate) struct CsvTable<'t> {
    text: std::borrow::Cow<'t, [u8]>,
    layout: Layout,
}

impl<'t> CsvTable<'t> {
    /// Its header is the row that has the `keys`. `None` if it has no rows.
    pub fn open(
        bytes: &'t [u8],
        options: &CsvOptions,
        keys: &[String],
    ) -> Result<Option<Self>, Reject> {
        let keys = keys.iter().map(|key| key.to_lowercase()).collect();
        let needs = Needs { keys, types_any: true, ..Needs::default() };
        let open = || {
            let text = as_utf8(bytes, options.encoding)?;
            let Some(mut layout) = Layout::find(&text, options, &needs, Extent::All)? else {
                return Ok(None);
            };
            layout.decide_late(&text, &needs)?;
            Ok(Some(Self { text, layout }))
        };
        open().map_err(|flaw: Flaw| flaw.reject(Format::Csv, Place::Known))
    }

    pub fn header(&self) -> Vec<String> {
        let dialect = &self.layout.dialect;
        names(dialect.header.as_deref().unwrap_or_default(), dialect.separator())
    }

    pub fn mark(&self) -> DecimalMark {
        self.layout.dialect.mark()
    }

    /// Gives `each` the line of each row, and the row as a JSON object, until that gives `None`.
    pub fn each_row(&self, mut each: impl FnMut(usize, &str) -> Option<()>) -> Result<(), Reject> {
        let Layout { dialect, start } = &self.layout;
        // A table that is typed with spaces beside its separators has them in its header too.
        let names = dialect.header.as_deref().unwrap_or_default();
        let separator = char::from(dialect.separator());
        let is_spaced = |pair: (&str, &str)| pair.0.ends_with(' ') || pair.1.starts_with(' ');
        let trims = names.split(separator).zip(names.split(separator).skip(1)).any(is_spaced);
        let mut header = Header { trims, ..Header::default() };
        let mut out = Writer::default();
        let mut line = 1;
        let mut counted = 0;
        for row in cells::rows(&self.text, *start, dialect.separator(), true) {
            line += lines::count_lines(&self.text[counted..row.start]);
            counted = row.start;
            out.text.clear();
            let is_data =
                header.write(&self.text[row], dialect, dialect.trusts_points(false), &mut out);
            if is_data.map_err(|flaw| flaw.reject(Format::Csv, Place::Line(line)))?
                && each(line, &String::from_utf8_lossy(&out.text)).is_none()
            {
                break;
            }
        }
        Ok(())
    }
}
