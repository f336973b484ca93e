/* What the subcommands share: their entry in the table, options and error reports. */
#ifndef MEGCORE_TOOLS_MEGCORE_COMMAND_H_
#define MEGCORE_TOOLS_MEGCORE_COMMAND_H_

#include <megcore.h>
#include <stdbool.h>
#include <stdio.h>

/* Exit statuses, beside 0. */
enum { MC_EXIT_FAILURE = 1, MC_EXIT_USAGE = 2 };

#define MC_MAX_OPTIONS 8
#define MC_MAX_OPERANDS 2

typedef struct {
  const char* name;  /* without the dashes */
  const char* value; /* its placeholder in the help; null if it takes none */
  const char* help;
} mc_option;

typedef struct {
  /* In the order of the command's options: null if absent, and "" for one that takes no value. */
  char* options[MC_MAX_OPTIONS];
  const char* operands[MC_MAX_OPERANDS]; /* null if absent */
} mc_arguments;

typedef struct {
  const char* name;
  const char* summary;
  const char* operands; /* as the help shows them */
  size_t max_operands;
  const char* details;
  mc_option options[MC_MAX_OPTIONS + 1]; /* ends with a null name */
  int (*run)(const mc_arguments* arguments);
} mc_command;

extern const mc_command mc_info_command;
extern const mc_command mc_bench_command;

/* Parses the words after the command's name, and runs it or prints its help. */
int mc_run_command(const char* program, const mc_command* command, char** words);

/* Prints one line to stderr, and returns `exit_status`. */
int mc_complain(int exit_status, const char* format, ...) __attribute__((format(printf, 2, 3)));
/* The same for the megcore call that has just failed. */
int mc_complain_of(megcoreStatus_t status);

/* Prints others' text with its control characters escaped. */
void mc_print_text(FILE* out, const char* text);

#endif
