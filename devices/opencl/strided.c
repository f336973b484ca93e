/* 2D copies between host and device, and the strided kernels for those within it. */
#include "devices/opencl/kernels.h"
#include "devices/opencl/queue.h"

enum {
  MAX_GROUPS = 1 << 16, /* each loops over what is left */
  MIN_TILED_SIDE = 8,   /* with a shorter one, most of a tile would be empty */
};

/* The kernels' struct of the same name. */
typedef struct {
  cl_long dst;
  cl_long src;
  cl_ulong items;
  cl_uint unit;
  cl_uint rank;
  cl_ulong shape[MEGCORE_BACKEND_MAX_AXES];
  cl_long dst_strides[MEGCORE_BACKEND_MAX_AXES];
  cl_long src_strides[MEGCORE_BACKEND_MAX_AXES];
} job;

/* Puts one command on a queue, neither flushing nor waiting. */
typedef megcoreStatus_t (*starter)(cl_command_queue queue, const void* copy, cl_event* event);

static megcoreStatus_t submit(const mc_cl_device* device, mc_cl_queue* queue, starter start,
                              const void* copy) {
  cl_event event = NULL;
  if (queue == NULL) {
    const megcoreStatus_t status = start(device->service, copy, &event);
    return status == megcoreSuccess ? mc_cl_check(mc_cl_finish(event), "the copy failed") : status;
  }
  megcoreStatus_t status = mc_cl_history_begin(queue->history);
  if (status != megcoreSuccess) return status;
  status = start(queue->native, copy, &event);
  if (status == megcoreSuccess) mc_cl_history_add(queue->history, event);
  return mc_cl_queue_end(queue, status);
}

static megcoreStatus_t start_2d(cl_command_queue queue, const void* request, cl_event* event) {
  const megcoreBackendCopy2D_t* copy = request;
  const bool upload = copy->first.kind == megcoreMemcpyHostToDevice;
  const megcoreNativeMemory_t buffer = upload ? copy->first.dst : copy->first.src;
  const megcoreNativeMemory_t host = upload ? copy->first.src : copy->first.dst;
  const size_t origin[] = {buffer.offset, 0, 0};
  const size_t host_origin[] = {0, 0, 0};
  const size_t region[] = {copy->first.size, copy->height, 1};
  char* address = (char*)host.allocation + host.offset;
  const cl_int code = upload ? clEnqueueWriteBufferRect(queue, buffer.allocation, CL_FALSE, origin,
                                                        host_origin, region, copy->dstPitch, 0,
                                                        copy->srcPitch, 0, address, 0, NULL, event)
                             : clEnqueueReadBufferRect(queue, buffer.allocation, CL_FALSE, origin,
                                                       host_origin, region, copy->srcPitch, 0,
                                                       copy->dstPitch, 0, address, 0, NULL, event);
  /* As from a driver that wants the last row's whole pitch inside the buffer. */
  if (code == CL_INVALID_VALUE)
    return mc_cl_services->fail(megcoreErrorUnsupported, "the rectangle was refused");
  return mc_cl_check(code, upload ? "clEnqueueWriteBufferRect" : "clEnqueueReadBufferRect");
}

static megcoreStatus_t copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy) {
  return submit(device, queue, start_2d, copy);
}

static size_t parts(size_t size, size_t part) {
  return (size + part - 1) / part;
}

static job describe_job(const megcoreBackendStrided_t* copy, bool tiled) {
  const size_t* shape = copy->shape;
  job work = {.dst = (cl_long)copy->dst.offset,
              .src = (cl_long)copy->src.offset,
              .items = copy->units,
              .unit = (cl_uint)copy->unit,
              .rank = (cl_uint)copy->rank};
  if (tiled)
    work.items = copy->units / shape[0] / shape[1] * parts(shape[0], MC_CL_TILE) *
                 parts(shape[1], MC_CL_TILE);
  for (size_t i = 0; i < copy->rank; ++i) {
    work.shape[i] = shape[i];
    work.dst_strides[i] = copy->dstStrides[i];
    work.src_strides[i] = copy->srcStrides[i];
  }
  return work;
}

typedef struct {
  const megcoreBackendStrided_t* copy;
  mc_cl_kernel kernel;
} launch;

static megcoreStatus_t start_kernel(cl_command_queue queue, const void* request, cl_event* event) {
  const megcoreBackendStrided_t* copy = ((const launch*)request)->copy;
  const mc_cl_kernel* kernel = &((const launch*)request)->kernel;
  const bool tiled = kernel->kind == MC_CL_TRANSPOSE;
  const job work = describe_job(copy, tiled);
  const size_t groups = tiled ? work.items : parts(work.items, kernel->group_size);
  const size_t global_size = (groups < MAX_GROUPS ? groups : MAX_GROUPS) * kernel->group_size;
  cl_int code =
      clSetKernelArg(kernel->native, 0, sizeof(cl_mem), (const void*)&copy->dst.allocation);
  if (code == CL_SUCCESS)
    code = clSetKernelArg(kernel->native, 1, sizeof(cl_mem), (const void*)&copy->src.allocation);
  if (code == CL_SUCCESS) code = clSetKernelArg(kernel->native, 2, sizeof work, &work);
  if (code == CL_SUCCESS) {
    code = clEnqueueNDRangeKernel(queue, kernel->native, 1, NULL, &global_size, &kernel->group_size,
                                  0, NULL, event);
  }
  return mc_cl_check(code, "launching the strided kernel");
}

static megcoreStatus_t copy_strided(void* device, void* queue,
                                    const megcoreBackendStrided_t* copy) {
  const bool tiled = copy->transposes && copy->unit <= sizeof(cl_ulong) &&
                     copy->shape[0] >= MIN_TILED_SIDE && copy->shape[1] >= MIN_TILED_SIDE;
  launch request = {.copy = copy};
  if (!mc_cl_kernel_borrow(device, tiled ? MC_CL_TRANSPOSE : MC_CL_GATHER, &request.kernel))
    return mc_cl_services->fail(megcoreErrorUnsupported, "there is no strided kernel");
  const megcoreStatus_t status = submit(device, queue, start_kernel, &request);
  mc_cl_kernel_return(device, &request.kernel);
  return status;
}

void mc_cl_strided_slots(megcoreBackend_t* table) {
  table->copy2D = copy_2d;
  table->copyStrided = copy_strided;
}
