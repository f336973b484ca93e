#include "hal/host/openmp.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/library.h"

typedef struct {
  int (*omp_get_num_procs)(void);
  int (*omp_get_num_places)(void);
  int (*omp_get_place_num_procs)(int place);
  void (*omp_get_place_proc_ids)(int place, int* ids);
  int (*llvm_thread_count)(void* location); /* null in GNU's runtime */
} runtime;

bool mc_openmp_binds(void) {
  return getenv("OMP_PROC_BIND") != NULL || getenv("OMP_PLACES") != NULL ||
         getenv("GOMP_CPU_AFFINITY") != NULL || getenv("KMP_AFFINITY") != NULL;
}

static void add_place(const runtime* omp, int place, mc_cpus* cpus) {
  const int count = omp->omp_get_place_num_procs(place);
  int* ids = count > 0 ? mc_alloc((size_t)count * sizeof *ids) : NULL;
  if (ids == NULL) return;
  omp->omp_get_place_proc_ids(place, ids);
  for (int i = 0; i < count; ++i) CPU_SET_S(ids[i], sizeof *cpus, cpus->sets);
  mc_free(ids);
}

/* The places may leave CPUs out, and of those the runtime tells only how many there were. That
 * names them if they were the whole cpuset, which the kernel shows to a thread that asks for all.
 */
static void add_unplaced(size_t given, mc_cpus* cpus) {
  mc_cpus all;
  memset(&all, 0xff, sizeof all);
  if (mc_cpus_take(&all) && mc_cpus_read(0, &all) && mc_cpus_count(&all) == given) *cpus = all;
}

/* May change the calling thread's affinity. */
static void ask(const runtime* omp, mc_cpus* cpus) {
  const int places = omp->omp_get_num_places();
  mc_cpus found = {0};
  if (places > 0) add_place(omp, 0, &found);
  if (!mc_cpus_equal(&found, cpus)) return;
  for (int place = 1; place < places; ++place) add_place(omp, place, &found);
  const size_t given = (size_t)omp->omp_get_num_procs();
  if (mc_cpus_count(&found) < given) add_unplaced(given, &found);
  /* GOMP_CPU_AFFINITY may name CPUs that taskset has ruled out. */
  if (mc_cpus_count(&found) <= given) *cpus = found;
}

static void ask_library(void* library, mc_cpus* cpus) {
#define SYMBOL(name) \
  { #name, offsetof(runtime, name), true }
  static const mc_symbol symbols[] = {
      SYMBOL(omp_get_num_procs),
      SYMBOL(omp_get_num_places),
      SYMBOL(omp_get_place_num_procs),
      SYMBOL(omp_get_place_proc_ids),
      {"__kmpc_global_num_threads", offsetof(runtime, llvm_thread_count), false}};
#undef SYMBOL
  runtime omp;
  if (mc_library_bind(library, symbols, sizeof symbols / sizeof *symbols, &omp) != NULL) return;
  /* LLVM's and Intel's start at the first question, and bind whichever thread asks. */
  if (omp.llvm_thread_count != NULL && omp.llvm_thread_count(NULL) == 0) return;
  mc_cpus before;
  mc_cpus after;
  if (!mc_cpus_read(0, &before)) return;
  ask(&omp, cpus);
  if (mc_cpus_read(0, &after) && !mc_cpus_equal(&before, &after)) mc_cpus_take(&before);
}

typedef struct {
  size_t to_skip;
  char path[PATH_MAX];
} search;

/* By the start of its name, since Python's wheels add a hash to theirs. */
static int match_runtime(struct dl_phdr_info* object, size_t size, void* user) {
  (void)size;
  search* wanted = user;
  const char* name = basename(object->dlpi_name);
  const bool is_runtime = strncmp(name, "libgomp", 7) == 0 || strncmp(name, "libiomp", 7) == 0 ||
                          strncmp(name, "libomp", 6) == 0;
  if (!is_runtime || wanted->to_skip-- > 0) return 0;
  (void)snprintf(wanted->path, sizeof wanted->path, "%s", object->dlpi_name);
  return 1;
}

/* Each is opened after the walk, which holds a lock that dlopen takes second. */
void mc_openmp_unbind(mc_cpus* cpus) {
  for (size_t index = 0;; ++index) {
    search wanted = {.to_skip = index};
    if (dl_iterate_phdr(match_runtime, &wanted) == 0) return;
    void* library = dlopen(wanted.path, RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL) continue;
    ask_library(library, cpus);
    dlclose(library);
  }
}
