/* Makes the calls of a calls.txt twice, reaching buffers by pointer as TVM's CPU operators do.
 * Usage: replay CALLS. Prints the profile of the second round. */
#include <vta/extensions.h>
#include <vta/runtime.h>

#include "support.h"

enum { MOST = 64, NAME = 32, LINE = 256 };

static FILE *calls;
static struct {
  char name[NAME];
  void *handle;
} buffers[MOST];
static void *slots[MOST];

static void *cpu(int buffer) { return VTABufferCPUPtr(VTATLSCommandHandle(), buffers[buffer].handle); }

static void fill(int buffer) {
  read_input(buffers[buffer].name, cpu(buffer), input_size(buffers[buffer].name));
}

static void *named(const char *name) {
  int i = 0;
  while (buffers[i].handle && strcmp(buffers[i].name, name) != 0) REQUIRE(++i < MOST - 1);
  if (!buffers[i].handle) {
    strcpy(buffers[i].name, name);
    REQUIRE((buffers[i].handle = VTABufferAlloc(input_size(name))) != NULL);
    fill(i);
  }
  return buffers[i].handle;
}

/* A kernel's callback: the indented lines that follow. */
static int record(void *signature) {
  char line[LINE];
  int n[8], next, lines = 0;
  (void)signature;
  for (; (next = fgetc(calls)) == ' ' && fgets(line, LINE, calls); lines++) {
    if (sscanf(line, " VTAUopLoopBegin %d %d %d %d", n, n + 1, n + 2, n + 3) == 4) {
      VTAUopLoopBegin(n[0], n[1], n[2], n[3]);
    } else if (sscanf(line, " VTAUopPush %d %d %d %d %d %d %d %d", n, n + 1, n + 2, n + 3, n + 4,
                      n + 5, n + 6, n + 7) == 8) {
      VTAUopPush(n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]);
    } else {
      REQUIRE(strstr(line, "VTAUopLoopEnd"));
      VTAUopLoopEnd();
    }
  }
  ungetc(next, calls);
  /* With no lines, the library has forgotten a kernel that it recorded before. */
  return lines == 0;
}

static void call(VTACommandHandle queue, const char *line) {
  char name[NAME], word[NAME];
  unsigned n[10];
  if (sscanf(line, "VTALoadBuffer2D %31s %u %u %u %u %u %u %u %u %u %u", name, n, n + 1, n + 2,
             n + 3, n + 4, n + 5, n + 6, n + 7, n + 8, n + 9) == 11) {
    VTALoadBuffer2D(queue, named(name), n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9]);
  } else if (sscanf(line, "VTAStoreBuffer2D %u %u %31s %u %u %u %u", n, n + 1, name, n + 2, n + 3,
                    n + 4, n + 5) == 7) {
    VTAStoreBuffer2D(queue, n[0], n[1], named(name), n[2], n[3], n[4], n[5]);
  } else if (sscanf(line, "VTAPush%31s kernel%u %31s", name, n, word) == 3) {
    int signature = atoi(word), bytes = strcmp(word, "-") == 0 ? 0 : (int)sizeof signature;
    int (*push)(void **, int (*)(void *), void *, int) = *name == 'G' ? VTAPushGEMMOp : VTAPushALUOp;
    REQUIRE(n[0] < MOST && push(&slots[n[0]], record, &signature, bytes) == 0);
  } else if (sscanf(line, "VTADep%31s %u %u", name, n, n + 1) == 3) {
    REQUIRE((strcmp(name, "Push") == 0 ? VTADepPush : VTADepPop)(queue, n[0], n[1]) == 0);
  } else if (*line != ' ') {
    REQUIRE(sscanf(line, "VTASynchronize %u", n) == 1);
    VTASynchronize(queue, n[0]);
  }
}

int main(int argc, char **argv) {
  char line[LINE];
  REQUIRE(argc == 2 && (calls = fopen(argv[1], "r")));
  for (int round = 0; round < 2; round++) {
    VTAProfilerClear();
    for (int i = 0; buffers[i].handle; i++) fill(i);
    for (rewind(calls); fgets(line, LINE, calls);) call(VTATLSCommandHandle(), line);
    VTARuntimeShutdown();
  }
  for (int i = 0; buffers[i].handle; i++) {
    write_output(buffers[i].name, cpu(i), input_size(buffers[i].name));
    VTABufferFree(buffers[i].handle);
  }
  puts(VTAProfilerStatus());
  return VTATakeError() != NULL;
}
