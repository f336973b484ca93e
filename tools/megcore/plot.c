#include "tools/megcore/plot.h"

#include <string.h>

#include "hal/host/text.h"

enum { LEFT = 80, TOP = 56, WIDTH = MC_PLOT_COLUMNS, HEIGHT = 280, MOST_TICKS = 8 };

#define LIVE_COLOUR "#1f6fb2"
#define RESERVED_COLOUR "#f2b366"
#define RECORDED_COLOUR "#555"

/* The length of the UTF-8 character at `at` if XML allows it, else 0. */
static size_t character_size(const unsigned char* at) {
  if (*at < 0x80) return *at >= ' ';
  const size_t size = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
  unsigned code = *at & 0xffU >> (size + 1);
  for (size_t i = 1; i < size; ++i) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3f);
  }
  static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
  const int is_barred = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
  return code < least[size] || code > 0x10ffff || is_barred ? 0 : size;
}

static void write_escaped(const char* text, FILE* out) {
  for (const unsigned char* at = (const unsigned char*)text; *at != '\0';) {
    const size_t size = character_size(at);
    if (size == 0 || strchr("<>&\"'", *at) != NULL) {
      fprintf(out, "&#%d;", size == 0 ? 0xfffd : *at);
    } else {
      fwrite(at, 1, size, out);
    }
    at += size > 0 ? size : 1;
  }
}

static double y_of(size_t bytes, size_t top) {
  return TOP + HEIGHT * (1 - (double)bytes / (double)top);
}

static void write_area(const mc_plot* plot, const size_t* bytes, size_t top, const char* colour,
                       FILE* out) {
  fprintf(out, "<path fill=\"%s\" d=\"M%d %d", colour, LEFT, TOP + HEIGHT);
  for (size_t i = 0; i < plot->count; ++i) {
    if (i + 1 < plot->count && bytes[i + 1] == bytes[i]) continue;
    fprintf(out, "V%.1fH%.5g", y_of(bytes[i], top), LEFT + (double)((i + 1) * WIDTH) / plot->count);
  }
  fprintf(out, "V%dZ\"/>\n", TOP + HEIGHT);
}

static size_t peak_of(const size_t* bytes, size_t count) {
  size_t peak = 0;
  for (size_t i = 0; i < count; ++i) peak = bytes[i] > peak ? bytes[i] : peak;
  return peak;
}

static void write_key(int x, const char* colour, const char* name, size_t peak, FILE* out) {
  fprintf(out,
          "<rect x=\"%d\" y=\"33\" width=\"12\" height=\"12\" fill=\"%s\"/>"
          "<text x=\"%d\" y=\"44\">%s, peak %s</text>\n",
          x, colour, x + 18, name, mc_format_size(peak).text);
}

static void write_recorded(size_t bytes, size_t top, FILE* out) {
  write_key(LEFT + 380, RECORDED_COLOUR, "recorded reserve", bytes, out);
  fprintf(out, "<path stroke=\"%s\" stroke-dasharray=\"6 4\" d=\"M%d %.1fh%d\"/>\n",
          RECORDED_COLOUR, LEFT, y_of(bytes, top), WIDTH);
}

void mc_plot_write(const mc_plot* plot, const char* title, FILE* out) {
  const size_t peak = peak_of(plot->reserved, plot->count);
  const size_t highest = peak > plot->recorded ? peak : plot->recorded;
  size_t tick = 1;
  while (highest / tick >= MOST_TICKS) tick *= 2;
  const size_t top = (highest / tick + 1) * tick;
  fprintf(out,
          "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" "
          "font-family=\"sans-serif\" font-size=\"12\">\n"
          "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
          "<text x=\"%d\" y=\"22\" font-size=\"15\">",
          LEFT + WIDTH + 30, TOP + HEIGHT + 44, LEFT);
  write_escaped(title, out);
  fputs("</text>\n", out);
  write_key(LEFT, LIVE_COLOUR, "live", peak_of(plot->live, plot->count), out);
  write_key(LEFT + 180, RESERVED_COLOUR, "reserved", peak, out);
  for (size_t bytes = 0; bytes <= top; bytes += tick) {
    fprintf(out,
            "<path stroke=\"#ddd\" d=\"M%d %.1fh%d\"/>"
            "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
            LEFT, y_of(bytes, top), WIDTH, LEFT - 8, y_of(bytes, top) + 4,
            mc_format_size(bytes).text);
  }
  write_area(plot, plot->reserved, top, RESERVED_COLOUR, out);
  write_area(plot, plot->live, top, LIVE_COLOUR, out);
  if (plot->recorded > 0) write_recorded(plot->recorded, top, out);
  for (size_t quarter = 0; quarter <= 4; quarter += plot->steps < 100 ? 4 : 1) {
    fprintf(out, "<text x=\"%zu\" y=\"%d\" text-anchor=\"middle\">%zu</text>\n",
            LEFT + quarter * WIDTH / 4, TOP + HEIGHT + 18, plot->steps * quarter / 4);
  }
  fprintf(out,
          "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">allocations and frees</text>\n</svg>\n",
          LEFT + WIDTH / 2, TOP + HEIGHT + 36);
}
