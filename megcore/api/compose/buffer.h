/* The object behind a buffer handle. */
#pragma once

#include <megcore_buffer.h>

#include "megcore/api/call.h"
#include "megcore/api/compose/storage.h"

typedef struct {
  mc_slot slot;
  mc_view view;
  void* kept; /* freed with it */
} mc_buffer;

extern mc_table mc_buffer_table;

MC_INLINE bool mc_begin_buffer(mc_call* call, const char* name, megcoreBuffer_t buffer) {
  if (!mc_begin(call, name, &mc_buffer_table, buffer)) return false;
  call->device = ((mc_buffer*)call->object)->view.storage->device;
  return true;
}

/* A new handle, which adds a reference to the view's storage and takes `kept` (may be null). */
megcoreStatus_t mc_buffer_create(mc_view view, void* kept, megcoreBuffer_t* created);

typedef struct {
  void* address;
  size_t size;
  bool read_only;
  void (*release)(void* user);
  void* user;
} mc_adoption;

megcoreStatus_t mc_buffer_adopt(mc_device* device, const mc_adoption* memory,
                                megcoreBuffer_t* created);

/* Declares the use on a queue, or records it for a command list. */
megcoreStatus_t mc_view_use(mc_view view, mc_queue* queue, megcoreComputingHandle_t computing,
                            megcoreAccess_t access);
