/* What the sim backend's files share. */
#ifndef MEGCORE_DEVICES_SIM_DEVICE_H_
#define MEGCORE_DEVICES_SIM_DEVICE_H_

#include <megcore_backend.h>
#include <megcore_sim_table.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "devices/sim/engine/capture.h"

enum { SIM_DEVICES = 8, SIM_COUNTERS = megcoreSimGraphs + 1 };

typedef struct {
  uint64_t capacity;
  uint64_t seed;
  uint64_t cache_size; /* only reported */
  uint64_t max_queues; /* 0 for no limit */
  bool refuses_pieces; /* the 2D, batch and kernel slots answer megcoreErrorUnsupported */
  bool has_priorities;
  bool has_graphs;
  bool watches_captures;
  bool has_spinning_waits;
  megcoreBackendLimits_t limits;
} sim_settings;

typedef struct {
  mc_engine* engine;
  pid_t process;
  int ordinal;
  sim_settings settings;
  _Atomic uint32_t peers; /* a bit for each ordinal that copies may reach */
  _Atomic unsigned blocking_calls;
  _Atomic uint64_t counters[SIM_COUNTERS];
  _Atomic size_t physical_count;
  pthread_mutex_t registrations_lock;
  struct sim_registration* registrations;
  mc_engine_activity activity_at_open; /* the engine may be older than the device */
  pthread_mutex_t objects_lock;        /* for the two lists; taken before the engine's */
  struct megcoreSimStream* streams;
  struct megcoreSimGraph* graphs; /* the program's */
} sim_device;

/* Who may destroy a stream. */
typedef enum { SIM_OF_NOBODY, SIM_OF_QUEUE, SIM_OF_PROGRAM, SIM_OF_DEVICE } sim_owner;

/* What a vendor would call a stream. Each queue is on one, and several may be on the same. */
typedef struct megcoreSimStream {
  struct megcoreSimStream* next;
  sim_device* device;
  mc_engine_stream* work;
  size_t references; /* under objects_lock */
  _Atomic sim_owner owner;
  _Atomic uint64_t records;
  _Atomic bool began_by_program; /* the latest capture that began here */
} sim_stream;

typedef struct {
  sim_stream* stream;
  bool is_borrowed;
  pthread_t capturer; /* that called beginCapture */
} sim_queue;

static inline bool sim_has_limit(const sim_device* device, uint32_t flag) {
  return (device->settings.limits.flags & flag) != 0;
}

/* An opaque allocation is its address inverted, which is unaligned and in no mapping. A device
 * block's tag is its device, which tells it from pinned memory under host_memory. */
static inline char* sim_translate(const sim_device* device, void* allocation) {
  if (!sim_has_limit(device, megcoreLimitOpaque)) return allocation;
  return (char*)~(uintptr_t)allocation; /* NOLINT(performance-no-int-to-ptr) */
}

/* backend.c */
extern const megcoreBackendServices_t* mc_sim_services;
/* Logs and counts a broken rule, and returns the error for the slot to fail with. */
megcoreStatus_t mc_sim_violation(const sim_device* device, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
/* Starts every slot: counts the call, and checks that it may be made. `group` is 0 for none. */
megcoreStatus_t mc_sim_admit(sim_device* device, const char* slot, uint32_t group);
megcoreStatus_t mc_sim_no_host_memory(void);

/* options.c */
extern const megcoreBackendOption_t mc_sim_options[];
megcoreStatus_t mc_sim_read_options(const uint64_t* options, sim_settings* settings);
int mc_sim_change_option(void* opened, size_t option, const uint64_t* value);

/* memory.c */
void mc_sim_add_memory_slots(megcoreBackend_t* table);
megcoreStatus_t mc_sim_allocate(sim_device* device, size_t size, bool managed, void** allocation);
megcoreStatus_t mc_sim_out_of_memory(sim_device* device, size_t size);
void mc_sim_check_unused(sim_device* device, const char* slot, const void* address, size_t size);
/* Frees the block if it is exactly the one described. */
bool mc_sim_release_block(sim_device* device, const char* slot, mc_engine_block expected);

/* pages.c */
void mc_sim_add_page_slots(megcoreBackend_t* table);
/* Null, which the engine refuses, unless the pages are in a reservation of this device. */
char* mc_sim_address_of_pages(sim_device* device, megcoreNativeMemory_t pages);

/* copy.c */
void mc_sim_add_copy_slots(megcoreBackend_t* table);
/* Check a request against the contract, count it, and give the engine's addresses for it. */
megcoreStatus_t mc_sim_check_copy(sim_device* device, const megcoreBackendCopy_t* copy, bool queued,
                                  char** dst, char** src);
megcoreStatus_t mc_sim_check_fill(sim_device* device, const megcoreBackendFill_t* fill, bool queued,
                                  char** dst);

/* The bytes of one side of a copy in pieces, from its lowest. */
typedef struct {
  megcoreNativeMemory_t memory;
  size_t extent;
  size_t bits; /* set in the size of a piece, or in a stride */
  size_t stride_bits;
  bool on_host;
} sim_extent;
/* Null if the side keeps to the contract, else the end of the sentence "the source ...". */
const char* mc_sim_check_extent(sim_device* device, sim_extent extent, bool queued, char** address,
                                bool* on_peer);
/* Null if the device takes a copy of this size and direction, else what is wrong. */
const char* mc_sim_check_request(const sim_device* device, size_t size, megcoreMemcpyKind_t kind,
                                 bool queued);
/* For one range of work that is not a copy, whose address and size are multiples of `unit`. */
megcoreStatus_t mc_sim_check_range(sim_device* device, const char* slot,
                                   megcoreNativeMemory_t memory, size_t size, size_t unit,
                                   bool on_host, char** address);
/* Around a blocking slot. `result` is the engine's. */
void mc_sim_begin_blocking(sim_device* device);
megcoreStatus_t mc_sim_end_blocking(sim_device* device, megcoreStatus_t status, int result);

/* strided.c */
void mc_sim_add_strided_slots(megcoreBackend_t* table);

/* special_memory.c */
void mc_sim_add_special_memory_slots(megcoreBackend_t* table);
bool mc_sim_is_registered(sim_device* device, const void* address, size_t size);

/* queue.c */
/* Starts a slot that puts work on a queue or waits for it, and gives the engine's stream. */
megcoreStatus_t mc_sim_use_queue(sim_device* device, const char* slot, const void* queue,
                                 mc_engine_stream** work);
/* A violation if the queue is another device's. */
megcoreStatus_t mc_sim_check_queue(sim_device* device, const char* slot, const sim_queue* queue);
void mc_sim_add_queue_slots(megcoreBackend_t* table);
megcoreStatus_t mc_sim_follow(void* queue, megcoreBackendCallback_t function, void* user);
void mc_sim_pause(void* queue, int paused);
megcoreStatus_t mc_sim_inject_failure(void* queue, megcoreStatus_t failure);
/* The status for a result of the engine's enqueue functions, or of its waits. */
megcoreStatus_t mc_sim_submitted(int result);
megcoreStatus_t mc_sim_waited(int result);
/* A stream's failure is a fault, or a status. */
static inline megcoreStatus_t sim_status_of(int failure) {
  return failure < 0 ? megcoreErrorBackend : (megcoreStatus_t)failure;
}

/* streams.c */
/* Both give the caller a reference. Null finds the default stream. */
megcoreStatus_t mc_sim_create_stream(sim_device* device, sim_owner owner, sim_stream** stream);
megcoreStatus_t mc_sim_find_stream(sim_device* device, const void* name, sim_stream** stream);
void mc_sim_drop_stream(sim_stream* stream);
/* The default stream is barred while the program captures on the device, and its use then spoils
 * those captures. */
bool mc_sim_is_barred(const sim_stream* stream);
megcoreStatus_t mc_sim_use_stream(const sim_stream* stream);
/* Finishes and destroys the streams that are left. */
void mc_sim_close_streams(sim_device* device);

/* graphs.c */
void mc_sim_add_graph_slots(megcoreBackend_t* table);
/* The status for one of the engine's capture errors. */
megcoreStatus_t mc_sim_capture_error(int result);
megcoreStatus_t mc_sim_begin_capture(sim_stream* stream, mc_engine_capture_mode mode,
                                     bool by_program);
/* An error says why the capture came to nothing. */
megcoreStatus_t mc_sim_end_capture(sim_stream* stream, mc_engine_graph** graph);

/* framework.c */
extern const megcoreSimFrameworkTable_t mc_sim_framework;
/* Destroys the graphs that the program has left. */
void mc_sim_close_graphs(sim_device* device);

/* stream_operations.c */
void mc_sim_add_stream_operation_slots(megcoreBackend_t* table);

#endif
