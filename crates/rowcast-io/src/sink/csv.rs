//! Text as a field of RFC 4180 CSV.

/// Appends a field. `""` is quoted, so that it differs from NULL. Unless `is_raw`, text that a
/// spreadsheet would take for a formula gets `'` in front. A number with a sign is no formula.
pub fn write_csv_text(out: &mut Vec<u8>, text: &[u8], is_raw: bool) {
    let is_quoted = text.is_empty() || text.iter().any(|byte| b",\"\r\n".contains(byte));
    if is_quoted {
        out.push(b'"');
    }
    if !is_raw && text.first().is_some_and(|first| b"=+-@\t\r".contains(first)) && !is_number(text)
    {
        out.push(b'\'');
    }
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    if is_quoted {
        out.push(b'"');
    }
}

fn is_number(text: &[u8]) -> bool {
    // Rust's grammar also has words, such as `-inf`.
    let is_numeric = |byte: &u8| b"0123456789+-.,eE".contains(byte);
    let text = text.trim_ascii_end();
    text.iter().all(is_numeric)
        && str::from_utf8(text).is_ok_and(|text| text.replace(',', ".").parse::<f64>().is_ok())
}
