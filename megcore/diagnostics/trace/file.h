/* A trace's file. Records gather in memory and a thread writes them, so that no call waits for the
 * disk or the reader. Each write ends the file with its trailer, which the next overwrites, so that
 * it can be read while the program runs, after a crash, and when the disk is full. A pipe gets the
 * trailer only at the end. Open and close take the observers' lock, and the rest are under it. */
#pragma once

#include <stdbool.h>

#include <megcore_cdefs.h>

typedef struct mc_trace_file mc_trace_file;

/* One call at a time. `trailer` is a constant, and tells the kinds of trace apart. If a trace of
 * the same kind has the file, this one replaces its contents once that has been closed. A path that
 * `is_inherited`, from a variable, gives way to one beside it if another process has the file. */
megcoreStatus_t mc_trace_file_open(const char* path, bool is_inherited, const char* header,
                                   const char* trailer, mc_trace_file** opened);

/* A record has at most this many bytes. */
enum { MC_TRACE_RECORD_BYTES = 8192 };

/* These add to the present record. */
void mc_trace_print(mc_trace_file* file, const char* format, ...)
    __attribute__((format(printf, 2, 3)));
/* As the inside of a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void mc_trace_escape(mc_trace_file* file, const char* text);

/* The first failure, of a write or for lack of memory, is logged, and later records dropped. */
void mc_trace_end_record(mc_trace_file* file);

/* Waits for as long as the writing advances. Returns any failure. */
megcoreStatus_t mc_trace_file_close(mc_trace_file* file);
/* Writes nothing more: all files are the parent process's. */
void mc_trace_files_abandon(void);
