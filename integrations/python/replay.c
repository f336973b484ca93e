/* The command's replay for `python -m megcore`, which lends it Python's readers.
 * megcore/_replay/native.py declares these functions and structs again. */
#include "tools/megcore/replay.h"

#include <stdlib.h>

#include "tools/megcore/program.h"
#include "tools/megcore/progress.h"

#define EXPORT __attribute__((visibility("default")))

/* Ends with a call of mc_python_read_table, mc_python_set_steps or mc_python_refuse. */
typedef void (*python_loader)(const mc_input* input, mc_trace* trace, mc_origin* origin);

typedef struct {
  const uint64_t* sizes; /* of each block */
  const uint32_t*
      blocks; /* of each step: its first step allocates a block, and a second frees it */
  const uint32_t* places; /* of each step */
  size_t block_count;
  size_t step_count;
} python_steps;

EXPORT int mc_python_main(char** words, python_loader load);
EXPORT const mc_foreign* mc_python_read_table(mc_trace* trace, cookie_read_function_t* read_some);
EXPORT void mc_python_set_steps(mc_trace* trace, const python_steps* steps, bool lacks_line_end);
EXPORT void mc_python_refuse(mc_trace* trace, const char* cause);
EXPORT void mc_python_progress(const char* activity, uint64_t amount, const char* unit);
EXPORT void mc_python_end_progress(void);

static python_loader load_in_python;

static bool load_any(const mc_input* input, mc_trace* trace, mc_origin* origin) {
  /* An exception does not leave a ctypes callback, so success must be stated. */
  mc_python_refuse(trace, "the reader has failed");
  load_in_python(input, trace, origin);
  return *trace->error == '\0';
}

static int run(const mc_arguments* arguments) {
  return mc_replay(arguments, load_any);
}

int mc_python_main(char** words, python_loader load) {
  load_in_python = load;
  mc_command replay = mc_replay_command;
  replay.run = run;
  const mc_command* const commands[] = {&replay, NULL};
  return mc_run_program(&(mc_program){"python -m megcore", commands}, words);
}

const mc_foreign* mc_python_read_table(mc_trace* trace, cookie_read_function_t* read_some) {
  mc_load_from(read_some, NULL, trace);
  return &trace->foreign;
}

void mc_python_set_steps(mc_trace* trace, const python_steps* steps, bool lacks_line_end) {
  mc_trace_destroy(trace);
  *trace = (mc_trace){.steps = calloc(steps->step_count, sizeof *trace->steps),
                      .step_count = steps->step_count,
                      .block_count = steps->block_count,
                      .lacks_line_end = lacks_line_end};
  bool* is_allocated = calloc(steps->block_count, sizeof *is_allocated);
  if (trace->steps == NULL || is_allocated == NULL) {
    mc_python_refuse(trace, "out of memory");
  } else {
    for (size_t i = 0; i < steps->step_count; ++i) {
      const uint32_t block = steps->blocks[i];
      trace->steps[i] =
          (mc_trace_step){steps->sizes[block], block, steps->places[i], is_allocated[block]};
      is_allocated[block] = true;
    }
  }
  free(is_allocated);
}

void mc_python_refuse(mc_trace* trace, const char* cause) {
  snprintf(trace->error, sizeof trace->error, "%s", cause);
}

void mc_python_progress(const char* activity, uint64_t amount, const char* unit) {
  mc_progress(activity, amount, unit);
}

void mc_python_end_progress(void) {
  mc_progress_end();
}
