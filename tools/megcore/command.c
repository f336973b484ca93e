#include "tools/megcore/command.h"

#include <stdarg.h>
#include <string.h>

#include "hal/host/text.h"
#include "tools/megcore/progress.h"

void mc_print_text(FILE* out, const char* text) {
  for (const unsigned char* at = (const unsigned char*)text; *at != '\0'; ++at) {
    /* Terminals also obey U+0080 to U+009F, and some obey those bytes alone. */
    const size_t length = at[0] == 0xc2 && at[1] < 0xa0 ? 0 : mc_utf8_length((const char*)at);
    if (length > 0) {
      fwrite(at, 1, length, out);
      at += length - 1;
    } else if (*at < ' ' || *at >= 0x7f) {
      fprintf(out, "\\x%02x", *at);
    } else {
      fputc(*at, out);
    }
  }
}

int mc_complain(int exit_status, const char* format, ...) {
  char message[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  mc_progress_end();
  fflush(stdout);
  fputs("megcore: ", stderr);
  mc_print_text(stderr, message);
  fputc('\n', stderr);
  return exit_status;
}

int mc_complain_of(megcoreStatus_t status) {
  return mc_complain(status == megcoreErrorInvalidArgument ? MC_EXIT_USAGE : MC_EXIT_FAILURE, "%s",
                     megcoreGetLastError());
}

static int print_help(const char* program, const mc_command* command) {
  printf("Usage: %s %s [OPTION]... %s\n\n%s.\n%s\n\n", program, command->name, command->operands,
         command->summary, command->details);
  for (const mc_option* option = command->options; option->name != NULL; ++option) {
    char form[64];
    snprintf(form, sizeof form, "%s %s", option->name, option->value != NULL ? option->value : "");
    printf("  --%-14s %s\n", form, option->help);
  }
  printf("  --%-14s %s\n", "help", "print this text");
  return 0;
}

static int refuse_option(const mc_command* command, const char* word) {
  char valid[256] = "";
  for (const mc_option* option = command->options; option->name != NULL; ++option) {
    const size_t used = strlen(valid);
    snprintf(valid + used, sizeof valid - used, "--%s, ", option->name);
  }
  return mc_complain(MC_EXIT_USAGE, "unknown option '%.100s'; %s takes %s--help", word,
                     command->name, valid);
}

/* "--name" or "--name=value". A plural name may be given in the singular. */
static const mc_option* find_option(const mc_command* command, const char* word) {
  if (strncmp(word, "--", 2) != 0) return NULL;
  const size_t length = strcspn(word + 2, "=");
  for (const mc_option* option = command->options; option->name != NULL; ++option) {
    if (strncmp(option->name, word + 2, length) != 0) continue;
    const char* rest = option->name + length;
    if (*rest == '\0' || strcmp(rest, "s") == 0) return option;
  }
  return NULL;
}

/* Takes the option at **cursor, and moves the cursor to its value if that is the next word. */
static int take_option(const mc_command* command, char*** cursor, mc_arguments* arguments) {
  char* word = **cursor;
  const mc_option* option = find_option(command, word);
  if (option == NULL) return refuse_option(command, word);
  char** slot = &arguments->options[option - command->options];
  if (*slot != NULL) return mc_complain(MC_EXIT_USAGE, "--%s is given twice", option->name);

  char* equals = strchr(word, '=');
  if (option->value == NULL) {
    if (equals != NULL) return mc_complain(MC_EXIT_USAGE, "--%s takes no value", option->name);
    *slot = word + strlen(word);
    return 0;
  }
  *slot = equals != NULL ? equals + 1 : *++*cursor;
  if (*slot != NULL) return 0;
  return mc_complain(MC_EXIT_USAGE, "--%s needs a value: %s", option->name, option->help);
}

int mc_run_command(const char* program, const mc_command* command, char** words) {
  mc_arguments arguments = {0};
  size_t operands = 0;
  bool options_ended = false;
  for (; *words != NULL; ++words) {
    const char* word = *words;
    if (options_ended || word[0] != '-' || word[1] == '\0') {
      if (operands == command->max_operands) {
        return mc_complain(MC_EXIT_USAGE,
                           "unexpected '%.100s'; %s takes %s, in quotes if it has spaces", word,
                           command->name, command->operands);
      }
      arguments.operands[operands++] = word;
    } else if (strcmp(word, "--") == 0) {
      options_ended = true;
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
      return print_help(program, command);
    } else {
      const int refused = take_option(command, &words, &arguments);
      if (refused != 0) return refused;
    }
  }
  return command->run(&arguments);
}
