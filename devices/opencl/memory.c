/* Buffers, pinned memory, and the commands that copy them. */
#include <stdlib.h>

#include "devices/opencl/queue.h"
#include "hal/layout/job.h"

enum { PINNED_ALIGNMENT = 64 }; /* what megcoreMallocHost promises */

typedef struct {
  cl_mem buffer;
  char* mapping;
} pinned_block;

static void* host_address(megcoreNativeMemory_t memory) {
  return (char*)memory.allocation + memory.offset;
}

static megcoreStatus_t start_copy(cl_command_queue queue, const void* request, cl_event* event) {
  const megcoreBackendCopy_t* copy = request;
  const megcoreNativeMemory_t dst = copy->dst;
  const megcoreNativeMemory_t src = copy->src;
  switch (copy->kind) {
    case megcoreMemcpyHostToDevice:
      return mc_cl_check(clEnqueueWriteBuffer(queue, dst.allocation, CL_FALSE, dst.offset,
                                              copy->size, host_address(src), 0, NULL, event),
                         "clEnqueueWriteBuffer");
    case megcoreMemcpyDeviceToHost:
      return mc_cl_check(clEnqueueReadBuffer(queue, src.allocation, CL_FALSE, src.offset,
                                             copy->size, host_address(dst), 0, NULL, event),
                         "clEnqueueReadBuffer");
    default:
      return mc_cl_check(clEnqueueCopyBuffer(queue, src.allocation, dst.allocation, src.offset,
                                             dst.offset, copy->size, 0, NULL, event),
                         "clEnqueueCopyBuffer");
  }
}

/* A blocking write would not do: it may return once the source has been read, before other queues
 * can see it. */
cl_int mc_cl_finish(cl_event event) {
  cl_int code = clWaitForEvents(1, &event);
  if (code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) {
    clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof code, &code, NULL);
  }
  clReleaseEvent(event);
  return code;
}

static megcoreStatus_t copy_now(void* device, const megcoreBackendCopy_t* copy,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  return mc_cl_submit(device, NULL, start_copy, copy);
}

static megcoreStatus_t enqueue_copy(void* device, void* queue, const megcoreBackendCopy_t* copy) {
  return mc_cl_submit(device, queue, start_copy, copy);
}

static megcoreStatus_t create_buffer(const mc_cl_device* device, cl_mem_flags flags, size_t size,
                                     cl_mem* buffer) {
  cl_int code = CL_SUCCESS;
  *buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE | flags, size, NULL, &code);
  return mc_cl_check_creation(code, "clCreateBuffer", megcoreErrorMemoryAllocation);
}

static megcoreStatus_t allocate(void* opened, size_t size, void** allocation) {
  const mc_cl_device* device = opened;
  cl_mem buffer = NULL;
  /* The layout kernels read whole words. */
  const size_t padded = size + -size % MC_MOVE_WORD;
  const megcoreStatus_t status = create_buffer(device, 0, padded, &buffer);
  if (status != megcoreSuccess) return status;

  /* Many drivers find the memory only at first use. Using it now makes this call fail for want of
   * memory, rather than some later copy or kernel. */
  static const unsigned char byte = 0;
  cl_event event = NULL;
  cl_int code =
      clEnqueueWriteBuffer(device->service, buffer, CL_FALSE, 0, 1, &byte, 0, NULL, &event);
  if (code == CL_SUCCESS) code = mc_cl_finish(event);
  if (code != CL_SUCCESS) {
    clReleaseMemObject(buffer);
    return mc_cl_check_creation(code, "the first use of the buffer", megcoreErrorMemoryAllocation);
  }
  *allocation = buffer;
  return megcoreSuccess;
}

static void release(void* device, void* allocation, size_t size) {
  (void)device;
  (void)size;
  clReleaseMemObject(allocation);
}

/* OpenCL has no call that pins memory. Drivers pin a buffer of this kind, and copy directly to and
 * from its mapping. The buffer itself is never given to a command while it is mapped. */
static megcoreStatus_t pin(const mc_cl_device* device, size_t size, pinned_block* block) {
  const megcoreStatus_t status = create_buffer(device, CL_MEM_ALLOC_HOST_PTR, size, &block->buffer);
  if (status != megcoreSuccess) return status;
  cl_int code = CL_SUCCESS;
  block->mapping = clEnqueueMapBuffer(device->service, block->buffer, CL_TRUE,
                                      CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, NULL, NULL, &code);
  if (code != CL_SUCCESS) clReleaseMemObject(block->buffer);
  return mc_cl_check_creation(code, "clEnqueueMapBuffer", megcoreErrorMemoryAllocation);
}

static void unpin(const mc_cl_device* device, const pinned_block* block) {
  cl_event event = NULL;
  /* The wait is so that the memory is really back when the core tries an allocation again. */
  if (clEnqueueUnmapMemObject(device->service, block->buffer, block->mapping, 0, NULL, &event) ==
      CL_SUCCESS) {
    mc_cl_finish(event);
  }
  clReleaseMemObject(block->buffer);
}

static size_t gap_to_alignment(const void* address) {
  return -(uintptr_t)address % PINNED_ALIGNMENT;
}

/* Some runtimes map at any address. Only those pay for padding, which elsewhere could cost a page,
 * or push a request past the largest buffer. */
static megcoreStatus_t pin_aligned(const mc_cl_device* device, size_t size, pinned_block* block) {
  const megcoreStatus_t status = pin(device, size, block);
  if (status != megcoreSuccess || gap_to_alignment(block->mapping) == 0) return status;
  unpin(device, block);
  return pin(device, size + PINNED_ALIGNMENT - 1, block);
}

static megcoreStatus_t allocate_host(void* device, size_t size, void** address, void** token) {
  pinned_block* block = calloc(1, sizeof *block);
  if (block == NULL) return mc_cl_no_host_memory();
  const megcoreStatus_t status = pin_aligned(device, size, block);
  if (status != megcoreSuccess) {
    free(block);
    return status;
  }
  *address = block->mapping + gap_to_alignment(block->mapping);
  *token = block;
  return megcoreSuccess;
}

static void release_host(void* device, void* address, size_t size, void* token) {
  (void)address;
  (void)size;
  unpin(device, token);
  free(token);
}

void mc_cl_add_memory_slots(megcoreBackend_t* table) {
  table->allocate = allocate;
  table->free = release;
  table->copy = copy_now;
  table->enqueueCopy = enqueue_copy;
  table->allocateHost = allocate_host;
  table->freeHost = release_host;
}
