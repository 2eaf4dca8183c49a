/* A driver library whose memory the CPU cannot point into, like a board's device-type mapping.
 * It hands out device addresses as pointers, and keeps the bytes in the library $INNER_LIBRARY. */
#include <dlfcn.h>
#include <vta/driver.h>
#include <vta/extensions.h>

#include "support.h"

#define INNER(function) ((__typeof__(function) *)dlsym(inner, #function))

static void *inner;
/* Where each page of device memory is. */
static char *pages[1 << 16];

static char *real(const void *pointer) {
  return pages[(uintptr_t)pointer / VTA_PAGE_BYTES] + (uintptr_t)pointer % VTA_PAGE_BYTES;
}

VTADeviceHandle VTADeviceAlloc(void) {
  REQUIRE((inner = dlopen(getenv("INNER_LIBRARY"), RTLD_NOW | RTLD_LOCAL)) != NULL);
  INNER(VTASetDefaults)(NULL, VTA_POLICY_SIMULATE);
  return INNER(VTADeviceAlloc)();
}

void VTADeviceFree(VTADeviceHandle device) { INNER(VTADeviceFree)(device); }

int VTADeviceRun(VTADeviceHandle device, vta_phy_addr_t stream, uint32_t count, uint32_t wait) {
  return INNER(VTADeviceRun)(device, stream, count, wait);
}

void *VTAMemAlloc(size_t size, int cached) {
  char *block = INNER(VTAMemAlloc)(size, cached);
  uintptr_t address = INNER(VTAMemGetPhyAddr)(block);
  for (size_t at = 0; at < size; at += VTA_PAGE_BYTES) pages[(address + at) / VTA_PAGE_BYTES] = block + at;
  return (void *)address;
}

void VTAMemFree(void *block) { INNER(VTAMemFree)(real(block)); }

vta_phy_addr_t VTAMemGetPhyAddr(void *pointer) { return (vta_phy_addr_t)(uintptr_t)pointer; }

void VTAMemCopyFromHost(void *target, const void *source, size_t size) { memcpy(real(target), source, size); }

void VTAMemCopyToHost(void *target, const void *source, size_t size) { memcpy(target, real(source), size); }

void VTAFlushCache(void *pointer, vta_phy_addr_t address, int size) { (void)pointer, (void)address, (void)size; }

void VTAInvalidateCache(void *pointer, vta_phy_addr_t address, int size) { (void)pointer, (void)address, (void)size; }
