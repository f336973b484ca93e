/* megcore replay: a recording of allocations through a device's default pool. */
#ifndef MEGCORE_TOOLS_MEGCORE_REPLAY_H_
#define MEGCORE_TOOLS_MEGCORE_REPLAY_H_

#include "tools/megcore/command.h"
#include "tools/megcore/load.h"

/* Runs with mc_load_table. */
extern const mc_command mc_replay_command;

/* Runs that command with any loader. */
int mc_replay(const mc_arguments* arguments, mc_loader load);

#endif
