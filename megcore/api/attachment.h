/* Values that layers above keep with a computing handle. */
#ifndef MEGCORE_API_ATTACHMENT_H_
#define MEGCORE_API_ATTACHMENT_H_

#include "megcore/api/call.h"

/* Runs the destructors of a handle's `attachments`, newest first. No other thread holds it. */
void mc_attachments_destroy(void* list);

#endif
