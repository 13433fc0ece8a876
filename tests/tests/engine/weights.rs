//! Weights that are damaged, or that change under a model.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use edge_engine::{ErrorKind, Model, Options, Result, Session};
use edge_tests::*;
use tempfile::TempDir;

fn layer(weight: f64) -> Vec<u8> {
    compiled_for(KernelSet::best(), &samples::uniform_layer(weight), None)
}

fn stored(contents: &[u8]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.edge");
    fs::write(&path, contents).unwrap();
    (folder, path)
}

fn answer(session: &mut Session) -> Result<Vec<f64>> {
    Ok(run(session, &[&Tensor::from_fn(&[1, 256], |_| 1.0)])?.remove(0).values)
}

#[test]
fn damaged_weights_never_run() {
    const DAMAGED: &[&str] = &["checksum of its weights"];
    let mut bytes = layer(0.25);
    *bytes.last_mut().unwrap() ^= 0x40;
    let (_folder, path) = stored(&bytes);
    let fresh = || session(&Model::open(&path).unwrap(), 1);

    assert_refused(fresh().run(), DAMAGED);
    assert_refused(fresh().submit(), DAMAGED);
    assert_refused(fresh().lock_memory(), DAMAGED);
    let mut touched = fresh();
    touched.touch_memory();
    for _ in 0..2 {
        assert_eq!(touched.run().unwrap_err().kind(), ErrorKind::InvalidModel);
    }
    assert_refused(Model::check(&path), DAMAGED);
    assert_refused(Options::default().check_weights(true).open(&path), DAMAGED);
    assert_refused(Options::default().copy_weights(true).open(&path), DAMAGED);
    assert_refused(open(&bytes).and_then(|model| session(&model, 1).run()), DAMAGED);
    // Repacking reads them.
    assert_refused(
        Options::default().kernels("portable").open(&path).and_then(|model| session(&model, 1).run()),
        DAMAGED,
    );
}

#[test]
fn writing_over_an_open_file_changes_no_answer() {
    for contents in [layer(0.5), Vec::new()] {
        for has_run in [false, true] {
            let (_folder, path) = stored(&layer(0.25));
            let model = Model::open(&path).unwrap();
            let is_leased = model.memory_need(1).weights_mapped_bytes > 0;
            let mut session = session(&model, 2);
            if has_run {
                session.run().unwrap();
            }
            fs::write(&path, &contents).unwrap();
            match answer(&mut session) {
                Ok(values) => assert_eq!(values, [64.0; 256]),
                Err(error) => assert!(!is_leased && !has_run, "{error}"),
            }
            assert_eq!(model.memory_need(1).weights_mapped_bytes, 0);
        }
    }
}

#[test]
fn runs_go_on_while_their_file_is_overwritten() {
    let (_folder, path) = stored(&layer(0.25));
    let mut session = session(&Model::open(&path).unwrap(), 2);
    session.run().unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| fs::write(&path, layer(0.5)).unwrap());
        while !writer.is_finished() {
            assert_eq!(answer(&mut session).unwrap(), [64.0; 256]);
        }
    });
    assert_eq!(answer(&mut session).unwrap(), [64.0; 256]);
}

/// A file that is open for writing gets no lease, as another user's gets none.
#[test]
fn without_a_lease_the_weights_are_copied_before_their_first_use() {
    let (_folder, path) = stored(&layer(0.25));
    let writer = fs::File::options().write(true).open(&path).unwrap();
    let [mut used, mut unused] = [(); 2].map(|()| session(&Model::open(&path).unwrap(), 1));
    assert_eq!(Model::open(&path).unwrap().memory_need(1).weights_copied_bytes, 256 * 256 * 4);
    used.touch_memory();
    writer.set_len(0).unwrap();
    assert_eq!(answer(&mut used).unwrap(), [64.0; 256]);
    if cfg!(target_os = "linux") {
        assert_refused(answer(&mut unused), &["overwritten"]);
    }
}

#[test]
fn the_owner_of_some_bytes_is_asked_for_them_once() {
    struct Fickle(Vec<u8>, AtomicUsize);
    impl AsRef<[u8]> for Fickle {
        fn as_ref(&self) -> &[u8] {
            let start = self.0.as_ptr().align_offset(64);
            if self.1.fetch_add(1, SeqCst) == 0 { &self.0[start..self.0.len() - 64 + start] } else { &[] }
        }
    }
    for file in [layer(0.25), samples::uniform_layer(0.25)] {
        let mut aligned = vec![0; file.len() + 64];
        let start = aligned.as_ptr().align_offset(64);
        aligned[start..][..file.len()].copy_from_slice(&file);
        let model = Options::default().from_owned(Fickle(aligned, 0.into())).unwrap();
        assert_eq!(answer(&mut session(&model, 1)).unwrap(), [64.0; 256]);
    }
}
