//! An input's preprocessing, as an entry of an ONNX file's metadata.

use edge_plan::Result;
use edge_runtime::{Fit, ImageOptions};

use super::{Source, proto};

/// The input's name follows it.
pub(super) const KEY: &str = "edge-run.image.";

const FITS: [(&str, Fit); 3] = [("stretch", Fit::Stretch), ("crop", Fit::Crop), ("letterbox", Fit::Letterbox)];

fn parse(text: &str) -> Option<ImageOptions> {
    let mut options = ImageOptions::default();
    let colours =
        |list: &str| list.split(',').map(|level| level.parse().ok()).collect::<Option<Vec<f32>>>()?.try_into().ok();
    for field in text.split_whitespace() {
        match field.split_once('=')? {
            ("mean", list) => options.mean = colours(list)?,
            ("std", list) => options.std = colours(list)?,
            ("fit", name) => options.fit = FITS.iter().find(|&&(own, _)| own == name)?.1,
            ("bgr", flag) => options.bgr = flag.parse().ok()?,
            ("border", level) => options.border = level.parse().ok()?,
            _ => return None,
        }
    }
    Some(options)
}

impl Source {
    pub fn image_options(&self, input: &str) -> Result<Option<ImageOptions>> {
        let entry = self.model.metadata_props.iter().find(|entry| entry.key.strip_prefix(KEY) == Some(input));
        let read = |proto::Entry { key, value }: &proto::Entry| {
            parse(value).ok_or_else(|| error!(InvalidModel, "its metadata {key:?} is {value:?}\nhelp: write it as \"mean=0,0,0 std=1,1,1 fit=stretch bgr=false border=114\""))
        };
        entry.map(read).transpose()
    }

    pub fn set_image_options(&mut self, input: &str, options: &ImageOptions) {
        let ImageOptions { bgr, border, .. } = options;
        let [mean, std] = [options.mean, options.std].map(|[red, green, blue]| format!("{red},{green},{blue}"));
        let fit = FITS.iter().find(|&&(_, fit)| fit == options.fit).map_or("", |&(name, _)| name);
        let (key, value) =
            (format!("{KEY}{input}"), format!("mean={mean} std={std} fit={fit} bgr={bgr} border={border}"));
        self.model.metadata_props.retain(|entry| entry.key != key);
        self.model.metadata_props.push(proto::Entry { key, value });
    }
}
