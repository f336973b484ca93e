/* Writing a file on the program's own thread. */
#ifndef MEGCORE_HAL_HOST_SAVE_H_
#define MEGCORE_HAL_HOST_SAVE_H_

#include <stddef.h>

/* Creates or empties the file. Returns its descriptor, or -1 with errno set. */
int mc_save_open(const char* path);

/* Returns 0 or an errno value: the limit on file sizes and a closed pipe are errors, and raise no
 * signal. */
int mc_save_write(int file, const void* bytes, size_t size);

#endif
