//! An input's preprocessing, as an entry of an ONNX file's metadata.

use edge_plan::Result;
use edge_runtime::{Fit, ImageRequest};

use super::proto;
use super::source::{IMAGE_KEY, Source};

fn parse(text: &str) -> Option<ImageRequest> {
    let mut options = ImageRequest::default();
    let colours =
        |list: &str| list.split(',').map(|level| level.parse().ok()).collect::<Option<Vec<f32>>>()?.try_into().ok();
    for field in text.split_whitespace() {
        match field.split_once('=')? {
            ("mean", list) => options.mean = Some(colours(list)?),
            ("std", list) => options.std = Some(colours(list)?),
            ("fit", name) => options.fit = Some(Fit::from_name(name)?),
            ("bgr", flag) => options.bgr = Some(flag.parse().ok()?),
            ("border", level) => options.border = Some(level.parse().ok()?),
            ("antialias", flag) => options.antialias = Some(flag.parse().ok()?),
            _ => return None,
        }
    }
    Some(options)
}

impl Source {
    pub fn image_request(&self, input: &str) -> Result<ImageRequest> {
        let entry = self.model.metadata_props.iter().find(|entry| entry.key.strip_prefix(IMAGE_KEY) == Some(input));
        let read = |proto::Entry { key, value }: &proto::Entry| {
            parse(value).ok_or_else(|| error!(InvalidModel, "its metadata {key:?} is {value:?}\nhelp: write it as \"mean=0,0,0 std=1,1,1 fit=stretch bgr=false border=114\""))
        };
        Ok(entry.map(read).transpose()?.unwrap_or_default())
    }

    pub fn set_image_request(&mut self, input: &str, request: ImageRequest) {
        let colours = |[red, green, blue]: [f32; 3]| format!("{red},{green},{blue}");
        let fields = [
            request.mean.map(|mean| format!("mean={}", colours(mean))),
            request.std.map(|std| format!("std={}", colours(std))),
            request.fit.map(|fit| format!("fit={}", fit.name())),
            request.bgr.map(|bgr| format!("bgr={bgr}")),
            request.border.map(|border| format!("border={border}")),
            request.antialias.map(|antialias| format!("antialias={antialias}")),
        ];
        let key = format!("{IMAGE_KEY}{input}");
        let value = fields.into_iter().flatten().collect::<Vec<_>>().join(" ");
        self.model.metadata_props.retain(|entry| entry.key != key);
        self.model.metadata_props.push(proto::Entry { key, value });
    }
}
