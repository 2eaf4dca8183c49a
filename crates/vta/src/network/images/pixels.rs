//! Decoding an image, and bringing it to a model's size and colours.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::Cursor;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use image::imageops;
use image::metadata::Orientation;
use image::{ColorType, Pixel, RgbImage, RgbaImage};
use image::{DynamicImage, GrayImage, ImageBuffer, ImageDecoder, ImageError, ImageReader};
use vta_tensor::{DType, Tensor};

use super::{ImageFormat, Picture, Placement};
use crate::network::NetworkError;

/// The grey of a letterbox's bars, which is Ultralytics'.
const BARS: u8 = 114;
const FITS: &str = "an image has the bytes of its size";
/// The most memory that a thread keeps from one picture for the next.
const MAX_SPARE_BYTES: usize = 64 << 20;

thread_local! {
    /// The memory of the last picture. Fresh pages would take a fifth of a large photograph's time.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Picture {
    /// Its height and width, once it is upright.
    pub fn size(&self) -> Result<[usize; 2], NetworkError> {
        if let Picture::Pixels(pixels) = self {
            return self
                .extents(pixels)
                .map(|[height, width, _]| [height, width].map(|extent| extent as usize));
        }
        let bytes = self.encoded()?;
        let (decoder, orientation) = open(&bytes).map_err(|cause| self.unreadable(&cause))?;
        let (width, height) = decoder.dimensions();
        // EXIF's orientations from 5 on turn a picture by a quarter.
        Ok(if orientation.to_exif() >= 5 { [width, height] } else { [height, width] }
            .map(|extent| extent as usize))
    }

    /// Its pixels. It is turned upright, and what is transparent becomes white.
    pub(super) fn decode(&self) -> Result<DynamicImage, NetworkError> {
        let image = if let Picture::Pixels(pixels) = self {
            let [height, width, channels] = self.extents(pixels)?;
            let bytes = pixels.as_bytes().to_vec();
            let image = match channels {
                1 => GrayImage::from_raw(width, height, bytes).map(DynamicImage::from),
                3 => RgbImage::from_raw(width, height, bytes).map(DynamicImage::from),
                _ => RgbaImage::from_raw(width, height, bytes).map(DynamicImage::from),
            };
            image.expect("a tensor has as many values as its shape")
        } else {
            let bytes = self.encoded()?;
            if bytes.starts_with(b"\xff\xd8") && !jpeg_reaches_its_end(&bytes) {
                return Err(self.error("this JPEG image is cut short; copy it again"));
            }
            let upright = open(&bytes).and_then(|(decoder, orientation)| {
                let mut image = read(decoder)?;
                image.apply_orientation(orientation);
                Ok(image)
            });
            upright.map_err(|cause| self.unreadable(&cause))?
        };
        if image.width() == 0 || image.height() == 0 {
            return Err(self.error("it has no pixels"));
        }
        if !image.color().has_alpha() {
            return Ok(image);
        }
        let mut paper = RgbaImage::from_pixel(image.width(), image.height(), [255; 4].into());
        imageops::overlay(&mut paper, &image.into_rgba8(), 0, 0);
        Ok(paper.into())
    }

    /// The height, width and channels of its tensor of pixels.
    fn extents(&self, pixels: &Tensor) -> Result<[u32; 3], NetworkError> {
        let extents: Option<Vec<u32>> =
            pixels.shape().iter().map(|&extent| extent.try_into().ok()).collect();
        match (pixels.dtype(), extents.as_deref()) {
            (DType::UInt8, Some(&[height, width])) => Ok([height, width, 1]),
            (DType::UInt8, Some(&[height, width, channels @ (1 | 3 | 4)])) => Ok([height, width, channels]),
            _ => Err(self.error(format_args!(
                "a frame is uint8[height, width], or has a last axis of 1, 3 or 4 channels, but this is {}",
                pixels.tensor_type()
            ))),
        }
    }

    fn encoded(&self) -> Result<Cow<'_, [u8]>, NetworkError> {
        Ok(match self {
            Picture::File(path) => vta_base::files::read_bytes(path, 512 << 20)?.into(),
            Picture::Encoded(bytes) => Cow::Borrowed(bytes),
            Picture::Pixels(pixels) => pixels.as_bytes().into(),
        })
    }

    fn unreadable(&self, cause: &ImageError) -> NetworkError {
        self.error(format_args!(
            "it is no whole JPEG, PNG, WebP, BMP, TIFF, GIF or PNM image of up to 512 MiB ({cause})"
        ))
    }
}

/// Reads the header of an image of any format that is known.
fn open(bytes: &[u8]) -> Result<(impl ImageDecoder, Orientation), ImageError> {
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    Ok((decoder, orientation))
}

/// Decodes an image, and an RGB one into the [`SPARE`] memory.
fn read(decoder: impl ImageDecoder) -> Result<DynamicImage, ImageError> {
    if decoder.color_type() != ColorType::Rgb8 {
        return DynamicImage::from_decoder(decoder);
    }
    let (width, height) = decoder.dimensions();
    let mut bytes = SPARE.take();
    bytes.clear();
    bytes.resize(3 * width as usize * height as usize, 0);
    decoder.read_image(&mut bytes)?;
    Ok(RgbImage::from_raw(width, height, bytes).expect(FITS).into())
}

/// Whether a JPEG file has its end-of-image marker. The decoder paints what is missing grey instead
/// of failing. Segments are skipped whole, since one may hold a thumbnail with an end of its own.
fn jpeg_reaches_its_end(bytes: &[u8]) -> bool {
    let mut rest = bytes;
    while let Some(marker) = memchr::memchr(0xff, rest) {
        rest = &rest[marker..];
        rest = match rest {
            [0xff, 0xd9, ..] => return true,
            // The markers that are followed by the length of their segment.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
    false
}

/// Grey by the weights of ITU-R BT.601, as Pillow, torchvision and OpenCV make it.
fn grey(image: &RgbImage) -> GrayImage {
    GrayImage::from_fn(image.width(), image.height(), |column, row| {
        let [red, green, blue] = image.get_pixel(column, row).0.map(u32::from);
        let weighted = (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16;
        [u8::try_from(weighted).unwrap_or(u8::MAX)].into()
    })
}

#[expect(clippy::cast_possible_truncation, reason = "sizes of images fit in 32 bits")]
impl ImageFormat {
    /// The pixels that the model gets, row by row with their channels together.
    pub(super) fn pixels_of(&self, picture: &Picture) -> Result<Vec<u8>, NetworkError> {
        let image = picture.decode()?;
        let [height, width] = self.size.map(|extent| extent as u32);
        let Placement { size: [rows, columns], corner: [top, left] } =
            self.placement([image.height(), image.width()].map(|extent| extent as usize));
        // A strip, or a tiny share, would be resized to far more pixels than are kept.
        let is_mostly_dropped =
            u64::from(rows) * u64::from(columns) / 64 > u64::from(height) * u64::from(width);
        if let Some(crop) = self.crop.filter(|_| is_mostly_dropped || !self.follows_torchvision) {
            let scale = f64::min(
                f64::from(image.width()) / f64::from(width),
                f64::from(image.height()) / f64::from(height),
            );
            let kept =
                |extent: u32| (f64::from(extent) * scale * f64::from(crop)).round().max(1.0) as u32;
            let left = image.width().saturating_sub(kept(width)) / 2;
            let top = image.height().saturating_sub(kept(height)) / 2;
            let centre = image.crop_imm(left, top, kept(width), kept(height));
            return Ok(self.resize(centre, width, height));
        }
        let resized = self.resize(image, columns, rows);
        let channels = self.channels.len();
        let (lines, line_bytes) =
            (resized.chunks(columns as usize * channels), self.size[1] * channels);
        if !self.letterbox {
            let kept = lines.skip(-top as usize).take(self.size[0]);
            let kept = kept.map(|line| &line[-left as usize * channels..][..line_bytes]);
            return Ok(Vec::from_iter(kept).concat());
        }
        let mut pixels = vec![BARS; self.size[0] * line_bytes];
        for (into, line) in pixels.chunks_mut(line_bytes).skip(top as usize).zip(lines) {
            into[left as usize * channels..][..line.len()].copy_from_slice(line);
        }
        Ok(pixels)
    }

    /// Gives an image the model's colours, and resizes it bilinearly with antialiasing.
    fn resize(&self, image: DynamicImage, width: u32, height: u32) -> Vec<u8> {
        let filter = imageops::FilterType::Triangle;
        match (self.channels.len(), self.follows_torchvision) {
            (1, true) => resize_as_pillow::<U8, _>(grey(&image.into_rgb8()), width, height),
            (_, true) => resize_as_pillow::<U8x3, _>(image.into_rgb8(), width, height),
            (1, false) => imageops::resize(&image.into_luma8(), width, height, filter).into_raw(),
            (_, false) => imageops::resize(&image.into_rgb8(), width, height, filter).into_raw(),
        }
    }
}

/// Resizes in fixed point, one axis after the other. `P` has the channels of the image.
fn resize_as_pillow<P: PixelTrait, Colour: Pixel<Subpixel = u8>>(
    image: ImageBuffer<Colour, Vec<u8>>,
    width: u32,
    height: u32,
) -> Vec<u8> {
    let mut pixels = vec![0; width as usize * height as usize * size_of::<P>()];
    let source =
        TypedImageRef::<P>::from_buffer(image.width(), image.height(), &image).expect(FITS);
    let mut target = TypedImage::from_buffer(width, height, &mut pixels).expect(FITS);
    let bilinear = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize_typed(&source, &mut target, &bilinear).expect("nothing is cropped");
    let bytes = image.into_raw();
    if bytes.capacity() <= MAX_SPARE_BYTES {
        SPARE.set(bytes);
    }
    pixels
}
