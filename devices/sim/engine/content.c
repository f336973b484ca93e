/* The bytes behind the addresses: garbage, poison, copies and fills. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/sim/engine/internal.h"
#include "hal/host/alloc.h"
#include "hal/host/huge_pages.h"
#include "hal/host/pages.h"

enum {
  PATTERN_BYTES = sizeof(sim_pattern),
  CHUNK_BYTES = 64 << 10,
  /* How much of a block gets garbage or poison where that has to be written out. */
  EAGER_BYTES = 4 << 20,
  /* No kernel needs its addresses aligned further. */
  BACKING_ALIGNMENT = 4096,
};

static sim_place advanced(sim_place at, size_t bytes) {
  at.offset += bytes;
  return at;
}

bool mc_sim_make_pattern(sim_pattern* pattern, const void* bytes, size_t size) {
  if (size == 0 || PATTERN_BYTES % size != 0) return false;
  for (size_t i = 0; i < PATTERN_BYTES; i += size) memcpy(pattern->bytes + i, bytes, size);
  return true;
}

/* The pattern as seen from `offset` bytes further on. */
static sim_pattern shifted(sim_pattern pattern, size_t offset) {
  sim_pattern result;
  for (size_t i = 0; i < PATTERN_BYTES; ++i) {
    result.bytes[i] = pattern.bytes[(i + offset) % PATTERN_BYTES];
  }
  return result;
}

static sim_pattern poison(void) {
  sim_pattern pattern;
  memset(pattern.bytes, MC_ENGINE_POISON, PATTERN_BYTES);
  return pattern;
}

static void spread(char* dst, sim_pattern pattern, size_t size) {
  size_t done = mc_min(size, PATTERN_BYTES);
  memcpy(dst, pattern.bytes, done);
  while (done < size) {
    const size_t piece = mc_min(mc_min(done, CHUNK_BYTES), size - done);
    memcpy(dst + done, dst, piece);
    done += piece;
  }
}

static size_t chunk_count(const sim_block* block) {
  return (block->facts.size + block->chunk_size - 1) / block->chunk_size;
}

static size_t chunk_length(const sim_block* block, size_t index) {
  return mc_min(block->chunk_size, block->facts.size - index * block->chunk_size);
}

static sim_pattern chunk_pattern(const sim_block* block, const sim_chunk* chunk) {
  return chunk->state == CHUNK_GARBAGE ? block->garbage : chunk->pattern;
}

/* Returns the whole pages of a range to the kernel. */
static void drop_pages(char* start, size_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t head = -(uintptr_t)start & (page - 1);
  if (size >= head + page) madvise(start + head, (size - head) / page * page, MADV_DONTNEED);
}

bool mc_sim_create_content(sim_block* block, uint64_t random) {
  /* Never 0, 0xff or the poison, any of which a test might expect. */
  for (size_t i = 0; i < PATTERN_BYTES; ++i) {
    block->garbage.bytes[i] = (unsigned char)(1 + sim_random(&random) % (MC_ENGINE_POISON - 1));
  }
  const size_t size = block->facts.size;
  if (block->facts.kind == MC_ENGINE_PINNED || block->facts.managed) {
    block->bytes = block->facts.base;
    spread(block->bytes, block->garbage, mc_min(size, EAGER_BYTES));
    return true;
  }
  const bool paged = block->facts.kind == MC_ENGINE_RESERVED;
  block->chunk_size = paged ? mc_min(block->page_size, CHUNK_BYTES) : CHUNK_BYTES;
  if (size <= block->chunk_size && !paged) {
    /* From the heap, because a mapping each would soon reach the kernel's limit on their number.
     * Whole words of 16 bytes, as a GPU's kernels load them. */
    block->chunks = &block->only_chunk;
    block->bytes =
        mc_alloc_aligned(mc_min(block->page_size, BACKING_ALIGNMENT), (size + 15) & ~(size_t)15);
    return block->bytes != NULL;
  }
  const size_t total = size + chunk_count(block) * sizeof(sim_chunk);
  char* bytes = mc_pages_map_sparse(total);
  if (bytes == NULL) return false;
  mc_avoid_huge_pages(bytes, total);
  block->bytes = bytes;
  block->mapped_bytes = total;
  block->chunks = (sim_chunk*)(bytes + size);
  return true;
}

void mc_sim_destroy_content(sim_block* block) {
  if (block->mapped_bytes != 0) {
    munmap(block->bytes, block->mapped_bytes);
  } else if (block->chunks != NULL) {
    mc_free(block->bytes);
  }
}

/* Freed memory is out of reach of copies. This is for addresses that the host or a task kept. */
void mc_sim_poison(sim_block* block) {
  size_t end = 0;
  size_t poisoned = 0;
  if (block->chunks == NULL) {
    end = poisoned = mc_min(block->facts.size, EAGER_BYTES);
    memset(block->bytes, MC_ENGINE_POISON, poisoned);
  } else {
    for (size_t i = 0; poisoned < mc_min(block->resident, EAGER_BYTES); ++i) {
      const size_t length = chunk_length(block, i);
      if (block->chunks[i].state == CHUNK_REAL) {
        /* What is still mapped may be another process's too. */
        if (!block->chunks[i].mapped) memset(block->bytes + end, MC_ENGINE_POISON, length);
        poisoned += length;
      }
      end += length;
    }
  }
  block->resident = poisoned;
  drop_pages(block->bytes + end,
             (block->mapped_bytes ? block->mapped_bytes : block->facts.size) - end);
}

void mc_sim_discard(sim_block* block, size_t offset, size_t size) {
  for (size_t at = offset; at < offset + size; at += block->chunk_size) {
    sim_chunk* chunk = &block->chunks[at / block->chunk_size];
    if (chunk->state == CHUNK_REAL) block->resident -= block->chunk_size;
    chunk->state = CHUNK_GARBAGE;
  }
  drop_pages(block->bytes + offset, size);
}

/* How much of `size` lies before the end of the chunk. */
static size_t span(sim_place at, size_t size) {
  if (at.block == NULL) return size;
  return mc_min(size, at.block->chunk_size - at.offset % at.block->chunk_size);
}

static bool is_real(sim_place at) {
  return at.block == NULL || sim_chunk_at(at)->state == CHUNK_REAL;
}

/* The host address of a place, whose chunk becomes real. */
static char* realise(sim_place at) {
  if (at.block == NULL) return at.host + at.offset;
  sim_block* block = at.block;
  const size_t index = at.offset / block->chunk_size;
  sim_chunk* chunk = &block->chunks[index];
  if (chunk->state != CHUNK_REAL) {
    const size_t start = index * block->chunk_size;
    spread(block->bytes + start, shifted(chunk_pattern(block, chunk), start),
           chunk_length(block, index));
    chunk->state = CHUNK_REAL;
    block->resident += chunk_length(block, index);
  }
  return block->bytes + at.offset;
}

static void fill_place(sim_place dst, sim_pattern pattern, size_t size) {
  const sim_pattern from_base = shifted(pattern, -dst.offset);
  for (size_t done = 0, piece = 0; done < size; done += piece) {
    const sim_place at = advanced(dst, done);
    piece = span(at, size - done);
    if (!is_real(at) && piece == chunk_length(at.block, at.offset / at.block->chunk_size)) {
      sim_chunk_at(at)->state = CHUNK_PATTERN;
      sim_chunk_at(at)->pattern = from_base;
    } else {
      spread(realise(at), shifted(pattern, done), piece);
    }
  }
}

/* How far, up to `size`, the pattern of a chunk that is not real goes on. */
static size_t pattern_run(sim_place src, size_t size) {
  const sim_pattern first = chunk_pattern(src.block, sim_chunk_at(src));
  size_t run = span(src, size);
  while (run < size && !is_real(advanced(src, run))) {
    const sim_place at = advanced(src, run);
    const sim_pattern next = chunk_pattern(src.block, sim_chunk_at(at));
    if (memcmp(first.bytes, next.bytes, PATTERN_BYTES) != 0) break;
    run += span(at, size - run);
  }
  return run;
}

void mc_sim_copy_places(sim_place dst, sim_place src, size_t size) {
  for (size_t done = 0, piece = 0; done < size; done += piece) {
    const sim_place from = advanced(src, done);
    const sim_place to = advanced(dst, done);
    if (is_real(from)) {
      piece = span(to, span(from, size - done));
      memmove(realise(to), realise(from), piece);
    } else {
      piece = pattern_run(from, size - done);
      fill_place(to, shifted(chunk_pattern(from.block, sim_chunk_at(from)), from.offset), piece);
    }
  }
}

static void report_fault(const mc_engine* engine, const sim_block* block, const void* address,
                         size_t size, const char* access) {
  if (engine->config.on_fault == NULL) return;
  char message[224];
  if (block == NULL) {
    (void)snprintf(message, sizeof message, "%s of %zu bytes at a null address", access, size);
  } else {
    const size_t offset = (uintptr_t)address - (uintptr_t)block->facts.base;
    const bool outside = offset > block->facts.size || size > block->facts.size - offset;
    const char* why =
        outside ? "is out of bounds" : "has pages that are not committed, or are read-only";
    (void)snprintf(message, sizeof message,
                   "%s of %zu bytes at offset %td of the %zu-byte block at %p %s", access, size,
                   (ptrdiff_t)offset, block->facts.size, block->facts.base,
                   block->facts.freed ? "comes after it was freed" : why);
  }
  engine->config.on_fault(engine->config.user, block != NULL ? block->facts.device : 0, message);
}

static bool locate(const mc_engine* engine, const void* address, size_t size, const char* access,
                   sim_place* found) {
  sim_block* block = mc_sim_find_block(engine, address);
  if (address == NULL || (block != NULL && !mc_sim_usable(block, address, size))) {
    report_fault(engine, block, address, size, access);
    return false;
  }
  if (block != NULL && block->chunks != NULL) {
    *found =
        (sim_place){.block = block, .offset = (uintptr_t)address - (uintptr_t)block->facts.base};
  } else {
    *found = (sim_place){.host = (char*)address};
  }
  return true;
}

static bool locate_for_writing(const mc_engine* engine, void* address, size_t size,
                               const char* access, sim_place* found) {
  if (!locate(engine, address, size, access, found)) return false;
  if (found->block == NULL || found->block->mapped == 0) return true;
  for (size_t done = 0; done < size; done += span(advanced(*found, done), size - done)) {
    if (sim_chunk_at(advanced(*found, done))->read_only) {
      report_fault(engine, found->block, address, size, access);
      return false;
    }
  }
  return true;
}

int mc_sim_copy(mc_engine* engine, void* dst, const void* src, size_t size) {
  sim_place to;
  sim_place from;
  if (size == 0) return MC_ENGINE_OK;
  if (!locate_for_writing(engine, dst, size, "a write", &to)) return MC_ENGINE_FAULT;
  if (!locate(engine, src, size, "a read", &from)) {
    fill_place(to, poison(), size);
    return MC_ENGINE_FAULT;
  }
  mc_sim_copy_places(to, from, size);
  return MC_ENGINE_OK;
}

int mc_sim_fill(mc_engine* engine, void* dst, sim_pattern pattern, size_t size) {
  sim_place to;
  if (size == 0) return MC_ENGINE_OK;
  if (!locate_for_writing(engine, dst, size, "a fill", &to)) return MC_ENGINE_FAULT;
  fill_place(to, pattern, size);
  return MC_ENGINE_OK;
}

int mc_sim_store(mc_engine* engine, void* word, uint64_t value) {
  sim_place to;
  if (!locate_for_writing(engine, word, sizeof value, "a write", &to)) return MC_ENGINE_FAULT;
  if (to.block == NULL) {
    atomic_store((_Atomic uint64_t*)word, value);
  } else {
    mc_sim_copy_places(to, (sim_place){.host = (char*)&value}, sizeof value);
  }
  return MC_ENGINE_OK;
}

bool mc_sim_load(const mc_engine* engine, const void* word, uint64_t* value) {
  const sim_block* block = mc_sim_find_block(engine, word);
  sim_place from;
  if (word == NULL || (block != NULL && !mc_sim_usable(block, word, sizeof *value)) ||
      !locate(engine, word, sizeof *value, "a read", &from)) {
    return false;
  }
  if (from.block == NULL) {
    *value = atomic_load((_Atomic uint64_t*)word);
  } else {
    mc_sim_copy_places((sim_place){.host = (char*)value}, from, sizeof *value);
  }
  return true;
}

int mc_engine_store(mc_engine* engine, void* word, uint64_t value) {
  mc_sim_enter(engine);
  const int result = mc_sim_store(engine, word, value);
  mc_sim_leave(engine);
  return result;
}

int mc_engine_copy(mc_engine* engine, void* dst, const void* src, size_t size) {
  mc_sim_enter(engine);
  const int result = mc_sim_copy(engine, dst, src, size);
  mc_sim_leave(engine);
  return result;
}

int mc_engine_fill(mc_engine* engine, void* dst, const void* pattern, size_t pattern_size,
                   size_t size) {
  sim_pattern repeated;
  if (!mc_sim_make_pattern(&repeated, pattern, pattern_size)) return MC_ENGINE_INVALID;
  mc_sim_enter(engine);
  const int result = mc_sim_fill(engine, dst, repeated, size);
  mc_sim_leave(engine);
  return result;
}

void* mc_engine_resolve(mc_engine* engine, const void* address, size_t size) {
  void* bytes = NULL;
  sim_place at;
  mc_sim_enter(engine);
  if (locate(engine, address, size, "a task's use", &at)) {
    for (size_t done = 0; done < size; done += span(advanced(at, done), size - done)) {
      realise(advanced(at, done));
    }
    bytes = at.block != NULL ? at.block->bytes + at.offset : at.host;
  }
  mc_sim_leave(engine);
  return bytes;
}
