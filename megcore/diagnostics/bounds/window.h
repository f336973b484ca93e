/* A window is what a guarded kernel is handed in place of its memory: a copy of one range, or of
 * several that overlap, between pages that fault.
 *
 *   margin | canary, the ranges ...           | tail, canary | margin
 *          0          page                    tail_at        size
 *
 * Addresses keep the device's alignment, so the last aligned one is put at the start of a page. A
 * page whose bytes differ in their rights can be watched: it stays closed, and is opened for one
 * instruction at a time. Offsets count from the view's start, and wrap around in front of it. */
#pragma once

#include "megcore/queue/kernels/arguments.h"

/* Other handles may be working on bytes that are copied here and never used. */
#if __has_attribute(disable_sanitizer_instrumentation)
/* Without the second, clang would still watch atomics. */
#define MC_UNOBSERVED __attribute__((no_sanitize_thread, disable_sanitizer_instrumentation))
#else
#define MC_UNOBSERVED __attribute__((no_sanitize_thread))
#endif

enum { MC_WIDEST_ACCESS = 64 };

/* One declared range. */
typedef struct {
  size_t argument;
  uintptr_t address; /* as the program knows it */
  char* memory;
  size_t width; /* of a row */
  size_t pitch; /* at least the width */
  size_t extent;
  bool is_written;
  bool is_sparse; /* the kernel touches only some of it */
} mc_member;

/* What may be done with a byte. The tail padding has only the first two, and a narrow gap
 * between rows the first, since vector code loads it along with them. */
enum { MC_MAY_READ = 1, MC_MAY_WRITE = 2, MC_DECLARED = 4, MC_DECLARED_WRITTEN = 8 };

enum { MC_FRONT, MC_TAIL, MC_WATCHES };

typedef struct {
  size_t alignment;
  size_t padding;
  size_t margin;
  bool can_resume; /* after a fault, which loading on demand needs */
  bool can_step;
} mc_window_options;

typedef struct {
  const mc_member* members; /* by address */
  size_t member_count;
  size_t extent;   /* of them all */
  bool is_written; /* any of them */

  size_t padding;
  size_t margin;
  size_t head;     /* where the first member is */
  size_t plain_at; /* from here to the tail all bytes have the same rights */
  size_t tail_at;
  size_t size;
  unsigned steps[MC_WATCHES]; /* that are left; a zone is watched while it has any */

  char* view;     /* the kernel's */
  char* copy;     /* the same pages, always open */
  char* original; /* the copy as it was loaded; the copy itself unless a member is written */
  size_t chunk;   /* the unit of loading */
  bool is_lazy;   /* chunks are loaded as they are touched */
  bool* is_loaded;
} mc_window;

/* Needs the first four fields. False, with nothing to close, if the host is out of something. */
bool mc_window_open(mc_window* window, const mc_window_options* options);

/* Leaves the view's first `kept` bytes reserved, for the caller to unmap. */
void mc_window_close(mc_window* window, size_t kept);

static inline size_t mc_window_offset(const mc_window* window, const mc_member* member) {
  return window->head + (size_t)(member->memory - window->members->memory);
}

/* Only for declared bytes. */
static inline char* mc_window_memory(const mc_window* window, size_t offset) {
  return window->members->memory + (offset - window->head);
}

unsigned mc_window_rights(const mc_window* window, size_t offset);

/* Bytes with the same rights. */
typedef struct {
  size_t from;
  size_t to;
  unsigned rights;
} mc_window_run;

/* Steps to the next run in a loaded chunk. Start with one that ends where the walk is to begin. */
bool mc_window_next_run(const mc_window* window, mc_window_run* each, size_t limit);

/* Whether the offset's chunk had yet to be loaded. One that lies between rows never is. */
bool mc_window_load(mc_window* window, size_t offset);
void mc_window_load_unless_huge(mc_window* window);

bool mc_window_is_watched(const mc_window* window, size_t offset);
void mc_window_stop_watching(mc_window* window);

/* Opens a watched page. True if it is to be shut after one instruction, and false if its zone has
 * run out of steps, or `may_step` is false: then the zone stays open. */
bool mc_window_let_in(mc_window* window, size_t offset, bool may_step);
void mc_window_shut(mc_window* window, size_t offset);

/* Lets a kernel go on after a bad access, also in a margin. What it writes there is dropped. */
bool mc_window_force_open(mc_window* window, size_t offset);

/* The first byte in [from, to) that has changed although it may not be written, or SIZE_MAX. */
size_t mc_window_find_damage(const mc_window* window, size_t from, size_t to);
