/* Finding and loading plugins. */

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <megcore_plugin.h>

#include "hal/host/text.h"
#include "megcore/device/backend.h"

/* Later ones are only logged. */
enum { MAX_REFUSALS = 64 };
static _Atomic(char*) refusals[MAX_REFUSALS];
static _Atomic size_t refusal_count;

typedef struct {
  const char* name;
  megcoreLogLevel_t level; /* of a refusal */
} origin;

static megcoreStatus_t load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == NULL) {
    return mc_fail(megcoreErrorInvalidPlugin, "cannot load plugin %s: %s", path, dlerror());
  }
  void* symbol = dlsym(library, "megcorePluginEntry");
  if (symbol == NULL) {
    return mc_fail(megcoreErrorInvalidPlugin, "plugin %s does not export megcorePluginEntry", path);
  }
  megcoreBackendEntry_t entry = NULL;
  memcpy(&entry, &symbol, sizeof entry);
  const megcoreStatus_t status = mc_backend_register(entry);
  if (status == megcoreSuccess) return status;
  return mc_fail(status, "plugin %s: %s", path, mc_message());
}

/* A bare name means a file in the working folder if there is one, which dlopen would not try. */
static megcoreStatus_t load_as_typed(const char* path) {
  char full[PATH_MAX];
  return load(strchr(path, '/') == NULL && realpath(path, full) != NULL ? full : path);
}

static void load_or_note(const char* path, origin from) {
  if (load_as_typed(path) == megcoreSuccess) return;
  mc_set_message("%s: %s", from.name, mc_message());
  mc_log(from.level, "%s", mc_message());
  char* text = mc_strdup(mc_message());
  if (text == NULL) return;
  const size_t index = refusal_count++;
  if (index < MAX_REFUSALS) {
    refusals[index] = text;
  } else {
    mc_free(text);
  }
}

static int is_library(const struct dirent* entry) {
  const char* suffix = strrchr(entry->d_name, '.');
  return suffix != NULL && strcmp(suffix, ".so") == 0;
}

/* False if it is no folder. */
static bool load_folder(const char* folder, origin from) {
  struct dirent** entries = NULL;
  const int count = scandir(folder, &entries, is_library, alphasort);
  for (int i = 0; i < count; ++i) {
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
    load_or_note(path, from);
    free(entries[i]);
  }
  free(entries);
  return count >= 0;
}

static void load_listed(void) {
  const origin from = {"MEGCORE_PLUGINS", megcoreLogError};
  for (const char* list = secure_getenv(from.name); list != NULL && *list != '\0';) {
    const size_t length = strcspn(list, ":");
    char item[PATH_MAX];
    snprintf(item, sizeof item, "%.*s", (int)length, list);
    const char* path = mc_trim(item);
    if (*path != '\0' && !load_folder(path, from)) load_or_note(path, from);
    list += length + (list[length] == ':');
  }
}

/* PREFIX/lib/megcore, from PREFIX/lib/libmegcore.so or a program in PREFIX/bin. */
static void load_installed(void) {
  Dl_info info;
  struct link_map* module = NULL;
  const bool in_library = dladdr1(refusals, &info, (void**)&module, RTLD_DL_LINKMAP) != 0 &&
                          module != NULL && module->l_name[0] != '\0';
  char file[PATH_MAX];
  if (realpath(in_library ? module->l_name : "/proc/self/exe", file) == NULL) return;
  char* slash = strrchr(file, '/');
  if (slash == NULL) return;
  *slash = '\0';
  /* Above a program that is not installed, such as one in /tmp/x, anyone may have made a `lib`. */
  const char* parent = strrchr(file, '/');
  if (!in_library && (parent == NULL || strcmp(parent, "/bin") != 0)) return;
  char folder[PATH_MAX + sizeof "/../lib/megcore"];
  snprintf(folder, sizeof folder, "%s%s", file, in_library ? "/megcore" : "/../lib/megcore");
  load_folder(folder, (origin){"the installation", megcoreLogInfo});
}

void mc_plugins_load_listed(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_listed);
}

void mc_plugins_load_installed(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_installed);
}

const char* megcoreGetPluginError(size_t index) {
  mc_plugins_load_listed();
  mc_plugins_load_installed();
  return index < MAX_REFUSALS ? refusals[index] : NULL;
}

megcoreStatus_t megcoreLoadPlugin(const char* path) {
  if (path == NULL || *path == '\0') {
    return mc_report(__func__, NULL, mc_invalid("`path` is null or empty"));
  }
  return mc_report(__func__, NULL, load_as_typed(path));
}
