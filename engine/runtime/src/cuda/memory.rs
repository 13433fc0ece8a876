//! Memory that the GPU can reach.

use edge_plan::Result;

use super::Stream;
use super::driver::{Driver, Handle};

/// Device or managed memory.
pub(crate) struct Allocation {
    driver: &'static Driver,
    pub address: u64,
}

impl Allocation {
    /// For the GPU alone.
    pub fn on_device(bytes: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let mut address = 0;
        // SAFETY: it only writes the address.
        driver.with(|call| unsafe { (call.allocate)(&raw mut address, bytes.max(1)) }).check("allocate memory")?;
        Ok(Self { driver, address })
    }

    pub(super) fn upload(bytes: &[u8]) -> Result<Self> {
        let own = Self::on_device(bytes.len())?;
        // SAFETY: both sides have that many bytes. The copy goes through the default stream, which ours do not wait for.
        own.driver.with(|call| unsafe {
            (call.upload)(own.address, bytes.as_ptr(), bytes.len()).check("copy the weights")?;
            (call.synchronize)(Handle::NULL).check("copy the weights")
        })?;
        Ok(own)
    }

    /// Zeroed memory that the CPU may touch whenever this stream is idle, whatever other streams do.
    pub fn shared(stream: &Stream, bytes: usize) -> Result<Self> {
        const ATTACH_HOST: u32 = 2;
        let driver = Driver::get()?;
        let mut address = 0;
        // Attached to all streams, even briefly, it would fault the CPU during any kernel on a Jetson before Thor.
        driver
            // SAFETY: it only writes the address.
            .with(|call| unsafe { (call.allocate_managed)(&raw mut address, bytes.max(1), ATTACH_HOST) })
            .check("allocate shared memory")?;
        let own = Self { driver, address };
        // SAFETY: the memory is new, and attached to the host.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        stream.attach(&own).map(|()| own)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: its owner has waited for the streams that use it.
        let _ = self.driver.with(|call| unsafe { (call.free)(self.address) });
    }
}

/// Memory for camera frames, which the CPU or a camera's driver writes and the GPU reads where it lies.
pub struct FrameMemory {
    driver: &'static Driver,
    pub(crate) host: u64,
    device: u64,
    pub(crate) bytes: usize,
}

impl FrameMemory {
    /// Allocates zeroed, pinned memory. Fails without a CUDA driver.
    pub fn new(bytes: usize) -> Result<Self> {
        const MAPPED: u32 = 2;
        let driver = Driver::get()?;
        let mut host = 0;
        // SAFETY: the calls only write addresses, and the memory has `bytes`.
        driver.with(|call| unsafe {
            (call.allocate_pinned)(&raw mut host, bytes.max(1), MAPPED).check("allocate pinned memory")?;
            let mut own = Self { driver, host, device: 0, bytes };
            (host as *mut u8).write_bytes(0, bytes);
            (call.pinned_address)(&raw mut own.device, host, 0).check("map pinned memory").map(|()| own)
        })
    }

    /// The bytes. Leave them alone while a run that reads them is in flight.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: it owns that many initialised bytes.
        unsafe { std::slice::from_raw_parts_mut(self.host as *mut u8, self.bytes) }
    }

    /// Where the GPU sees the first byte, for [`Frame::on_device`](crate::Frame::on_device).
    pub fn device_address(&self) -> u64 {
        self.device
    }
}

impl Drop for FrameMemory {
    fn drop(&mut self) {
        // SAFETY: `Frame::on_device` requires that it outlive the runs that read it, and a bank waits for its stream.
        let _ = self.driver.with(|call| unsafe { (call.free_pinned)(self.host) });
    }
}
