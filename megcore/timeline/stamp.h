/* A point in a queue's work. */
#pragma once

#include <stdint.h>

typedef struct mc_timeline mc_timeline;

/* It needs no reference: timelines are recycled but never freed, and their sequence numbers never
 * go back, so the stamp of one that is gone reads as reached. */
typedef struct {
  mc_timeline* timeline;
  uint64_t sequence;
} mc_stamp;

#define MC_NEVER UINT64_MAX
/* Past every real sequence number. */
#define MC_LATEST (UINT64_MAX - 1)
