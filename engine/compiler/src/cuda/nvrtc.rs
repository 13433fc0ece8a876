//! Compiles CUDA source into what a given driver accepts.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

use edge_boards::Cuda;
use edge_kernels_cuda::HEADER;
use edge_plan::{GpuCode, Result};
use edge_runtime::cuda::version_text;

use super::library::Nvrtc;

type Program = *mut c_void;
type Size = unsafe extern "C" fn(Program, *mut usize) -> u32;
type Contents = unsafe extern "C" fn(Program, *mut u8) -> u32;
type Texts = *const *const c_char;

/// What NVRTC says of an architecture that it lacks: an invalid option or, in 10.2, no built-in functions.
const UNKNOWN_ARCHITECTURE: [u32; 2] = [5, 7];
/// A workstation's NVRTC may lack a Tegra's architecture. PTX for one of these, which it has, loads there too.
const OLDER: [u32; 5] = [80, 75, 70, 61, 52];

struct Compilation(Program, &'static Nvrtc);

impl Compilation {
    /// None if this NVRTC does not know the architecture.
    fn run(nvrtc: &'static Nvrtc, source: &str, architecture: &str) -> Result<Option<Self>> {
        let text = |text: &str| CString::new(text).unwrap_or_default();
        let [source, name, header] = [source, HEADER.0, HEADER.1].map(text);
        let options =
            [&format!("--gpu-architecture={architecture}"), "--std=c++14", "--ftz=true", "--disable-warnings"]
                .map(text);
        // SAFETY: the types are NVRTC's, and every text outlives the calls.
        unsafe {
            let create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, i32, Texts, Texts) -> u32 =
                nvrtc.function("nvrtcCreateProgram")?;
            let compile: unsafe extern "C" fn(Program, i32, Texts) -> u32 = nvrtc.function("nvrtcCompileProgram")?;
            let mut compilation = Self(null_mut(), nvrtc);
            let status = match create(
                &raw mut compilation.0,
                source.as_ptr(),
                c"model.cu".as_ptr(),
                1,
                &header.as_ptr(),
                &name.as_ptr(),
            ) {
                0 => compile(
                    compilation.0,
                    options.len() as i32,
                    options.each_ref().map(|option| option.as_ptr()).as_ptr(),
                ),
                failure => failure,
            };
            ensure!(
                status == 0 || UNKNOWN_ARCHITECTURE.contains(&status),
                System,
                "NVRTC failed with error {status}:\n{}\nhelp: this is a fault in edge-run; please report it",
                compilation.text("nvrtcGetProgramLog").unwrap_or_default().trim_end()
            );
            Ok((status == 0).then_some(compilation))
        }
    }

    /// `getter` is one of the functions that copy a result out.
    fn bytes(&self, getter: &str) -> Result<Vec<u8>> {
        // SAFETY: all getters have these types, and write as many bytes as they say.
        unsafe {
            let size = self.1.function::<Size>(&format!("{getter}Size"))?;
            let contents = self.1.function::<Contents>(getter)?;
            let mut length = 0;
            size(self.0, &raw mut length);
            let mut bytes = vec![0; length];
            ensure!(length == 0 || contents(self.0, bytes.as_mut_ptr()) == 0, System, "{getter} failed");
            Ok(bytes)
        }
    }

    fn text(&self, getter: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(getter)?).trim_end_matches('\0').into())
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: the type is NVRTC's; it refuses a null program.
        let _ = unsafe {
            self.1
                .function::<unsafe extern "C" fn(*mut Program) -> u32>("nvrtcDestroyProgram")
                .map(|destroy| destroy(&raw mut self.0))
        };
    }
}

/// As 1000 times the major plus 10 times the minor number. None without NVRTC.
pub fn nvrtc_version() -> Option<u32> {
    Nvrtc::all().next().map(|nvrtc| nvrtc.version)
}

/// With the first NVRTC whose output the driver accepts.
pub fn compile(source: &str, cuda: Cuda) -> Result<GpuCode> {
    for nvrtc in Nvrtc::all() {
        if let Some(code) = compile_with(nvrtc, source, cuda)? {
            return Ok(code);
        }
    }
    let wanted = version_text(cuda.version);
    Err(match nvrtc_version().map(version_text) {
        None => error!(
            Unsupported,
            "compiling for CUDA needs NVRTC, and no libnvrtc was found\nhelp: put the lib folder of CUDA {wanted} on LD_LIBRARY_PATH, or run an .edge file that was compiled elsewhere"
        ),
        Some(own) => error!(
            Unsupported,
            "NVRTC {own} writes no code for sm_{} that a CUDA {wanted} driver accepts\nhelp: put the lib folder of CUDA {wanted}, with its libnvrtc-builtins, first on LD_LIBRARY_PATH",
            cuda.gpu.architecture
        ),
    })
}

fn compile_with(nvrtc: &'static Nvrtc, source: &str, Cuda { gpu, version: driver }: Cuda) -> Result<Option<GpuCode>> {
    let architecture = gpu.architecture;
    let cuda_version = nvrtc.version;
    // A driver takes no PTX from a later toolkit. From CUDA 11 on, it takes cubins from all of its major version.
    let takes_ptx = cuda_version <= driver;
    let takes_cubin = cuda_version >= 11_010 && cuda_version / 1000 <= driver / 1000;
    let mut code = GpuCode { architecture, cuda_version, ..GpuCode::default() };
    let run = |kind: &str, architecture: u32| Compilation::run(nvrtc, source, &format!("{kind}_{architecture}"));
    if takes_cubin && let Some(compiled) = run("sm", architecture)? {
        code.cubin = compiled.bytes("nvrtcGetCUBIN")?.into();
        code.ptx = if takes_ptx { compiled.text("nvrtcGetPTX")? } else { String::new() };
        return Ok(Some(code));
    }
    // The instructions of sm_80 are past PTX 6.5, so only an NVRTC that knows it will do for them.
    let usable = if architecture >= 80 { 80 } else { 0 }..=architecture;
    for known in [architecture].into_iter().chain(OLDER).filter(|known| takes_ptx && usable.contains(known)) {
        if let Some(compiled) = run("compute", known)? {
            // The inline PTX is for the real GPU, so the target must say so, as far as PTX 6.5 can.
            let target = known.max(architecture.min(75));
            code.ptx = compiled.text("nvrtcGetPTX")?.replacen(
                &format!(".target sm_{known}"),
                &format!(".target sm_{target}"),
                1,
            );
            return Ok(Some(code));
        }
    }
    Ok(None)
}
