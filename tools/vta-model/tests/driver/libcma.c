/* A libcma of one block, in the model's reserved region. The heap stands for a cache that is never
 * coherent, so data reaches the file DRAM only through the two cache functions. */
#define _FILE_OFFSET_BITS 64
#include <assert.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define PHYSICAL 0x30000000u
#define CAPACITY (16u << 20)

static char *block;
static uint32_t length;
static int dram;

void *cma_alloc(uint32_t len, uint32_t cacheable) {
    assert(cacheable);
    if (block || len > CAPACITY) return NULL;
    dram = open(DRAM, O_RDWR);
    length = len;
    return block = malloc(len);
}

unsigned long cma_get_phy_addr(void *buf) {
    assert(buf == block);
    return PHYSICAL;
}

void cma_free(void *buf) {
    assert(buf == block);
    close(dram);
    free(block);
    block = NULL;
}

static off_t place(char *buf, unsigned int address, int size) {
    assert(buf - block == address - PHYSICAL && buf + size <= block + length);
    return address;
}

void cma_flush_cache(void *buf, unsigned int address, int size) {
    assert(pwrite(dram, buf, size, place(buf, address, size)) == size);
}

void cma_invalidate_cache(void *buf, unsigned int address, int size) {
    assert(pread(dram, buf, size, place(buf, address, size)) == size);
}
