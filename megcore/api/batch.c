/* Validating a batch, all of it before any is queued. */
#include <megcore_copy.h>

#include "hal/host/alloc.h"
#include "megcore/api/call.h"
#include "megcore/queue/copy/arguments.h"
#include "megcore/queue/copy/batch.h"

/* Its records take under 5 GiB. A larger count is more likely a negative one. */
#define MAX_ENTRIES ((size_t)1 << 26)

/* A destination, for sorting. */
typedef struct {
  uintptr_t start;
  uintptr_t end;
  size_t index;
} target;

typedef struct {
  mc_batch_entry* entries; /* those that have something to do */
  target* targets;
  size_t count;
  bool pageable;
} batch;

static void sift_down(target* heap, size_t count, size_t at) {
  const target sinking = heap[at];
  for (size_t child; (child = 2 * at + 1) < count; at = child) {
    if (child + 1 < count && heap[child + 1].start > heap[child].start) ++child;
    if (heap[child].start <= sinking.start) break;
    heap[at] = heap[child];
  }
  heap[at] = sinking;
}

/* A heap sort, because qsort allocates. */
static void sort(target* targets, size_t count) {
  size_t sorted = 1;
  while (sorted < count && targets[sorted - 1].start <= targets[sorted].start) ++sorted;
  if (sorted >= count) return;
  for (size_t i = count / 2; i-- > 0;) sift_down(targets, count, i);
  while (--count > 0) {
    const target highest = targets[0];
    targets[0] = targets[count];
    targets[count] = highest;
    sift_down(targets, count, 0);
  }
}

/* Among sorted and disjoint targets, one that meets the range, or null. */
static const target* find_target(const batch* checked, uintptr_t start, size_t size) {
  size_t low = 0;
  size_t high = checked->count;
  if (start + size <= checked->targets[0].start || start >= checked->targets[high - 1].end)
    return NULL;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    if (checked->targets[middle].end <= start) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return checked->targets[low].start < start + size ? &checked->targets[low] : NULL;
}

static megcoreStatus_t fail_overlap(size_t index, const char* side, size_t other) {
  return mc_fail(
      megcoreErrorInvalidArgument,
      "entries[%zu]: `%s` overlaps the destination of entries[%zu], and a batch has no order",
      index, side, other);
}

static megcoreStatus_t check_independence(batch* checked, const megcoreCopyEntry_t* given,
                                          size_t count) {
  sort(checked->targets, checked->count);
  for (const target* next = checked->targets + 1; next < checked->targets + checked->count;
       ++next) {
    if (next->start < next[-1].end) {
      return fail_overlap(mc_max(next->index, next[-1].index), "dst",
                          mc_min(next->index, next[-1].index));
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (given[i].sizeInBytes == 0) continue;
    const target* met = find_target(checked, (uintptr_t)given[i].src, given[i].sizeInBytes);
    if (met != NULL) return fail_overlap(i, "src", met->index);
  }
  return megcoreSuccess;
}

static megcoreStatus_t check_entries(mc_device* device, const megcoreCopyEntry_t* given,
                                     size_t count, megcoreMemcpyKind_t kind, batch* checked) {
  for (size_t i = 0; i < count; ++i) {
    mc_command one;
    const megcoreStatus_t status =
        mc_check_copy(device, given[i].dst, given[i].src, given[i].sizeInBytes, kind, &one);
    if (status != megcoreSuccess) return mc_fail(status, "entries[%zu]: %s", i, mc_message());
    if (one.copy.size == 0) continue;
    const uintptr_t start = (uintptr_t)given[i].dst;
    checked->targets[checked->count] = (target){start, start + one.copy.size, i};
    checked->entries[checked->count++] =
        (mc_batch_entry){one.copy.dst, one.copy.src, one.copy.size, one.dst_side, one.src_side};
    checked->pageable |= one.dst_side == MC_SIDE_PAGEABLE || one.src_side == MC_SIDE_PAGEABLE;
  }
  return checked->count > 0 ? check_independence(checked, given, count) : megcoreSuccess;
}

static megcoreStatus_t submit(mc_queue* queue, const batch* checked) {
  /* Now, since a recorder would find out only at the command that holds the entry. */
  megcoreStatus_t status = checked->pageable
                               ? mc_queue_require_live(queue, "a batch with pageable memory")
                               : megcoreSuccess;
  for (size_t first = 0; first < checked->count && status == megcoreSuccess;
       first += MC_BATCH_ENTRIES) {
    const size_t count = mc_min(checked->count - first, MC_BATCH_ENTRIES);
    const mc_side side = checked->pageable ? MC_SIDE_PAGEABLE : MC_SIDE_LOCAL;
    mc_command command = {.op = MC_OP_COPY_BATCH,
                          .dst_side = side,
                          .src_side = side,
                          .payload = checked->entries + first,
                          .payload_size = (uint32_t)(count * sizeof *checked->entries)};
    for (size_t i = first; i < first + count; ++i) command.copy.size += checked->entries[i].size;
    status = mc_queue_submit(queue, &command);
  }
  return status;
}

static megcoreStatus_t copy_batch(mc_queue* queue, const megcoreCopyEntry_t* given, size_t count,
                                  megcoreMemcpyKind_t kind) {
  megcoreStatus_t status = mc_check_kind(kind);
  if (status != megcoreSuccess || count == 0) return status;
  if (given == NULL) return mc_fail_null("entries");
  if (count > MAX_ENTRIES) {
    return mc_fail(megcoreErrorInvalidArgument, "`count` is %zu, and the limit is %zu", count,
                   MAX_ENTRIES);
  }
  batch checked = {.entries =
                       mc_alloc_aligned(16, count * (sizeof(mc_batch_entry) + sizeof(target)))};
  if (checked.entries == NULL) return mc_fail_host_memory();
  checked.targets = (target*)(checked.entries + count);
  status = check_entries(queue->device, given, count, kind, &checked);
  if (status == megcoreSuccess) status = submit(queue, &checked);
  mc_free(checked.entries);
  return status;
}

megcoreStatus_t megcoreCopyBatch(megcoreComputingHandle_t computing,
                                 const megcoreCopyEntry_t* entries, size_t count,
                                 megcoreMemcpyKind_t kind) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = copy_batch(call.queue, entries, count, kind);
  }
  return mc_end(&call);
}
