//! A folder of samples for the quantizer.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use edge_engine::tooling::DType;

use crate::sources::Source;

const PICTURES: [&str; 8] = ["bmp", "jpeg", "jpg", "pgm", "png", "pnm", "ppm", "webp"];

/// What the model declares of an input.
pub struct Wanted {
    pub name: String,
    pub dtype: Option<DType>,
    /// With `None` for each free size.
    pub shape: Option<Vec<Option<usize>>>,
}

pub struct Sample {
    pub path: PathBuf,
    /// The shape that it gives its input, if it gives one.
    pub shape: Option<Vec<usize>>,
}

#[derive(Default)]
pub struct Samples {
    /// For each input, its files. Those at one position belong together.
    pub files: Vec<Vec<Sample>>,
    pub skipped: usize,
}

fn has_extension(path: &Path, known: &[&str]) -> bool {
    path.extension().is_some_and(|own| known.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

impl Wanted {
    /// A tensor that lacks the batch axis gains one.
    pub fn read(&self, path: &Path) -> Result<Source> {
        let mut source = Source::read(path)?;
        if let Source::Tensor(tensor) = &mut source
            && self.shape.as_ref().is_some_and(|shape| shape.len() == tensor.shape.len() + 1)
        {
            tensor.shape.insert(0, 1);
        }
        Ok(source)
    }

    fn takes(&self, dtype: DType, shape: &[usize]) -> bool {
        let fits = |own: &Vec<Option<usize>>| {
            own.len() == shape.len() && own.iter().zip(shape).all(|(own, &size)| own.is_none_or(|own| own == size))
        };
        self.dtype.is_none_or(|own| own == dtype) && self.shape.as_ref().is_none_or(fits)
    }

    /// None for a tensor that cannot be an input, and that is among photos or is named as their labels are.
    fn sample(&self, path: PathBuf, has_photos: bool) -> Result<Option<Sample>> {
        if has_extension(&path, &PICTURES) {
            return Ok(Some(Sample { path, shape: Source::photo_shape(self.shape.as_deref()) }));
        }
        let is_aside = has_photos || path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("labels"));
        match self.read(&path) {
            Ok(Source::Tensor(tensor)) if self.takes(tensor.dtype, &tensor.shape) => {
                Ok(Some(Sample { path, shape: Some(tensor.shape) }))
            }
            _ if is_aside => {
                log::info!("{path:?} is no sample of input {:?}, so it is skipped", self.name);
                Ok(None)
            }
            // Filling the input will say what is wrong with it.
            read => read.map(|_| Some(Sample { path, shape: None })),
        }
    }
}

impl Samples {
    pub fn count(&self) -> usize {
        self.files.first().map_or(0, Vec::len)
    }

    pub fn find(folder: &Path, inputs: &[Wanted]) -> Result<Self> {
        let names: Vec<_> = inputs.iter().map(|input| &*input.name).collect();
        let mut samples = Self::default();
        for input in inputs {
            // A name may hold what no folder's can.
            let own = folder.join(input.name.replace(|letter: char| "/\\:".contains(letter), "_"));
            ensure!(
                inputs.len() == 1 || own.is_dir() || !folder.is_dir(),
                "the model has {} inputs, and there is no folder {own:?}\nhelp: make a subfolder for each of {names:?}",
                inputs.len()
            );
            let files = samples.of_input(if inputs.len() == 1 { folder } else { &own }, input)?;
            samples.files.push(files);
        }
        let counts: Vec<_> = samples.files.iter().map(Vec::len).collect();
        ensure!(
            counts.first().is_some_and(|first| counts.iter().all(|count| count == first)),
            "the inputs {names:?} have {counts:?} files\nhelp: give each the same number, since they are paired in the order of their names"
        );
        samples.group_by_shape();
        Ok(samples)
    }

    /// In the order of their names.
    fn of_input(&mut self, folder: &Path, input: &Wanted) -> Result<Vec<Sample>> {
        let mut paths = Vec::new();
        self.search(folder, &mut HashSet::new(), &mut paths)
            .with_context(|| format!("cannot read the folder {folder:?}"))?;
        paths.sort();
        let has_photos = paths.iter().any(|path| has_extension(path, &PICTURES));
        let mut files = Vec::new();
        for path in paths {
            match input.sample(path, has_photos)? {
                Some(sample) => files.push(sample),
                None => self.skipped += 1,
            }
        }
        ensure!(
            !files.is_empty(),
            "there is no picture or .npy file in {folder:?}, among {} others\nhelp: put in 50 or more photos like those that the model will meet",
            self.skipped
        );
        Ok(files)
    }

    /// Goes into subfolders, as a data set has one for each class. Links may lead to one twice, or in a circle.
    fn search(&mut self, folder: &Path, seen: &mut HashSet<PathBuf>, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
        if !seen.insert(folder.canonicalize()?) {
            return Ok(());
        }
        let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            // macOS leaves a hidden file with the same extension beside each photo that it copies.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            match (is_hidden, path.is_dir()) {
                (false, true) => self.search(&path, seen, files)?,
                (false, false) if has_extension(&path, &PICTURES) || has_extension(&path, &["npy"]) => files.push(path),
                _ => self.skipped += 1,
            }
        }
        Ok(())
    }

    /// Puts the largest first and equal ones together, since the model is compiled at each change of shape.
    fn group_by_shape(&mut self) {
        let shapes = |sample: usize| self.files.iter().map(|files| files[sample].shape.clone()).collect::<Vec<_>>();
        let mut order: Vec<_> = (0..self.files[0].len()).collect();
        order.sort_by_cached_key(|&sample| std::cmp::Reverse(shapes(sample)));
        for files in &mut self.files {
            let mut unsorted: Vec<_> = files.drain(..).map(Some).collect();
            files.extend(order.iter().filter_map(|&sample| unsorted[sample].take()));
        }
    }
}
