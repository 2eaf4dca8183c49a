/* VTA's driver interface: device memory, and launches of streams that the program encodes itself.
 *
 * The environment chooses the device and its configuration. A call that fails prints its cause on
 * standard error; vta/extensions.h has ways to get at it. Any thread may call any function. */
#ifndef VTA_DRIVER_H_
#define VTA_DRIVER_H_

#include <stdint.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

#define VTA_NOT_CACHED 0
#define VTA_CACHED 1
#define VTA_PAGE_BITS 12
#define VTA_PAGE_BYTES (1 << VTA_PAGE_BITS)
/* For programs that size their own buffers by it. The library has no such limit. */
#ifndef VTA_MAX_XFER
#define VTA_MAX_XFER (1 << 25)
#endif

typedef void *VTADeviceHandle;
/* An address as the device sees it. No block lies at 0. */
typedef uint32_t vta_phy_addr_t;

/* Opens the device, or gives NULL. All handles of a process stand for the same device. */
VTADeviceHandle VTADeviceAlloc(void);
void VTADeviceFree(VTADeviceHandle device);

/* Runs `count` instructions and waits for them. Gives 0, or 1 after a timeout or any other failure.
 * The variable VTA_TIMEOUT bounds the wait; `wait_cycles` is ignored. */
int VTADeviceRun(VTADeviceHandle device, vta_phy_addr_t stream, uint32_t count,
                 uint32_t wait_cycles);

/* Gives zeroed device memory that the CPU may read and write, or NULL. `cached` is ignored.
 * The simulator hands out the lowest free 4 KiB pages from 0x1000 up, and none for a size of 0. */
void *VTAMemAlloc(size_t size, int cached);
void VTAMemFree(void *block);

/* The device's address for a pointer into a block, or 0. */
vta_phy_addr_t VTAMemGetPhyAddr(void *pointer);

/* The device's side of a copy points into a block, and the copy must end inside that block. */
void VTAMemCopyFromHost(void *device_target, const void *host_source, size_t size);
void VTAMemCopyToHost(void *host_target, const void *device_source, size_t size);

/* Never needed: a launch flushes the blocks that it uses and invalidates those that it writes. */
void VTAFlushCache(void *pointer, vta_phy_addr_t address, int size);
void VTAInvalidateCache(void *pointer, vta_phy_addr_t address, int size);

#ifdef __cplusplus
}
#endif
#endif
