#include "tools/megcore/report.h"

#include <inttypes.h>

#include "hal/host/text.h"
#include "tools/megcore/command.h"
#include "tools/megcore/json.h"

static const char cut_note[] = "the last line has no line end, so the file may have been cut short";

static size_t recorded_live(const mc_origin* origin, const mc_figures* figures) {
  return origin->peak_live > 0 ? origin->peak_live : figures->peak_live;
}

static void print_bytes(const char* label, size_t bytes) {
  printf("%-14s %zu bytes (%s)", label, bytes, mc_format_size(bytes).text);
}

static void print_line(const char* label, const char* text) {
  printf("%-14s ", label);
  mc_print_text(stdout, text);
  putchar('\n');
}

static void print_counts(const mc_trace* trace, const mc_origin* origin) {
  printf("allocations    %zu", trace->block_count);
  if (origin->earlier_blocks > 0) printf(" (%zu before the recording)", origin->earlier_blocks);
  printf(", and %zu frees", trace->step_count - trace->block_count);
  if (origin->stream_count > 1) printf(", on %zu streams", origin->stream_count);
  putchar('\n');
}

static void print_recorded(const mc_origin* origin, const mc_figures* figures) {
  const size_t live = recorded_live(origin, figures);
  print_bytes("recorded", origin->peak_reserved);
  if (live > 0) {
    printf(", %.3f times %speak live", (double)origin->peak_reserved / (double)live,
           live != figures->peak_live ? "its own " : "");
  }
  putchar('\n');
  if (live <= figures->peak_live) return;
  const size_t unlisted = live - figures->peak_live;
  print_bytes("not listed", unlisted);
  printf(" more were live; with them we would reserve about %s\n",
         mc_format_size(figures->peak_reserved + unlisted).text);
}

void mc_report_text(const mc_trace* trace, const mc_origin* origin, const mc_figures* figures) {
  if (origin->device != NULL) print_line("from device", origin->device);
  print_counts(trace, origin);
  print_bytes("peak live", figures->peak_live);
  putchar('\n');
  print_bytes("peak reserved", figures->peak_reserved);
  if (figures->peak_live > 0) {
    printf(", %.3f times peak live", (double)figures->peak_reserved / (double)figures->peak_live);
  }
  putchar('\n');
  if (origin->peak_reserved > 0) print_recorded(origin, figures);
  printf("vendor calls   %" PRIu64 "\n", figures->backend_calls);
  printf("time           %.3f ms\n", (double)figures->nanoseconds / 1e6);
  for (const char* const* note = origin->notes; note && *note; ++note) print_line("note", *note);
  if (trace->lacks_line_end) print_line("note", cut_note);
}

static void write_notes(mc_json* json, const mc_trace* trace, const mc_origin* origin) {
  if (!trace->lacks_line_end && (origin->notes == NULL || *origin->notes == NULL)) return;
  mc_json_open(json, "notes", '[');
  for (const char* const* note = origin->notes; note && *note; ++note) {
    mc_json_string(json, NULL, *note);
  }
  if (trace->lacks_line_end) mc_json_string(json, NULL, cut_note);
  mc_json_close(json, ']');
}

void mc_report_json(const mc_trace* trace, const mc_origin* origin, const mc_figures* figures) {
  mc_json json = {0};
  mc_json_open(&json, NULL, '{');
  mc_json_integer(&json, "allocations", trace->block_count);
  mc_json_integer(&json, "frees", trace->step_count - trace->block_count);
  mc_json_integer(&json, "earlierAllocations", origin->earlier_blocks);
  mc_json_integer(&json, "streams", origin->stream_count);
  mc_json_integer(&json, "peakLiveBytes", figures->peak_live);
  mc_json_integer(&json, "peakReservedBytes", figures->peak_reserved);
  mc_json_integer(&json, "vendorCalls", figures->backend_calls);
  mc_json_integer(&json, "nanoseconds", (uint64_t)figures->nanoseconds);
  if (origin->device != NULL) mc_json_string(&json, "recordedDevice", origin->device);
  if (origin->peak_reserved > 0) {
    mc_json_integer(&json, "recordedPeakLiveBytes", recorded_live(origin, figures));
    mc_json_integer(&json, "recordedPeakReservedBytes", origin->peak_reserved);
  }
  write_notes(&json, trace, origin);
  mc_json_close(&json, '}');
}
