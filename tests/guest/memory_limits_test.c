/* Locked memory, limits on data and addresses, and strict overcommit. */
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/guest/child.h"

static bool pretends_strict;

/* Overcommit is the machine's setting, so the linker shows the library another. */
bool __real_mc_sysfile_number(const char* folder, const char* name, const char* key,
                              uint64_t* value);
__typeof__(__real_mc_sysfile_number) __wrap_mc_sysfile_number;

bool __wrap_mc_sysfile_number(const char* folder, const char* name, const char* key,
                              uint64_t* value) {
  if (!pretends_strict || strstr(name, "overcommit_memory") == NULL) {
    return __real_mc_sysfile_number(folder, name, key, value);
  }
  *value = 2;
  return true;
}

/* Under the usual limit of 8 MiB, from which root would be exempt. */
static void lock_memory(int flags) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  const struct __user_cap_data_struct none[2] = {0};
  CHECK(syscall(SYS_capset, &header, none) == 0);
  set_limit(RLIMIT_MEMLOCK, 8 * MIB);
  CHECK(mlockall(flags) == 0);
}

static Comp open_inline(Dev device) {
  Comp queue = NULL;
  OK(megcoreCreateComputingHandle(&queue, device, 0));
  return queue;
}

static size_t resident_in(void* block, size_t size) {
  const size_t page = (size_t)getpagesize();
  size_t bytes = 0;
  for (size_t at = 0; at < size; at += page) {
    unsigned char state = 0;
    if (mincore((char*)block + at, 1, &state) == 0 && (state & 1)) bytes += page;
  }
  return bytes;
}

static void lock_what_is_in_use(int flags) {
  lock_memory(flags);
  Dev device = open_device();
  Comp queue = open_queue(device, 2);
  for (int round = 0; round < 8; ++round) {
    const size_t before = status_bytes("VmLck");
    void* block = NULL;
    OK(megcoreMallocAsync(queue, &block, 4 * MIB));
    CHECK(status_bytes("VmLck") >= before + 4 * MIB);
    CHECK(resident_in(block, 4 * MIB) == (flags & MCL_ONFAULT ? 0 : 4 * MIB));
    memset(block, 1, 4 * MIB);
    drop_block(device, queue, block);
    CHECK(resident_in(block, 4 * MIB) == 0 && status_bytes("VmLck") < before + MIB);
  }
}

static void future_memory_is_locked(void) {
  lock_what_is_in_use(MCL_FUTURE);
}

static void future_memory_is_locked_on_fault(void) {
  lock_what_is_in_use(MCL_FUTURE | MCL_ONFAULT);
}

static void the_lock_limit_is_named_and_harms_nothing(void) {
  lock_memory(MCL_FUTURE);
  Dev device = open_device();
  Comp queue = open_inline(device);
  void* block = NULL;
  CHECK(megcoreMallocAsync(queue, &block, 16 * MIB) == megcoreErrorMemoryAllocation);
  CHECK(error_says("ulimit -l"));
  CHECK(megcoreMalloc(device, &block, 16 * MIB) == megcoreErrorMemoryAllocation);
  CHECK(error_says("ulimit -l"));
  drop_block(device, queue, use_block(queue, 6 * MIB));
  OK(megcoreMalloc(device, &block, 6 * MIB));
}

/* As after mlockall(MCL_CURRENT), which would need a higher limit. */
static void pages_that_were_locked_later_go_back(void) {
  Dev device = open_device();
  Comp queue = open_inline(device);
  char* block = use_block(queue, 4 * MIB);
  char* kept = use_block(queue, 2 * MIB);
  if (mlock(block, 4 * MIB) != 0) skip("4 MiB cannot be locked");
  drop_block(device, queue, block);
  CHECK(resident_in(block, 4 * MIB) == 0 && all_are(kept, 7, 2 * MIB));
  use_block(queue, 4 * MIB);
}

static void mappings_come_and_go_while_locked(void) {
  lock_memory(MCL_FUTURE);
  Dev device = open_device();
  char* range = NULL;
  megcorePhysicalMemory_t physical = NULL;
  OK(megcoreReserveAddresses(device, (void**)&range, GIB));
  OK(megcoreCreatePhysicalMemory(&physical, device, 2 * MIB, NULL));
  const size_t locked = status_bytes("VmLck");
  for (int round = 0; round < 8; ++round, range += 2 * MIB) {
    OK(megcoreMapMemory(physical, range));
    CHECK(round == 0 || all_are(range, round, 2 * MIB));
    memset(range, round + 1, 2 * MIB);
    CHECK(status_bytes("VmLck") >= locked && status_bytes("VmLck") < locked + MIB);
    OK(megcoreUnmapMemory(device, range));
  }
}

static void a_mapping_beyond_the_lock_limit_ends(void) {
  const megcoreMemoryOptions_t shareable = {.structSize = sizeof shareable,
                                            .flags = megcoreMemoryShareable};
  Dev device = open_device();
  char* range = NULL;
  megcorePhysicalMemory_t physical = NULL;
  OK(megcoreReserveAddresses(device, (void**)&range, GIB));
  OK(megcoreCreatePhysicalMemory(&physical, device, 16 * MIB, &shareable));
  OK(megcoreMapMemory(physical, range));
  memset(range, 1, 16 * MIB);
  lock_memory(MCL_FUTURE);
  OK(megcoreUnmapMemory(device, range));
  CHECK(resident_in(range, 16 * MIB) == 0);
}

static void a_simulated_device_is_not_locked(void) {
  lock_memory(MCL_FUTURE);
  use_block(open_queue(open_device(), 1), 64 * MIB);
}

/* Every second page goes back, from among pages that stay. */
static void charge_only_what_is_in_use(void) {
  enum { BLOCKS = 16, SIZE = 2 * MIB };
  Dev device = open_device();
  Comp queue = open_inline(device);
  const size_t before = status_bytes("VmData");
  void* range = NULL;
  OK(megcoreReserveAddresses(device, &range, 4 * GIB));
  void* blocks[BLOCKS];
  for (size_t i = 0; i < BLOCKS; ++i) blocks[i] = use_block(queue, SIZE);
  const size_t at_peak = status_bytes("VmData");
  CHECK(at_peak < before + 2 * BLOCKS * SIZE);
  const size_t reserved = stats_of(device).reservedBytes;
  for (size_t i = 0; i < BLOCKS; i += 2) drop_block(device, queue, blocks[i]);
  const size_t released = reserved - stats_of(device).reservedBytes;
  CHECK(released > 0 && status_bytes("VmData") < at_peak - released + MIB);
  for (size_t i = 1; i < BLOCKS; i += 2) CHECK(all_are(blocks[i], 7, SIZE));
}

static void a_data_limit(void) {
  set_limit(RLIMIT_DATA, 128 * MIB);
  charge_only_what_is_in_use();
  Dev device = open_device();
  void* block = NULL;
  CHECK(megcoreMallocAsync(open_inline(device), &block, 128 * MIB) == megcoreErrorMemoryAllocation);
  CHECK(info_of(device).totalBytes == 128 * MIB && info_of(device).freeBytes < 112 * MIB);
}

static void strict_overcommit(void) {
  pretends_strict = true;
  charge_only_what_is_in_use();
}

static void free_memory_is_within_the_address_limit(void) {
  set_limit(RLIMIT_AS, 256 * MIB);
  Dev device = open_device();
  const size_t free_bytes = info_of(device).freeBytes;
  void* block = NULL;
  CHECK(free_bytes > 128 * MIB && free_bytes < 256 * MIB);
  OK(megcoreMalloc(device, &block, free_bytes - 8 * MIB));
}

static void a_pools_addresses_grow_with_need(void) {
  Comp queue = open_queue(open_device(), 1);
  const size_t before = status_bytes("VmSize");
  use_block(queue, 1000);
  use_block(queue, 100000);
  CHECK(status_bytes("VmSize") - before < 32 * MIB);
  set_limit(RLIMIT_AS, 4 * GIB);
  use_block(queue, 10 * MIB);
  CHECK(status_bytes("VmSize") - before < 256 * MIB);
}

/* Each block is too large for the ranges of those before it. */
static void unused_ranges_yield_to_the_limit(void) {
  Comp queue = open_queue(open_device(), 1);
  set_limit(RLIMIT_AS, status_bytes("VmSize") + GIB);
  for (size_t size = 100 * MIB; size <= 900 * MIB; size += 100 * MIB) {
    void* block = NULL;
    OK(megcoreMallocAsync(queue, &block, size));
    OK(megcoreFreeAsync(queue, block));
  }
}

/* sim and the checker keep freed addresses from reuse. */
static void freed_addresses_yield_to_the_limit(void) {
  Dev device = open_device();
  set_limit(RLIMIT_AS, status_bytes("VmSize") + 96 * MIB);
  void* block = NULL;
  for (int round = 0; round < 40; ++round) {
    OK(megcoreMalloc(device, &block, (size_t)(round + 1) * MIB));
    OK(megcoreFree(device, block));
  }
}

static void the_checkers_freed_addresses_yield_too(void) {
  OK(megcoreSetCheckMode(megcoreCheckRefuse, NULL));
  freed_addresses_yield_to_the_limit();
}

int main(void) {
  RUN(future_memory_is_locked, "cpu");
  RUN(future_memory_is_locked_on_fault, "cpu");
  RUN(the_lock_limit_is_named_and_harms_nothing, "cpu");
  RUN(pages_that_were_locked_later_go_back, "cpu");
  RUN(mappings_come_and_go_while_locked, "cpu");
  RUN(a_mapping_beyond_the_lock_limit_ends, "cpu");
  RUN(a_simulated_device_is_not_locked, "sim");
  RUN(a_data_limit, "cpu");
  RUN(strict_overcommit, "cpu");
  RUN(free_memory_is_within_the_address_limit, "cpu");
  RUN(a_pools_addresses_grow_with_need, "cpu");
  RUN(unused_ranges_yield_to_the_limit, "cpu");
  RUN(freed_addresses_yield_to_the_limit, "sim");
  RUN(the_checkers_freed_addresses_yield_too, "cpu");
  return verdict();
}
