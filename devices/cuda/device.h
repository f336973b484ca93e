/* An open CUDA device, and what the backend's files share about it. */
#ifndef MEGCORE_DEVICES_CUDA_DEVICE_H_
#define MEGCORE_DEVICES_CUDA_DEVICE_H_

#include <pthread.h>
#include <stdatomic.h>

#include "devices/cuda/callbacks.h"
#include "devices/cuda/lanes.h"
#include "devices/cuda/runtime.h"

typedef struct mc_cuda_reservation mc_cuda_reservation;

enum { MC_CUDA_MAX_PEERS = 64 };

typedef enum {
  MC_CUDA_ROWS,
  MC_CUDA_TILES,
  MC_CUDA_REDUCE,
  MC_CUDA_PREFETCH,
  MC_CUDA_BATCH,
  MC_CUDA_LARGE_BATCH, /* the last, and may be missing by itself */
  MC_CUDA_KERNELS
} mc_cuda_kernel;

typedef struct {
  CUdevice id;
  int chip;          /* the compute capability, with 90 for 9.0 */
  CUcontext context; /* the primary one, retained */
  /* For blocking calls. The driver's own use the legacy stream, which waits for other streams, and
   * may return before the bytes are in place. None of these streams ever captures. */
  mc_cuda_lane lanes[MC_CUDA_LANES];
  CUstream service; /* shared by the calls that get no lane */
  /* Of streams, as the driver counts: the greatest is the lowest number. Equal without priorities.
   */
  int least_priority;
  int greatest_priority;
  mc_cuda_callbacks callbacks;
  bool registers_read_only;
  bool has_kernels;
  CUfunction kernels[MC_CUDA_KERNELS];

  size_t page_size; /* 0 without virtual memory management */
  bool has_rdma_pages;
  pthread_mutex_t pages_lock;
  pthread_cond_t grant_done;
  mc_cuda_reservation* reservations;
  unsigned admissions[MC_CUDA_MAX_PEERS]; /* under way, by peer */
} mc_cuda_device;

static inline bool mc_cuda_can_have_peers(const mc_cuda_device* device) {
  return device->id >= 0 && device->id < MC_CUDA_MAX_PEERS;
}

static inline mc_cuda_binding mc_cuda_bind_device(const mc_cuda_device* device) {
  return mc_cuda_bind(device->context, true);
}

/* These put work on a stream whose context is current. */
static inline CUresult mc_cuda_start_copy(const megcoreBackendCopy_t* copy, CUstream stream) {
  return mc_cu.cuMemcpyAsync(mc_cuda_address(copy->dst), mc_cuda_address(copy->src), copy->size,
                             stream);
}
CUresult mc_cuda_start_fill(const megcoreBackendFill_t* fill, CUstream stream);

/* pages.c */
size_t mc_cuda_page_size(const mc_cuda_device* device);
/* `handle_types` are those that it can be exported as. Needs the device's context. */
CUresult mc_cuda_create_memory(const mc_cuda_device* device, size_t size, unsigned handle_types,
                               CUmemGenericAllocationHandle* handle);

/* Each fills in the slots of one file. */
void mc_cuda_add_memory_slots(megcoreBackend_t* table);
void mc_cuda_add_queue_slots(megcoreBackend_t* table);
void mc_cuda_add_callback_slots(megcoreBackend_t* table);
void mc_cuda_add_event_slots(megcoreBackend_t* table);
void mc_cuda_add_page_slots(megcoreBackend_t* table);
void mc_cuda_add_mapping_slots(megcoreBackend_t* table);
void mc_cuda_add_special_memory_slots(megcoreBackend_t* table);
void mc_cuda_add_peer_slots(megcoreBackend_t* table);
void mc_cuda_add_batch_slots(megcoreBackend_t* table);
void mc_cuda_add_strided_slots(megcoreBackend_t* table);
void mc_cuda_add_stream_operation_slots(megcoreBackend_t* table);
void mc_cuda_add_module_slots(megcoreBackend_t* table);
void mc_cuda_add_function_slots(megcoreBackend_t* table);
void mc_cuda_add_capture_slots(megcoreBackend_t* table);
void mc_cuda_add_graph_slots(megcoreBackend_t* table);

#endif
