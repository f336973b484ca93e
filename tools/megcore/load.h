/* Turning the file that a user names into the steps of a replay. */
#ifndef MEGCORE_TOOLS_MEGCORE_LOAD_H_
#define MEGCORE_TOOLS_MEGCORE_LOAD_H_

#include "tools/megcore/trace.h"

typedef struct {
  const char* path;
  const char* device; /* the recorded one that the user has chosen, or null */
  int descriptor;
} mc_input;

/* What another tool's file says beside its steps. The loader owns what the pointers point to. */
typedef struct {
  const char* device;       /* null if the file names none */
  const char* place;        /* what a step's `line` counts; 0 is before the recording */
  const char* const* notes; /* for the report; null, or ends with null */
  const uint16_t* streams;  /* of each block; null if all are 0 */
  size_t stream_count;
  size_t earlier_blocks; /* live before the recording began */
  /* The recorded allocator's own figures, or 0. They may cover blocks that the file omits. */
  size_t peak_reserved;
  size_t peak_live;
} mc_origin;

/* Fails with trace->error set. `origin` comes set for a table of op, id and bytes. */
typedef bool (*mc_loader)(const mc_input* input, mc_trace* trace, mc_origin* origin);

/* Reads a table of op, id and bytes. For another tool's file, the error says what to run. */
bool mc_load_table(const mc_input* input, mc_trace* trace, mc_origin* origin);

/* As mc_trace_read, from a function like read(2). */
bool mc_load_from(cookie_read_function_t* read_some, void* source, mc_trace* trace);

#endif
