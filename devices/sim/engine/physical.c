/* Memory that keeps its content apart from any address. It starts out as plain chunks, which cost
 * no RAM, and turns into a file once a second mapping or another process has to see it. */
#include <sys/mman.h>
#include <unistd.h>

#include "devices/sim/engine/internal.h"
#include "hal/host/alloc.h"
#include "hal/host/memory_file.h"

struct mc_engine_physical {
  mc_engine* engine;
  int device;
  size_t size;
  size_t charged;
  size_t mappings;
  bool released;
  int descriptor;   /* -1 until it is a file, and until then its content is in one of these: */
  char* mapped_at;  /* its only mapping */
  sim_block parked; /* or, if this has bytes, a block that has no address */
};

static mc_engine_physical* make(mc_engine* engine, int device, size_t size, int descriptor) {
  mc_engine_physical* made = mc_alloc(sizeof *made);
  if (made == NULL) return NULL;
  made->engine = engine;
  made->device = device;
  made->size = size;
  made->descriptor = descriptor;
  return made;
}

int mc_engine_physical_create(mc_engine* engine, int device, size_t size,
                              mc_engine_physical** physical) {
  if (size == 0) return MC_ENGINE_INVALID;
  if (size > INT64_MAX || mc_engine_charge(engine, device, (int64_t)size) != MC_ENGINE_OK) {
    return MC_ENGINE_NO_MEMORY;
  }
  mc_engine_physical* made = make(engine, device, size, -1);
  if (made == NULL) {
    mc_engine_charge(engine, device, -(int64_t)size);
    return MC_ENGINE_NO_MEMORY;
  }
  made->charged = size;
  *physical = made;
  return MC_ENGINE_OK;
}

int mc_engine_physical_import(mc_engine* engine, int device, int descriptor,
                              mc_engine_physical** physical) {
  const size_t size = mc_memory_file_size(descriptor);
  if (size == 0) return MC_ENGINE_INVALID;
  const int ours = mc_memory_file_duplicate(descriptor);
  mc_engine_physical* made = ours >= 0 ? make(engine, device, size, ours) : NULL;
  if (made == NULL) {
    if (ours >= 0) close(ours);
    return MC_ENGINE_NO_MEMORY;
  }
  *physical = made;
  return MC_ENGINE_OK;
}

mc_engine_physical_facts mc_engine_physical_describe(mc_engine_physical* physical) {
  mc_sim_enter(physical->engine);
  const mc_engine_physical_facts facts = {physical->device, physical->size, physical->mappings};
  mc_sim_leave(physical->engine);
  return facts;
}

static void drop_parked(mc_engine_physical* physical) {
  mc_sim_destroy_content(&physical->parked);
  physical->parked = (sim_block){0};
}

static void destroy_if_unused(mc_engine_physical* physical) {
  if (!physical->released || physical->mappings > 0) return;
  physical->engine->devices[physical->device].usage.used -= physical->charged;
  if (physical->descriptor >= 0) close(physical->descriptor);
  drop_parked(physical);
  mc_free(physical);
}

void mc_engine_physical_release(mc_engine_physical* physical) {
  mc_engine* engine = physical->engine;
  mc_sim_enter(engine);
  physical->released = true;
  destroy_if_unused(physical);
  mc_sim_leave(engine);
}

static sim_place place_of(const mc_engine* engine, const char* address) {
  sim_block* block = mc_sim_find_block(engine, address);
  return (sim_place){.block = block, .offset = (size_t)(address - (char*)block->facts.base)};
}

static sim_chunk* end_chunk(sim_place at, size_t size) {
  return sim_chunk_at(at) + size / at.block->chunk_size;
}

static bool show_file(const mc_engine_physical* physical, sim_place at) {
  if (mmap(at.block->bytes + at.offset, physical->size, PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_FIXED, physical->descriptor, 0) == MAP_FAILED) {
    return false;
  }
  for (sim_chunk* chunk = sim_chunk_at(at); chunk != end_chunk(at, physical->size); ++chunk) {
    if (chunk->state != CHUNK_REAL) at.block->resident += at.block->chunk_size;
    chunk->state = CHUNK_REAL;
  }
  return true;
}

static bool write_file(mc_engine_physical* physical) {
  sim_place from = {.block = &physical->parked};
  if (physical->mapped_at != NULL) from = place_of(physical->engine, physical->mapped_at);
  if (from.block->bytes == NULL) return true;
  char* bytes =
      mmap(NULL, physical->size, PROT_READ | PROT_WRITE, MAP_SHARED, physical->descriptor, 0);
  if (bytes == MAP_FAILED) return false;
  mc_sim_copy_places((sim_place){.host = bytes}, from, physical->size);
  munmap(bytes, physical->size);
  return physical->mapped_at == NULL || show_file(physical, from);
}

static bool become_file(mc_engine_physical* physical) {
  if (physical->descriptor >= 0) return true;
  physical->descriptor = mc_memory_file_create(physical->size);
  if (physical->descriptor < 0) return false;
  if (!write_file(physical)) {
    close(physical->descriptor);
    physical->descriptor = -1;
    return false;
  }
  drop_parked(physical);
  physical->mapped_at = NULL;
  return true;
}

int mc_engine_physical_export(mc_engine_physical* physical, int* descriptor) {
  mc_sim_enter(physical->engine);
  *descriptor = become_file(physical) ? mc_memory_file_duplicate(physical->descriptor) : -1;
  mc_sim_leave(physical->engine);
  return *descriptor >= 0 ? MC_ENGINE_OK : MC_ENGINE_NO_MEMORY;
}

/* Whether the range is whole pages of a reservation, all mapped or all bare. */
static bool pages_are(const mc_engine* engine, const char* address, size_t size, bool mapped) {
  const sim_block* block = mc_sim_find_block(engine, address);
  if (block == NULL || block->facts.kind != MC_ENGINE_RESERVED || block->facts.freed) return false;
  const sim_place at = place_of(engine, address);
  if (at.offset > block->facts.size || size > block->facts.size - at.offset ||
      (at.offset | size) % block->page_size != 0) {
    return false;
  }
  for (const sim_chunk* chunk = sim_chunk_at(at); chunk != end_chunk(at, size); ++chunk) {
    if (chunk->committed != mapped || chunk->mapped != mapped) return false;
  }
  return true;
}

static void set_mapped(sim_place at, size_t size, bool mapped) {
  for (sim_chunk* chunk = sim_chunk_at(at); chunk != end_chunk(at, size); ++chunk) {
    chunk->committed = chunk->mapped = mapped;
    chunk->read_only = false;
  }
  const size_t change = mapped ? size : -size;
  at.block->facts.committed += change;
  at.block->mapped += change;
}

static int map(mc_engine_physical* physical, char* address) {
  if (!pages_are(physical->engine, address, physical->size, false)) return MC_ENGINE_INVALID;
  if (physical->mappings > 0 && !become_file(physical)) return MC_ENGINE_NO_MEMORY;
  const sim_place at = place_of(physical->engine, address);
  if (physical->descriptor >= 0) {
    if (!show_file(physical, at)) return MC_ENGINE_NO_MEMORY;
  } else {
    if (physical->parked.bytes != NULL) {
      mc_sim_copy_places(at, (sim_place){.block = &physical->parked}, physical->size);
    }
    drop_parked(physical);
    physical->mapped_at = address;
  }
  set_mapped(at, physical->size, true);
  ++physical->mappings;
  return MC_ENGINE_OK;
}

int mc_engine_map(mc_engine_physical* physical, void* address) {
  mc_sim_enter(physical->engine);
  const int result = map(physical, address);
  mc_sim_leave(physical->engine);
  return result;
}

/* As a reservation's, its bytes do not come from the heap, where a test may ask for a failure. */
static void park(mc_engine_physical* physical, sim_place from) {
  sim_block* parked = &physical->parked;
  parked->facts = (mc_engine_block){.kind = MC_ENGINE_RESERVED, .size = physical->size};
  parked->page_size = from.block->page_size;
  if (mc_sim_create_content(parked, 0)) {
    mc_sim_copy_places((sim_place){.block = parked}, from, physical->size);
  }
}

static int unmap(mc_engine_physical* physical, char* address) {
  const size_t size = physical->size;
  if (physical->mappings == 0 || !pages_are(physical->engine, address, size, true) ||
      (physical->descriptor < 0 && physical->mapped_at != address)) {
    return MC_ENGINE_INVALID;
  }
  const sim_place at = place_of(physical->engine, address);
  if (physical->descriptor < 0) {
    if (!physical->released) park(physical, at);
  } else if (mmap(at.block->bytes + at.offset, size, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return MC_ENGINE_NO_MEMORY;
  }
  mc_sim_discard(at.block, at.offset, size);
  set_mapped(at, size, false);
  physical->mapped_at = NULL;
  --physical->mappings;
  destroy_if_unused(physical);
  return MC_ENGINE_OK;
}

int mc_engine_unmap(mc_engine_physical* physical, void* address) {
  mc_engine* engine = physical->engine;
  mc_sim_enter(engine);
  const int result = unmap(physical, address);
  mc_sim_leave(engine);
  return result;
}

int mc_engine_protect(mc_engine* engine, void* address, size_t size, bool writable) {
  mc_sim_enter(engine);
  const bool valid = pages_are(engine, address, size, true);
  if (valid) {
    const sim_place at = place_of(engine, address);
    for (sim_chunk* chunk = sim_chunk_at(at); chunk != end_chunk(at, size); ++chunk) {
      chunk->read_only = !writable;
    }
  }
  mc_sim_leave(engine);
  return valid ? MC_ENGINE_OK : MC_ENGINE_INVALID;
}
