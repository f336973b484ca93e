/* Holding the CPU's freed memory back. */
#include <string.h>

#include "hal/host/pages.h"
#include "hal/host/protection.h"
#include "megcore/diagnostics/check/check.h"

enum { MAX_HELD = 1024, MAX_HELD_BYTES = 64 << 20 };
/* Nor more than one part in this many of a limit on the process. */
enum { LIMIT_SHARE = 16 };

typedef struct {
  void* allocation;
  size_t size;
} held_block;

/* A ring, under the observers' lock. */
static held_block held[MAX_HELD];
static size_t oldest;
static _Atomic size_t count;
static size_t bytes;

static bool is_cpu(const mc_device* device) {
  return strcmp(device->slots.name, "cpu") == 0;
}

/* Lets go of the lock meanwhile. */
static void free_oldest(mc_device* device) {
  mc_assert_held(&mc_observers_lock);
  const held_block block = held[oldest];
  oldest = (oldest + 1) % MAX_HELD;
  --count;
  bytes -= block.size;
  mc_ledger_release(block.allocation, block.size);
  mc_unlock(&mc_observers_lock);
  device->slots.free(device->native, block.allocation, block.size);
  mc_lock(&mc_observers_lock);
}

bool mc_quarantine_take(const mc_region* region, size_t size) {
  if (!is_cpu(region->device)) return false;
  const size_t most = mc_min(MAX_HELD_BYTES, mc_pages_limit() / LIMIT_SHARE);
  if (size > most) return false;
  mc_lock(&mc_observers_lock);
  while (count == MAX_HELD || bytes + size > most) free_oldest(region->device);
  held[(oldest + count++) % MAX_HELD] = (held_block){region->allocation, size};
  bytes += size;
  mc_unlock(&mc_observers_lock);
  return true;
}

void mc_quarantine_empty(mc_device* device) {
  if (count == 0 || !is_cpu(device)) return;
  mc_lock(&mc_observers_lock);
  while (count > 0) free_oldest(device);
  mc_unlock(&mc_observers_lock);
}

bool mc_address_is_in_use(mc_device* device, const void* address) {
  if (mc_regions_find(address) != NULL || mc_probe_byte(address) != MC_PROTECTION_NONE) return true;
  int on_device = 0;
  return device->slots.identify != NULL &&
         (device->slots.identify(device->native, address, &on_device) != megcoreSuccess ||
          on_device);
}
