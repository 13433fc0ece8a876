//! A folder of samples for the quantiser.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::sources::Source;

const EXTENSIONS: [&str; 4] = ["jpg", "jpeg", "png", "npy"];

pub struct Samples {
    /// For each input, its files in the order of their names.
    pub files: Vec<Vec<PathBuf>>,
    pub skipped: usize,
}

impl Samples {
    pub fn find(folder: &Path, inputs: &[&str]) -> Result<Self> {
        let mut samples = Self { files: Vec::new(), skipped: 0 };
        for name in inputs {
            // A name may hold what no folder's can.
            let own = folder.join(name.replace(|letter: char| "/\\:".contains(letter), "_"));
            ensure!(
                inputs.len() == 1 || own.is_dir() || !folder.is_dir(),
                "the model has {} inputs, and there is no folder {own:?}\nhelp: make a subfolder for each of {inputs:?}",
                inputs.len()
            );
            let (own, mut files) = (if inputs.len() == 1 { folder } else { &own }, Vec::new());
            samples.search(own, &mut files).with_context(|| format!("cannot read the folder {own:?}"))?;
            ensure!(
                !files.is_empty(),
                "there is no JPEG, PNG or .npy file in {own:?}, among {} others\nhelp: put in 50 or more photos like those that the model will meet",
                samples.skipped
            );
            files.sort();
            samples.files.push(files);
        }
        let counts: Vec<_> = samples.files.iter().map(Vec::len).collect();
        ensure!(
            counts.first().is_some_and(|first| counts.iter().all(|count| count == first)),
            "the inputs {inputs:?} have {counts:?} files\nhelp: give each the same number, since they are paired in the order of their names"
        );
        Ok(samples)
    }

    /// Goes into subfolders, as a data set has one for each class, but not through links to folders.
    fn search(&mut self, folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let (entry, is_known) = (entry?, |extension: &std::ffi::OsStr| {
                EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            });
            // macOS leaves a hidden file with the same extension beside each photo that it copies.
            let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            match (is_hidden, entry.file_type()?.is_dir()) {
                (false, true) => self.search(&path, files)?,
                (false, false) if path.extension().is_some_and(is_known) => files.push(path),
                _ => self.skipped += 1,
            }
        }
        Ok(())
    }

    /// A tensor that lacks the batch axis of an input of this rank gains one.
    pub fn read(&self, input: usize, sample: usize, rank: Option<usize>) -> Result<Source> {
        let mut source = Source::read(&self.files[input][sample])?;
        if let Source::Tensor(tensor) = &mut source
            && rank == Some(tensor.shape.len() + 1)
        {
            tensor.shape.insert(0, 1);
        }
        Ok(source)
    }
}
