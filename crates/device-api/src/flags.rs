//! What kind of memory a buffer is, and what it may be used for. The values are IREE's.

bitflags::bitflags! {
    /// Who can reach a buffer's memory, and how well.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct MemoryFlags: u8 {
        /// A hint that the contents matter during one launch only.
        const TRANSIENT = 0x01;
        /// The host can map it.
        const HOST_VISIBLE = 0x02;
        /// The program need not flush or invalidate it: the hardware or each launch does that.
        const HOST_COHERENT = 0x04;
        /// The host caches it out of the device's sight.
        const HOST_CACHED = 0x08;
        /// A launch can use it.
        const DEVICE_VISIBLE = 0x10;
        /// As good for the host as its own memory.
        const HOST_LOCAL = 0x06;
        /// The fastest memory that the device has.
        const DEVICE_LOCAL = 0x30;
    }

    /// What may be done with a buffer. Anything else is
    /// [`PermissionDenied`](crate::DeviceError::PermissionDenied).
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct BufferUsage: u8 {
        /// No launch may store to it.
        const CONSTANT = 1;
        /// It may be copied to and from.
        const TRANSFER = 2;
        /// It may be read and written through a [`Mapping`](crate::Mapping).
        const MAPPING = 4;
        /// Launches may use it. This brings `MAPPING`, which checking and recording them need.
        const DISPATCH = 8;
        /// Every use, without `CONSTANT`.
        const ALL = 14;
    }
}
