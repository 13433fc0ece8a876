//! The CUDA executor: a model's kernels and weights on the GPU, and the launches of its steps.

mod driver;
mod graph;
mod memory;
mod stream;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Instant;

use edge_boards::Cuda;
use edge_kernels_cuda::{Arguments, FRAME_ENTRY, FrameArguments, REGION_ENTRY, THREADS, entry_name};
use edge_plan::{GpuCode, Launch, Program, Result, ensure};

use self::driver::{Driver, Handle};

pub(crate) use self::driver::Sharing;
pub use self::driver::version_text;
pub(crate) use self::graph::{Draft, Graph};
pub(crate) use self::memory::Allocation;
pub use self::memory::FrameMemory;
pub(crate) use self::stream::{Event, Stream};

/// This machine's GPU and driver.
pub fn detect() -> Result<Cuda> {
    Ok(Driver::get()?.cuda)
}

/// Whether this machine takes the code's cubin, or else its PTX.
pub fn takes_cubin(code: &GpuCode) -> Result<bool> {
    let Cuda { gpu, version } = detect()?;
    let cubin =
        !code.cubin.is_empty() && code.architecture == gpu.architecture && code.cuda_version / 1000 <= version / 1000;
    let ptx = !code.ptx.is_empty() && code.architecture <= gpu.architecture && code.cuda_version <= version;
    ensure!(
        cubin || ptx,
        Unsupported,
        "its kernels are for sm_{} and CUDA {}, and this is sm_{} with the older or other driver {}\nhelp: compile it again with this board's --board and --jetpack",
        code.architecture,
        version_text(code.cuda_version),
        gpu.architecture,
        version_text(version)
    );
    Ok(cubin)
}

struct Module(&'static Driver, Handle);

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: sessions keep their model alive until their streams are idle.
        let _ = self.0.with(|call| unsafe { (call.unload_module)(self.1) });
    }
}

pub(crate) struct Kernels {
    _module: Module,
    entries: BTreeMap<u32, Handle>,
    frame_entry: Handle,
    region_entry: Option<Handle>,
    pub weights: Allocation,
}

impl Kernels {
    pub fn new(program: &Program, code: &GpuCode, weights: &[u8]) -> Result<Self> {
        let driver = Driver::get()?;
        let is_cubin = takes_cubin(code)?;
        let start = Instant::now();
        let image = if is_cubin { code.cubin.to_vec() } else { [code.ptx.as_bytes(), b"\0"].concat() };
        let mut handle = Handle::NULL;
        // SAFETY: the driver parses the image. It was just compiled, or the caller trusts its file and named the device.
        driver.with(|call| unsafe { (call.load_module)(&raw mut handle, image.as_ptr()) }).check("load the kernels")?;
        let module = Module(driver, handle);
        if !is_cubin {
            log::info!(
                "the driver compiled the kernels from PTX, or found them in its cache, in {} ms",
                start.elapsed().as_millis()
            );
        }
        let find = |name: &str| {
            let name = CString::new(name).unwrap_or_default();
            let mut function = Handle::NULL;
            // SAFETY: the module is loaded.
            driver
                .with(|call| unsafe { (call.function)(&raw mut function, handle, name.as_ptr()) })
                .check("find a kernel")
                .map(|()| function)
        };
        let launches = program.plans.iter().flat_map(|plan| &plan.steps).flat_map(|step| &step.launches);
        let entries =
            launches.map(|launch| Ok((launch.entry, find(&entry_name(launch.entry))?))).collect::<Result<_>>()?;
        Ok(Self {
            entries,
            frame_entry: find(FRAME_ENTRY)?,
            region_entry: find(REGION_ENTRY).ok(),
            weights: Allocation::upload(weights)?,
            _module: module,
        })
    }

    fn entry(&self, launch: &Launch) -> Handle {
        self.entries[&launch.entry]
    }

    /// # Safety
    /// `launch` is one of the program's, and the addresses stay valid for its step's operands until the stream is idle.
    pub unsafe fn launch(&self, stream: &Stream, launch: &Launch, arguments: Arguments) -> Result<()> {
        for (first_block, blocks) in launch.parts() {
            let arguments = Arguments { first_block, ..arguments };
            // SAFETY: the caller's contract; every step's kernel takes these arguments.
            unsafe { stream.launch(self.entry(launch), blocks, launch.threads, &arguments) }?;
        }
        Ok(())
    }

    /// # Safety
    /// The addresses stay valid for the sizes in the arguments until the stream is idle.
    pub unsafe fn convert_frame(&self, stream: &Stream, arguments: &FrameArguments, is_plain: bool) -> Result<()> {
        let Some(entry) = (if is_plain { Some(self.frame_entry) } else { self.region_entry }) else {
            return Err(edge_plan::inline_error!(
                Unsupported,
                "the file's GPU code has no kernel for regions or antialiasing\nhelp: compile the model again"
            ));
        };
        let pixels = arguments.size[0] * arguments.size[1];
        let threads = THREADS as u32;
        // SAFETY: the caller's contract.
        unsafe { stream.launch(entry, pixels.div_ceil(threads), threads, arguments) }
    }
}
