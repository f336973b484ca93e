/* Validating flat copies and fills. */
#include <string.h>

#include <megcore_copy.h>

#include "hal/host/copy.h"
#include "megcore/api/call.h"
#include "megcore/base/shortcut.h"
#include "megcore/queue/copy/arguments.h"

enum {
  /* Below this, nothing beats libc. */
  SMALL_BYTES = 2048,
  /* Below this, threads do not pay; above it, the general path's cost does not show. */
  SHORTCUT_BYTES = 256 << 10,
  MAX_PATTERN = 16,
};

/* Neither null, nor so high that a small range could wrap. */
static bool is_plain_address(const void* address) {
  return (intptr_t)address > 0;
}

/* On the CPU any host memory is the device's own, so there is nothing to look up. */
static bool needs_no_lookup(const mc_queue* queue, const void* address, size_t size) {
  return queue->kind == megcoreComputingHostQueue && queue->device->is_plain &&
         !mc_shortcut_is_suspended() && is_plain_address(address) && size <= SHORTCUT_BYTES;
}

static megcoreStatus_t copy(mc_queue* queue, void* dst, const void* src, size_t size,
                            megcoreMemcpyKind_t kind) {
  if (kind == megcoreMemcpyDeviceToDevice && needs_no_lookup(queue, dst, size) &&
      is_plain_address(src) && !mc_ranges_overlap(dst, src, size)) {
    const mc_command plain = {.op = MC_OP_COPY, .copy = {{dst, NULL}, {(char*)src, NULL}, size}};
    return mc_queue_submit(queue, &plain);
  }
  mc_command command;
  megcoreStatus_t status = mc_check_kind(kind);
  if (status == megcoreSuccess)
    status = mc_check_copy(queue->device, dst, src, size, kind, &command);
  if (status != megcoreSuccess || command.copy.size == 0) return status;
  return mc_queue_submit(queue, &command);
}

static inline bool may_copy_directly(megcoreComputingHandle_t computing, const void* dst,
                                     const void* src, size_t size, megcoreMemcpyKind_t kind) {
  return mc_shortcut_is_open(computing) && (unsigned)kind <= megcoreMemcpyHostToHost &&
         is_plain_address(dst) && is_plain_address(src) && !mc_ranges_overlap(dst, src, size);
}

/* Kept out of line, so that the short cut needs no stack frame for it. */
static __attribute__((noinline)) megcoreStatus_t copy_in_general(megcoreComputingHandle_t computing,
                                                                 void* dst, const void* src,
                                                                 size_t size,
                                                                 megcoreMemcpyKind_t kind,
                                                                 const void* caller) {
  if (size <= SHORTCUT_BYTES && may_copy_directly(computing, dst, src, size, kind)) {
    mc_host_copy(dst, src, size, NULL);
    return megcoreSuccess;
  }
  mc_call call;
  if (mc_begin_computing(&call, "megcoreMemcpy", computing, MC_ACTS)) {
    MC_OBSERVE(call(call.name, caller));
    call.status = copy(call.queue, dst, src, size, kind);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreMemcpy(megcoreComputingHandle_t computing, void* dst, const void* src,
                              size_t sizeInBytes, megcoreMemcpyKind_t kind) {
  if (sizeInBytes >= SMALL_BYTES || !may_copy_directly(computing, dst, src, sizeInBytes, kind)) {
    return copy_in_general(computing, dst, src, sizeInBytes, kind, __builtin_return_address(0));
  }
  memcpy(dst, src, sizeInBytes);
  return megcoreSuccess;
}

/* Repeats the pattern to its full length and finds its shortest period, so that, say, a float of 0
 * suits a backend that fills only bytes. */
static void set_pattern(mc_command* command, const unsigned char* pattern, size_t size) {
  if (size == 1) {
    memset(command->fill.pattern, pattern[0], MAX_PATTERN);
  } else {
    for (size_t i = 0; i < MAX_PATTERN; ++i) command->fill.pattern[i] = pattern[i & (size - 1)];
  }
  while (size > 1 && memcmp(pattern, pattern + size / 2, size / 2) == 0) size /= 2;
  command->pattern_size = (uint8_t)size;
}

static megcoreStatus_t fill(mc_queue* queue, void* dst, const void* pattern, size_t pattern_size,
                            size_t size) {
  if (!mc_is_power_of_two(pattern_size) || pattern_size > MAX_PATTERN) {
    return mc_fail(megcoreErrorInvalidArgument, "`patternSize` is %zu; use 1, 2, 4, 8 or 16",
                   pattern_size);
  }
  if ((size & (pattern_size - 1)) != 0) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "`sizeInBytes` (%zu) is not a multiple of `patternSize` (%zu)", size,
                   pattern_size);
  }
  if (size == 0) return megcoreSuccess;
  if (pattern == NULL) return mc_fail_null("pattern");
  mc_command command = {.op = MC_OP_FILL, .fill.size = size};
  set_pattern(&command, pattern, pattern_size);
  if (needs_no_lookup(queue, dst, size)) {
    command.fill.dst.address = dst;
    return mc_queue_submit(queue, &command);
  }
  megcoreStatus_t status = mc_place_find(queue->device, dst, size, MC_EXPECT_OWN, "dst",
                                         &command.fill.dst, &command.dst_side);
  if (status == megcoreSuccess) status = mc_place_check_writable(command.fill.dst, size, "dst");
  return status == megcoreSuccess ? mc_queue_submit(queue, &command) : status;
}

static megcoreStatus_t fill_in_general(mc_call_site site, megcoreComputingHandle_t computing,
                                       void* dst, const void* pattern, size_t pattern_size,
                                       size_t size) {
  mc_call call;
  if (mc_begin_computing(&call, site.call, computing, MC_ACTS)) {
    MC_OBSERVE(call(site.call, site.caller));
    call.status = fill(call.queue, dst, pattern, pattern_size, size);
  }
  return mc_end(&call);
}

static bool may_fill_directly(megcoreComputingHandle_t computing, const void* dst, size_t size) {
  return mc_shortcut_is_open(computing) && size <= SHORTCUT_BYTES && is_plain_address(dst);
}

megcoreStatus_t megcoreMemset(megcoreComputingHandle_t computing, void* dst, int value,
                              size_t sizeInBytes) {
  if (may_fill_directly(computing, dst, sizeInBytes)) {
    memset(dst, value, sizeInBytes);
    return megcoreSuccess;
  }
  const unsigned char byte = (unsigned char)value;
  return fill_in_general(MC_THIS_CALL, computing, dst, &byte, 1, sizeInBytes);
}

megcoreStatus_t megcoreFill(megcoreComputingHandle_t computing, void* dst, const void* pattern,
                            size_t patternSize, size_t sizeInBytes) {
  if (may_fill_directly(computing, dst, sizeInBytes) && pattern != NULL &&
      mc_is_power_of_two(patternSize) && patternSize <= MAX_PATTERN &&
      (sizeInBytes & (patternSize - 1)) == 0) {
    mc_host_fill(dst, pattern, patternSize, sizeInBytes, NULL);
    return megcoreSuccess;
  }
  return fill_in_general(MC_THIS_CALL, computing, dst, pattern, patternSize, sizeInBytes);
}
