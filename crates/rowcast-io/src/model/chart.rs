//! A table's values over time, reduced to the least and the greatest of each pixel.

use std::ops::Range;

use foldhash::HashMap;
use rowcast::Timestamp;

/// What stands between the values of a series in its name.
pub(crate) const SERIES_JOINT: &str = " · ";

/// What to chart.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChartQuery {
    /// The table's database.
    pub dbms: String,
    /// The table.
    pub table: String,
    /// Its column of timestamps.
    pub time: String,
    /// The columns that get lines. Values that are no numbers or booleans are passed over.
    pub values: Vec<String>,
    /// The columns whose values tell series apart.
    pub series: Vec<String>,
    /// Only series whose names hold this text.
    pub search: String,
    /// With `None`, from the first row to the last.
    pub span: Option<Range<Timestamp>>,
    /// How many equal parts the span is cut into.
    pub pixels: usize,
    /// Of more series than this, the first by name are charted.
    pub most_series: usize,
}

/// The least and the greatest value in a pixel. One with no value has them the wrong way round.
pub type Extent = [f64; 2];

/// The answer to a [`ChartQuery`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chart {
    /// `None` if the table has no time.
    pub span: Option<Range<Timestamp>>,
    /// The name of each series, in order, with the pixels of each of its columns in turn.
    pub series: Vec<(String, Vec<Extent>)>,
    /// Whether some series were left out.
    pub has_more: bool,
    /// How many rows the series have in the span.
    pub rows: u64,
}

#[derive(Clone)]
struct Lines {
    rows: u64,
    extents: Vec<Extent>,
}

/// A chart that is being gathered.
#[derive(Clone)]
pub(crate) struct Canvas<'q> {
    query: &'q ChartQuery,
    pub span: Range<i64>,
    pub pixels_per_micro: f64,
    series: HashMap<Vec<u8>, Lines>,
    /// Once it has all the series that it may, the last of their names.
    last: Option<Vec<u8>>,
    has_more: bool,
}

impl Chart {
    pub(crate) const EMPTY: Self =
        Self { span: None, series: Vec::new(), has_more: false, rows: 0 };
}

impl<'q> Canvas<'q> {
    /// `ends` gives the first and the last time of the table. `None` if there is nothing to chart.
    pub fn new<E>(
        query: &'q ChartQuery,
        ends: impl FnOnce() -> Result<Option<[Timestamp; 2]>, E>,
    ) -> Result<Option<Self>, E> {
        let span = match &query.span {
            Some(span) => Some(span.start.as_micros()..span.end.as_micros()),
            None => ends()?.map(|[first, last]| first.as_micros()..last.as_micros() + 1),
        };
        Ok(span.filter(|span| !span.is_empty() && query.pixels > 0).map(|span| Self {
            query,
            pixels_per_micro: query.pixels as f64 / (span.end - span.start) as f64,
            span,
            series: HashMap::default(),
            last: None,
            has_more: false,
        }))
    }

    #[inline]
    pub fn pixel(&self, micros: i64) -> Option<usize> {
        let pixel = || ((micros - self.span.start) as f64 * self.pixels_per_micro) as usize;
        self.span.contains(&micros).then(|| pixel().min(self.query.pixels - 1))
    }

    /// Adds some rows of one series and pixel, with the extent that they have in each column.
    #[inline]
    pub fn add(
        &mut self,
        series: &[u8],
        pixel: usize,
        rows: u64,
        extents: impl Iterator<Item = Option<Extent>>,
    ) {
        let pixels = self.query.pixels;
        let lines = match self.series.get_mut(series) {
            Some(lines) => lines,
            None => match self.admit(series) {
                Some(lines) => lines,
                None => return,
            },
        };
        lines.rows += rows;
        for (line, extent) in lines.extents.chunks_mut(pixels).zip(extents) {
            if let Some((known, extent)) = line.get_mut(pixel).zip(extent) {
                widen(known, extent);
            }
        }
    }

    /// A series only ever makes way for an earlier one, so those that stay have all of their rows.
    #[inline(never)]
    fn admit(&mut self, series: &[u8]) -> Option<&mut Lines> {
        let search = self.query.search.as_bytes();
        if !search.is_empty()
            && !series.windows(search.len()).any(|part| part.eq_ignore_ascii_case(search))
        {
            return None;
        }
        if let Some(last) = &self.last {
            self.has_more = true;
            if series > last.as_slice() {
                return None;
            }
            self.series.remove(last);
        }
        let extents =
            vec![[f64::INFINITY, f64::NEG_INFINITY]; self.query.pixels * self.query.values.len()];
        self.series.insert(series.to_vec(), Lines { rows: 0, extents });
        if self.series.len() >= self.query.most_series {
            self.last = self.series.keys().max().cloned();
        }
        self.series.get_mut(series)
    }

    pub fn merge(&mut self, other: Self) {
        self.has_more |= other.has_more;
        for (name, theirs) in other.series {
            self.add(&name, 0, theirs.rows, std::iter::empty());
            let own = self.series.get_mut(&name).into_iter().flat_map(|lines| &mut lines.extents);
            own.zip(theirs.extents).for_each(|(known, extent)| widen(known, extent));
        }
    }

    pub fn finish(self) -> Chart {
        let rows = self.series.values().map(|lines| lines.rows).sum();
        let named = |(name, lines): (Vec<u8>, Lines)| {
            (String::from_utf8_lossy(&name).into_owned(), lines.extents)
        };
        let mut series: Vec<_> = self.series.into_iter().map(named).collect();
        series.sort_by(|a, b| a.0.cmp(&b.0));
        let span = Timestamp::from_micros(self.span.start)..Timestamp::from_micros(self.span.end);
        Chart { span: Some(span), series, has_more: self.has_more, rows }
    }
}

#[inline]
fn widen(known: &mut Extent, [least, greatest]: Extent) {
    *known = [known[0].min(least), known[1].max(greatest)];
}
