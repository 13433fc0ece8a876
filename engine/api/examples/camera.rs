//! Prints the detections in raw frames from standard input:
//!
//! ```sh
//! ffmpeg -i clip.mp4 -f rawvideo -pix_fmt nv12 - | camera detector.edge 1920 1080 nv12
//! v4l2-ctl --stream-mmap --stream-to=- | camera detector.edge 640 480 yuyv
//! ```
//!
//! Each row of the model's first output starts with left, top, right, bottom and score.

use std::error::Error;
use std::io::{self, BufRead, Read, Write};

use edge_engine::{ErrorKind, Frame, Model, PixelFormat, Pool};

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: camera MODEL WIDTH HEIGHT nv12|yuyv";
    let [path, width, height, format]: [String; 4] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().or(Err(USAGE))?;
    let width = width.parse::<u16>()?.into();
    let height = height.parse::<u16>()?.into();
    let format = match &*format {
        "nv12" => PixelFormat::Nv12,
        "yuyv" => PixelFormat::Yuyv,
        _ => return Err(USAGE.into()),
    };

    let mut session = Model::open(path)?.session(&Pool::new()?)?;
    session.touch_memory();
    let mut camera = io::stdin().lock();
    let mut out = io::stdout().lock();
    let mut pixels = vec![0; format.packed_bytes(width, height)];
    for number in 0.. {
        if camera.fill_buf()?.is_empty() {
            break;
        }
        camera.read_exact(&mut pixels).or(Err("the input ended within a frame: check the size and the format"))?;
        let back = session.input(0)?.fill_from(&Frame::packed(format, width, height, &pixels)?)?;
        match session.run() {
            // One cluttered frame is no reason to stop.
            Err(error) if error.kind() == ErrorKind::Run => {
                eprintln!("frame {number}: {error}");
                continue;
            }
            result => result?,
        }
        let rows = session.output(0)?;
        let (found, columns) = match *rows.shape() {
            [found, columns] if columns >= 5 => (found, columns),
            _ => return Err("the first output is not rows of left, top, right, bottom and score".into()),
        };
        writeln!(out, "frame {number}: {found} found")?;
        for row in rows.as_slice::<f32>()?.chunks(columns) {
            let (left, top) = back.to_frame(row[0], row[1]);
            let (right, bottom) = back.to_frame(row[2], row[3]);
            writeln!(out, "  {:.2} at ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0})", row[4])?;
        }
    }
    Ok(())
}
