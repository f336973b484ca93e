/* A pool's view of one region: which pages have memory behind them, and what is live where. A
 * segment is a range of one page. The page bits change under both the pool's lock and the device's
 * growth lock, so either one suffices to read them. */
#pragma once

#include "megcore/memory/pool/block.h"

/* One step of the index: a slab, or a list of the live blocks that start there. */
typedef struct {
  mc_slab* slab;
  union {
    mc_block* blocks;
    struct {
      uint32_t reciprocal; /* of the size, times 2^32 */
      uint16_t size;
      uint16_t count;
    } slots;
  };
} mc_cell;

typedef struct mc_saved_span {
  struct mc_saved_span* next;
  mc_span pages;
  char contents[];
} mc_saved_span;

struct mc_range {
  char* base;
  char* solid_end; /* all pages before this are backed */
  mc_cell* cells;
  size_t cell_count;
  uint64_t* cells_in_use; /* may have stale bits */
  struct mc_pool* pool;
  char* end;
  unsigned page_shift;
  mc_zone zone;
  bool is_paged;   /* or else it is a segment */
  bool is_reserve; /* its last block is taken only if no other fits; see mc_heap */
  mc_link among_segments;
  uint64_t rank;     /* in the order of their making */
  char* frontier;    /* no page from here on was ever backed */
  bool* joins_piece; /* whether each page came with the one before; null if any page can go */
  mc_region* region;
  mc_block* first;
  mc_range* next;
  mc_saved_span* saved; /* contents, while the pool sleeps */
  uint64_t backed[];
};

/* With no page backed. `page` is 0 for a segment. Null without host memory. */
mc_range* mc_range_create(mc_region* region, size_t page, mc_zone zone);
void mc_range_destroy(mc_range* range);
void mc_range_drop_saved(mc_range* range);

/* Extends the index to `address`. False without host memory. */
bool mc_range_cover(mc_range* range, const char* address);

static inline size_t mc_range_cell_at(const mc_range* range, const void* address) {
  return ((uintptr_t)address - (uintptr_t)range->base) >> MC_SLAB_SHIFT;
}

static inline void mc_range_list(mc_range* range, mc_block* block) {
  const size_t cell = mc_range_cell_at(range, block->address);
  block->next = range->cells[cell].blocks;
  range->cells[cell].blocks = block;
  range->cells_in_use[cell / 64] |= UINT64_C(1) << cell % 64;
}

/* The live block that starts last at or before `address`, or null. */
mc_block* mc_range_block_before(mc_range* range, const char* address);

/* A piece is what the backend takes back at once: a page, or all that one commit took. These give
 * the whole pieces inside a span, which may be none, and all the pages that it touches. */
mc_span mc_range_pieces_within(const mc_range* range, mc_span span);
mc_span mc_range_pages_around(const mc_range* range, mc_span span);

/* The start of the piece that contains `address`. */
char* mc_range_piece_start(const mc_range* range, const char* address);
/* Notes that the pages came with one commit, or no longer count as one. */
void mc_range_set_piece(mc_range* range, mc_span pages, bool is_piece);

/* The first run within `span` that is backed, or is not. Empty if there is none. */
mc_span mc_range_first_run(const mc_range* range, mc_span span, bool backed);
/* The bytes of the pages that the span touches and that are not backed. */
size_t mc_range_missing(const mc_range* range, mc_span span);
void mc_range_mark(mc_range* range, mc_span pages, bool backed);

static inline bool mc_range_is_backed(const mc_range* range, mc_span span) {
  if (span.end <= range->solid_end) return true;
  const size_t first = (size_t)(span.begin - range->base) >> range->page_shift;
  const size_t last = (size_t)(span.end - 1 - range->base) >> range->page_shift;
  uint64_t wanted = ~UINT64_C(0) << first % 64;
  for (size_t word = first / 64; word < last / 64; ++word, wanted = ~UINT64_C(0)) {
    if (wanted & ~range->backed[word]) return false;
  }
  return (wanted & ~UINT64_C(0) >> (63 - last % 64) & ~range->backed[last / 64]) == 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `run` is a name that it declares */
#define MC_FOR_EACH_RUN(run, range, span, backed)                                  \
  for (mc_span run = mc_range_first_run(range, span, backed); run.begin < run.end; \
       run = mc_range_first_run(range, (mc_span){run.end, (span).end}, backed))
/* NOLINTEND(bugprone-macro-parentheses) */
