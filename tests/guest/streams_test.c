/* A daemon that has closed its standard streams. The linker shows this test each call that makes a
 * descriptor, so one that holds a stream's number even for a moment is caught. */
#include <errno.h>
#include <fcntl.h>
#include <megcore_plugin.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "devices/cpu/backend.h"
#include "hal/host/descriptor.h"
#include "hal/host/protection.h"
#include "tests/guest/child.h"

static atomic_int made;

static bool is_open(int descriptor) {
  return fcntl(descriptor, F_GETFD) >= 0;
}

static int watch(int descriptor) {
  CHECK(descriptor < 0 || descriptor > STDERR_FILENO);
  made += descriptor >= 0;
  return descriptor;
}

__typeof__(open) __real_open, __wrap_open;
__typeof__(memfd_create) __real_memfd_create, __wrap_memfd_create;
__typeof__(socket) __real_socket, __wrap_socket;
__typeof__(pipe2) __real_pipe2, __wrap_pipe2;
__typeof__(recvmsg) __real_recvmsg, __wrap_recvmsg;

int __wrap_open(const char* path, int flags, ...) {
  const int descriptor = __real_open(path, flags, 0600);
  return flags & O_PATH ? descriptor : watch(descriptor);
}

int __wrap_memfd_create(const char* name, unsigned flags) {
  return watch(__real_memfd_create(name, flags));
}

int __wrap_socket(int domain, int type, int protocol) {
  return watch(__real_socket(domain, type, protocol));
}

int __wrap_pipe2(int ends[2], int flags) {
  const int result = __real_pipe2(ends, flags);
  if (result == 0) watch(ends[0]);
  return result;
}

ssize_t __wrap_recvmsg(int socket, struct msghdr* message, int flags) {
  const ssize_t length = __real_recvmsg(socket, message, flags);
  if (length < 0) return length;
  for (struct cmsghdr* each = CMSG_FIRSTHDR(message); each; each = CMSG_NXTHDR(message, each)) {
    if (each->cmsg_type == SCM_RIGHTS) watch(*(const int*)CMSG_DATA(each));
  }
  return length;
}

static void close_streams(void) {
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) close(stream);
}

/* A daemon counts on getting these numbers when it opens /dev/null. The sharing thread may still be
 * answering. */
static void check_streams_are_free(void) {
  for (int naps = 0; is_open(0) || is_open(1) || is_open(2); nap()) CHECK(++naps < 200000);
}

static void text_misses_shareable_memory(void) {
  close(STDERR_FILENO);
  Dev device = open_device();
  Comp queue = open_queue(device, 1);
  void* memory = allocate_shareable(device, MIB);
  OK(megcoreMemset(queue, memory, 0, MIB));
  OK(megcoreSynchronize(queue));
  CHECK(fputs("a message from anywhere in the program", stderr) == EOF);
  CHECK(device_holds(queue, memory, 0, MIB));
}

static void files(void) {
  close_streams();
  OK(megcoreSetTraceFile(megcoreTraceTimeline, scratch_file("trace")));
  Dev device = open_device();
  open_queue(device, 0);
  const int before = made;
  OK(megcoreWriteMemorySnapshot(device, scratch_file("snapshot")));
  CHECK(mc_probe_byte(&before) == MC_PROTECTION_READ);
  CHECK(made >= before + 2);
  check_streams_are_free();
}

static _Noreturn void import_from(int pipe) {
  megcoreShareToken_t token;
  CHECK(read(pipe, &token, sizeof token) == sizeof token);
  Dev device = open_device();
  void* memory = NULL;
  OK(megcoreImportMemory(device, &memory, NULL, &token, sizeof token));
  check_streams_are_free();
  _exit(0);
}

static void sharing(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  close_streams();
  const pid_t importer = fork();
  if (importer == 0) close(ends[1]), import_from(ends[0]);
  Dev device = open_device();
  megcoreShareToken_t token;
  OK(megcoreExportMemory(device, allocate_shareable(device, MIB), importer, &token));
  CHECK(write(ends[1], &token, sizeof token) == sizeof token);
  int status = 1;
  CHECK(waitpid(importer, &status, 0) == importer && status == 0);
  check_streams_are_free();
}

/* The CPU's backend, but with slots that open a file as a vendor's runtime does. */
static const megcoreBackend_t* cpu;

static megcoreStatus_t count_with_file(int* count) {
  CHECK(open("/dev/null", O_RDWR) >= 0);
  return cpu->count(count);
}

static megcoreStatus_t open_with_file(int ordinal, const uint64_t* values, void** device,
                                      megcoreBackendLimits_t* limits) {
  CHECK(open("/dev/null", O_RDWR) >= 0);
  return cpu->open(ordinal, values, device, limits);
}

static megcoreStatus_t export_with_file(void* device, void* physical, uint64_t importer,
                                        megcoreBackendShare_t* share) {
  CHECK(open("/dev/null", O_RDWR) >= 0);
  return cpu->exportPhysical(device, physical, importer, share);
}

static megcoreStatus_t import_with_file(void* device, const megcoreBackendShare_t* share,
                                        size_t size, void** physical) {
  CHECK(open("/dev/null", O_RDWR) >= 0);
  return cpu->importPhysical(device, share, size, physical);
}

static const megcoreBackend_t* vendor(const megcoreBackendServices_t* services) {
  static megcoreBackend_t table;
  cpu = mc_cpu_backend(services);
  table = *cpu;
  table.name = "vendor";
  table.platform = 0;
  table.count = count_with_file;
  table.open = open_with_file;
  table.exportPhysical = export_with_file;
  table.importPhysical = import_with_file;
  return &table;
}

static void a_vendors_own_files(void) {
  OK(megcoreRegisterBackend(vendor));
  sharing();
}

static void a_plug_acts_as_a_closed_stream(void) {
  close_streams();
  mc_streams_plug();
  mc_streams_plug();
  mc_streams_unplug();
  CHECK(is_open(STDERR_FILENO) && write(STDERR_FILENO, "x", 1) < 0 && errno == EBADF);
  mc_streams_unplug();
  check_streams_are_free();
}

static void the_program_reopens_a_stream_meanwhile(void) {
  close_streams();
  mc_streams_plug();
  CHECK(dup2(open("/dev/null", O_WRONLY), STDERR_FILENO) == STDERR_FILENO);
  mc_streams_unplug();
  CHECK(write(STDERR_FILENO, "x", 1) == 1);
}

static void the_program_closes_a_stream_meanwhile(void) {
  close_streams();
  const int file = MC_NEW_DESCRIPTOR((close(STDERR_FILENO), __real_open("/dev/null", O_WRONLY)));
  CHECK(file > STDERR_FILENO && write(file, "x", 1) == 1);
  check_streams_are_free();
}

static void a_child_inherits_no_plug(void) {
  open_device();
  close_streams();
  mc_streams_plug();
  const pid_t child = fork();
  if (child == 0) check_streams_are_free(), _exit(0);
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
  const char* const devices[] = {"cpu", "sim", "cuda"};
  for (size_t i = 0; i < COUNT_OF(devices); ++i) {
    RUN(files, devices[i]);
    RUN(sharing, devices[i]);
  }
  RUN(text_misses_shareable_memory, "cpu");
  RUN(a_vendors_own_files, "vendor");
  RUN(a_plug_acts_as_a_closed_stream, "cpu");
  RUN(the_program_reopens_a_stream_meanwhile, "cpu");
  RUN(the_program_closes_a_stream_meanwhile, "cpu");
  RUN(a_child_inherits_no_plug, "cpu");
  return verdict();
}
