#include "megcore/diagnostics/check/freed_addresses.h"

#include <string.h>
#include <sys/mman.h>

#include "hal/host/pages.h"
#include "hal/host/protection.h"
#include "megcore/memory/pool/quarantine.h"

bool mc_check_hold_back(const mc_region* region, size_t size) {
  mc_device* device = region->device;
  /* Less than a page comes from malloc. A memory tool holds that back itself, and names the free.
   */
  const bool is_tools = mc_default_pool(device)->has_red_zones && size < device->limits.pageSize;
  return strcmp(device->slots.name, "cpu") == 0 && region->range == NULL && !is_tools &&
         mc_quarantine_adopt(device, region->allocation, size);
}

/* The addresses of freed opaque allocations, as a ring under the observers' lock. Whatever the
 * process mapped there would make a stale pointer look like the host's own memory. */
enum { MAX_HELD = 4096, MAX_HELD_BYTES = 1 << 30, SHARE_OF_LIMIT = 16 };
static struct {
  struct {
    void* mapping;
    size_t size;
  } ring[MAX_HELD];
  size_t first;
  size_t count;
  size_t bytes;
} held;

static void unmap_oldest(size_t most, size_t most_bytes) {
  for (; held.count > most || held.bytes > most_bytes; --held.count) {
    munmap(held.ring[held.first].mapping, held.ring[held.first].size);
    held.bytes -= held.ring[held.first].size;
    held.first = (held.first + 1) % MAX_HELD;
  }
}

void mc_check_hold_addresses(void* mapping, size_t size) {
  const size_t most_bytes = mc_min(MAX_HELD_BYTES, mc_pages_limit() / SHARE_OF_LIMIT);
  if (size > most_bytes) {
    munmap(mapping, size);
    return;
  }
  mc_lock(&mc_observers_lock);
  unmap_oldest(MAX_HELD - 1, most_bytes - size);
  const size_t at = (held.first + held.count++) % MAX_HELD;
  held.ring[at].mapping = mapping;
  held.ring[at].size = size;
  held.bytes += size;
  mc_unlock(&mc_observers_lock);
}

void mc_check_stop_holding(void) {
  mc_lock(&mc_observers_lock);
  unmap_oldest(0, 0);
  mc_unlock(&mc_observers_lock);
  /* A host function cannot keep a device from closing, so there it is left to the next trim. */
  if (mc_thread.in_host_function != 0) return;
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (mc_quarantined(device->account) == 0 || mc_device_is_unusable(device)) continue;
    mc_lock(&device->backend->lock);
    mc_quarantines_empty(device);
    mc_unlock(&device->backend->lock);
  }
}

static bool is_in_use(mc_device* device, const void* address) {
  if (mc_regions_find(address) != NULL || mc_probe_byte(address) != MC_PROTECTION_NONE) return true;
  int on_device = 0;
  return device->slots.identify != NULL &&
         (device->slots.identify(device->native, address, &on_device) != megcoreSuccess ||
          on_device);
}

bool mc_finding_is_outdated(const mc_finding* finding, mc_device* device, const void* address) {
  if (finding->hazard != MC_HAZARD_FREED || finding->block.state != MC_LEDGER_RELEASED ||
      !is_in_use(device, address)) {
    return false;
  }
  mc_lock(&mc_observers_lock);
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block != NULL && block->state == MC_LEDGER_RELEASED) mc_ledger_remove(block);
  mc_unlock(&mc_observers_lock);
  return true;
}
