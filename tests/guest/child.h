/* Each scenario changes a limit or a mode for good, so it gets a process of its own. */
#ifndef MEGCORE_TESTS_GUEST_CHILD_H_
#define MEGCORE_TESTS_GUEST_CHILD_H_

#include "tests/stress/harness.h"

#define GIB ((size_t)1 << 30)

/* The device of the running scenario. */
extern const char* spec;

/* Prints how it went, and goes on either way. */
void run_in_child(const char* name, void (*scenario)(void), const char* device);
#define RUN(scenario, device) run_in_child(#scenario, scenario, device)
/* For main to return. */
int verdict(void);

/* Begins the scenario again in a fresh program, for what is read at load time. There it returns. */
void restart(void);
bool is_restarted(void);

/* Ends the scenario. */
_Noreturn void skip(const char* reason);

Dev open_device(void);
Comp open_queue(Dev device, unsigned threads);
megcoreDeviceInfo_t info_of(Dev device);
bool error_says(const char* text);
/* Null on failure. */
void* allocate_shareable(Dev device, size_t size);

/* Runs `visit` once on each thread of a job of two, or skips if there is only one CPU. */
void on_both_threads(Comp queue, void (*visit)(void));
/* Runs it in a host function, and waits. */
void in_host_function(Comp queue, void (*visit)(void));
/* Runs it in an event's callback, and waits. */
void in_callback(void (*visit)(void));

/* Allocates from the pool, fills the block and checks its start. */
void* use_block(Comp queue, size_t size);
/* Frees it, and trims the pool. */
void drop_block(Dev device, Comp queue, void* block);

void set_limit(int resource, size_t value);
/* A path in a temporary folder, good until the next call. */
const char* scratch_file(const char* name);
/* A size from /proc/self/status, such as "VmRSS". */
size_t status_bytes(const char* key);

#endif
