#include "megcore/memory/region/release.h"

#include "megcore/memory/region/backing.h"

/* An idle device frees well within this, so there the memory is back when megcoreFree returns. */
enum { REAPER_GRACE_NS = 2000000 };

/* The work that memory waits for. */
typedef struct {
  mc_stamp* stamps;
  size_t count;
  bool out_of_memory;
} survey;

typedef struct {
  mc_link link;
  mc_retired* retired;
  survey work;
} pending_release;

static _Atomic(mc_link*) abandoned;

/* The queues that could reach the memory. The CPU's take any host memory, whoever owns it. */
static void visit_users(const mc_retired* retired, void (*visit)(mc_timeline*, void*),
                        void* context) {
  const bool on_host = retired->kind == MC_REGION_PINNED || retired->device->is_host;
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (device == retired->device || retired->used_elsewhere || (on_host && device->is_host)) {
      mc_timelines_visit(device, visit, context);
    }
  }
}

static void stamp_if_busy(mc_timeline* timeline, void* context) {
  survey* found = context;
  const mc_stamp stamp = mc_timeline_stamp(timeline);
  if (mc_stamp_reached(stamp)) return;
  if ((found->count & (found->count - 1)) == 0) {
    const size_t used = found->count * sizeof stamp;
    mc_stamp* grown = mc_grow(found->stamps, used, mc_max(2 * used, sizeof stamp));
    found->out_of_memory |= grown == NULL;
    if (grown == NULL) return;
    found->stamps = grown;
  }
  found->stamps[found->count++] = stamp;
}

static void give_back_now(mc_region* region) {
  mc_device* device = region->device;
  if (!mc_device_is_unusable(device)) mc_backing_destroy(region);
  mc_device_release(device);
  ++device->account->releases.finished;
  --device->account->releases.in_progress;
}

static void* reap(void* argument) {
  mc_release_list* list = argument;
  for (;;) {
    mc_lock(&list->lock);
    mc_region* region = MC_CONTAINER(mc_list_pop(&list->to_reap), mc_region, link);
    list->has_reaper = region != NULL;
    mc_unlock(&list->lock);
    if (region == NULL) return NULL;
    give_back_now(region);
  }
}

/* For a backend whose free may wait for other work. The thread lasts as long as it has work. */
static void hand_to_reaper(mc_region* region) {
  mc_release_list* list = &region->device->account->releases;
  mc_lock(&list->lock);
  mc_list_prepend(&list->to_reap, &region->link);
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
  ++region->device->account->releases.in_progress;
  if (mc_device_has(region->device, megcoreLimitBlockingFree)) {
    hand_to_reaper(region);
  } else {
    give_back_now(region);
  }
}

/* Counted as in progress by the caller. */
static void finish(mc_retired* retired) {
  mc_release_list* list = &retired->device->account->releases;
  retired->finish(retired);
  ++list->finished;
  --list->in_progress;
}

static bool postpone(mc_retired* retired, survey work) {
  pending_release* added = mc_alloc(sizeof *added);
  if (added == NULL) return false;
  *added = (pending_release){.retired = retired, .work = work};
  for (size_t i = 0; i < work.count; ++i) mc_stamp_pin(work.stamps[i]);
  mc_release_list* list = &retired->device->account->releases;
  mc_release_chain* chain = &list->chains[retired->kind][retired->used_elsewhere];
  mc_lock(&list->lock);
  mc_list_append(&chain->entries, &added->link);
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
  if (mc_device_is_unusable(device)) return;
  if (mc_thread.in_host_function != 0) {
    mc_defer(&retired->deferred, retire_later, retired);
    return;
  }
  survey found = {0};
  visit_users(retired, stamp_if_busy, &found);
  if (found.stamps == NULL && !found.out_of_memory) {
    ++device->account->releases.in_progress;
    finish(retired);
  } else if (found.out_of_memory || !postpone(retired, found)) {
    mc_free(found.stamps);
    mc_defer(&retired->deferred, retire_later, retired);
  }
  mc_releases_collect(device);
}

static void finish_region(mc_retired* retired) {
  mc_release_now(MC_CONTAINER(retired, mc_region, retired));
}

void mc_release(mc_region* region) {
  if (mc_device_is_unusable(region->device)) {
    /* Kept, since a thread that is still running at exit may be using it. */
    region->link.next = atomic_exchange(&abandoned, &region->link);
    return;
  }
  region->retired = mc_region_retired(region, finish_region);
  mc_retire(&region->retired);
}

static void keep_if_behind(mc_timeline* timeline, void* context) {
  const mc_stamp stamp = mc_timeline_stamp(timeline);
  mc_stamp* pair = context; /* the one before, and the next */
  if ((uintptr_t)timeline <= (uintptr_t)pair[0].timeline) return;
  if (pair[1].timeline == NULL || (uintptr_t)timeline < (uintptr_t)pair[1].timeline)
    pair[1] = stamp;
}

/* Needs no host memory: it takes the queues one by one, in the order of their addresses. */
static void wait_for_each_queue(const mc_retired* retired) {
  for (mc_stamp pair[2] = {{0}};; pair[0] = pair[1], pair[1].timeline = NULL) {
    visit_users(retired, keep_if_behind, pair);
    if (pair[1].timeline == NULL) return;
    mc_stamp_wait(pair[1], MC_FOREVER);
  }
}

void mc_releases_wait_for_work(mc_device* device, bool used_elsewhere) {
  const mc_retired memory = {.device = device, .used_elsewhere = used_elsewhere};
  survey found = {0};
  visit_users(&memory, stamp_if_busy, &found);
  for (size_t i = 0; i < found.count; ++i) mc_stamp_wait(found.stamps[i], MC_FOREVER);
  mc_free(found.stamps);
  if (found.out_of_memory) wait_for_each_queue(&memory);
  mc_run_deferred();
  mc_releases_collect(device);
}

/* Finishes the oldest if it is safe by the deadline. */
static bool collect_first(mc_release_list* list, mc_release_chain* chain, int64_t deadline) {
  for (;;) {
    mc_lock(&list->lock);
    pending_release* first = MC_CONTAINER(chain->entries.first, pending_release, link);
    mc_stamp awaited = {0};
    for (; first != NULL && first->work.count > 0; --first->work.count, awaited.timeline = NULL) {
      awaited = first->work.stamps[first->work.count - 1];
      if (!mc_stamp_reached(awaited)) break;
    }
    if (first != NULL && awaited.timeline == NULL) {
      mc_list_pop(&chain->entries);
      ++list->in_progress;
      --chain->length;
      --list->waiting;
    }
    mc_unlock(&list->lock);
    if (first == NULL) return false;
    if (awaited.timeline == NULL) {
      finish(first->retired);
      mc_free(first->work.stamps);
      mc_free(first);
      return true;
    }
    if (!mc_stamp_wait(awaited, deadline)) return false;
  }
}

void mc_releases_collect_waiting(mc_device* device) {
  mc_release_list* list = &device->account->releases;
  for (size_t i = 0; i < 4; ++i) {
    mc_release_chain* chain = &list->chains[i / 2][i % 2];
    while (chain->length > 0 && !mc_device_is_unusable(device) && collect_first(list, chain, 0)) {
    }
  }
}

void mc_releases_finish(mc_device* device) {
  mc_releases_collect(device);
  for (int64_t nap = 0; device->account->releases.in_progress > 0 && device->handles == 0;)
    mc_nap(&nap, MC_FOREVER);
}

void mc_releases_collect_orphans(void) {
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (device->handles == 0) mc_releases_collect(device);
  }
}

bool mc_releases_await(mc_device* device, mc_region_kind kind, uint64_t seen) {
  mc_release_list* list = &device->account->releases;
  mc_run_deferred();
  /* The chain that waits for fewer queues first. */
  for (size_t i = 0; i < 2 && list->finished == seen; ++i) {
    collect_first(list, &list->chains[kind][i], MC_FOREVER);
  }
  for (int64_t nap = 0; list->finished == seen && list->in_progress > 0;) mc_nap(&nap, MC_FOREVER);
  mc_releases_collect(device);
  return list->finished != seen;
}
