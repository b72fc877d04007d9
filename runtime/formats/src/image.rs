//! Reads and writes PNG images, as `u8[height, width]` for gray and `u8[height, width, channels]` for colour.

use std::io::{Cursor, Write};

use gc_plan::{Column, Extent, Scalar, Value};
use png::{BitDepth, ColorType, Decoder, Encoder, Transformations};

use crate::dense::ArrayRequest;
use crate::{ByteSource, Cause};

/// The colour types with 1, 2, 3 and 4 channels.
const COLOR_TYPES: [ColorType; 4] = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("it is damaged, truncated or not a PNG image: {0}")]
    Decode(#[from] png::DecodingError),
    #[error("{0}")]
    Encode(#[from] png::EncodingError),
    #[error("it has 16 bits a channel, and `u8` holds 8; save it with 8 bits")]
    Depth,
    #[error(
        "pixel [{row}, {column}] has {what}, which the input has no channel for; declare it as `u8[h, w, {channels}]`"
    )]
    Channels { row: usize, column: usize, what: &'static str, channels: usize },
    #[error("shape {0:?} is not an image's: that has 1 to 2^31 - 1 rows and columns, and at most 4 channels")]
    Shape(Vec<usize>),
}

pub fn read(source: &ByteSource, wanted: ArrayRequest) -> Result<Value, Cause> {
    let file = source.read_all()?;
    let mut decoder = Decoder::new(Cursor::new(file.bytes()));
    decoder.set_transformations(Transformations::EXPAND);
    let mut reader = decoder.read_info().map_err(ImageError::from)?;
    let (height, width) = (reader.info().height as usize, reader.info().width as usize);
    let (color, depth) = reader.output_color_type();
    if depth == BitDepth::Sixteen {
        return Err(ImageError::Depth.into());
    }

    let found = color.samples();
    let mut samples = Column::zeroed(Scalar::U8, (height * width).saturating_mul(found))?;
    reader.next_frame(samples.bytes_mut()).map_err(ImageError::from)?;
    let (shape, channels) = match *wanted.extents {
        [_, _, Extent { size: None, plus: channels @ 1..=4 }] => {
            (vec![height, width, channels as usize], channels as usize)
        }
        [_, _, _] => (vec![height, width, 4 - found % 2], 4 - found % 2),
        _ => (vec![height, width], 1),
    };
    if channels != found {
        samples = change_channels(&samples, width, found, channels)?;
    }
    Ok(Value { shape, columns: vec![samples] })
}

/// Adds or drops colour and alpha, where that loses nothing: editors choose these by themselves when they save.
fn change_channels(samples: &Column, width: usize, from: usize, to: usize) -> Result<Column, Cause> {
    let has_alpha = |channels: usize| channels.is_multiple_of(2);
    let opaque = u8::MAX.into();
    let mut changed = Column::zeroed(Scalar::U8, samples.len() / from * to)?;
    for pixel in 0..samples.len() / from {
        let sample = |channel| samples.get(pixel * from + channel);
        let [red, green, blue] = if from < 3 { [sample(0); 3] } else { [0, 1, 2].map(sample) };
        let alpha = if has_alpha(from) { sample(from - 1) } else { opaque };
        let lost = |what, channels| ImageError::Channels { row: pixel / width, column: pixel % width, what, channels };
        if alpha != opaque && !has_alpha(to) {
            return Err(lost("transparency", 4).into());
        }
        if [green, blue] != [red, red] && to < 3 {
            return Err(lost("colour", 3).into());
        }
        let channels = [red, if to < 3 { alpha } else { green }, blue, alpha];
        (0..to).for_each(|channel| changed.set(pixel * to + channel, channels[channel]));
    }
    Ok(changed)
}

/// Writes bytes of rank 2 or 3.
pub fn write(out: &mut impl Write, shape: &[usize], column: &Column) -> Result<(), ImageError> {
    let side = |axis: usize| i32::try_from(shape[axis]).ok().filter(|&side| side > 0);
    let color = COLOR_TYPES.get(shape.get(2).unwrap_or(&1).wrapping_sub(1));
    let (Some(height), Some(width), Some(&color)) = (side(0), side(1), color) else {
        return Err(ImageError::Shape(shape.to_vec()));
    };
    let mut encoder = Encoder::new(out, width as u32, height as u32);
    encoder.set_color(color);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(column.bytes())?;
    Ok(writer.finish()?)
}
