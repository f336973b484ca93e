/* Finding and loading plugins. Each search happens once, and its refusals are kept. */
#ifndef MEGCORE_DEVICE_PLUGINS_H_
#define MEGCORE_DEVICE_PLUGINS_H_

#include <stddef.h>

/* Those that MEGCORE_PLUGINS names. */
void mc_plugins_load_listed(void);
/* Those installed with the library. Put off until someone looks for a backend that is not built in,
 * so that other programs never load a plugin's dependencies. */
void mc_plugins_load_installed(void);

/* Null past the last. */
const char* mc_plugins_refusal(size_t index);

#endif
