/* The hooks through which the checker and the tracer watch the core. Each is one branch while both
 * are off.
 *
 * The hooks for waits belong only where the program has asked for the order. A wait that the core
 * makes for its own reasons, or because a backend cannot queue something, has none. */
#ifndef MEGCORE_DIAGNOSTICS_OBSERVE_H_
#define MEGCORE_DIAGNOSTICS_OBSERVE_H_

#include "megcore/diagnostics/records/site.h"
#include "megcore/diagnostics/records/state.h"
#include "megcore/queue/command.h"

struct mc_device;
struct mc_queue;

enum { MC_CHECKER = 1 << 0, MC_TIMELINE = 1 << 1, MC_ALLOCATION_TRACE = 1 << 2 };

/* Changes under the lock. */
extern __attribute__((visibility("hidden"))) _Atomic unsigned mc_observers;

static inline bool mc_observer_is_on(unsigned observers) {
  return __builtin_expect(atomic_load_explicit(&mc_observers, memory_order_relaxed) & observers, 0);
}

static inline bool mc_observed(void) {
  return mc_observer_is_on(~0U);
}

/* MC_OBSERVE(host_wait(queue, NULL)) calls mc_observe_host_wait if anyone observes. */
#define MC_OBSERVE(hook) (mc_observed() ? mc_observe_##hook : (void)0)

/* Hooks to call through MC_OBSERVE. Those for waits need a thread that holds no lock. */

void mc_observe_call(const char* name, const void* caller);
void mc_observe_record(struct mc_queue* queue, mc_observed_event* event);
/* `waiter` has been ordered after `event` of `source`, or with null after its work so far. */
void mc_observe_wait(struct mc_queue* waiter, struct mc_queue* source,
                     const mc_observed_event* event);
/* Likewise the host. */
void mc_observe_host_wait(struct mc_queue* source, const mc_observed_event* event);
/* Likewise, where the host learns this in passing, as in a callback. */
void mc_observe_seen(struct mc_queue* source, const mc_observed_event* event);
/* The host has waited for all queues of a device. */
void mc_observe_device_wait(void);

/* `queue` is null unless the allocation or the free is in its order. */
void mc_observe_allocation(struct mc_device* device, struct mc_queue* queue, mc_region_kind kind,
                           const void* address, size_t size);
void mc_observe_free(struct mc_device* device, struct mc_queue* queue, mc_region_kind kind,
                     const void* address);
void mc_observe_reserved_bytes(struct mc_device* device, mc_region_kind kind);
/* These addresses are about to go back to the backend, which may give them to anyone. */
void mc_observe_release(const void* address, size_t size);
void mc_observe_last_handle(struct mc_device* device);

/* mc_queue_submit's work, with `submit` for what it does unobserved. */
megcoreStatus_t mc_observe_submit(struct mc_queue* queue, const mc_command* command,
                                  megcoreStatus_t (*submit)(struct mc_queue*, const mc_command*));

/* These are called whether or not anyone observes. */

/* Checks the environment, and applies it the first time that it is valid. */
megcoreStatus_t mc_observe_settings(void);
void mc_observe_new_queue(mc_observed_queue* queue, struct mc_device* device);
void mc_observed_event_share(mc_observed_event* copy, const mc_observed_event* event);
void mc_observed_event_drop(mc_observed_event* event);

/* For the observers themselves. The lock nests inside those of pools, queues and devices. Under it,
 * nothing waits or calls a backend or the dynamic loader. */
void mc_observers_lock(void);
void mc_observers_unlock(void);
void mc_observers_switch(unsigned observer, bool on);

#endif
