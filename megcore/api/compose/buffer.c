#include "megcore/api/compose/buffer.h"

#include "megcore/api/compose/recorder.h"
#include "megcore/api/pool.h"
#include "megcore/queue/graph/memory.h"

static void release_kept(void* storage) {
  mc_storage_release(storage);
}

/* If the queue is capturing. */
static megcoreStatus_t keep_for_capture(mc_queue* queue, mc_storage* storage) {
  mc_branch* branch = NULL;
  megcoreStatus_t status = mc_queue_branch(queue, &branch);
  if (branch == NULL) return status;
  mc_storage_retain(storage);
  status = mc_graph_adopt(branch->graph, release_kept, storage);
  mc_branch_release(branch);
  return status;
}

/* A use that was declared before a capture lasts into it. */
static void leave_to_captures(mc_storage* storage) {
  uint64_t serial = 0;
  for (megcoreComputingHandle_t user; (user = mc_uses_next_capturable(&storage->uses, &serial));) {
    mc_computing_handle* handle = mc_table_try_acquire(&mc_computing_table, user);
    if (handle == NULL) continue;
    if (mc_timeline_unusable(&handle->queue->timeline) == megcoreSuccess)
      keep_for_capture(handle->queue, storage);
    mc_table_release(handle);
  }
}

static void finalize(void* object) {
  const mc_buffer* buffer = object;
  if (buffer->view.storage->device->has_native_queues) leave_to_captures(buffer->view.storage);
  mc_storage_release(buffer->view.storage);
  mc_free(buffer->kept);
}

static mc_table_storage table_storage;
mc_table mc_buffer_table = {"buffer",      megcoreErrorInvalidArgument, 0xbf000000,
                            1 << 24,       sizeof(mc_buffer),           finalize,
                            &table_storage};

megcoreStatus_t mc_buffer_create(mc_view view, void* kept, megcoreBuffer_t* created) {
  megcoreStatus_t status = megcoreSuccess;
  mc_buffer* buffer = mc_table_create(&mc_buffer_table, &status);
  if (buffer == NULL) return status;
  buffer->view = view;
  buffer->kept = kept;
  mc_storage_retain(view.storage);
  *created = mc_table_publish(buffer);
  return megcoreSuccess;
}

megcoreStatus_t mc_view_use(mc_view view, mc_queue* queue, megcoreComputingHandle_t computing,
                            megcoreAccess_t access) {
  if (mc_queue_is_recorder(queue)) return mc_recorder_add_use(queue, view, access);
  const megcoreStatus_t status = keep_for_capture(queue, view.storage);
  if (status != megcoreSuccess) return status;
  return mc_uses_declare(&view.storage->uses, queue, computing, view.offset,
                         view.offset + view.size, access);
}

static megcoreStatus_t take_memory(mc_view view, mc_queue* queue, const megcorePool_t* pool,
                                   void** address) {
  if (view.storage->pinned)
    return mc_memory_allocate(queue->device, MC_REGION_PINNED, view.size, address);
  if (pool != NULL) return mc_allocate_from(queue, *pool, view.size, address);
  return mc_queue_allocate(queue, mc_default_pool(queue->device), view.size, address);
}

static megcoreStatus_t allocate(mc_view view, mc_queue* queue, megcoreComputingHandle_t computing,
                                const megcorePool_t* pool) {
  void* address = NULL;
  const megcoreStatus_t status = take_memory(view, queue, pool, &address);
  if (status != megcoreSuccess) return status;
  view.storage->address = address;
  view.storage->owned = address != NULL;
  return view.storage->pinned ? megcoreSuccess
                              : mc_view_use(view, queue, computing, megcoreAccessWrite);
}

static megcoreStatus_t create(mc_queue* queue, megcoreComputingHandle_t computing, size_t size,
                              unsigned flags, const megcorePool_t* pool, megcoreBuffer_t* created) {
  if (flags & ~(unsigned)megcoreBufferPinned) return mc_fail_flags(flags, "megcoreBufferPinned");
  const mc_view view = {.storage = mc_storage_create(queue->device), .size = size};
  if (view.storage == NULL) return megcoreErrorMemoryAllocation;
  view.storage->pinned = flags & megcoreBufferPinned;
  megcoreStatus_t status = allocate(view, queue, computing, pool);
  if (status == megcoreSuccess) status = mc_buffer_create(view, NULL, created);
  mc_storage_release(view.storage);
  return status;
}

megcoreStatus_t megcoreCreateBuffer(megcoreBuffer_t* buffer, megcoreComputingHandle_t computing,
                                    size_t sizeInBytes, unsigned flags) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ALLOCATES) &&
      mc_require(&call, buffer, "buffer")) {
    call.status = create(call.queue, computing, sizeInBytes, flags, NULL, buffer);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreCreateBufferFromPool(megcoreBuffer_t* buffer,
                                            megcoreComputingHandle_t computing, megcorePool_t pool,
                                            size_t sizeInBytes) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ALLOCATES) &&
      mc_require(&call, buffer, "buffer")) {
    call.status = create(call.queue, computing, sizeInBytes, 0, &pool, buffer);
  }
  return mc_end(&call);
}

megcoreStatus_t mc_buffer_adopt(mc_device* device, const mc_adoption* memory,
                                megcoreBuffer_t* created) {
  megcoreStatus_t status = megcoreSuccess;
  if (memory->size > 0) {
    mc_place place;
    mc_side side;
    status = mc_place_find(device, memory->address, memory->size, MC_EXPECT_OWN, "address", &place,
                           &side);
  }
  if (status != megcoreSuccess) return status;
  mc_storage* storage = mc_storage_create(device);
  if (storage == NULL) return megcoreErrorMemoryAllocation;
  storage->address = memory->address;
  status = mc_buffer_create((mc_view){storage, 0, memory->size, memory->read_only}, NULL, created);
  if (status == megcoreSuccess) {
    storage->release = memory->release;
    storage->user = memory->user;
  }
  mc_storage_release(storage);
  return status;
}

megcoreStatus_t megcoreAdoptBuffer(megcoreBuffer_t* buffer, megcoreDeviceHandle_t device,
                                   void* address, size_t sizeInBytes, void (*release)(void* user),
                                   void* user) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, buffer, "buffer")) {
    const mc_adoption memory = {address, sizeInBytes, false, release, user};
    call.status = mc_buffer_adopt(call.device, &memory, buffer);
  }
  return mc_end(&call);
}

static megcoreStatus_t create_view(mc_view view, size_t offset, size_t size,
                                   megcoreBuffer_t* created) {
  if (size == MEGCORE_TO_END) size = view.size - mc_min(offset, view.size);
  if (offset > view.size || size > view.size - offset) {
    return mc_invalid("the view runs past the buffer: %zu bytes at offset %zu of %zu", size, offset,
                      view.size);
  }
  view.offset += offset;
  view.size = size;
  return mc_buffer_create(view, NULL, created);
}

megcoreStatus_t megcoreCreateBufferView(megcoreBuffer_t* view, megcoreBuffer_t buffer,
                                        size_t offset, size_t sizeInBytes) {
  mc_call call;
  if (mc_begin_buffer(&call, __func__, buffer) && mc_require(&call, view, "view")) {
    call.status = create_view(((mc_buffer*)call.object)->view, offset, sizeInBytes, view);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreDestroyBuffer(megcoreBuffer_t buffer) {
  return mc_destroy(__func__, &mc_buffer_table, buffer);
}

megcoreStatus_t megcoreGetBufferInfo(megcoreBuffer_t buffer, megcoreBufferInfo_t* info) {
  mc_call call;
  if (mc_begin_buffer(&call, __func__, buffer)) {
    const mc_view view = ((mc_buffer*)call.object)->view;
    const megcoreBufferInfo_t ours = {
        .address = mc_view_address(view),
        .sizeInBytes = view.size,
        .access = view.read_only ? megcoreAccessRead : megcoreAccessReadWrite};
    call.status = mc_struct_write(&ours, sizeof ours, MC_SIZE_THROUGH(megcoreBufferInfo_t, access),
                                  info, "info");
  }
  return mc_end(&call);
}

static megcoreStatus_t check_access(mc_view view, megcoreAccess_t access) {
  if (view.read_only && access != megcoreAccessRead) return mc_invalid("the buffer is read-only");
  const mc_place place = {mc_view_address(view), mc_regions_find(mc_view_address(view))};
  const megcoreStatus_t status = mc_check_access(access);
  if (status != megcoreSuccess || view.size == 0 || place.region == NULL) return status;
  return mc_place_check(place, view.size, access & megcoreAccessWrite, "buffer");
}

static megcoreStatus_t use(mc_queue* queue, megcoreComputingHandle_t computing,
                           megcoreBuffer_t handle, megcoreAccess_t access, void** address) {
  mc_buffer* buffer = mc_table_acquire(&mc_buffer_table, handle);
  if (buffer == NULL) return mc_buffer_table.invalid;
  megcoreStatus_t status = check_access(buffer->view, access);
  if (status == megcoreSuccess) status = mc_view_use(buffer->view, queue, computing, access);
  if (status == megcoreSuccess && address != NULL) *address = mc_view_address(buffer->view);
  mc_table_release(buffer);
  return status;
}

megcoreStatus_t megcoreUseBuffer(megcoreComputingHandle_t computing, megcoreBuffer_t buffer,
                                 megcoreAccess_t access, void** address) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = use(call.queue, computing, buffer, access, address);
  }
  return mc_end(&call);
}
