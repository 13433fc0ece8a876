//! `edge-run run --draw`: a run's results, on the photo that it was given.

mod boxes;
mod maps;

use std::ffi::OsString;
use std::io::{Cursor, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap_lex::OsStrExt;
use edge_engine::Session;
use edge_engine::tooling::replace_file;
use image::{ImageFormat, Rgb};

use self::maps::Map;
use crate::sources::Placed;
use crate::text;

/// Light enough for black text, and apart from one another.
const COLOURS: [[u8; 3]; 8] = [
    [255, 205, 40],
    [70, 210, 255],
    [255, 120, 170],
    [110, 235, 110],
    [255, 150, 70],
    [190, 160, 255],
    [60, 225, 200],
    [225, 225, 225],
];

fn colour(class: usize) -> Rgb<u8> {
    Rgb(COLOURS[class % COLOURS.len()])
}

/// Refuses a name that is not a PNG's, or is an input's.
pub fn check_name(path: &Path, inputs: &[OsString]) -> Result<()> {
    let is_png = ImageFormat::from_path(path).is_ok_and(|format| format == ImageFormat::Png);
    ensure!(is_png, "the drawing is a PNG\nhelp: end {path:?} with .png");
    let own = path.canonicalize().ok();
    let mut files =
        inputs.iter().flat_map(|text| [Some(&**text), text.split_once("=").map(|(_, file)| file)]).flatten();
    ensure!(
        own.is_none() || files.all(|file| Path::new(file).canonicalize().ok() != own),
        "the drawing {path:?} would replace the input\nhelp: name another file"
    );
    Ok(())
}

/// Tells what it drew.
pub fn draw(session: &Session, placed: Placed, labels: &[String], path: &Path) -> Result<String> {
    let mut picture = placed.photo.to_rgb8();
    let map = (0..).map_while(|position: usize| session.output(position).ok()).find_map(|output| Map::of(&output));
    let subject = if let Ok(found) = session.detections() {
        let found: Vec<_> = found.filter(|detection| detection.picture == 0).collect();
        for detection in &found {
            map.iter().for_each(|prototypes| prototypes.paint_instance(&mut picture, placed, detection));
        }
        // The best is drawn last, and so on top.
        for detection in found.iter().rev() {
            let caption = format!("{} {:.2}", text::class(labels, detection.class), detection.score);
            boxes::outline(&mut picture, placed.box_in_photo(detection), &caption, colour(detection.class));
        }
        text::counted(found.len(), "detection")
    } else {
        const NOTHING: &str =
            "no output is detections, a mask or a depth map\nhelp: for a detector, add --detections yolo or rows";
        map.context(NOTHING)?.paint(&mut picture, placed, labels.len()).into()
    };
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png)?;
    replace_file(path, |mut file| file.write_all(png.get_ref()))?;
    Ok(subject)
}
