/* Sends a file up to a device, across it and back, and checks every byte.
 *
 * Two slots take turns, so reading and uploading one chunk overlaps with the return of the one
 * before. Nothing here depends on the device. */
#include <errno.h>
#include <megcore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { CHUNK = 2 << 20 };

typedef struct {
  void *sent, *received; /* pinned, so that copies do not block */
  void *first, *second;  /* on the device */
  size_t size;
  megcoreEvent_t done; /* a null event is complete */
} slot;

static _Noreturn void die(const char* what, const char* why) {
  fprintf(stderr, "pipeline: %s: %s\n", what, why);
  exit(1);
}

/* With this handler, no call below needs its status checked. */
static void on_error(megcoreStatus_t status, const char* message, void* user) {
  (void)user;
  die(megcoreGetErrorName(status), message);
}

static void submit(slot* s, megcoreComputingHandle_t up, megcoreComputingHandle_t down) {
  megcoreEvent_t uploaded;
  megcoreMemcpy(up, s->first, s->sent, s->size, megcoreMemcpyHostToDevice);
  megcoreRecordEvent(up, &uploaded, 0);
  megcoreWaitEvent(down, uploaded);
  megcoreDestroyEvent(uploaded);
  megcoreMemcpy(down, s->second, s->first, s->size, megcoreMemcpyDeviceToDevice);
  megcoreMemcpy(down, s->received, s->second, s->size, megcoreMemcpyDeviceToHost);
  megcoreRecordEvent(down, &s->done, 0);
}

/* Returns the number of bytes verified. */
static size_t finish(slot* s, const char* path) {
  megcoreSynchronizeEvent(s->done, -1);
  megcoreDestroyEvent(s->done);
  s->done = NULL;
  if (memcmp(s->sent, s->received, s->size) != 0) die(path, "came back changed");
  return s->size;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("Usage: pipeline SPEC FILE, such as `pipeline cpu data.bin`; - is stdin\n", stderr);
    return 2;
  }
  const char* path = argv[2];
  const char* typed_in = getenv("BUILD_WORKING_DIRECTORY"); /* `bazel run` starts us elsewhere */
  if (typed_in != NULL && chdir(typed_in) != 0) die(typed_in, strerror(errno));
  FILE* file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (file == NULL) die(path, strerror(errno));

  megcoreSetErrorHandler(on_error, NULL);
  megcoreDeviceHandle_t device;
  megcoreComputingHandle_t up;
  megcoreComputingHandle_t down;
  megcoreOpenDevice(&device, argv[1]);
  megcoreCreateAsyncComputingHandle(&up, device, 0);
  megcoreCreateAsyncComputingHandle(&down, device, 0);
  slot slots[2] = {0};
  for (slot* s = slots; s < slots + 2; ++s) {
    megcoreMallocHost(device, &s->sent, CHUNK);
    megcoreMallocHost(device, &s->received, CHUNK);
    megcoreMalloc(device, &s->first, CHUNK);
    megcoreMalloc(device, &s->second, CHUNK);
  }

  const double start = seconds();
  size_t total = 0;
  for (size_t turn = 0; !feof(file); ++turn) {
    slot* s = &slots[turn % 2];
    total += finish(s, path);
    s->size = fread(s->sent, 1, CHUNK, file);
    if (ferror(file)) die(path, strerror(errno));
    submit(s, up, down);
  }
  total += finish(&slots[0], path) + finish(&slots[1], path);
  const double elapsed = seconds() - start;
  printf("verified %zu bytes in %.6f s: %.1f MB/s\n", total, elapsed,
         elapsed > 0 ? (double)total / elapsed / 1e6 : 0);

  for (slot* s = slots; s < slots + 2; ++s) {
    megcoreFree(device, s->sent);
    megcoreFree(device, s->received);
    megcoreFree(device, s->first);
    megcoreFree(device, s->second);
  }
  megcoreDestroyComputingHandle(up);
  megcoreDestroyComputingHandle(down);
  megcoreDestroyDeviceHandle(device);
  fclose(file);
  return 0;
}
