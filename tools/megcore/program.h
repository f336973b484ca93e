/* A program of subcommands, with --help and --version. */
#ifndef MEGCORE_TOOLS_MEGCORE_PROGRAM_H_
#define MEGCORE_TOOLS_MEGCORE_PROGRAM_H_

#include "tools/megcore/command.h"

typedef struct {
  const char* name;                  /* as users type it */
  const mc_command* const* commands; /* ends with null */
} mc_program;

/* `words` follow the program's name, and end with null. Returns the exit status. */
int mc_run_program(const mc_program* program, char** words);

#endif
