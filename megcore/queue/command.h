/* The record that every piece of queued work becomes, after validation. */
#ifndef MEGCORE_QUEUE_COMMAND_H_
#define MEGCORE_QUEUE_COMMAND_H_

#include <stdbool.h>

#include <megcore_dispatch.h>
#include <megcore_kernel.h>
#include <megcore_stream.h>

#include "megcore/memory/place.h"

struct mc_queue;
struct mc_event;

/* A point in a queue's work. It needs no reference: queues are recycled but never freed, and their
 * sequence numbers never go back, so the stamp of a queue that is gone reads as reached. */
typedef struct {
  struct mc_queue* queue;
  uint64_t sequence;
} mc_stamp;

typedef enum __attribute__((packed)) {
  /* Refused by a failed queue, and skipped if it fails before their turn. */
  MC_OP_COPY,
  MC_OP_FILL,
  /* `copy` gives the first run of each side and all the bytes; payload: an mc_layout in normal
   * form, of rank 1 or more and with offsets of 0 */
  MC_OP_COPY_STRIDED,
  /* `copy` has only the sum of the sizes, and both sides are pageable if the call blocks for that,
   * else local; payload: the mc_batch_entry array of megcore/queue/copy/batch.h */
  MC_OP_COPY_BATCH,
  MC_OP_WRITE_VALUE, /* from here to MC_OP_EVICT_CACHE: a single place has dst_side */
  MC_OP_WAIT_VALUE,
  MC_OP_REDUCE,
  MC_OP_CONTROL_CACHE,
  MC_OP_EVICT_CACHE, /* touches only a buffer of the device's own */
  MC_OP_PARALLEL,
  MC_OP_KERNEL, /* payload: the resolved ranges, then the arguments */
  /* Always run. */
  MC_OP_CALL,
  MC_OP_WAIT,      /* gives back a reference to the stamp's queue when it has run */
  MC_OP_TIMESTAMP, /* likewise to the event */
  MC_OP_NOTHING,
} mc_op;

/* One cache line. */
typedef struct {
  mc_op op;
  mc_side dst_side;
  mc_side src_side;
  uint8_t pattern_size; /* the fill's shortest period; `pattern` repeats it */
  uint32_t payload_size;
  const void* payload; /* aligned to 16; a queue that runs the command later copies it */
  union {
    struct {
      mc_place dst;
      mc_place src;
      size_t size;
    } copy;
    struct {
      mc_place dst;
      size_t size;
      unsigned char pattern[16];
    } fill;
    struct {
      mc_place word;
      uint64_t value;
      megcoreWaitCondition_t condition;
    } value;
    struct {
      mc_place dst;
      mc_place src;
      size_t size;
      megcoreElementType_t type;
      megcoreReduction_t reduction;
    } reduce;
    struct {
      mc_place range;
      size_t size;
      megcoreCacheAction_t action;
    } cache;
    struct {
      megcoreParallelFunction_t function;
      void* user;
      size_t count;
    } parallel;
    struct {
      megcoreStatus_t (*function)(const megcoreKernelContext_t* context);
      size_t range_count;
      size_t argument_bytes;
      const megcoreRange_t* declared; /* as the user gave them; valid only during submission */
    } kernel;
    struct {
      megcoreHostFunction_t function;
      void* user;
    } call;
    struct {
      mc_stamp wait;
      bool order_only; /* the stamp's failure is not passed on */
    };
    struct mc_event* timestamp;
    uint64_t line[6];
  };
} mc_command;

_Static_assert(sizeof(mc_command) == 64, "a command fills one slot of the host queue");

static inline bool mc_command_always_runs(const mc_command* command) {
  return command->op >= MC_OP_CALL;
}

static inline bool mc_command_is_copy(const mc_command* command) {
  return command->op == MC_OP_COPY || command->op == MC_OP_COPY_STRIDED ||
         command->op == MC_OP_COPY_BATCH;
}

static inline bool mc_command_is_stream_operation(const mc_command* command) {
  return command->op >= MC_OP_WRITE_VALUE && command->op <= MC_OP_EVICT_CACHE;
}

static inline bool mc_command_has_pageable_side(const mc_command* command) {
  return mc_command_is_copy(command) &&
         (command->dst_side == MC_SIDE_PAGEABLE || command->src_side == MC_SIDE_PAGEABLE);
}

static inline bool mc_condition_holds(megcoreWaitCondition_t condition, uint64_t word,
                                      uint64_t value) {
  if (condition == megcoreWaitAtLeast) return (int64_t)(word - value) >= 0;
  if (condition == megcoreWaitEqual) return word == value;
  return ((condition == megcoreWaitAnyBitSet ? word : ~word) & value) != 0;
}

/* Whether it runs a function of the user's, whose error belongs to the queue and not to the call.
 */
static inline bool mc_command_is_users(const mc_command* command) {
  return command->op == MC_OP_CALL || command->op == MC_OP_KERNEL || command->op == MC_OP_PARALLEL;
}

megcoreStatus_t mc_check_access(megcoreAccess_t access);

typedef megcoreStatus_t (*mc_memory_visitor)(void* context, const megcoreRange_t* range,
                                             mc_side side);

/* For a command that is being submitted: calls `visit` on each range that it touches, none of them
 * empty, until that fails. A kernel's ranges, which may be pinned, all count as local. */
megcoreStatus_t mc_command_visit_memory(const mc_command* command, mc_memory_visitor visit,
                                        void* context);

/* Does the command's work on this thread. `so_far` is for host functions. */
megcoreStatus_t mc_command_execute(struct mc_queue* queue, const mc_command* command,
                                   megcoreStatus_t so_far);

/* Runs it as step `sequence` of the queue: skipped after a failure, and failing the queue itself.
 */
void mc_command_run(struct mc_queue* queue, const mc_command* command, uint64_t sequence);

#endif
