//! Finds the separator, the header and the first row of data, as a person would.

use std::borrow::Cow;
use std::ops::Range;

use super::super::writer::{Flaw, Result, utf8};
use super::super::{Extent, lines};
use super::{Dialect, Marks, cells, is_cut};
use crate::limits;
use crate::plan::{CsvOptions, HeaderOption, Needs};
use crate::text::shorten;
use crate::value::DecimalMark;

/// Where all else is equal, the last is taken: it is the least likely to be a part of a cell.
const SEPARATORS: [u8; 4] = [b',', b'|', b';', b'\t'];
/// The header is among so many rows that are not empty.
const HEADER_ROWS: usize = 50;
/// What loggers write for a reading that they lack.
const NO_VALUES: [&str; 9] =
    ["bad", "error", "n/a", "#n/a", "nan", "none", "null", "unavailable", "unknown"];
/// What a row of units has over a column of text.
const NO_UNITS: [&str; 7] = ["einheit", "enum", "state", "string", "text", "unit", "units"];

pub(in crate::decode) struct Layout {
    pub dialect: Dialect,
    /// Where the rows of data start.
    pub start: usize,
}

/// A row that is not empty.
#[derive(Clone, Default)]
struct Row {
    range: Range<usize>,
    width: usize,
    /// Up to its last cell that is filled.
    used: usize,
    filled: usize,
    /// Its cells that are numbers or times.
    values: usize,
    keys: usize,
}

/// A text as one separator cuts it.
struct Candidate {
    separator: u8,
    rows: Vec<Row>,
    /// Its place among those.
    header: Option<usize>,
    /// Higher is better: the keys that are found, whether it has columns, the rows that have as many, and
    /// what settles a tie.
    score: (usize, bool, usize, bool),
}

/// A unit may have a digit, as `m3/h` and `1/min` do, but a time has many.
fn is_value(cell: &str) -> bool {
    let digits = cell.bytes().filter(u8::is_ascii_digit).count();
    let is_numeral = |c: char| c.is_ascii_digit() || ".,:+-eE '".contains(c);
    digits > 0 && cell.chars().all(is_numeral) && !cell.starts_with(['e', 'E'])
        || digits >= 5 && cell.starts_with(|c: char| c.is_ascii_digit())
}

fn text_of<'t>(text: &'t [u8], row: &Range<usize>) -> Cow<'t, str> {
    String::from_utf8_lossy(lines::without_bom(&text[row.clone()]))
}

impl Row {
    fn of(text: &[u8], range: Range<usize>, separator: u8, needs: &Needs) -> Option<Self> {
        let line = text_of(text, &range);
        let mut row = Self { range, ..Self::default() };
        let mut keys = std::collections::BTreeSet::new();
        for cell in cells::trimmed(&line, separator).take(limits::CSV_COLUMNS + 1) {
            row.width += 1;
            if !lines::is_blank(cell.as_bytes()) {
                row.used = row.width;
                row.filled += 1;
                row.values += usize::from(is_value(&cell));
                keys.extend(needs.keys.get(&cell.to_lowercase()));
            }
        }
        (row.filled > 0).then_some(Self { keys: keys.len(), ..row })
    }

    fn fits_under(&self, width: usize) -> bool {
        self.used <= width && width <= self.width
    }
}

/// The header of rows in which no key is found.
fn by_shape(rows: &[Row]) -> Option<usize> {
    let widest = rows.iter().map(|row| row.used).max()?;
    let is_header = |&place: &usize| {
        let row = &rows[place];
        let is_as_wide = rows.get(place + 1).is_none_or(|next| next.fits_under(row.width));
        2 * row.filled > row.width
            && row.values < row.filled
            && (is_as_wide || row.values == 0 && row.width >= widest)
    };
    let mut headers = (0..rows.len().min(HEADER_ROWS)).filter(is_header);
    let first = headers.next().or_else(|| Some(0).filter(|_| rows[0].values < rows[0].filled))?;
    // Rows that have a cell too many do not make the first of them a header.
    let is_overrun = |above: &Row| above.values == 0 && 3 * above.filled > 2 * rows[first].width;
    if first > 0 && rows[first].values > 0 && is_overrun(&rows[first - 1]) {
        return Some(first - 1);
    }
    // Titles, and pairs such as `Device,Pump 1`, are narrower than the table under them.
    let is_under_notes = |&place: &usize| {
        rows[place].values == 0
            && rows[..place].iter().all(|above| above.used < rows[place].used)
            && rows.get(place + 1).is_some_and(|next| next.values > 0 || rows[first].width == 1)
    };
    Some(headers.find(is_under_notes).unwrap_or(first))
}

struct Search<'s> {
    text: &'s [u8],
    /// After any byte order mark and `sep=` line.
    start: usize,
    options: &'s CsvOptions,
    needs: &'s Needs,
    is_all: bool,
}

impl Search<'_> {
    fn rows(&self, from: usize, separator: u8) -> impl Iterator<Item = Range<usize>> {
        cells::rows(self.text, from, separator, self.is_all)
    }

    fn candidate(&self, separator: u8) -> Candidate {
        let above =
            if let Some(HeaderOption::Row(number)) = self.options.header { number - 1 } else { 0 };
        let ranges = self.rows(self.start, separator).skip(above);
        let rows = ranges.filter_map(|range| Row::of(self.text, range, separator, self.needs));
        let rows: Vec<_> = rows.take(HEADER_ROWS + 2).collect();
        let most_keys = rows.iter().take(HEADER_ROWS).map(|row| row.keys).max().unwrap_or(0);
        let header = match self.options.header {
            Some(HeaderOption::Names(_)) => None,
            Some(HeaderOption::Row(_)) => rows.first().map(|_| 0),
            None if most_keys > 0 => rows.iter().position(|row| row.keys == most_keys),
            None => by_shape(&rows),
        };
        let (keys, width, data) = match (&self.options.header, header) {
            (Some(HeaderOption::Names(names)), _) => (0, names.len(), &rows[..]),
            (_, Some(place)) => (rows[place].keys, rows[place].width, &rows[place..]),
            _ => (0, 0, &[][..]),
        };
        let even = data.iter().filter(|row| row.fits_under(width)).count();
        // Where no separator is there at all, a number with a point is no riddle.
        let is_uncut = rows.iter().all(|row| row.width == 1);
        let has_names = header.is_none() && width > 1;
        let is_usual = if has_names { !is_uncut } else { separator == b',' && is_uncut };
        Candidate { separator, header, score: (keys, width > 1 && even > 0, even, is_usual), rows }
    }

    /// With no header to tell, `A;B;1,5` is not two cells.
    fn has_only_decimal_commas(&self) -> bool {
        let is_so = |row: &[u8]| {
            let is_sound =
                |it: &[u8]| it[1] != b',' || it[0].is_ascii_digit() && it[2].is_ascii_digit();
            row.windows(3).all(is_sound) && row.iter().any(|byte| matches!(byte, b';' | b'\t'))
        };
        let rows = self.rows(self.start, b';').take(HEADER_ROWS).map(|row| &self.text[row]);
        matches!(self.options.header, Some(HeaderOption::Names(_)))
            && rows.filter(|row| !lines::is_blank(row)).all(is_so)
    }

    fn best(&self, stated: Option<u8>) -> Option<Candidate> {
        let is_tried = |separator: &u8| match stated {
            Some(stated) => stated == *separator,
            None if *separator == b',' => !self.has_only_decimal_commas(),
            None => *separator == b';' || self.text.contains(separator),
        };
        let separators = stated.filter(|it| !SEPARATORS.contains(it)).into_iter().chain(SEPARATORS);
        separators.filter(is_tried).map(|it| self.candidate(it)).max_by_key(|it| it.score)
    }

    fn after(&self, row: &Range<usize>) -> usize {
        row.end + lines::ending(&self.text[row.end..])
    }

    /// Whether a row is all text, over one with numbers, and nothing in it looks like data.
    fn is_units(&self, row: &Row, next: &Row, separator: u8) -> bool {
        let [units, data] = [row, next].map(|row| text_of(self.text, &row.range));
        let pairs = cells::trimmed(&units, separator).zip(cells::trimmed(&data, separator));
        let pairs = pairs.filter(|(unit, _)| !unit.is_empty());
        let is_data = |(unit, cell): (Cow<'_, str>, Cow<'_, str>)| {
            let is_among = |text: &str, words: &[&str]| {
                words.iter().any(|word| text.eq_ignore_ascii_case(word))
            };
            let is_name = |text: &str| {
                text.starts_with(char::is_alphabetic)
                    && !text.contains([':', '/'])
                    && !is_among(text, &["true", "false", "on", "off"])
                    && !is_among(text, &NO_VALUES)
            };
            unit == cell
                || is_among(&unit, &NO_VALUES)
                || is_name(&unit) && is_name(&cell) && !is_among(&unit, &NO_UNITS)
        };
        let is_number = |cell: &str| is_value(cell) && !cell.contains(':');
        row.values == 0
            && !is_cut(units.as_bytes(), separator)
            && pairs.clone().any(|(_, cell)| is_number(&cell))
            && !pairs.clone().any(is_data)
    }

    #[cold]
    fn no_header(&self, first: &Row) -> Flaw {
        let keys =
            Vec::from_iter(self.needs.keys.iter().take(5).map(|key| shorten(key))).join(", ");
        let lack = match keys.is_empty() {
            true => "no row looks like a header".to_owned(),
            false => format!("no row has any of the policy's keys ({keys})"),
        };
        Flaw::new(0, format!("{lack}; the first is `{}`", shorten(&text_of(self.text, &first.range))))
            .with_help(r#"bring the names that the header has; if there is none, write "payload": {"format": "csv", "header": ["time", "value"]}"#)
    }
}

fn written_header(names: &[String], separator: u8) -> String {
    let cell = |name: &String| match name.contains([separator.into(), '"', '\r', '\n']) {
        true => format!("\"{}\"", name.replace('"', "\"\"")),
        false => name.clone(),
    };
    Vec::from_iter(names.iter().map(cell)).join(&char::from(separator).to_string())
}

/// Where a text starts, after any byte order mark and Excel's `sep=;` line; and that line's separator.
fn preface(text: &[u8]) -> (usize, Option<u8>) {
    let start = text.len() - lines::without_bom(text).len();
    let end = lines::line_end(text, start, true).unwrap_or(start);
    let line = &text[start..end];
    match line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4) {
        Some((word, [separator @ ..0x7f, rest @ ..]))
            if word.eq_ignore_ascii_case(b"sep=")
                && *separator != b'"'
                && rest.iter().all(|byte| [*separator, b'"', b' '].contains(byte)) =>
        {
            (end + lines::ending(&text[end..]), Some(*separator))
        }
        _ => (start, None),
    }
}

/// Whether a text that nothing labels has a header over rows of its width.
pub(in crate::decode) fn is_table(text: &[u8], is_all: bool) -> bool {
    let (start, stated) = preface(text);
    let search =
        Search { text, start, options: &CsvOptions::default(), needs: &Needs::default(), is_all };
    search.best(stated).is_some_and(
        |Candidate { score: (_, has_columns, even, _), rows, header, .. }| {
            has_columns && even >= 2 && 2 * even > rows.len() - header.unwrap_or(0)
        },
    )
}

impl Layout {
    /// `None` asks for more of the text.
    pub fn find(
        text: &[u8],
        options: &CsvOptions,
        needs: &Needs,
        extent: Extent,
    ) -> Result<Option<Self>> {
        let (start, stated) = preface(text);
        let search = Search { text, start, options, needs, is_all: extent == Extent::All };
        let Some(Candidate { separator, rows, header, score }) =
            search.best(options.separator.or(stated))
        else {
            return Ok(None);
        };
        let data = &rows[header.map_or(0, |place| place + 1)..];
        let is_sure = match extent {
            Extent::All | Extent::Plenty => true,
            _ if rows.len() > HEADER_ROWS + 1 => true,
            Extent::Start => false,
            // A pipe is not kept waiting, once it has a header over a row that is surely data.
            Extent::Pause => {
                let has_header =
                    score.0 > 0 || options.header.is_some() || needs.takes_any && score.1;
                has_header
                    && data.len() > options.skip.unwrap_or(0)
                    && (data[0].values > 0 || data.len() > 1)
            }
        };
        if !is_sure {
            return Ok(None);
        }
        let is_found =
            score.0 > 0 || options.header.is_some() || needs.keys.is_empty() || needs.takes_any;
        let (line, mut start) = match (&options.header, header.map(|place| &rows[place])) {
            (Some(HeaderOption::Names(names)), _) => (written_header(names, separator), start),
            (_, Some(row)) => {
                let line = utf8(lines::without_bom(&text[row.range.clone()]))?;
                if !is_found {
                    return Err(search.no_header(row));
                } else if row.width > limits::CSV_COLUMNS || is_cut(line.as_bytes(), separator) {
                    return Err(Flaw::new(
                        0,
                        "the header has a quote that is not closed, or over 16,384 cells",
                    ));
                }
                (line.to_owned(), search.after(&row.range))
            }
            (_, None) if let Some(first) = rows.first() => return Err(search.no_header(first)),
            (_, None) if search.is_all && lines::is_blank(&text[start..]) => {
                (String::new(), text.len())
            }
            _ => {
                return Err(Flaw::new(0, "it ends, or has 8 MiB, before its header")
                    .with_help("check the file, and any \"header\" in the policy's \"payload\""));
            }
        };
        let mut units = None;
        match (options.skip, data) {
            (Some(count), _) => {
                start = search
                    .rows(start, separator)
                    .take(count)
                    .last()
                    .map_or(start, |it| search.after(&it))
            }
            (None, [row, next, ..])
                if header.is_some() && search.is_units(row, next, separator) =>
            {
                units = Some(text_of(text, &row.range).into_owned());
                start = search.after(&row.range);
            }
            _ => {}
        }
        let dialect =
            Dialect { separator: separator.into(), decimal: None, header: Some(line), units };
        Self { dialect, start }.with_decimal(text, options, needs, extent)
    }

    /// For a payload that a reject has kept: its header, and rows in a dialect that is known.
    pub fn of_kept(
        text: &[u8],
        known: &Dialect,
        options: &CsvOptions,
        needs: &Needs,
    ) -> Result<Option<Self>> {
        let separator = options.separator.unwrap_or(known.separator());
        let end = cells::row_end(text, known.separator(), true).unwrap_or(0);
        let header = match &options.header {
            Some(HeaderOption::Names(names)) => written_header(names, separator),
            _ => utf8(&text[..end])?.to_owned(),
        };
        let dialect =
            Dialect { separator: separator.into(), header: Some(header), ..known.clone() };
        let layout = Self { dialect, start: end + lines::ending(&text[end..]) };
        layout.with_decimal(text, options, needs, Extent::All)
    }

    /// For a whole text whose first rows have no decimal mark: lets the first that has one decide.
    pub fn decide_late(&mut self, text: &[u8], needs: &Needs) -> Result {
        let is_open = self.dialect.decimal.is_none();
        if let Some(marks) = is_open.then(|| Marks::new(&self.dialect, needs)).flatten()
            && let mut rows = cells::rows(text, self.start, self.dialect.separator(), true)
            && let Some(first) = rows.find(|row| marks.has_mark(&text[row.clone()]))
        {
            self.dialect.decimal =
                marks.decide_from(&text[first.start..], first.len(), Extent::All)?;
        }
        Ok(())
    }

    fn with_decimal(
        mut self,
        text: &[u8],
        options: &CsvOptions,
        needs: &Needs,
        extent: Extent,
    ) -> Result<Option<Self>> {
        let dialect = &mut self.dialect;
        let is_open =
            needs.types_any || !needs.numbers.is_empty() || !needs.numbers_in_text.is_empty();
        let stated = needs.decimal.filter(|_| !is_open);
        let usual = (dialect.separator == ',').then_some(DecimalMark::Point);
        dialect.decimal = options.decimal.or(stated).or(dialect.decimal).or(usual);
        if dialect.decimal.is_none()
            && let Some(marks) = Marks::new(dialect, needs)
        {
            let Some(found) = marks.decide(&text[self.start..], extent)? else { return Ok(None) };
            dialect.decimal = found;
        }
        Ok(Some(self))
    }
}
