/* The backend's objects, and making their contexts current. */
#ifndef MEGCORE_DEVICES_ATLAS_DEVICE_H_
#define MEGCORE_DEVICES_ATLAS_DEVICE_H_

#include <pthread.h>
#include <stdatomic.h>

#include "devices/atlas/errors.h"
#include "hal/host/reduce.h"

/* Ordinals are bits of a word. The largest servers have 16 devices. */
#define MC_ATLAS_MAX_DEVICES 64
/* Of allocations, and of both addresses of a queued copy. */
#define MC_ATLAS_ALIGNMENT 64
#define MC_ATLAS_HUGE_PAGE ((size_t)2 << 20)
#define MC_ATLAS_GIANT_PAGE ((size_t)1 << 30)

typedef struct mc_atlas_native_event mc_atlas_native_event;

/* One for each ordinal, for the life of the process: the device is never reset, so its context and
 * its links to peers outlive a close. */
typedef struct {
  int ordinal;
  aclrtContext context;           /* the default one, on which we hold one reference */
  _Atomic uint64_t peers;         /* those that this device has been given access to */
  _Atomic uint64_t claimed_peers; /* and those that a thread is asking for */
  atomic_bool has_value_waits;    /* one of its queues has */
  atomic_bool has_idle_stream;    /* see mc_atlas_keep_thread_asleep */
  atomic_int reductions[MC_ELEMENT_TYPES][MC_REDUCTIONS]; /* what each one's trial showed */

  /* Set at each open. */
  bool report_threads;   /* the option */
  bool peer_memory;      /* the option */
  bool chip_arithmetic;  /* the option */
  bool reaches_peers;    /* its allocations can take part in peer copies */
  bool shares_host_chip; /* host and device are one chip, and pinned memory is not aligned */
  bool tells_pageable;   /* from pinned memory */
  bool has_graphs;
  bool has_priorities;
  bool reusable_events;
  bool polls_events; /* its streams can wait for values */
  size_t page_size;
  size_t tail_padding;

  /* Events that streams may still refer to, oldest first; guarded by a lock in event.c. */
  mc_atlas_native_event* retired;
  mc_atlas_native_event* last_retired;
  size_t retired_count;
  size_t max_retired;
} mc_atlas_device;

typedef struct mc_atlas_reporter mc_atlas_reporter;

typedef struct mc_atlas_queue {
  struct mc_atlas_queue* next; /* these two are exit.c's */
  struct mc_atlas_queue** link;
  const mc_atlas_device* device;
  aclrtContext context;
  aclrtStream stream; /* null for the context's default stream */
  bool borrowed;
  atomic_bool has_value_waits;         /* it has ever taken one from us */
  atomic_bool has_captured;            /* we have ever seen it capture */
  struct mc_atlas_queue* _Atomic side; /* see launch_graph; null until needed */

  /* ACL tells only one of the threads that wait of a failed task, so they share what they learn. */
  _Atomic size_t waiters;
  _Atomic aclError fault;

  pthread_mutex_t launch_lock; /* see callback.c */
  atomic_bool is_subscribing;
  atomic_bool subscribed; /* a thread fetches the stream's reports: ours, or its owner's */
  mc_atlas_reporter* _Atomic reporter; /* ours */
} mc_atlas_queue;

/* Calls `wait`, one of ACL's two, on the queue's stream or on an event that was recorded there. */
static inline aclError mc_atlas_wait(mc_atlas_queue* queue, aclError (*wait)(void*), void* object) {
  atomic_fetch_add(&queue->waiters, 1);
  const aclError code = wait(object);
  if (code != ACL_SUCCESS && !mc_acl_is_about_capture(code)) atomic_store(&queue->fault, code);
  atomic_fetch_sub(&queue->waiters, 1);
  return code;
}

/* A stretch of code that runs with one of our contexts current:
 *
 *   mc_atlas_scope scope = mc_atlas_bind(device, queue);
 *   if (scope.status == megcoreSuccess) scope.status = MC_ACL(...);
 *   return mc_atlas_unbind(&scope); */
typedef struct {
  megcoreStatus_t status;
  aclrtContext restore; /* null if there is nothing to put back */
  bool is_relaxed;
  int capture_mode; /* to put back, if so */
} mc_atlas_scope;

/* Binds the queue's context, or the device's if `queue` is null. */
mc_atlas_scope mc_atlas_bind(const mc_atlas_device* device, const mc_atlas_queue* queue);
/* For blocking copies and fills, which ACL refuses by default while any stream of the context
 * captures a graph. Ours are no part of it. */
void mc_atlas_allow_blocking(const mc_atlas_device* device, mc_atlas_scope* scope);
/* Returns scope->status. */
megcoreStatus_t mc_atlas_unbind(const mc_atlas_scope* scope);

/* Never null. */
const char* mc_atlas_soc_name(void);
/* Whether the name starts with `family`, such as "Ascend310P". */
bool mc_atlas_is_of(const char* soc, const char* family);
bool mc_atlas_is_a2_or_a3(const char* soc);
bool mc_atlas_is_a2_or_later(const char* soc);

/* The thread's context and its device, or null and -1. */
aclrtContext mc_atlas_current_context(void);
int mc_atlas_current_ordinal(void);

/* Finds the device's default context, and leaves the thread's own in place if it has one. */
megcoreStatus_t mc_atlas_retain_context(mc_atlas_device* device);

static inline int mc_atlas_kind(megcoreMemcpyKind_t kind) {
  if (kind == megcoreMemcpyHostToDevice) return ACL_MEMCPY_HOST_TO_DEVICE;
  if (kind == megcoreMemcpyDeviceToHost) return ACL_MEMCPY_DEVICE_TO_HOST;
  return ACL_MEMCPY_DEVICE_TO_DEVICE;
}

static inline char* mc_atlas_address(megcoreNativeMemory_t memory) {
  return (char*)memory.allocation + memory.offset;
}

#endif
