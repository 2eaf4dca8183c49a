//! The two ways in which a CPU reaches device memory.
#![expect(unsafe_code, reason = "a mapping is used by raw pointer, as TVM's CPU operators use it")]

use vta_device_api::Buffer;

/// How a test's data gets into buffers and out of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// By `Buffer::write` and `Buffer::read`.
    Copies,
    /// Through the mapping's raw pointer, with no cache calls. The memory must have one.
    Pointers,
}

impl HostAccess {
    /// Writes `bytes` to the start of a buffer that nothing else is using.
    pub(crate) fn write(self, buffer: &Buffer, bytes: &[u8]) {
        if self == HostAccess::Copies {
            return buffer.write(0, bytes).unwrap();
        }
        assert!(bytes.len() <= buffer.len());
        let start = buffer.map().as_ptr().expect("this memory has no raw pointer");
        // SAFETY: the buffer is alive, idle and long enough.
        unsafe { start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// Reads all of a buffer that nothing else is using.
    pub(crate) fn read(self, buffer: &Buffer) -> Vec<u8> {
        if self == HostAccess::Copies {
            return buffer.to_vec().unwrap();
        }
        let start = buffer.map().as_ptr().expect("this memory has no raw pointer");
        // SAFETY: the buffer is alive, idle and initialised.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), buffer.len()) }.to_vec()
    }
}
