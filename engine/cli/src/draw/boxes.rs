//! Boxes with captions.

use std::convert::Infallible;

use embedded_graphics::mono_font::MonoTextStyleBuilder;
use embedded_graphics::mono_font::iso_8859_1::FONT_9X18_BOLD;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Baseline, Text};
use image::{Rgb, RgbImage};

/// Lines and letters grow by a pixel for each so many of the photo's longer side.
const SIDE_PER_DOT: u32 = 900;

/// A picture in square dots of several pixels.
struct Canvas<'a> {
    picture: &'a mut RgbImage,
    dot: u32,
}

impl OriginDimensions for Canvas<'_> {
    fn size(&self) -> Size {
        Size::new(self.picture.width(), self.picture.height()) / self.dot
    }
}

impl DrawTarget for Canvas<'_> {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, dots: I) -> Result<(), Infallible> {
        let bounds = self.bounding_box();
        for Pixel(place, colour) in dots.into_iter().filter(|dot| bounds.contains(dot.0)) {
            for part in 0..self.dot * self.dot {
                let x = place.x as u32 * self.dot + part % self.dot;
                let y = place.y as u32 * self.dot + part / self.dot;
                self.picture.put_pixel(x, y, Rgb([colour.r(), colour.g(), colour.b()]));
            }
        }
        Ok(())
    }
}

/// The corners lie within the picture.
pub fn outline(picture: &mut RgbImage, corners: [f32; 4], caption: &str, Rgb([red, green, blue]): Rgb<u8>) {
    let dot = (picture.width().max(picture.height()) / SIDE_PER_DOT).max(1);
    let mut canvas = Canvas { picture, dot };
    let colour = Rgb888::new(red, green, blue);
    let [left, top, right, bottom] = corners.map(|place| (place / dot as f32).round() as i32);
    let frame = Rectangle::with_corners(Point::new(left, top), Point::new(right - 1, bottom - 1));
    let Ok(()) = frame.into_styled(PrimitiveStyle::with_stroke(colour, 3)).draw(&mut canvas);

    let style = MonoTextStyleBuilder::new().font(&FONT_9X18_BOLD).text_color(Rgb888::BLACK).background_color(colour);
    let text = Text::with_baseline(caption, Point::zero(), style.build(), Baseline::Top);
    let size = text.bounding_box().size;
    let room = canvas.size().width as i32 - size.width as i32;
    let above = Point::new((left - 1).min(room).max(0), (top - size.height as i32).max(0));
    let Ok(_) = text.translate(above).draw(&mut canvas);
}
