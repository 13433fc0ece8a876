//! Prints the detections in raw frames from standard input:
//!
//! ```sh
//! ffmpeg -i clip.mp4 -f rawvideo -pix_fmt nv12 - | camera detector.edge 1920 1080 nv12
//! v4l2-ctl --stream-mmap --stream-to=- | camera detector.edge 640 480 yuyv
//! ```
//!
//! Compile the model with `--detections`, unless it is an export of Ultralytics'.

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

    let model = Model::open(path)?;
    let mut session = model.session(&Pool::new()?)?;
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
        writeln!(out, "frame {number}: {} found", session.detections()?.count())?;
        for found in session.detections()? {
            let [left, top, right, bottom] = back.box_to_frame(found.corners);
            write!(out, "  {:.2}", found.score)?;
            if let Some(label) = model.labels().get(found.class) {
                write!(out, " {}", label.escape_debug())?;
            }
            writeln!(out, " at ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0})")?;
        }
    }
    Ok(())
}
