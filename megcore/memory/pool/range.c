#include "megcore/memory/pool/range.h"

#include <string.h>

#include "megcore/memory/pool/pool.h"

/* Larger than any segment. */
enum { SEGMENT_PAGE_SHIFT = 60 };

mc_range* mc_range_create(mc_region* region, size_t page, mc_zone zone) {
  const unsigned page_shift = page != 0 ? mc_top_bit(page) : SEGMENT_PAGE_SHIFT;
  const size_t pages = (region->size >> page_shift) + 1;
  const size_t words = pages / 64 + 1;
  const bool has_pieces = page != 0 && mc_device_has(region->device, megcoreLimitWholeCommits);
  mc_range* range =
      mc_alloc(sizeof *range + words * sizeof *range->backed + has_pieces * pages * sizeof(bool));
  if (range == NULL) return NULL;
  range->base = range->solid_end = range->frontier = region->base;
  range->zone = zone;
  range->is_paged = page != 0;
  range->is_reserve = true;
  range->joins_piece = has_pieces ? (bool*)(range->backed + words) : NULL;
  range->end = region->base + region->size;
  range->page_shift = page_shift;
  range->region = region;
  return range;
}

void mc_range_destroy(mc_range* range) {
  MC_OBSERVE_MEMORY(range_end(range));
  mc_range_drop_saved(range);
  mc_free(range->cells);
  mc_free(range);
}

bool mc_range_cover(mc_range* range, const char* address) {
  const size_t cell = mc_range_cell_at(range, address);
  if (cell < range->cell_count) return true;
  const size_t count =
      mc_round_up(mc_min(2 * cell, mc_range_cell_at(range, range->end - 1)) + 1, 64);
  mc_cell* cells = mc_alloc_table(count * sizeof *cells + count / 8);
  if (cells == NULL) return false;
  if (range->cells != NULL) {
    memcpy(cells, range->cells, range->cell_count * sizeof *cells);
    memcpy(cells + count, range->cells_in_use, range->cell_count / 8);
  }
  mc_free(range->cells);
  range->cells = cells;
  range->cells_in_use = (uint64_t*)(cells + count);
  range->cell_count = count;
  return true;
}

static mc_block* last_up_to(mc_block* list, const char* address) {
  mc_block* last = NULL;
  for (; list != NULL; list = list->next) {
    if (list->address <= address && (last == NULL || list->address > last->address)) last = list;
  }
  return last;
}

mc_block* mc_range_block_before(mc_range* range, const char* address) {
  mc_assert_held(&range->pool->lock);
  if (range->cell_count == 0) return NULL;
  const size_t start = mc_min(mc_range_cell_at(range, address), range->cell_count - 1);
  uint64_t mask = ~UINT64_C(0) >> (63 - start % 64);
  for (size_t word = start / 64 + 1; word-- > 0; mask = ~UINT64_C(0)) {
    for (uint64_t bits = range->cells_in_use[word] & mask; bits != 0;) {
      const uint64_t bit = UINT64_C(1) << mc_top_bit(bits);
      const mc_cell* cell = &range->cells[word * 64 + mc_top_bit(bits)];
      mc_block* list = cell->slab == NULL ? cell->blocks : NULL;
      mc_block* found = last_up_to(list, address);
      if (found != NULL) return found;
      if (list == NULL) range->cells_in_use[word] &= ~bit;
      bits &= ~bit;
    }
  }
  return NULL;
}

static size_t page_at(const mc_range* range, const char* address) {
  return (size_t)(address - range->base) >> range->page_shift;
}

static char* start_of(const mc_range* range, size_t page) {
  return range->base + mc_min(page << range->page_shift, (size_t)(range->end - range->base));
}

static char* round_up_to_page(const mc_range* range, char* address) {
  return address == range->base ? address : start_of(range, page_at(range, address - 1) + 1);
}

static bool joins_piece(const mc_range* range, size_t page) {
  return range->joins_piece != NULL && range->joins_piece[page];
}

char* mc_range_piece_start(const mc_range* range, const char* address) {
  size_t page = page_at(range, address);
  while (joins_piece(range, page)) --page;
  return start_of(range, page);
}

void mc_range_set_piece(mc_range* range, mc_span pages, bool is_piece) {
  if (range->joins_piece == NULL) return;
  const size_t first = page_at(range, pages.begin);
  memset(range->joins_piece + first + 1, is_piece, page_at(range, pages.end) - first - 1);
}

mc_span mc_range_pieces_within(const mc_range* range, mc_span span) {
  char* begin = round_up_to_page(range, span.begin);
  while (joins_piece(range, page_at(range, begin))) begin += (size_t)1 << range->page_shift;
  char* end = span.end == range->end ? span.end : mc_range_piece_start(range, span.end);
  return (mc_span){begin, end > begin ? end : begin};
}

mc_span mc_range_pages_around(const mc_range* range, mc_span span) {
  return (mc_span){start_of(range, page_at(range, span.begin)), round_up_to_page(range, span.end)};
}

/* The first address from `from` on whose page is in the given state, or else `end`. */
static char* seek(const mc_range* range, char* from, char* end, bool backed) {
  if (from >= end) return end;
  const uint64_t flip = backed ? 0 : ~UINT64_C(0);
  const size_t last = page_at(range, end - 1);
  for (size_t page = page_at(range, from); page <= last; page = (page | 63) + 1) {
    const uint64_t bits = (range->backed[page / 64] ^ flip) >> page % 64;
    if (bits == 0) continue;
    page += (size_t)__builtin_ctzll(bits);
    if (page > last) break;
    return start_of(range, page) > from ? start_of(range, page) : from;
  }
  return end;
}

mc_span mc_range_first_run(const mc_range* range, mc_span span, bool backed) {
  char* begin = seek(range, span.begin, span.end, backed);
  return (mc_span){begin, seek(range, begin, span.end, !backed)};
}

size_t mc_range_missing(const mc_range* range, mc_span span) {
  if (mc_range_is_backed(range, span)) return 0;
  const mc_span pages = mc_range_pages_around(range, span);
  size_t missing = 0;
  MC_FOR_EACH_RUN(run, range, pages, false) missing += mc_span_size(run);
  return missing;
}

void mc_range_mark(mc_range* range, mc_span pages, bool backed) {
  MC_OBSERVE_MEMORY(pages(range, pages.begin, pages.end, backed));
  for (size_t page = page_at(range, pages.begin); page <= page_at(range, pages.end - 1); ++page) {
    const uint64_t bit = UINT64_C(1) << page % 64;
    uint64_t* word = &range->backed[page / 64];
    *word = backed ? *word | bit : *word & ~bit;
  }
  char* known = pages.begin < range->solid_end ? pages.begin : range->solid_end;
  range->solid_end = seek(range, known, range->end, false);
}

void mc_range_drop_saved(mc_range* range) {
  for (mc_saved_span* saved = range->saved; saved != NULL; saved = range->saved) {
    range->saved = saved->next;
    mc_free(saved);
  }
}
