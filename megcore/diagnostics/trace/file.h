/* A trace's file. Each flush ends it with its trailer, which the next overwrites, so that it can be
 * read while the program runs, after a crash, and when the disk is full. A pipe gets the trailer
 * only at the end. Under the observers' lock. */
#ifndef MEGCORE_DIAGNOSTICS_TRACE_FILE_H_
#define MEGCORE_DIAGNOSTICS_TRACE_FILE_H_

#include <megcore_cdefs.h>

typedef struct mc_trace_file mc_trace_file;

/* Needs no lock. `trailer` is a constant. */
megcoreStatus_t mc_trace_file_open(const char* path, const char* header, const char* trailer,
                                   mc_trace_file** opened);

/* A record has at most this many bytes. */
enum { MC_TRACE_RECORD_BYTES = 8192 };

/* These add to the present record. */
void mc_trace_print(mc_trace_file* file, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
/* As the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void mc_trace_escape(mc_trace_file* file, const char* text);

/* The file may be flushed here. The first write that fails is logged, and later records dropped. */
void mc_trace_end_record(mc_trace_file* file);

/* Returns any failure of a write. */
megcoreStatus_t mc_trace_file_close(mc_trace_file* file);
/* Writes nothing more: the file is the parent process's. */
void mc_trace_file_abandon(mc_trace_file* file);

#endif
