/* The layout of a device's memory at one moment, and the history that led to it. */
#pragma once

#include <megcore_pool.h>

#include "megcore/base/array.h"
#include "megcore/diagnostics/snapshot/history.h"

typedef struct {
  megcoreSnapshotItem_t item;
  size_t pool_number; /* of a segment; 0 for the default pool and for megcoreMalloc */
} mc_snapshot_item;

typedef struct {
  mc_array items; /* mc_snapshot_item: each segment, followed by its blocks */
  mc_history_copy history;
  bool is_incomplete;
} mc_snapshot;

/* Fails only for want of host memory, and then leaves nothing to free. */
megcoreStatus_t mc_snapshot_take(mc_device* device, mc_snapshot* snapshot);
void mc_snapshot_free(mc_snapshot* snapshot);
