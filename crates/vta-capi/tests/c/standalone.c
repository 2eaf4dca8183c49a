/* Runs a stream whose addresses assume the simulator's placement, with the driver interface alone.
 * Blocks are allocated in the order of ONERA's standalone-vta. Prints each one's address. */
#include <vta/driver.h>

#include "support.h"

enum { BLOCKS = 7, STREAM = BLOCKS - 1 };
static const char *const NAMES[BLOCKS] = {"inp", "wgt", "acc", "acc_bis", "out", "uop", "insn"};

int main(void) {
  /* The second round needs the first one's pages again. */
  for (int round = 0; round < 2; round++) {
    void *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
      sizes[i] = input_size(NAMES[i]);
      REQUIRE((blocks[i] = VTAMemAlloc(sizes[i], VTA_CACHED)) != NULL);
      if (sizes[i]) read_input(NAMES[i], blocks[i], sizes[i]);
      printf("%s %u\n", NAMES[i], (unsigned)VTAMemGetPhyAddr(blocks[i]));
    }
    VTADeviceHandle device = VTADeviceAlloc();
    REQUIRE(VTADeviceRun(device, VTAMemGetPhyAddr(blocks[STREAM]), sizes[STREAM] / 16, 0) == 0);
    VTADeviceFree(device);
    for (int i = 0; i < BLOCKS; i++) {
      write_output(NAMES[i], blocks[i], sizes[i]);
      VTAMemFree(blocks[i]);
    }
  }
  return 0;
}
