#include "megcore/base/index.h"

#include "hal/host/thread.h"

/* Above any tree's, so a search that goes deeper has met a change. */
enum { MAX_HEIGHT = 96 };

static void attach(_Atomic(mc_node*)* link, mc_node* node) {
  atomic_store_explicit(link, node, memory_order_release);
}

static int height(const mc_node* node) {
  return node != NULL ? node->height : 0;
}

static mc_node* measure(mc_node* node) {
  const int left = height(node->children[0]);
  const int right = height(node->children[1]);
  node->height = 1 + (left > right ? left : right);
  return node;
}

static mc_node* raise_child(mc_node* node, int side) {
  mc_node* child = node->children[side];
  attach(&node->children[side], child->children[!side]);
  attach(&child->children[!side], measure(node));
  return measure(child);
}

static mc_node* balance(mc_node* node) {
  for (int side = 0; side < 2; ++side) {
    mc_node* child = node->children[side];
    if (child == NULL || child->height <= height(node->children[!side]) + 1) continue;
    if (child->children[!side] && height(child->children[!side]) > height(child->children[side])) {
      attach(&node->children[side], raise_child(child, !side));
    }
    return raise_child(node, side);
  }
  return measure(node);
}

/* Equal ranges are in the order of their nodes' addresses. */
static bool comes_after(const mc_node* a, const mc_node* b) {
  return a->from != b->from ? a->from > b->from : (uintptr_t)a > (uintptr_t)b;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is balanced */
static mc_node* insert(mc_node* node, mc_node* added) {
  if (node == NULL) return measure(added);
  const int side = comes_after(added, node);
  attach(&node->children[side], insert(node->children[side], added));
  return balance(node);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static mc_node* erase(mc_node* node, const mc_node* removed) {
  if (node != removed) {
    const int side = comes_after(removed, node);
    attach(&node->children[side], erase(node->children[side], removed));
    return balance(node);
  }
  mc_node* successor = node->children[1];
  if (successor == NULL) return node->children[0];
  while (successor->children[0] != NULL) successor = successor->children[0];
  attach(&successor->children[1], erase(node->children[1], successor));
  attach(&successor->children[0], node->children[0]);
  return balance(successor);
}

static void begin_change(mc_index* index) {
  static _Atomic uint64_t versions;
  index->version = atomic_fetch_add(&versions, 2) + 1;
}

static void end_change(mc_index* index, mc_node* root) {
  attach(&index->root, root);
  atomic_store_explicit(&index->version, index->version + 1, memory_order_release);
}

void mc_index_insert(mc_index* index, mc_node* node, uintptr_t from, size_t size) {
  begin_change(index);
  attach(&node->children[0], NULL);
  attach(&node->children[1], NULL);
  atomic_store_explicit(&node->from, from, memory_order_release);
  atomic_store_explicit(&node->to, from + size, memory_order_release);
  end_change(index, insert(index->root, node));
}

void mc_index_remove(mc_index* index, const mc_node* node) {
  begin_change(index);
  end_change(index, erase(index->root, node));
}

mc_node* mc_index_from(const mc_index* index, uintptr_t key) {
  mc_node* latest[2] = {NULL, NULL};
  for (mc_node* node = index->root; node != NULL;) {
    /* Indexed, since a branch on this could not be predicted. */
    const bool is_before = node->to <= key;
    latest[is_before] = node;
    node = node->children[is_before];
  }
  return latest[0];
}

mc_node* mc_index_after(const mc_index* index, const mc_node* node) {
  mc_node* next = NULL;
  for (mc_node* each = index->root; each != NULL; each = each->children[each != next]) {
    if (comes_after(each, node)) next = each;
  }
  return next;
}

static mc_index_hit descend(mc_node* node, uintptr_t key) {
  uintptr_t gap[2] = {0, UINTPTR_MAX};
  for (int depth = 0; node != NULL && depth < MAX_HEIGHT; ++depth) {
    const uintptr_t ends[2] = {node->from, node->to};
    if (key - ends[0] < ends[1] - ends[0]) return (mc_index_hit){ends[0], ends[1] - ends[0], node};
    const bool is_before = ends[1] <= key;
    gap[!is_before] = ends[is_before];
    node = node->children[is_before];
  }
  return (mc_index_hit){gap[0], gap[1] - gap[0], NULL};
}

const mc_index_hit* mc_index_search(const mc_index* index, mc_index_cache* cache, uintptr_t key) {
  for (mc_backoff backoff = {0};; mc_back_off(&backoff)) {
    const uint64_t version = index->version;
    const mc_index_hit hit = descend(index->root, key);
    if (version % 2 != 0 || index->version != version) continue;
    cache->hits[1] = cache->version == version ? cache->hits[0] : hit;
    cache->hits[0] = hit;
    cache->version = version;
    return &cache->hits[0];
  }
}
