//! The engine inside someone else's process: one that forks, takes signals, rounds otherwise or is short of memory.
//! Each test runs in a child of its own.

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::path::PathBuf;

    use edge_engine::{ErrorKind, Model, Pool, PoolOptions, Session};
    use edge_tests::*;
    use tempfile::TempDir;

    /// Fails unless `work` ends well in a forked child, within a minute.
    #[track_caller]
    fn in_child(work: impl FnOnce()) {
        let mut status = 0;
        // SAFETY: the child only does the work and exits, and the parent waits for it.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
            }
            libc::waitpid(child, &raw mut status, 0);
        }
        assert_eq!(status, 0, "the child failed");
    }

    fn stored_layer() -> (TempDir, PathBuf) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("model.edge");
        fs::write(&path, compiled_for(KernelSet::best(), &samples::uniform_layer(0.25), None)).unwrap();
        (folder, path)
    }

    fn answers_rightly(session: &mut Session) -> bool {
        run(session, &[&Tensor::from_fn(&[1, 256], |_| 1.0)]).unwrap()[0].values == [64.0; 256]
    }

    fn pools() -> [PoolOptions; 2] {
        let free = PoolOptions::default().threads(2);
        [free.clone(), free.cores(&edge_runtime::allowed_cores())]
    }

    fn no_thread_of_ours_takes_a_signal() {
        let (_folder, path) = stored_layer();
        let model = Model::open(path).unwrap();
        let mut sessions = pools().map(|options| model.session(&options.build().unwrap()).unwrap());
        assert!(sessions.iter_mut().all(answers_rightly));
        for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGIO] {
            // SAFETY: zero is valid for a set, and the calls write only to it and to `taken`.
            let taken = unsafe {
                let mut set = std::mem::zeroed();
                let mut taken = 0;
                libc::sigaddset(&raw mut set, signal);
                libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
                libc::kill(libc::getpid(), signal);
                std::thread::sleep(std::time::Duration::from_millis(20));
                libc::sigwait(&raw const set, &raw mut taken);
                taken
            };
            assert_eq!(taken, signal);
        }
    }

    fn a_child_gets_an_answer_or_an_error_and_can_free_everything() {
        let (_folder, path) = stored_layer();
        for (options, is_pinned) in pools().into_iter().zip([false, true]) {
            let mut held = Some(Model::open(&path).unwrap().session(&options.build().unwrap()).unwrap());
            assert!(held.as_mut().is_some_and(answers_rightly));
            in_child(|| {
                let mut session = held.take().unwrap();
                if is_pinned {
                    assert_refused(session.run(), &["fork"]);
                } else {
                    assert!(answers_rightly(&mut session));
                }
            });
            assert!(held.as_mut().is_some_and(answers_rightly));
        }
    }

    fn a_child_is_safe_from_a_writer_too() {
        for has_run in [true, false] {
            let (_folder, path) = stored_layer();
            let mut session = session(&Model::open(&path).unwrap(), 1);
            assert!(answers_rightly(&mut session));
            in_child(|| {
                assert!(!has_run || answers_rightly(&mut session));
                fs::write(&path, "").unwrap();
                if has_run {
                    assert!(answers_rightly(&mut session));
                } else {
                    assert_refused(session.run(), &["overwritten"]);
                }
            });
            assert!(answers_rightly(&mut session));
        }
    }

    fn the_caller_s_rounding_changes_no_result() {
        unsafe extern "C" {
            safe fn fegetround() -> i32;
            fn fesetround(mode: i32) -> i32;
        }
        let modes =
            if cfg!(target_arch = "aarch64") { [0x40_0000, 0x80_0000, 0xc0_0000] } else { [0x400, 0x800, 0xc00] };
        let file = samples::sampler();
        let input = samples::sampler_input().floats();
        let bytes = || {
            let model = open(&file).unwrap();
            let mut session = session(&model, 2);
            session.input(0).unwrap().copy_from(&input).unwrap();
            session.run().unwrap();
            (0..model.outputs().len())
                .map(|output| session.output(output).unwrap().as_bytes().to_vec())
                .collect::<Vec<_>>()
        };
        let expected = bytes();
        for mode in modes {
            // SAFETY: this test's own code does no arithmetic on floats from here on.
            assert_eq!(unsafe { fesetround(mode) }, 0);
            assert!(bytes() == expected && fegetround() == mode);
        }
    }

    fn the_first_run_takes_no_faults_in_the_session_s_memory() {
        const PAGES: usize = 4096;
        let mut w = Writer::default();
        let y = node!(w, "Softmax", [node!(w, "Tanh", [w.input("x", DType::F32, &[PAGES as i64, 1024])])]);
        let mut session = open(&finish(w, &[&y])).unwrap().session(&Pool::single_threaded()).unwrap();
        session.record(1, false).unwrap();
        session.run().unwrap();
        assert!(session.recorded(0).unwrap().page_faults < PAGES as u64 / 16);
    }

    fn a_lack_of_memory_is_an_error() {
        let model = open(&samples::sampler()).unwrap();
        let mut session = model.session(&Pool::single_threaded()).unwrap();
        let pages: u64 = fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        for spare in (0..4 << 20).step_by(100 << 10) {
            in_child(|| {
                // SAFETY: the first call takes a number, and the second only reads the limit.
                unsafe {
                    let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + spare;
                    assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }), 0);
                }
                assert_eq!(
                    PoolOptions::default().threads(200).build().err().map(|error| error.kind()),
                    Some(ErrorKind::System)
                );
                assert_eq!(session.record(100_000, true).unwrap_err().kind(), ErrorKind::System);
                let made = PoolOptions::default().threads(2).build().and_then(|pool| model.session(&pool));
                assert!(made.err().is_none_or(|error| error.kind() == ErrorKind::System));
            });
        }
    }

    pub fn main() {
        in_child(no_thread_of_ours_takes_a_signal);
        in_child(the_caller_s_rounding_changes_no_result);
        // An emulator has memory of its own, ignores the limit on it, and cannot fork among threads.
        if std::env::var_os("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").is_none() {
            in_child(a_child_gets_an_answer_or_an_error_and_can_free_everything);
            in_child(a_child_is_safe_from_a_writer_too);
            in_child(the_first_run_takes_no_faults_in_the_session_s_memory);
            in_child(a_lack_of_memory_is_an_error);
        }
        println!("the engine is a good guest");
    }
}

fn main() {
    #[cfg(target_os = "linux")]
    linux::main();
}
