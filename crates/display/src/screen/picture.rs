//! What the screen shows, once it has stopped changing.

use std::time::{Duration, Instant};

use sandtree_error::{Context, Result};
use x11rb::protocol::xproto::{ConnectionExt, ImageFormat};

use super::{Rest, Screen, gone};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// It counts as settled after so many equal looks, which is sooner than a caret blinks.
const STILL: u32 = 4;

/// An animation never settles.
const PATIENCE: Duration = Duration::from_secs(2);

impl Screen {
    /// Blue, green, red and a spare byte for each pixel.
    fn pixels(&self) -> Result<Vec<u8>> {
        let asked = self.x.get_image(ImageFormat::Z_PIXMAP, self.root, 0, 0, self.size.width, self.size.height, !0);
        Ok(asked.map_err(gone)?.reply().map_err(gone)?.data)
    }

    pub(super) fn settle(&self, rest: Rest) -> Result<Vec<u8>> {
        let (mut last, mut equal, deadline) = (self.pixels()?, 0, Instant::now() + PATIENCE);
        while equal < STILL && Instant::now() < deadline {
            rest(LOOK_EVERY)?;
            let now = self.pixels()?;
            (equal, last) = (if now == last { equal + 1 } else { 0 }, now);
        }
        Ok(last)
    }

    /// As a PNG.
    pub fn picture(&self, rest: Rest) -> Result<Vec<u8>> {
        let (pixels, mut png) = (self.settle(rest)?, Vec::new());
        let mut colours = Vec::with_capacity(pixels.len());
        for &[blue, green, red, _] in pixels.as_chunks::<4>().0 {
            colours.extend_from_slice(&[red, green, blue]);
        }
        let mut encoder = png::Encoder::new(&mut png, self.size.width.into(), self.size.height.into());
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        let write = || {
            let mut writer = encoder.write_header()?;
            writer.write_image_data(&colours).and_then(|()| writer.finish())
        };
        write().doing(|| "encode the screenshot").map(|()| png)
    }
}
