/* One line of progress on stderr, if that is a terminal. */
#ifndef MEGCORE_TOOLS_MEGCORE_PROGRESS_H_
#define MEGCORE_TOOLS_MEGCORE_PROGRESS_H_

#include <stdint.h>

/* Shows "reading 12 MiB". Cheap while the amount stays the same; 0 shows nothing. */
void mc_progress(const char* activity, uint64_t amount, const char* unit);

/* Erases the line, if there is one. */
void mc_progress_end(void);

#endif
