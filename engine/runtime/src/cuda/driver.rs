//! The CUDA driver, loaded at run time. Every function but one exists from CUDA 10.2 to 13.
//!
//! They are looked up once, at the start, and return plain numbers: `cudarc`'s own wrappers look up on first use,
//! panic where a symbol is missing, and hold results in an enum that a newer driver can overrun.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys;
use edge_boards::Cuda;
use edge_kernels_cuda::Gpu;
use edge_plan::{Result, ensure, error, inline_error};

const ACCESS_HELP: &str = "on a Jetson, add the user to the group video, and from JetPack 6 on to render too; in a container, start it with the NVIDIA runtime; or use --device cpu";

/// One of the driver's objects.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(pub *mut c_void);

// SAFETY: the driver's objects may be used from any thread on which their context is current.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(null_mut());
}

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(u32);

impl Status {
    pub const NOT_READY: Self = Self(600);

    /// `action` completes "CUDA cannot".
    pub fn check(self, action: &str) -> Result<()> {
        let (cause, help) = match self.0 {
            0 => return Ok(()),
            2 => ("too little memory is free", "close other programs, or use --precision fp16 or a smaller shape"),
            34 | 35 | 803 => {
                ("the driver is too old or incomplete", "install the JetPack or the driver that belongs to this system")
            }
            100 => ("there is no GPU that this user may open", ACCESS_HELP),
            999 => ("the driver failed, or this user may not open the GPU", ACCESS_HELP),
            200 | 209 | 218 | 221 | 222 => {
                ("the driver rejects the kernels", "compile the model again, for this board and JetPack")
            }
            702 => ("the display's watchdog stopped a kernel", "run without a desktop, and restart the process"),
            700 | 701 | 714..=719 => {
                ("a kernel failed", "restart the process, since the driver refuses all further work")
            }
            _ => ("the driver refused", "look the number up among CUDA's CUresult codes"),
        };
        Err(inline_error!(System, "CUDA cannot {action}: {cause} (error {})\nhelp: {help}", self.0))
    }
}

/// `CUDA_KERNEL_NODE_PARAMS`, as it was before CUDA 12.
#[repr(C)]
pub(super) struct KernelNode {
    pub kernel: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *const *const c_void,
    pub extra: *const c_void,
}

/// `CUgraphEdgeData`.
#[repr(C)]
pub(super) struct EdgeKind {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

type AddEdges = unsafe extern "C" fn(Handle, *const Handle, *const Handle, *const EdgeKind, usize) -> Status;

/// # Safety
/// The driver is present.
unsafe fn addresses(names: &str) -> Result<Vec<*const c_void>> {
    let mut all = Vec::new();
    for name in names.split_terminator(' ') {
        // SAFETY: the caller's contract, and a symbol is an address.
        let found = unsafe { sys::culib().get::<*const c_void>(name.as_bytes()) }.map_err(|_| {
            error!(
                Unsupported,
                "the CUDA driver is too old: it has no {name}\nhelp: install CUDA 10.2 or later, as in JetPack 4.6"
            )
        })?;
        all.push(*found);
    }
    Ok(all)
}

macro_rules! functions {
    ($($field:ident = $symbol:ident($($argument:ty),*);)+) => {
        pub(super) struct Functions {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> Status,)+
            /// From CUDA 12.3 on.
            pub add_edges: Option<AddEdges>,
        }

        impl Functions {
            /// # Safety
            /// The driver is present.
            unsafe fn find() -> Result<Self> {
                // SAFETY: the types are those of `cuda.h`, and the library is never unloaded.
                unsafe {
                    let found = addresses(concat!($(stringify!($symbol), " "),+))?;
                    let [$($field),+] = &found[..] else { unreachable!("there is one for each name") };
                    Ok(Self {
                        $($field: std::mem::transmute_copy($field),)+
                        add_edges: sys::culib().get(b"cuGraphAddDependencies_v2").ok().map(|found| *found),
                    })
                }
            }
        }
    };
}

functions! {
    init = cuInit(u32);
    version = cuDriverGetVersion(*mut u32);
    device = cuDeviceGet(*mut i32, i32);
    attribute = cuDeviceGetAttribute(*mut u32, u32, i32);
    retain_context = cuDevicePrimaryCtxRetain(*mut Handle, i32);
    push_context = cuCtxPushCurrent_v2(Handle);
    pop_context = cuCtxPopCurrent_v2(*mut Handle);
    load_module = cuModuleLoadData(*mut Handle, *const u8);
    unload_module = cuModuleUnload(Handle);
    function = cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    allocate = cuMemAlloc_v2(*mut u64, usize);
    allocate_managed = cuMemAllocManaged(*mut u64, usize, u32);
    free = cuMemFree_v2(u64);
    allocate_pinned = cuMemHostAlloc(*mut u64, usize, u32);
    pinned_address = cuMemHostGetDevicePointer_v2(*mut u64, u64, u32);
    free_pinned = cuMemFreeHost(u64);
    upload = cuMemcpyHtoD_v2(u64, *const u8, usize);
    upload_in_stream = cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    create_stream = cuStreamCreate(*mut Handle, u32);
    destroy_stream = cuStreamDestroy_v2(Handle);
    attach = cuStreamAttachMemAsync(Handle, u64, usize, u32);
    synchronize = cuStreamSynchronize(Handle);
    query = cuStreamQuery(Handle);
    wait_for_event = cuStreamWaitEvent(Handle, Handle, u32);
    create_event = cuEventCreate(*mut Handle, u32);
    destroy_event = cuEventDestroy_v2(Handle);
    record_event = cuEventRecord(Handle, Handle);
    elapsed = cuEventElapsedTime(*mut f32, Handle, Handle);
    create_graph = cuGraphCreate(*mut Handle, u32);
    add_kernel = cuGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    instantiate = cuGraphInstantiate(*mut Handle, Handle, *mut Handle, *mut c_char, usize);
    destroy_graph = cuGraphDestroy(Handle);
    destroy_instance = cuGraphExecDestroy(Handle);
    launch_graph = cuGraphLaunch(Handle, Handle);
    launch = cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const c_void, *const c_void);
}

/// The first GPU and its primary context, which the firmware's own CUDA code shares. It lasts as long as the process.
pub(super) struct Driver {
    pub call: Functions,
    context: Handle,
    pub cuda: Cuda,
    pub sharing: Sharing,
}

/// How the CPU and the GPU best share memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// The GPU reads the process's plain memory through its own caches, as Thor's does.
    Plain,
    /// The other Jetsons have one memory too, but the driver must maintain the caches.
    Managed,
    /// A discrete GPU has its own, to which managed pages would move one fault at a time.
    OverBus,
}

/// `10.2` for 10020.
pub fn version_text(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        // The threads that the driver starts must not take the program's signals either.
        DRIVER.get_or_init(|| crate::system::holding_signals(Self::load)).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        const MULTIPROCESSORS: u32 = 16;
        const INTEGRATED: u32 = 18;
        const MAJOR: u32 = 75;
        const MINOR: u32 = 76;
        const PAGEABLE_ACCESS: u32 = 88;
        // SAFETY: the functions are used only once the library is known to be present, with places for their results.
        unsafe {
            ensure!(
                sys::is_culib_present(),
                Unsupported,
                "there is no CUDA driver: libcuda.so was not found\nhelp: use --device cpu; in a container, start it with the NVIDIA runtime"
            );
            let call = Functions::find()?;
            let mut device = 0;
            let mut version = 0;
            let mut context = Handle::NULL;
            (call.init)(0).check("start")?;
            (call.version)(&raw mut version).check("tell its version")?;
            (call.device)(&raw mut device, 0).check("find a GPU")?;
            // A driver that does not know an attribute leaves it at zero.
            let attribute = |number: u32| {
                let mut value = 0;
                let _ = (call.attribute)(&raw mut value, number, device);
                value
            };
            let gpu = Gpu {
                architecture: 10 * attribute(MAJOR) + attribute(MINOR),
                multiprocessors: attribute(MULTIPROCESSORS),
            };
            ensure!(
                version >= 10_020 && gpu.architecture >= 53,
                Unsupported,
                "the CUDA driver or the GPU is too old: CUDA {} on sm_{}\nhelp: it takes CUDA 10.2 and sm_53, as in a Nano with JetPack 4.6",
                version_text(version),
                gpu.architecture
            );
            (call.retain_context)(&raw mut context, device).check("make a context")?;
            let sharing = match (attribute(INTEGRATED), attribute(PAGEABLE_ACCESS)) {
                (0, _) => Sharing::OverBus,
                (_, 0) => Sharing::Managed,
                _ => Sharing::Plain,
            };
            Ok(Self { call, context, cuda: Cuda { gpu, version }, sharing })
        }
    }

    /// Calls `work` with the context current, and then gives the thread back the one that it had.
    pub fn with<T>(&self, work: impl FnOnce(&Functions) -> T) -> T {
        // SAFETY: the context is valid. If it could not be pushed, the calls in `work` fail and say so.
        let is_pushed = unsafe { (self.call.push_context)(self.context) }.0 == 0;
        let result = work(&self.call);
        let mut popped = Handle::NULL;
        if is_pushed {
            // SAFETY: this pops what was pushed above.
            let _ = unsafe { (self.call.pop_context)(&raw mut popped) };
        }
        result
    }
}
