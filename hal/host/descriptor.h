/* Keeping descriptors off 0, 1 and 2. Where a program has closed its standard streams, a new
 * descriptor would take one's number, and whatever the program then prints would land in it.
 * The core guards a vendor's runtime in the same way while it starts, opens a device, exports or
 * imports. */
#ifndef MEGCORE_HAL_HOST_DESCRIPTOR_H_
#define MEGCORE_HAL_HOST_DESCRIPTOR_H_

#include <stdbool.h>

/* Wraps any call that returns a new descriptor, or -1 with errno set. */
#define MC_NEW_DESCRIPTOR(call) (mc_streams_plug(), mc_streams_unplug_after(call))

/* Between these two, each closed stream's number is taken by a plug, on which reads and writes fail
 * as before. They nest, on any thread, and keep errno. */
void mc_streams_plug(void);
void mc_streams_unplug(void);

/* Unplugs. If a stream was closed meanwhile and the descriptor got its number, moves it; that may
 * fail with -1, and closes it. */
int mc_streams_unplug_after(int descriptor);

void mc_streams_before_fork(void);
void mc_streams_after_fork(bool in_child);

#endif
