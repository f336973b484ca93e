/* Where in the program a call was made. */
#ifndef MEGCORE_DIAGNOSTICS_RECORDS_SITE_H_
#define MEGCORE_DIAGNOSTICS_RECORDS_SITE_H_

#include "megcore/base/error.h"

typedef struct {
  const char* call;   /* "megcoreMemcpy"; null on a thread that has made none */
  const void* caller; /* its return address */
} mc_call_site;

#define MC_THIS_CALL ((mc_call_site){__func__, __builtin_return_address(0)})

typedef struct {
  mc_call_site site;
  int64_t began; /* only while a timeline is written */
} mc_frame;

/* The thread's latest public call that was observed. */
extern MC_THREAD_LOCAL mc_frame mc_call_frame;

static inline const char* mc_site_call(mc_call_site site) {
  return site.call != NULL ? site.call : "a call";
}

typedef struct {
  char symbol[96]; /* empty unless the dynamic loader knows one */
  char text[256];  /* "/bin/train+0x1a2b (step)", where the offset is what addr2line takes */
} mc_code_name;

/* These take the loader's lock and the observers'. */
mc_code_name mc_name_code(const void* address);
mc_code_name mc_name_caller(mc_call_site site);

#endif
