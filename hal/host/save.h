/* Writing a whole file on the program's own thread. */
#ifndef MEGCORE_HAL_HOST_SAVE_H_
#define MEGCORE_HAL_HOST_SAVE_H_

#include <stddef.h>

/* Creates or replaces the file. Returns 0 or an errno value: the limit on file sizes and a closed
 * pipe are errors, and raise no signal. */
int mc_save_file(const char* path, const void* bytes, size_t size);

#endif
