/* A token names a grant. While a process has any, a thread of its own sleeps on a socket and hands
 * the memory to the importers that the grants admit. */
#pragma once

#include "megcore/api/sharing/token.h"
#include "megcore/memory/physical.h"

/* Sets the token's key and socket. Granting again to the same process gives the same ones. The
 * grant lasts as long as the memory has users, of which the caller is one. */
megcoreStatus_t mc_grants_add(mc_physical* physical, int process, mc_token* token);

/* Adds a user to the memory of a token from this very process. For any other, leaves *physical null
 * and succeeds. */
megcoreStatus_t mc_grants_join(const mc_device* device, const mc_token* token,
                               mc_physical** physical);

void mc_grants_at_fork(mc_fork_phase phase);
