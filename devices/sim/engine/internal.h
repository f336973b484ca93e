/* The engine's state. One mutex guards all of it, and is held while copies and fills run. Functions
 * declared here expect it to be held, unless they say otherwise. */
#ifndef MEGCORE_DEVICES_SIM_ENGINE_INTERNAL_H_
#define MEGCORE_DEVICES_SIM_ENGINE_INTERNAL_H_

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "devices/sim/engine/capture.h"
#include "devices/sim/engine/engine.h"
#include "devices/sim/engine/watch.h"
#include "hal/host/numbers.h"

/* 16 bytes that repeat. Byte i of a block is bytes[i % 16]. */
typedef struct {
  unsigned char bytes[16];
} sim_pattern;

/* Device memory is kept in chunks, which take no RAM until they hold more than a pattern. A chunk
 * that has become real stays so, because a task may have its address. */
enum { CHUNK_GARBAGE = 0, CHUNK_PATTERN, CHUNK_REAL };

typedef struct {
  unsigned char state;
  bool committed;
  bool mapped; /* committed by mapping physical memory */
  bool read_only;
  sim_pattern pattern;
} sim_chunk;

typedef struct sim_block {
  mc_engine_block facts;
  char* zone; /* the block with its guards */
  size_t zone_size;
  size_t page_size;
  char* bytes;         /* where the content lies; for host memory, facts.base */
  size_t mapped_bytes; /* 0 if `bytes` is from the heap or the host's */
  sim_chunk* chunks;   /* null for host memory */
  sim_chunk only_chunk;
  size_t chunk_size;
  size_t resident;
  size_t mapped; /* of facts.committed, the bytes whose capacity physical memory holds */
  sim_pattern garbage;
  struct sim_block* next_freed;
} sim_block;

/* A checked address: in a device block, or with `block` null, at `host`. */
typedef struct {
  sim_block* block;
  size_t offset;
  char* host;
} sim_place;

/* One record of an event, shared by the event and by the items that record and wait for it. */
typedef struct {
  size_t references;
  mc_engine_stream* stream; /* null once complete */
  int device;
  uint64_t position;
  unsigned polls;
  int failure;
  int64_t time;
} sim_record;

typedef enum {
  ITEM_COPY,
  ITEM_FILL,
  ITEM_STORE,
  ITEM_VALUE_WAIT,
  ITEM_HINT,
  ITEM_CALLBACK,
  ITEM_TASK,
  ITEM_RECORD,
  ITEM_WAIT,
  ITEM_FAILURE
} sim_item_kind;

typedef struct sim_item {
  struct sim_item* next;
  sim_item_kind kind;
  bool follows;    /* see mc_engine_enqueue_follower */
  bool repeats;    /* a function that a graph can hold */
  bool in_graph;   /* part of a launch */
  uint64_t serial; /* in submission order, over all streams */
  union {
    sim_pattern pattern;
    sim_record* record;
    int failure;
    struct {
      uint64_t value;
      mc_engine_comparison comparison;
      bool dropped;
    };
    struct {
      mc_engine_function function;
      void* user;
      void (*release)(void* user);
      mc_engine_launch_tag launch;
    };
  };
  size_t range_count;
  mc_engine_range ranges[]; /* of a copy or fill: the destination, then any source */
} sim_item;

static inline bool sim_is_function(const sim_item* item) {
  return item->kind == ITEM_CALLBACK || item->kind == ITEM_TASK;
}

#define NO_NODE SIZE_MAX

/* Work, a record or a wait in a graph. Other nodes are named by index, and are earlier ones. */
typedef struct {
  sim_item_kind kind;
  bool needed; /* all but records that nothing follows */
  size_t branch;
  size_t after;   /* the one before it in its branch, or NO_NODE */
  size_t awaited; /* of a wait */
  sim_item* work; /* null for a record or a wait */
} sim_node;

typedef struct {
  uint64_t capture; /* its id, or 0 */
  size_t index;
} sim_node_name;

typedef struct sim_destructor {
  struct sim_destructor* next;
  void (*destroy)(void* user);
  void* user;
} sim_destructor;

/* Also the capture that builds it. */
struct mc_engine_graph {
  mc_engine* engine;
  mc_engine_graph* next;
  mc_engine_graph** link; /* what points to this one */
  size_t references;
  mc_engine_graph_facts facts;
  sim_node* nodes;
  size_t node_count;
  size_t node_room;
  sim_destructor* destructors;
  bool ready; /* its capture ended well */

  mc_engine_graph* next_capture;
  mc_engine_capture_mode mode;
  uint64_t thread;
  uint64_t number;
  int spoilt_by; /* OK while the capture is valid */
};

struct mc_engine_stream {
  mc_engine* engine;
  int device;
  unsigned flags;
  mc_engine_stream* next;
  mc_engine_stream* next_busy;
  sim_item* head;
  sim_item* tail;
  uint64_t submitted;
  uint64_t completed;
  size_t references; /* the owner, each waiter, and one while it has work */
  unsigned polls;
  int failure;
  bool paused;
  bool running;                  /* a worker has the head */
  const mc_engine_stream* trunk; /* for a branch of a launch, the stream that waits for it */

  mc_engine_graph* capture; /* null if none */
  size_t branch;            /* 0 on the capture's first stream */
  sim_node_name last_node;
};

struct mc_engine_event {
  mc_engine* engine;
  mc_engine_event* next;
  mc_engine_event** link; /* what points to this one */
  sim_record* record;
  sim_node_name node; /* in place of `record`, if that was captured */
};

typedef struct sim_worker {
  struct sim_worker* next;
  mc_engine* engine;
  pthread_t thread;
  pthread_cond_t wake;
  mc_engine_stream* stream; /* null when idle */
  bool awaited;             /* nothing else starts on its device until it returns or blocks */
  sim_watch watch;
} sim_worker;

typedef struct {
  mc_engine_usage usage;
  mc_engine_activity activity;
  uint64_t order;   /* the random state of the schedule */
  uint64_t garbage; /* and of new memory */
  mc_engine_stream* burst;
  uint64_t burst_left;
} sim_device;

struct mc_engine {
  pthread_mutex_t mutex;
  pthread_cond_t changed; /* an item finished, or may be able to start */
  mc_engine_config config;
  sim_device devices[MC_ENGINE_MAX_DEVICES];

  sim_block** blocks; /* by falling address, the order in which the kernel maps them */
  size_t block_count;
  size_t block_room;
  struct {
    sim_block* oldest;
    sim_block* newest;
    size_t count;
    uint64_t addresses;
    size_t resident;
  } freed;

  mc_engine_stream* streams;
  mc_engine_stream* busy; /* those with work */
  mc_engine_event* events;
  mc_engine_graph* graphs;
  mc_engine_graph* captures; /* those that have not ended */
  uint64_t serial;
  sim_worker* workers;

  pthread_t timer;
  pthread_cond_t timer_wake;
  bool timer_started;
  bool timer_idle;
  bool stopping;
  _Atomic uint64_t calls; /* counted before locking, so that a draining timer sees them */
  clockid_t caller;       /* the CPU clock of the thread that called last */
  size_t drivers;         /* polls and waits that are running work */
};

static inline sim_chunk* sim_chunk_at(sim_place at) {
  return &at.block->chunks[at.offset / at.block->chunk_size];
}

/* SplitMix64. */
static inline uint64_t sim_random(uint64_t* state) {
  uint64_t z = (*state += 0x9e3779b97f4a7c15u);
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
  return z ^ (z >> 31);
}

/* engine.c. Each public function enters and leaves, which take and release the mutex. */
void mc_sim_enter(mc_engine* engine);
void mc_sim_leave(mc_engine* engine);
void mc_sim_init_condition(pthread_cond_t* condition);
/* Releases the mutex while it waits. May return early. */
void mc_sim_sleep(mc_engine* engine, pthread_cond_t* condition, int64_t deadline);

/* blocks.c */
sim_block* mc_sim_find_block(const mc_engine* engine, const void* address);
bool mc_sim_usable(const sim_block* block, const void* address, size_t size);
void mc_sim_drop_blocks(mc_engine* engine);

/* content.c */
bool mc_sim_make_pattern(sim_pattern* pattern, const void* bytes, size_t size);
/* Gives the block garbage, and for a device somewhere to keep bytes. */
bool mc_sim_create_content(sim_block* block, uint64_t random);
void mc_sim_destroy_content(sim_block* block);
void mc_sim_poison(sim_block* block);
void mc_sim_discard(sim_block* block, size_t offset, size_t size);
void mc_sim_copy_places(sim_place dst, sim_place src, size_t size);
int mc_sim_copy(mc_engine* engine, void* dst, const void* src, size_t size);
int mc_sim_fill(mc_engine* engine, void* dst, sim_pattern pattern, size_t size);
int mc_sim_store(mc_engine* engine, void* word, uint64_t value);
/* False, with no fault, if the word is not usable. */
bool mc_sim_load(const mc_engine* engine, const void* word, uint64_t* value);

/* capture.c */
/* Returns `result`, and invalidates the capture (which may be null) if refusals do that. */
int mc_sim_refuse(mc_engine_graph* capture, int result);
/* For a stream that captures. With OK the graph owns the item. */
int mc_sim_capture_item(mc_engine_stream* stream, sim_item* item);
int mc_sim_capture_record(mc_engine_stream* stream, mc_engine_event* event);
/* For a stream that captures, or an event that was captured. */
int mc_sim_capture_wait(mc_engine_stream* stream, const mc_engine_event* event);
/* Null unless the event was captured, and that capture has not ended. */
mc_engine_graph* mc_sim_capture_of_event(const mc_engine_event* event);
/* If that ends a capture, returns its graph for the caller to release. */
mc_engine_graph* mc_sim_leave_capture(mc_engine_stream* stream);

/* graph.c */
mc_engine_graph* mc_sim_new_graph(mc_engine* engine);
int mc_sim_add_destructor(mc_engine_graph* graph, void (*destroy)(void* user), void* user);
/* Called without the mutex, once the engine's threads have gone. */
void mc_sim_drop_graphs(mc_engine* engine);

/* stream.c */
mc_engine_stream* mc_sim_new_stream(mc_engine* engine, int device, unsigned flags);
/* Takes the item. A record's is from then on pending on the stream. */
void mc_sim_append(mc_engine_stream* stream, sim_item* item);
void mc_sim_free_item(sim_item* item);
bool mc_sim_runnable(const mc_engine_stream* stream);
/* Runs the head of a runnable stream, unless it is a function. */
void mc_sim_run_head(mc_engine_stream* stream);
/* Removes the head, which ended with `failure`. May free the stream. */
void mc_sim_finish_head(mc_engine_stream* stream, int failure);
void mc_sim_release_stream(mc_engine_stream* stream);
void mc_sim_release_record(sim_record* record);
void mc_sim_drop_streams(mc_engine* engine);

/* worker.c */
/* Starts the first if need be. Without one, a function that was accepted might never run. */
bool mc_sim_has_worker(mc_engine* engine);
sim_worker* mc_sim_this_worker(const mc_engine* engine);
/* Runs the head of a runnable stream. For a function, releases the mutex until that has returned or
 * blocked. May free the stream. */
void mc_sim_step(mc_engine_stream* stream);
/* Returns once no function is awaited on the device. May release the mutex. */
void mc_sim_settle(mc_engine* engine, int device);
/* Called without the mutex, once `stopping` is set. */
void mc_sim_join_workers(mc_engine* engine);

/* schedule.c */
bool mc_sim_start_timer(mc_engine* engine);
/* Tells the waiters and the timer that work may have become runnable. */
void mc_sim_announce(mc_engine* engine);

#endif
