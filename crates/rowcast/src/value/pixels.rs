//! `"apply": "opencv"`: a nested list of numbers, in OpenCV's channel order, as an image file.

use std::io::Cursor;

use bumpalo::Bump;
use image::codecs::jpeg::JpegEncoder;
use image::{ColorType, ImageFormat};

use super::Raw;
use crate::json::{Document, Json, Kind};

/// What OpenCV itself writes.
const JPEG_QUALITY: u8 = 95;

pub(super) fn encode<'a>(raw: Raw<'a>, format: ImageFormat, arena: &'a Bump) -> Option<&'a [u8]> {
    let rows = match raw {
        Raw::Nested(json) => json,
        Raw::Text(text) => Document::embedded(text, arena)?,
        _ => return None,
    };
    let first_row = rows.elements().next()?;
    let width = first_row.elements().count();
    let height = rows.elements().count();
    let channels = first_row.elements().next()?.elements().count();
    let color = match (channels, format) {
        (0 | 1, _) => ColorType::L8,
        // JPEG has no alpha channel.
        (3, _) | (4, ImageFormat::Jpeg) => ColorType::Rgb8,
        (4, _) => ColorType::Rgba8,
        _ => return None,
    };

    let mut samples = Vec::new();
    for row in rows.elements() {
        if row.elements().count() != width {
            return None;
        }
        for pixel in row.elements() {
            let mut values = [0; 4];
            if channels == 0 {
                values[0] = sample(pixel)?;
            } else if pixel.elements().count() != channels {
                return None;
            }
            for (value, channel) in values.iter_mut().zip(pixel.elements()) {
                *value = sample(channel)?;
            }
            if channels >= 3 {
                values.swap(0, 2);
            }
            samples.extend_from_slice(&values[..color.channel_count().into()]);
        }
    }

    let width = width.try_into().ok()?;
    let height = height.try_into().ok()?;
    let mut file = Cursor::new(Vec::new());
    match format {
        ImageFormat::Jpeg => JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY).encode(
            &samples,
            width,
            height,
            color.into(),
        ),
        _ => image::write_buffer_with_format(&mut file, &samples, width, height, color, format),
    }
    .ok()?;
    Some(arena.alloc_slice_copy(file.get_ref()))
}

fn sample(json: Json<'_>) -> Option<u8> {
    if !matches!(json.kind(), Kind::Integer | Kind::Real) {
        return None;
    }
    let number: f64 = json.spelling().parse().ok()?;
    // The cast clamps.
    Some(number.round() as u8)
}
