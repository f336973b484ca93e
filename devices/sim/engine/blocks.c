/* Addresses and capacity: which blocks exist, and which parts of them may be used. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/sim/engine/internal.h"
#include "hal/host/alloc.h"
#include "hal/host/pages.h"

enum {
  GUARD_BYTES = 4096,
  /* Freed blocks keep their addresses up to these bounds, so that a late use is recognised. */
  FREED_BLOCKS = 2048,
  FREED_RESIDENT_BYTES = 32 << 20,
  /* And up to one part in this many of a limit on the process. */
  LIMIT_SHARE = 32,
};
static const uint64_t FREED_ADDRESS_BYTES = UINT64_C(128) << 30;
/* More than any address space, and far from overflow. */
static const size_t LARGEST_BLOCK = SIZE_MAX / 8;

/* The index of the first block whose zone starts at or below `address`. */
static size_t position_of(const mc_engine* engine, uintptr_t address) {
  size_t low = 0;
  size_t high = engine->block_count;
  while (low < high) {
    const size_t middle = low + (high - low) / 2;
    if ((uintptr_t)engine->blocks[middle]->zone > address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static sim_block* find_overlap(const mc_engine* engine, uintptr_t first, uintptr_t last) {
  const size_t position = position_of(engine, last);
  if (position == engine->block_count) return NULL;
  sim_block* block = engine->blocks[position];
  return first < (uintptr_t)block->zone + block->zone_size ? block : NULL;
}

sim_block* mc_sim_find_block(const mc_engine* engine, const void* address) {
  return find_overlap(engine, (uintptr_t)address, (uintptr_t)address);
}

static bool inside(const sim_block* block, const void* address, size_t size) {
  const size_t offset = (uintptr_t)address - (uintptr_t)block->facts.base;
  return !block->facts.freed && offset <= block->facts.size && size <= block->facts.size - offset;
}

static bool all_pages_are(const sim_block* block, size_t offset, size_t size, bool committed) {
  for (size_t i = offset / block->chunk_size; i * block->chunk_size < offset + size; ++i) {
    if (block->chunks[i].committed != committed) return false;
  }
  return true;
}

bool mc_sim_usable(const sim_block* block, const void* address, size_t size) {
  if (!inside(block, address, size)) return false;
  return block->facts.kind != MC_ENGINE_RESERVED ||
         all_pages_are(block, (uintptr_t)address - (uintptr_t)block->facts.base, size, true);
}

static bool make_room(mc_engine* engine) {
  if (engine->block_count < engine->block_room) return true;
  const size_t room = engine->block_room == 0 ? 64 : 2 * engine->block_room;
  sim_block** blocks = mc_alloc(room * sizeof(sim_block*));
  if (blocks == NULL) return false;
  for (size_t i = 0; i < engine->block_count; ++i) blocks[i] = engine->blocks[i];
  mc_free(engine->blocks);
  engine->blocks = blocks;
  engine->block_room = room;
  return true;
}

static void insert(mc_engine* engine, sim_block* block) {
  const size_t position = position_of(engine, (uintptr_t)block->zone);
  memmove(engine->blocks + position + 1, engine->blocks + position,
          (engine->block_count++ - position) * sizeof(sim_block*));
  engine->blocks[position] = block;
  ++engine->devices[block->facts.device].usage.blocks;
}

static void destroy_block(sim_block* block) {
  mc_sim_destroy_content(block);
  if (block->facts.kind != MC_ENGINE_REGISTERED) munmap(block->zone, block->zone_size);
  mc_free(block);
}

static void erase(mc_engine* engine, sim_block* block) {
  const size_t position = position_of(engine, (uintptr_t)block->zone);
  memmove(engine->blocks + position, engine->blocks + position + 1,
          (--engine->block_count - position) * sizeof(sim_block*));
  destroy_block(block);
}

void mc_sim_drop_blocks(mc_engine* engine) {
  for (size_t i = 0; i < engine->block_count; ++i) destroy_block(engine->blocks[i]);
  mc_free(engine->blocks);
}

static bool fits(const mc_engine_usage* usage, uint64_t bytes) {
  return usage->used <= usage->capacity && bytes <= usage->capacity - usage->used;
}

static sim_block* map_block(mc_engine_block facts, size_t alignment, uint64_t random) {
  sim_block* block = mc_alloc(sizeof *block);
  if (block == NULL) return NULL;
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const bool is_reachable = facts.kind == MC_ENGINE_PINNED || facts.managed;
  block->zone_size = (facts.size + 2 * alignment + GUARD_BYTES + page - 1) / page * page;
  block->zone = (is_reachable ? mc_pages_map_sparse : mc_pages_reserve)(block->zone_size);
  if (block->zone == NULL) {
    mc_free(block);
    return NULL;
  }
  block->facts = facts;
  block->facts.base = block->zone + ((alignment - (uintptr_t)block->zone) & (2 * alignment - 1));
  block->page_size = alignment;
  if (mc_sim_create_content(block, random)) return block;
  destroy_block(block);
  return NULL;
}

int mc_engine_allocate(mc_engine* engine, int device, mc_engine_memory kind, size_t size,
                       size_t alignment, void* tag, void** address) {
  if (kind == MC_ENGINE_PAGEABLE || kind == MC_ENGINE_REGISTERED || size == 0 || alignment == 0 ||
      (alignment & (alignment - 1)) != 0 || (kind == MC_ENGINE_RESERVED && size % alignment != 0)) {
    return MC_ENGINE_INVALID;
  }
  if (size > LARGEST_BLOCK || alignment > LARGEST_BLOCK) return MC_ENGINE_NO_MEMORY;
  const bool managed = kind == MC_ENGINE_MANAGED;
  if (managed) kind = MC_ENGINE_DEVICE;
  const mc_engine_block facts = {
      .kind = kind, .managed = managed, .device = device, .size = size, .tag = tag};
  const size_t charge = kind == MC_ENGINE_DEVICE ? size : 0;
  mc_sim_enter(engine);
  sim_device* state = &engine->devices[device];
  sim_block* block = NULL;
  if (fits(&state->usage, charge) && make_room(engine)) {
    block = map_block(facts, alignment, sim_random(&state->garbage));
  }
  if (block != NULL) {
    insert(engine, block);
    state->usage.used += charge;
    *address = block->facts.base;
  }
  mc_sim_leave(engine);
  return block != NULL ? MC_ENGINE_OK : MC_ENGINE_NO_MEMORY;
}

static int register_range(mc_engine* engine, mc_engine_block facts) {
  const uintptr_t first = (uintptr_t)facts.base;
  if (first == 0 || facts.size == 0 || facts.size > UINTPTR_MAX - first ||
      find_overlap(engine, first, first + facts.size - 1) != NULL) {
    return MC_ENGINE_INVALID;
  }
  sim_block* block = make_room(engine) ? mc_alloc(sizeof *block) : NULL;
  if (block == NULL) return MC_ENGINE_NO_MEMORY;
  *block =
      (sim_block){.facts = facts, .zone = facts.base, .zone_size = facts.size, .bytes = facts.base};
  insert(engine, block);
  return MC_ENGINE_OK;
}

int mc_engine_register(mc_engine* engine, int device, void* address, size_t size, void* tag) {
  const mc_engine_block facts = {
      .kind = MC_ENGINE_REGISTERED, .device = device, .base = address, .size = size, .tag = tag};
  mc_sim_enter(engine);
  const int result = register_range(engine, facts);
  mc_sim_leave(engine);
  return result;
}

static bool keeps_too_much(const mc_engine* engine) {
  return engine->freed.count > 1 &&
         (engine->freed.count > FREED_BLOCKS || engine->freed.addresses > FREED_ADDRESS_BYTES ||
          engine->freed.resident > FREED_RESIDENT_BYTES);
}

static void forget_old_blocks(mc_engine* engine) {
  const size_t share = mc_pages_limit() / LIMIT_SHARE;
  while (engine->freed.addresses > share || keeps_too_much(engine)) {
    sim_block* block = engine->freed.oldest;
    engine->freed.oldest = block->next_freed;
    engine->freed.count -= 1;
    engine->freed.addresses -= block->zone_size;
    engine->freed.resident -= block->resident;
    erase(engine, block);
  }
}

/* Only registered memory leaves the index here. */
static void release(mc_engine* engine, sim_block* block) {
  mc_engine_usage* usage = &engine->devices[block->facts.device].usage;
  usage->blocks -= 1;
  usage->used -= block->facts.kind == MC_ENGINE_DEVICE ? block->facts.size
                                                       : block->facts.committed - block->mapped;
  if (block->facts.kind == MC_ENGINE_REGISTERED) {
    erase(engine, block);
    return;
  }
  block->facts.freed = true;
  mc_sim_poison(block);
  if (engine->freed.count++ == 0) {
    engine->freed.oldest = block;
  } else {
    engine->freed.newest->next_freed = block;
  }
  engine->freed.newest = block;
  engine->freed.addresses += block->zone_size;
  engine->freed.resident += block->resident;
}

int mc_engine_free(mc_engine* engine, void* address) {
  mc_sim_enter(engine);
  sim_block* block = mc_sim_find_block(engine, address);
  const bool valid = block != NULL && !block->facts.freed && block->facts.base == address;
  if (valid) release(engine, block);
  forget_old_blocks(engine);
  mc_sim_leave(engine);
  return valid ? MC_ENGINE_OK : MC_ENGINE_INVALID;
}

size_t mc_engine_free_all(mc_engine* engine, int device) {
  mc_sim_enter(engine);
  const size_t count = engine->devices[device].usage.blocks;
  for (size_t i = engine->block_count; i-- > 0;) {
    sim_block* block = engine->blocks[i];
    if (block->facts.device == device && !block->facts.freed) release(engine, block);
  }
  forget_old_blocks(engine);
  mc_sim_leave(engine);
  return count;
}

static int set_committed(mc_engine* engine, void* address, size_t size, bool committed) {
  sim_block* block = mc_sim_find_block(engine, address);
  if (block == NULL || block->facts.kind != MC_ENGINE_RESERVED || !inside(block, address, size)) {
    return MC_ENGINE_INVALID;
  }
  const size_t offset = (uintptr_t)address - (uintptr_t)block->facts.base;
  if (size == 0 || (offset | size) % block->page_size != 0 ||
      !all_pages_are(block, offset, size, !committed) || block->mapped != 0) {
    return MC_ENGINE_INVALID;
  }
  mc_engine_usage* usage = &engine->devices[block->facts.device].usage;
  if (committed) {
    if (!fits(usage, size)) return MC_ENGINE_NO_MEMORY;
    usage->used += size;
    block->facts.committed += size;
  } else {
    usage->used -= size;
    block->facts.committed -= size;
    mc_sim_discard(block, offset, size);
  }
  for (size_t at = offset; at < offset + size; at += block->chunk_size) {
    block->chunks[at / block->chunk_size].committed = committed;
  }
  return MC_ENGINE_OK;
}

int mc_engine_commit(mc_engine* engine, void* address, size_t size) {
  mc_sim_enter(engine);
  const int result = set_committed(engine, address, size, true);
  mc_sim_leave(engine);
  return result;
}

int mc_engine_decommit(mc_engine* engine, void* address, size_t size) {
  mc_sim_enter(engine);
  const int result = set_committed(engine, address, size, false);
  mc_sim_leave(engine);
  return result;
}

int mc_engine_charge(mc_engine* engine, int device, int64_t bytes) {
  mc_sim_enter(engine);
  mc_engine_usage* usage = &engine->devices[device].usage;
  const bool granted = bytes <= 0 || fits(usage, (uint64_t)bytes);
  if (granted) usage->used += (uint64_t)bytes;
  mc_sim_leave(engine);
  return granted ? MC_ENGINE_OK : MC_ENGINE_NO_MEMORY;
}

mc_engine_block mc_engine_lookup(mc_engine* engine, const void* address, size_t size) {
  mc_engine_block facts = {.kind = MC_ENGINE_PAGEABLE};
  mc_sim_enter(engine);
  const sim_block* block = mc_sim_find_block(engine, address);
  if (block != NULL) {
    facts = block->facts;
    facts.usable = mc_sim_usable(block, address, size);
  }
  mc_sim_leave(engine);
  return facts;
}
