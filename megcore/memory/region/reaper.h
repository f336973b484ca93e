/* Giving memory back to a backend whose calls for that may wait for all of the device's work. A
 * thread makes them, and lasts as long as it has any to make. */
#pragma once

#include "megcore/memory/region/region.h"

/* Has `finish` called on that thread, or at once if the backend needs none or it cannot start. No
 * queued work uses the memory, and `bytes` is its size. Not from a host function. */
void mc_reap(mc_retired* retired);

/* Destroys in that way a region that has left the index, and drops its reference to the device. */
void mc_release_now(mc_region* region);

extern MC_THREAD_LOCAL bool mc_reaper_is_this_thread;

/* Waits for the thread while it gets on, which it does unless the backend holds it up. */
void mc_reaper_await(struct mc_device* device);
