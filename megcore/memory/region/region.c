#include "megcore/memory/region/region.h"

#include "megcore/base/error.h"
#include "megcore/device/device.h"

/* The index is an AVL tree. */
static mc_mutex lock;
static mc_region* root;
static _Atomic uint64_t removals;

/* A thread's last two hits, one for each side of a copy, spare it the lock. They hold until any
 * region is removed, and repeat the bounds because a removed region must not be read. */
static MC_THREAD_LOCAL struct {
  uint64_t removals;
  struct hit {
    uintptr_t base;
    size_t size;
    mc_region* region;
  } hits[2];
} recent;

static int height(const mc_region* node) {
  return node != NULL ? node->height : 0;
}

static mc_region* measure(mc_region* node) {
  const int left = height(node->children[0]);
  const int right = height(node->children[1]);
  node->height = 1 + (left > right ? left : right);
  return node;
}

static mc_region* raise_child(mc_region* node, int side) {
  mc_region* child = node->children[side];
  node->children[side] = child->children[!side];
  child->children[!side] = measure(node);
  return measure(child);
}

static mc_region* balance(mc_region* node) {
  for (int side = 0; side < 2; ++side) {
    mc_region* child = node->children[side];
    if (child == NULL || child->height <= height(node->children[!side]) + 1) continue;
    if (child->children[!side] && child->children[!side]->height > height(child->children[side])) {
      node->children[side] = raise_child(child, !side);
    }
    return raise_child(node, side);
  }
  return measure(node);
}

static int side_for(const mc_region* node, const void* address) {
  return (uintptr_t)address > (uintptr_t)node->base;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is balanced */
static mc_region* insert(mc_region* node, mc_region* added) {
  if (node == NULL) return measure(added);
  const int side = side_for(node, added->base);
  node->children[side] = insert(node->children[side], added);
  return balance(node);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static mc_region* erase(mc_region* node, const mc_region* removed) {
  if (node != removed) {
    const int side = side_for(node, removed->base);
    node->children[side] = erase(node->children[side], removed);
    return balance(node);
  }
  mc_region* successor = node->children[1];
  if (successor == NULL) return node->children[0];
  while (successor->children[0] != NULL) successor = successor->children[0];
  successor->children[1] = erase(node->children[1], successor);
  successor->children[0] = node->children[0];
  return balance(successor);
}

static mc_region* search(const void* address) {
  mc_region* node = root;
  while (node != NULL && (uintptr_t)address - (uintptr_t)node->base >= node->size) {
    node = node->children[side_for(node, address)];
  }
  return node;
}

void mc_regions_insert(mc_region* region) {
  region->children[0] = region->children[1] = NULL;
  mc_lock(&lock);
  root = insert(root, region);
  mc_unlock(&lock);
}

static void remove_locked(const mc_region* region) {
  root = erase(root, region);
  ++removals;
}

void mc_regions_remove(mc_region* region) {
  mc_lock(&lock);
  remove_locked(region);
  mc_unlock(&lock);
}

static inline mc_region* find_recent(const void* address) {
  if (recent.removals != atomic_load_explicit(&removals, memory_order_relaxed)) return NULL;
  for (size_t i = 0; i < 2; ++i) {
    const struct hit* hit = &recent.hits[i];
    if ((uintptr_t)address - hit->base < hit->size) return hit->region;
  }
  return NULL;
}

static __attribute__((noinline)) mc_region* find_and_remember(const void* address, bool if_pooled) {
  mc_lock(&lock);
  mc_region* region = search(address);
  if (region != NULL && if_pooled && region->range == NULL) region = NULL;
  if (region != NULL) {
    recent.hits[1] = recent.removals == removals ? recent.hits[0] : (struct hit){0};
    recent.hits[0] = (struct hit){(uintptr_t)region->base, region->size, region};
    recent.removals = removals;
  }
  mc_unlock(&lock);
  return region;
}

mc_region* mc_regions_find(const void* address) {
  mc_region* region = find_recent(address);
  return region != NULL ? region : find_and_remember(address, false);
}

struct mc_range* mc_regions_find_range(const mc_device* device, const void* address) {
  const mc_region* region = find_recent(address);
  if (region == NULL) region = find_and_remember(address, true);
  return region != NULL && region->device == device ? region->range : NULL;
}

megcoreStatus_t mc_fail_bad_free(const void* address, const void* start) {
  if (start == NULL) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "%p is not allocated: it was freed already, or did not come from megcore",
                   address);
  }
  return mc_fail(megcoreErrorInvalidArgument, "%p is %td bytes into the allocation at %p", address,
                 (const char*)address - (const char*)start, start);
}

static megcoreStatus_t check_start(const mc_region* region, const mc_device* device,
                                   const void* address) {
  if (region != NULL && region->device != device) {
    return mc_fail(megcoreErrorInvalidArgument, "%p belongs to %s; free it through that device",
                   address, region->device->name);
  }
  if (region == NULL || region->range != NULL) return mc_fail_bad_free(address, NULL);
  return region->base == address ? megcoreSuccess : mc_fail_bad_free(address, region->base);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void walk(const mc_region* node, void (*visit)(const mc_region*, void*), void* context) {
  if (node == NULL) return;
  walk(node->children[0], visit, context);
  visit(node, context);
  walk(node->children[1], visit, context);
}

void mc_regions_visit(void (*visit)(const mc_region* region, void* context), void* context) {
  mc_lock(&lock);
  walk(root, visit, context);
  mc_unlock(&lock);
}

megcoreStatus_t mc_regions_take(const mc_device* device, const void* address, mc_region** region) {
  mc_lock(&lock);
  *region = search(address);
  const megcoreStatus_t status = check_start(*region, device, address);
  if (status == megcoreSuccess) remove_locked(*region);
  mc_unlock(&lock);
  return status;
}

void mc_regions_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
}
