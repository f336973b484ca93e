/* Adding backends. At first use megcore also loads the files and folders listed in MEGCORE_PLUGINS
 * (separated by colons), then the plugins installed with it. A backend is never unloaded, and one
 * that is refused leaves the others usable. */
#ifndef MEGCORE_PLUGIN_H_
#define MEGCORE_PLUGIN_H_

#include "megcore_backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a shared library that exports megcorePluginEntry. Loading it again does nothing. */
MEGCORE_API megcoreStatus_t megcoreLoadPlugin(const char* path);

/* The same for a backend that is linked into the program. */
MEGCORE_API megcoreStatus_t megcoreRegisterBackend(megcoreBackendEntry_t entry);

/* Why a plugin from MEGCORE_PLUGINS or the installation was refused, valid for ever; null past the
 * last such plugin. */
MEGCORE_API const char* megcoreGetPluginError(size_t index);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_PLUGIN_H_ */
