/* Sums one vector from each MPI rank. The ranks of a machine share their device memory with a
 * leader, who adds it up; only the leaders send data, from pinned memory.
 *
 *   mpicc allreduce.c $(pkg-config --cflags --libs megcore) -o allreduce
 *   mpiexec -n 2 ./allreduce [BACKEND]
 *
 * megcore has no transport of its own. This has run with MPICH and two ranks on one machine, on cpu
 * and sim.
 */
#include <megcore.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1 << 16, BYTES = COUNT * sizeof(float), LEADER = 0 };

static void stop_all_ranks(megcoreStatus_t status, const char* message, void* user) {
  (void)user;
  (void)fprintf(stderr, "%s\n", message);
  MPI_Abort(MPI_COMM_WORLD, (int)status);
}

static megcoreDeviceHandle_t open_device(const char* backend, int local_rank) {
  int count = 1;
  megcoreGetDeviceCount(backend, &count);
  char spec[64];
  (void)snprintf(spec, sizeof spec, "%s:%d", backend, local_rank % count);
  megcoreDeviceHandle_t device = NULL;
  megcoreOpenDevice(&device, spec);
  return device;
}

/* Leaves the sum over all ranks in the vector of each rank of this machine. */
static void lead(megcoreComputingHandle_t computing, float* own, float* pinned, MPI_Comm machine,
                 MPI_Comm leaders) {
  megcoreDeviceHandle_t device = NULL;
  megcoreGetDeviceHandle(computing, &device);
  int ranks = 0;
  MPI_Comm_size(machine, &ranks);
  void** vectors = calloc((size_t)ranks, sizeof *vectors);
  if (vectors == NULL) abort();
  for (int rank = 1; rank < ranks; ++rank) {
    megcoreShareToken_t token;
    MPI_Recv(&token, sizeof token, MPI_BYTE, rank, 0, machine, MPI_STATUS_IGNORE);
    megcoreImportMemory(device, &vectors[rank], NULL, &token, sizeof token);
    megcoreReduce(computing, own, vectors[rank], BYTES, megcoreElementFloat32, megcoreReduceSum);
  }
  megcoreMemcpy(computing, pinned, own, BYTES, megcoreMemcpyDeviceToHost);
  megcoreSynchronize(computing);

  MPI_Allreduce(MPI_IN_PLACE, pinned, COUNT, MPI_FLOAT, MPI_SUM, leaders);

  megcoreMemcpy(computing, own, pinned, BYTES, megcoreMemcpyHostToDevice);
  for (int rank = 1; rank < ranks; ++rank) {
    megcoreMemcpy(computing, vectors[rank], own, BYTES, megcoreMemcpyDeviceToDevice);
    megcoreFree(device, vectors[rank]);
  }
  megcoreSynchronize(computing);
  free(vectors);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  megcoreSetErrorHandler(stop_all_ranks, NULL);
  int rank = 0, ranks = 0, local_rank = 0, leader_process = getpid();
  MPI_Comm machine, leaders;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank);
  MPI_Comm_split(MPI_COMM_WORLD, local_rank == LEADER ? 0 : MPI_UNDEFINED, rank, &leaders);
  MPI_Bcast(&leader_process, 1, MPI_INT, LEADER, machine);

  megcoreDeviceHandle_t device = open_device(argc > 1 ? argv[1] : "cpu", local_rank);
  megcoreComputingHandle_t computing = NULL;
  megcoreCreateAsyncComputingHandle(&computing, device, 1);
  const megcoreMemoryOptions_t shareable = {.structSize = sizeof shareable,
                                            .flags = megcoreMemoryShareable};
  float *vector = NULL, *pinned = NULL;
  megcoreMallocWithOptions(device, (void**)&vector, BYTES, &shareable);
  megcoreMallocHost(device, (void**)&pinned, BYTES);
  for (int i = 0; i < COUNT; ++i) pinned[i] = (float)(i % 100 + rank);
  megcoreMemcpy(computing, vector, pinned, BYTES, megcoreMemcpyHostToDevice);
  /* Only MPI orders the ranks, so each finishes its work before it tells another. */
  megcoreSynchronize(computing);

  if (local_rank == LEADER) {
    lead(computing, vector, pinned, machine, leaders);
  } else {
    megcoreShareToken_t token;
    megcoreExportMemory(device, vector, leader_process, &token);
    MPI_Send(&token, sizeof token, MPI_BYTE, LEADER, 0, machine);
  }
  MPI_Barrier(machine);

  megcoreMemcpy(computing, pinned, vector, BYTES, megcoreMemcpyDeviceToHost);
  megcoreSynchronize(computing);
  int wrong = 0;
  const int sum_of_ranks = ranks * (ranks - 1) / 2;
  for (int i = 0; i < COUNT; ++i) wrong += pinned[i] != (float)(i % 100 * ranks + sum_of_ranks);
  printf("rank %d of %d: %d of %d sums are wrong\n", rank, ranks, wrong, COUNT);

  megcoreFree(device, pinned);
  megcoreFree(device, vector);
  megcoreDestroyComputingHandle(computing);
  megcoreDestroyDeviceHandle(device);
  MPI_Finalize();
  return wrong != 0;
}
