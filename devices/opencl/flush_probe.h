/* Finding out whether clFlush waits for the queue's work. OpenCL allows that, and has no query. */
#ifndef MEGCORE_DEVICES_OPENCL_FLUSH_PROBE_H_
#define MEGCORE_DEVICES_OPENCL_FLUSH_PROBE_H_

#include "devices/opencl/device.h"

/* Also true if it cannot be told. Only for `open`, whose calls never overlap. */
bool mc_cl_flush_waits(const mc_cl_device* device);

#endif
