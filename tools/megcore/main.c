#include "tools/megcore/program.h"
#include "tools/megcore/replay.h"

int main(int argc, char** argv) {
  const mc_command* const commands[] = {&mc_info_command, &mc_bench_command, &mc_replay_command,
                                        NULL};
  return mc_run_program(&(mc_program){"megcore", commands}, argc > 0 ? argv + 1 : argv);
}
