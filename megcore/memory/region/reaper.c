#include "megcore/memory/region/reaper.h"

#include "megcore/memory/region/backing.h"

enum {
  /* An idle device frees well within this, so there the memory is back when megcoreFree returns. */
  GRACE_NS = 2000000,
  /* For one call while no work that we know of holds it up, and the thread may only be short of a
   * core.
   */
  PATIENCE_NS = 50000000,
};

MC_THREAD_LOCAL bool mc_reaper_is_this_thread;

static void finish(mc_retired* retired) {
  mc_release_list* list = &retired->device->account->releases;
  const size_t bytes = retired->bytes;
  const mc_region_kind kind = retired->kind;
  retired->finish(retired);
  list->leaving[kind] -= bytes;
  ++list->finished;
  --list->reaping;
}

static void reap(mc_release_list* list) {
  for (;;) {
    mc_lock(&list->lock);
    mc_retired* retired = MC_CONTAINER(mc_list_pop(&list->to_reap), mc_retired, link);
    list->has_reaper = retired != NULL;
    list->reaped_at = mc_now();
    mc_unlock(&list->lock);
    if (retired == NULL) return;
    finish(retired);
  }
}

static void* run_reaper(void* list) {
  mc_reaper_is_this_thread = true;
  reap(list);
  return NULL;
}

void mc_reap(mc_retired* retired) {
  mc_release_list* list = &retired->device->account->releases;
  ++list->reaping;
  list->leaving[retired->kind] += retired->bytes;
  if (!mc_device_has(retired->device, megcoreLimitBlockingFree)) {
    finish(retired);
    return;
  }
  mc_lock(&list->lock);
  mc_list_append(&list->to_reap, &retired->link);
  const bool has_reaper = list->has_reaper;
  if (!has_reaper) list->reaped_at = mc_now();
  list->has_reaper = true;
  mc_unlock(&list->lock);
  if (!has_reaper && mc_spawn("megcore-free", run_reaper, list, NULL) != megcoreSuccess) reap(list);
}

void mc_reaper_await(mc_device* device) {
  const mc_release_list* list = &device->account->releases;
  if (!list->has_reaper || mc_reaper_is_this_thread) return;
  const int64_t patience =
      mc_timelines_activity(device, NULL) == MC_SOME_BUSY ? GRACE_NS : PATIENCE_NS;
  for (int64_t nap = 0; list->has_reaper && mc_now() < list->reaped_at + patience;)
    mc_nap(&nap, MC_FOREVER);
}

static void destroy_region(mc_retired* retired) {
  mc_device* device = retired->device;
  if (!mc_device_is_unusable(device)) mc_backing_destroy(MC_CONTAINER(retired, mc_region, retired));
  mc_device_release(device);
}

void mc_release_now(mc_region* region) {
  const mc_release_list* list = &region->device->account->releases;
  const bool had_reaper = list->has_reaper;
  region->retired = mc_region_retired(region, NULL, destroy_region);
  region->retired.bytes = region->is_reservation ? 0 : region->size;
  mc_reap(&region->retired);
  if (had_reaper || !list->has_reaper) return;
  const int64_t deadline = mc_now() + GRACE_NS;
  for (int64_t nap = 0; list->has_reaper && mc_now() < deadline;) mc_nap(&nap, deadline);
}
