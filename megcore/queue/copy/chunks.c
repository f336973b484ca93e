#include "megcore/queue/copy/chunks.h"

#include <stdio.h>

#include "megcore/base/error.h"
#include "megcore/base/numbers.h"

/* One thread packs at about a quarter of a fast link's speed. */
enum { MAX_LANES = 4 };

typedef struct {
  mc_chunk_function function;
  const void* user;
  size_t chunks;
  _Atomic size_t next;
  _Atomic megcoreStatus_t status;
  char message[MC_MESSAGE_SIZE];
} pipeline;

static void run_in_turn(const megcoreParallel_t* self, megcoreParallelFunction_t function,
                        void* user, size_t count) {
  (void)self;
  for (size_t i = 0; i < count; ++i) function(user, i, 0);
}

static void run_lane(void* user, size_t lane, size_t thread) {
  (void)lane, (void)thread;
  static const megcoreParallel_t alone = {1, run_in_turn};
  pipeline* line = user;
  for (size_t i; line->status == megcoreSuccess && (i = line->next++) < line->chunks;) {
    const megcoreStatus_t status = line->function(line->user, i, &alone);
    megcoreStatus_t none = megcoreSuccess;
    if (status != megcoreSuccess && atomic_compare_exchange_strong(&line->status, &none, status)) {
      snprintf(line->message, sizeof line->message, "%s", mc_message());
    }
  }
}

megcoreStatus_t mc_lanes_run(const megcoreParallel_t* parallel, size_t chunks,
                             mc_chunk_function function, const void* user) {
  if (chunks == 1) return function(user, 0, parallel);
  pipeline line = {.function = function, .user = user, .chunks = chunks};
  parallel->run(parallel, run_lane, &line, mc_min(mc_min(parallel->threads, MAX_LANES), chunks));
  const megcoreStatus_t status = line.status;
  return status == megcoreSuccess ? status : mc_fail(status, "%s", line.message);
}
