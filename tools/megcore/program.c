#include "tools/megcore/program.h"

#include <errno.h>
#include <string.h>

static int print_help(const mc_program* program) {
  printf("Usage: %s COMMAND [OPTION]...\n\n", program->name);
  for (const mc_command* const* command = program->commands; *command != NULL; ++command) {
    printf("  %-10s %s\n", (*command)->name, (*command)->summary);
  }
  puts(
      "  --version  Print the library's version\n"
      "  --help     Print this text; after a command, its options\n\n"
      "A SPEC names a device: cpu, atlas:1, cuda:0 or sim:2,memory=64MiB.");
  return 0;
}

static int refuse_command(const mc_program* program, const char* word) {
  char valid[256] = "";
  for (const mc_command* const* command = program->commands; *command != NULL; ++command) {
    const size_t used = strlen(valid);
    snprintf(valid + used, sizeof valid - used, "%s, ", (*command)->name);
  }
  if (word == NULL) return mc_complain(MC_EXIT_USAGE, "expected %s--version or --help", valid);
  return mc_complain(MC_EXIT_USAGE, "unknown %s '%.100s'; expected %s--version or --help",
                     word[0] == '-' ? "option" : "command", word, valid);
}

static int run(const mc_program* program, char** words) {
  const char* word = words[0];
  if (word == NULL) return refuse_command(program, NULL);
  for (const mc_command* const* command = program->commands; *command != NULL; ++command) {
    if (strcmp(word, (*command)->name) == 0) {
      return mc_run_command(program->name, *command, words + 1);
    }
  }
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
    return print_help(program);
  }
  if (strcmp(word, "--version") != 0) return refuse_command(program, word);
  printf("megcore %s\n", megcoreGetVersion());
  return 0;
}

/* Keeps failures out of the log, since each command reports its own. */
static void ignore_error(megcoreStatus_t status, const char* message, void* user) {
  (void)status;
  (void)message;
  (void)user;
}

int mc_run_program(const mc_program* program, char** words) {
  megcoreSetErrorHandler(ignore_error, NULL);
  const int status = run(program, words);
  if (status == 0 && (fflush(stdout) != 0 || ferror(stdout))) {
    return mc_complain(MC_EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
  }
  return status;
}
