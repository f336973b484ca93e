/* megcore: devices, ordered queues and memory behind one API. Valid as C11 and C++14.
 *
 * These hold for every call, unless it says otherwise:
 * - Any thread may use any handle, several at once, with no activation.
 * - A null, destroyed or wrong-kind handle gives an error. Destroying null succeeds, except for a
 *   device or computing handle.
 * - A refused call changes nothing, outputs included; megcoreGetLastError says why.
 * - The caller owns each handle that it is given, and releases it with its megcoreDestroy call.
 * - Work that is given to a computing handle runs in that handle's order.
 * - Inside a host function, a call that submits, allocates or waits is refused.
 * - Arrays, structs and strings are copied before the call returns.
 * - The caller sets a struct's structSize to its sizeof. A zeroed field means the default.
 *
 * A vendor's own queue is called a stream. "Atlas" is the platform of Huawei's Ascend chips. Names
 * with "detail" in them are not for users. */
#ifndef MEGCORE_H_
#define MEGCORE_H_

#include "megcore_arena.h"
#include "megcore_buffer.h"
#include "megcore_cdefs.h"
#include "megcore_command_list.h"
#include "megcore_computing.h"
#include "megcore_computing_pool.h"
#include "megcore_copy.h"
#include "megcore_device.h"
#include "megcore_diagnostics.h"
#include "megcore_dispatch.h"
#include "megcore_dlpack.h"
#include "megcore_error.h"
#include "megcore_event.h"
#include "megcore_faults.h"
#include "megcore_graph.h"
#include "megcore_kernel.h"
#include "megcore_memory.h"
#include "megcore_module.h"
#include "megcore_native.h"
#include "megcore_pool.h"
#include "megcore_sharing.h"
#include "megcore_special_memory.h"
#include "megcore_stream.h"
#include "megcore_strided.h"
#include "megcore_tuning.h"
#include "megcore_virtual_memory.h"

#ifdef __cplusplus
/* Also for those who include a C header inside extern "C". */
extern "C++" {
#include "megcore_cxx.h"
}
#endif

#endif /* MEGCORE_H_ */
