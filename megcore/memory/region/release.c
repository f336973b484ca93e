#include "megcore/memory/region/release.h"

#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"
#include "megcore/memory/region/backing.h"
#include "megcore/queue/queue.h"

/* An idle device frees well within this, so there the memory is back when megcoreFree returns. */
enum { REAPER_GRACE_NS = 2000000 };

typedef struct mc_release_stamp {
  struct mc_release_stamp* next;
  mc_stamp stamp;
} mc_release_stamp;

typedef struct mc_pending_release {
  struct mc_pending_release* next;
  mc_retired* retired;
  mc_release_stamp* stamps;
} pending_release;

typedef struct {
  const mc_retired* retired;
  mc_release_stamp* stamps;
  bool out_of_memory;
} survey;

static _Atomic(mc_region*) abandoned;

/* The CPU's queues take any host memory, so they can reach every device's host memory. */
static bool could_reach(const mc_queue* queue, const mc_retired* retired) {
  const bool on_host = retired->kind == MC_REGION_PINNED || mc_device_is_host(retired->device);
  return queue->device == retired->device || retired->used_elsewhere ||
         (on_host && mc_device_is_host(queue->device));
}

static void stamp_if_busy(mc_queue* queue, void* context) {
  survey* found = context;
  if (!could_reach(queue, found->retired) || mc_queue_barred(queue) != megcoreSuccess) return;
  const mc_stamp stamp = mc_queue_stamp(queue);
  if (mc_stamp_reached(stamp)) return;
  mc_release_stamp* added = mc_alloc(sizeof *added);
  found->out_of_memory |= added == NULL;
  if (added == NULL) return;
  *added = (mc_release_stamp){found->stamps, stamp};
  found->stamps = added;
}

static void free_first_stamp(mc_release_stamp** stamps) {
  mc_release_stamp* first = *stamps;
  *stamps = first->next;
  mc_free(first);
}

static void give_back_now(mc_region* region) {
  mc_device* device = region->device;
  if (!mc_device_is_barred(device)) mc_backing_destroy(region);
  mc_device_release(device);
  ++device->releases.finished;
  --device->releases.in_progress;
}

static void* reap(void* argument) {
  mc_release_list* list = argument;
  for (;;) {
    mc_lock(&list->lock);
    mc_region* region = list->to_reap;
    if (region != NULL) list->to_reap = region->next;
    list->has_reaper = region != NULL;
    mc_unlock(&list->lock);
    if (region == NULL) return NULL;
    give_back_now(region);
  }
}

/* For a backend whose free may wait for other work. The thread lasts as long as it has work. */
static void hand_to_reaper(mc_region* region) {
  mc_release_list* list = &region->device->releases;
  mc_lock(&list->lock);
  region->next = list->to_reap;
  list->to_reap = region;
  const bool has_reaper = list->has_reaper;
  list->has_reaper = true;
  mc_unlock(&list->lock);
  if (has_reaper) return;
  if (mc_spawn("megcore-free", reap, list, NULL) != megcoreSuccess) {
    reap(list);
    return;
  }

  const int64_t deadline = mc_now() + REAPER_GRACE_NS;
  for (int64_t nap = 0; list->has_reaper && mc_now() < deadline;) mc_nap(&nap, deadline);
}

void mc_release_now(mc_region* region) {
  ++region->device->releases.in_progress;
  if (mc_device_has(region->device, megcoreLimitBlockingFree)) {
    hand_to_reaper(region);
  } else {
    give_back_now(region);
  }
}

/* Counted as in progress by the caller. */
static void finish(mc_retired* retired) {
  mc_release_list* list = &retired->device->releases;
  retired->finish(retired);
  ++list->finished;
  --list->in_progress;
}

static bool postpone(mc_retired* retired, mc_release_stamp* stamps) {
  pending_release* added = mc_alloc(sizeof *added);
  if (added == NULL) return false;
  *added = (pending_release){.retired = retired, .stamps = stamps};
  for (const mc_release_stamp* each = stamps; each; each = each->next) mc_stamp_pin(each->stamp);
  mc_release_list* list = &retired->device->releases;
  mc_release_chain* chain = &list->chains[retired->kind][retired->used_elsewhere];
  mc_lock(&list->lock);
  *(chain->last != NULL ? &chain->last->next : &chain->first) = added;
  chain->last = added;
  ++chain->length;
  ++list->waiting;
  mc_unlock(&list->lock);
  return true;
}

static void retire_later(void* retired) {
  mc_retire(retired);
}

void mc_retire(mc_retired* retired) {
  mc_device* device = retired->device;
  if (mc_device_is_barred(device)) return;
  if (mc_thread.in_host_function != 0) {
    mc_defer(&retired->deferred, retire_later, retired);
    return;
  }
  survey found = {.retired = retired};
  mc_queues_visit(stamp_if_busy, &found);
  if (found.stamps == NULL && !found.out_of_memory) {
    ++device->releases.in_progress;
    finish(retired);
  } else if (found.out_of_memory || !postpone(retired, found.stamps)) {
    while (found.stamps != NULL) free_first_stamp(&found.stamps);
    mc_defer(&retired->deferred, retire_later, retired);
  }
  mc_releases_collect(device);
}

static void finish_region(mc_retired* retired) {
  mc_release_now(MC_CONTAINER(retired, mc_region, retired));
}

void mc_release(mc_region* region) {
  if (mc_device_is_barred(region->device)) {
    /* Kept, since a thread that is still running at exit may be using it. */
    region->next = atomic_exchange(&abandoned, region);
    return;
  }
  region->retired = mc_region_retired(region, finish_region);
  mc_retire(&region->retired);
}

typedef struct {
  const mc_retired* retired;
  const mc_queue* after;
  mc_stamp next;
} turn;

static void find_next_queue(mc_queue* queue, void* context) {
  turn* found = context;
  if ((uintptr_t)queue <= (uintptr_t)found->after) return;
  if (found->next.queue != NULL && (uintptr_t)queue > (uintptr_t)found->next.queue) return;
  if (could_reach(queue, found->retired) && mc_queue_barred(queue) == megcoreSuccess) {
    found->next = mc_queue_stamp(queue);
  }
}

/* Needs no host memory: it takes the queues one by one, in the order of their addresses. */
static void wait_for_each_queue(const mc_retired* retired) {
  for (turn found = {.retired = retired};; found = (turn){retired, found.next.queue, {0}}) {
    mc_queues_visit(find_next_queue, &found);
    if (found.next.queue == NULL) return;
    mc_stamp_wait(found.next, MC_FOREVER);
  }
}

void mc_releases_wait_for_work(mc_device* device, bool used_elsewhere) {
  survey found = {.retired = &(mc_retired){.device = device, .used_elsewhere = used_elsewhere}};
  mc_queues_visit(stamp_if_busy, &found);
  for (; found.stamps != NULL; free_first_stamp(&found.stamps)) {
    mc_stamp_wait(found.stamps->stamp, MC_FOREVER);
  }
  if (found.out_of_memory) wait_for_each_queue(found.retired);
  mc_run_deferred();
  mc_releases_collect(device);
}

/* Finishes the oldest if it is safe by the deadline. */
static bool collect_first(mc_release_list* list, mc_release_chain* chain, int64_t deadline) {
  for (;;) {
    mc_lock(&list->lock);
    pending_release* first = chain->first;
    while (first != NULL && first->stamps != NULL && mc_stamp_reached(first->stamps->stamp)) {
      free_first_stamp(&first->stamps);
    }
    const mc_stamp awaited = first && first->stamps ? first->stamps->stamp : (mc_stamp){0};
    if (first != NULL && awaited.queue == NULL) {
      chain->first = first->next;
      if (chain->first == NULL) chain->last = NULL;
      ++list->in_progress;
      --chain->length;
      --list->waiting;
    }
    mc_unlock(&list->lock);
    if (first == NULL) return false;
    if (awaited.queue == NULL) {
      finish(first->retired);
      mc_free(first);
      return true;
    }
    if (!mc_stamp_wait(awaited, deadline)) return false;
  }
}

void mc_releases_collect(mc_device* device) {
  mc_release_list* list = &device->releases;
  if (atomic_load_explicit(&list->waiting, memory_order_relaxed) == 0) return;
  for (size_t i = 0; i < 4; ++i) {
    mc_release_chain* chain = &list->chains[i / 2][i % 2];
    while (chain->length > 0 && !mc_device_is_barred(device) && collect_first(list, chain, 0)) {
    }
  }
}

void mc_releases_finish(mc_device* device) {
  mc_releases_collect(device);
  for (int64_t nap = 0; device->releases.in_progress > 0 && device->handles == 0;)
    mc_nap(&nap, MC_FOREVER);
}

void mc_releases_collect_orphans(void) {
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (device->handles == 0) mc_releases_collect(device);
  }
}

bool mc_releases_await_kind(mc_device* device, mc_region_kind kind, uint64_t seen) {
  mc_release_list* list = &device->releases;
  mc_run_deferred();
  /* The chain that waits for fewer queues first. */
  for (size_t i = 0; i < 2 && list->finished == seen; ++i) {
    collect_first(list, &list->chains[kind][i], MC_FOREVER);
  }
  for (int64_t nap = 0; list->finished == seen && list->in_progress > 0;) mc_nap(&nap, MC_FOREVER);
  mc_releases_collect(device);
  return list->finished != seen;
}
