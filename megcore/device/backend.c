#include "megcore/device/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <megcore_device.h>
#include <megcore_plugin.h>

#include "hal/host/descriptor.h"
#include "hal/host/spawn.h"
#include "hal/host/text.h"
#include "megcore/device/contract.h"
#include "megcore/device/device.h"

/* The contract names no pthread_t, which would bring all of <pthread.h> into every plugin. */
static int start_thread(void* thread, const char* name, void* (*body)(void*), void* argument) {
  return mc_thread_start(thread, name, body, argument);
}

static const megcoreBackendServices_t services = {.structSize = sizeof services,
                                                  .fail = mc_backend_fail,
                                                  .log = mc_log,
                                                  .startThread = start_thread};

/* Readers walk the list without the lock: it only grows. */
static mc_mutex registry_lock;
static _Atomic(mc_backend*) backends;
static _Atomic bool has_builtins;

static mc_backend* named(const char* name) {
  mc_backend* backend = backends;
  while (backend != NULL && strcmp(backend->table.name, name) != 0) backend = backend->next;
  return backend;
}

static megcoreStatus_t add(megcoreBackendEntry_t entry) {
  _Atomic(mc_backend*)* end = &backends;
  for (mc_backend* other = backends; other != NULL; other = other->next) {
    if (other->entry == entry) return megcoreSuccess;
    end = &other->next;
  }
  megcoreBackend_t table;
  size_t option_count = 0;
  const megcoreStatus_t status = mc_contract_read_table(entry(&services), &table, &option_count);
  if (status != megcoreSuccess) return status;
  if (named(table.name) != NULL) {
    return mc_fail(megcoreErrorInvalidPlugin, "duplicate name: there is already a backend \"%s\"",
                   table.name);
  }
  mc_backend* backend = mc_alloc(sizeof *backend);
  if (backend == NULL) return mc_fail_host_memory();
  backend->entry = entry;
  backend->table = table;
  backend->option_count = option_count;
  *end = backend;
  return megcoreSuccess;
}

static megcoreStatus_t add_builtins(void) {
  if (has_builtins) return megcoreSuccess;
  mc_process_start();
  megcoreStatus_t status = megcoreSuccess;
  mc_lock(&registry_lock);
  for (size_t i = 0; mc_assembly.backends[i] != NULL && status == megcoreSuccess; ++i) {
    status = add(mc_assembly.backends[i]);
  }
  has_builtins = status == megcoreSuccess;
  mc_unlock(&registry_lock);
  return status;
}

megcoreStatus_t mc_backend_register(megcoreBackendEntry_t entry) {
  megcoreStatus_t status = add_builtins();
  if (status != megcoreSuccess) return status;
  mc_lock(&registry_lock);
  status = add(entry);
  mc_unlock(&registry_lock);
  return status;
}

static megcoreStatus_t prepare(void) {
  megcoreStatus_t status = mc_log_check_setting();
  if (status == megcoreSuccess) status = add_builtins();
  if (status == megcoreSuccess) mc_plugins_load_listed();
  return status == megcoreSuccess ? mc_assembly.hooks->read_settings() : status;
}

static void explain_unknown(const char* name) {
  mc_set_message("there is no backend \"%.64s\"; the backends are", name);
  for (const mc_backend* backend = backends; backend != NULL; backend = backend->next) {
    mc_set_message("%s %s%s", mc_message(), backend->table.name, backend->next ? "," : "");
  }
  mc_set_message("%s; to add a plugin, name its file in MEGCORE_PLUGINS", mc_message());
  const char* refusal = NULL;
  for (size_t i = 0; (refusal = megcoreGetPluginError(i)) != NULL; ++i) {
    mc_set_message("%s; %s", mc_message(), refusal);
  }
}

megcoreStatus_t mc_backend_find(const char* name, mc_backend** backend) {
  const megcoreStatus_t status = prepare();
  if (status != megcoreSuccess) return status;
  if (named(name) == NULL) mc_plugins_load_installed();
  *backend = named(name);
  if (*backend != NULL) return megcoreSuccess;
  explain_unknown(name);
  return megcoreErrorInvalidArgument;
}

static mc_backend* of_platform(megcorePlatform_t platform) {
  mc_backend* backend = backends;
  while (backend != NULL && backend->table.platform != platform) backend = backend->next;
  return backend;
}

megcoreStatus_t mc_backend_find_platform(megcorePlatform_t platform, mc_backend** backend) {
  const megcoreStatus_t status = prepare();
  if (status != megcoreSuccess) return status;
  if (platform == megcorePlatformOther) {
    return mc_invalid("megcorePlatformOther names no one backend; use megcoreOpenDevice");
  }
  if (of_platform(platform) == NULL) mc_plugins_load_installed();
  *backend = of_platform(platform);
  if (*backend != NULL) return megcoreSuccess;
  const bool known = platform == megcorePlatformROCM || platform == megcorePlatformCambricon;
  return mc_fail(known ? megcoreErrorUnsupported : megcoreErrorInvalidArgument,
                 "no backend serves platform %d; a plugin can add one", (int)platform);
}

megcoreStatus_t mc_fail_unusable(megcoreStatus_t unusable) {
  if (unusable == megcoreErrorForked) {
    return mc_fail(unusable,
                   "this stayed behind in the parent at a fork; in the child, use an inline or new "
                   "CPU handle, or start the process with exec");
  }
  return mc_fail(unusable, "the process is exiting, and the vendor's runtime may be gone");
}

megcoreStatus_t mc_fail_in_host_function(void) {
  return mc_fail(megcoreErrorNotPermitted,
                 "a host function or kernel may not submit, allocate or wait");
}

megcoreStatus_t mc_backend_lock(mc_backend* backend) {
  if (mc_thread.in_host_function != 0) return mc_fail_in_host_function();
  if (backend->unusable != megcoreSuccess) return mc_fail_unusable(backend->unusable);
  backend->started = true;
  mc_lock(&backend->lock);
  return megcoreSuccess;
}

static void bar_at_exit(int exit_code, void* argument) {
  (void)exit_code;
  mc_backend* backend = argument;
  if (backend->unusable == megcoreSuccess) backend->unusable = megcoreErrorNotPermitted;
  mc_devices_mark_unusable(backend, megcoreErrorNotPermitted);
}

/* Exit handlers run newest first, so this one runs before any that the runtime has installed. */
static void outlive_runtime(mc_backend* backend) {
  if (backend->table.platform != megcorePlatformCPU) on_exit(bar_at_exit, backend);
}

megcoreStatus_t mc_backend_count(mc_backend* backend, int* count) {
  mc_assert_held(&backend->lock);
  /* A vendor's runtime opens its driver here, and when a device is opened. */
  mc_streams_plug();
  const megcoreStatus_t status = backend->table.count(count);
  mc_streams_unplug();
  if (status != megcoreSuccess) return status;
  if (*count <= 0) return mc_fail(megcoreErrorNoDevice, "the runtime reports no device");
  if (!backend->has_counted) outlive_runtime(backend);
  backend->has_counted = true;
  return megcoreSuccess;
}

/* Runtimes put off part of their start, exit handlers included, until a device is first opened. */
void mc_backend_note_open(mc_backend* backend) {
  mc_assert_held(&backend->lock);
  if (!backend->has_opened) outlive_runtime(backend);
  backend->has_opened = true;
}

void mc_backends_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_BEFORE) mc_fork_lock(&registry_lock, phase);
  for (mc_backend* backend = backends; backend != NULL; backend = backend->next) {
    if (phase == MC_FORK_CHILD) backend->pin_lock = (mc_mutex){0};
    if (backend->table.flags & megcoreBackendSurvivesFork) {
      mc_fork_lock(&backend->lock, phase);
    } else if (phase == MC_FORK_CHILD && backend->started) {
      backend->unusable = megcoreErrorForked;
    }
  }
  if (phase != MC_FORK_BEFORE) mc_fork_lock(&registry_lock, phase);
}

const char* megcoreGetBackendName(size_t index) {
  if (add_builtins() != megcoreSuccess) return NULL;
  mc_plugins_load_listed();
  mc_plugins_load_installed();
  const mc_backend* backend = backends;
  for (; backend != NULL && index > 0; --index) backend = backend->next;
  return backend != NULL ? backend->table.name : NULL;
}

static megcoreStatus_t count_devices(const char* name, int* count, mc_backend** backend) {
  if (name == NULL) return mc_fail_null("backend");
  if (count == NULL) return mc_fail_null("count");
  char copy[2 * MC_BACKEND_NAME_SIZE];
  megcoreStatus_t status = mc_backend_find(mc_fold(copy, sizeof copy, name), backend);
  if (status == megcoreSuccess) status = mc_backend_lock(*backend);
  if (status != megcoreSuccess) return status;
  int found = 0;
  status = mc_backend_count(*backend, &found);
  mc_unlock(&(*backend)->lock);
  if (status == megcoreSuccess) *count = found;
  return status;
}

megcoreStatus_t megcoreGetDeviceCount(const char* backend, int* count) {
  mc_backend* found = NULL;
  const megcoreStatus_t status = count_devices(backend, count, &found);
  return mc_report(__func__, found != NULL ? found->table.name : NULL, status);
}

megcoreStatus_t megcoreRegisterBackend(megcoreBackendEntry_t entry) {
  return mc_report(__func__, NULL, entry ? mc_backend_register(entry) : mc_fail_null("entry"));
}
