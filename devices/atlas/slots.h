/* What each file adds to the backend. An `add` function puts the file's slots in the table. A
 * `probe` function runs at open, with the device's context current, and finds out by trying what
 * this chip, driver and runtime can do. */
#ifndef MEGCORE_DEVICES_ATLAS_SLOTS_H_
#define MEGCORE_DEVICES_ATLAS_SLOTS_H_

#include "devices/atlas/device.h"

/* memory.c */
void mc_atlas_add_memory_slots(megcoreBackend_t* table);
void mc_atlas_probe_memory(mc_atlas_device* device);
/* False if ACL cannot tell. Like the next, it needs the device's context current. */
bool mc_atlas_locate(const mc_atlas_device* device, const void* address,
                     megcoreBackendPointer_t* found);
/* Where kernels find mapped host memory, or null. */
void* mc_atlas_alias_of(const void* address);

/* registration.c */
void mc_atlas_add_registration_slots(megcoreBackend_t* table);
/* After the memory's probe. */
void mc_atlas_probe_registration(const mc_atlas_device* device, const char* soc,
                                 megcoreBackendLimits_t* limits);

/* copy.c */
void mc_atlas_add_copy_slots(megcoreBackend_t* table);

/* pieces.c */
void mc_atlas_add_piece_slots(megcoreBackend_t* table);
void mc_atlas_probe_pieces(const mc_atlas_device* device, const char* soc,
                           megcoreBackendLimits_t* limits);

/* fill.c */
void mc_atlas_add_fill_slots(megcoreBackend_t* table);
void mc_atlas_probe_fills(megcoreBackendLimits_t* limits);

/* pages.c */
void mc_atlas_add_page_slots(megcoreBackend_t* table);
void mc_atlas_probe_pages(mc_atlas_device* device, megcoreBackendLimits_t* limits);
/* The device whose reservation starts here, or null. */
const mc_atlas_device* mc_atlas_reservation_owner(const void* allocation);
aclrtPhysicalMemProp mc_atlas_page_properties(const mc_atlas_device* device);

/* mappings.c */
void mc_atlas_add_mapping_slots(megcoreBackend_t* table);
/* After the pages' probe. */
void mc_atlas_probe_sharing(const mc_atlas_device* device, megcoreBackendLimits_t* limits);

/* special_memory.c */
void mc_atlas_add_special_memory_slots(megcoreBackend_t* table);
void mc_atlas_probe_special_memory(const mc_atlas_device* device, const char* soc,
                                   megcoreBackendLimits_t* limits);

/* managed.c. All need a context of the device's current. */
megcoreStatus_t mc_atlas_allocate_managed(mc_atlas_device* device, size_t size, void** allocation);
bool mc_atlas_is_managed(const void* address);
/* Whether ACL would queue the copy as a callback, and so needs the queue's launch_lock. */
bool mc_atlas_copy_is_callback(const mc_atlas_queue* queue, const void* dst, const void* src);
megcoreStatus_t mc_atlas_decline_managed(const char* what);
/* At once if `queue` is null. A pattern of 8 bytes is for one word. */
megcoreStatus_t mc_atlas_write_managed(void* device, void* queue, const megcoreBackendFill_t* fill);

/* stream_operations.c */
void mc_atlas_add_stream_operation_slots(megcoreBackend_t* table);
void mc_atlas_probe_stream_operations(mc_atlas_device* device, const char* soc,
                                      megcoreBackendLimits_t* limits);
megcoreStatus_t mc_atlas_get_variable(void* device, const void* symbol, void** address,
                                      size_t* size);

/* reduce.c */
void mc_atlas_add_reduction_slots(megcoreBackend_t* table);

/* module.c */
void mc_atlas_add_module_slots(megcoreBackend_t* table);
void mc_atlas_probe_modules(megcoreBackendLimits_t* limits);
bool mc_atlas_has_modules(void);

/* peers.c */
void mc_atlas_add_peer_slots(megcoreBackend_t* table);

/* queue.c */
void mc_atlas_add_queue_slots(megcoreBackend_t* table);
megcoreStatus_t mc_atlas_create_queue(void* device, void** made);
/* The queue whose `enter` this thread is in, or null. */
mc_atlas_queue* mc_atlas_entered_queue(void);
void mc_atlas_probe_queues(mc_atlas_device* device, const char* soc);
/* False if ACL cannot tell. */
bool mc_atlas_is_idle(aclrtStream stream);

/* capture.c */
void mc_atlas_add_capture_slots(megcoreBackend_t* table);
void mc_atlas_probe_captures(mc_atlas_device* device);
/* Null unless the queue is capturing. Like the next, it needs the queue's context current. */
aclmdlRI mc_atlas_captured_graph(mc_atlas_queue* queue);
/* Succeeds unless the queue is capturing. */
megcoreStatus_t mc_atlas_decline_in_capture(mc_atlas_queue* queue, const char* what);
/* False if ACL will not. The function must not call ACL. */
bool mc_atlas_call_at_destruction(aclmdlRI graph, void (*function)(void* user), void* user);

/* graph.c */
void mc_atlas_add_graph_slots(megcoreBackend_t* table);

/* node.c */
void mc_atlas_add_node_slots(megcoreBackend_t* table);
/* For a graph that will not run again. */
void mc_atlas_drop_nodes_of(aclmdlRI graph);
/* At close: those of the graphs whose end ACL will not report. */
void mc_atlas_drop_unwatched_nodes(const mc_atlas_device* device);

/* exit.c */
/* From `open`, once ACL has set its own handlers. The core's, which is set later, runs first. */
void mc_atlas_prepare_exit(void);
void mc_atlas_track_queue(mc_atlas_queue* queue);
/* False once the process is exiting, and the queue must be left as it is. */
bool mc_atlas_untrack_queue(mc_atlas_queue* queue);

/* event.c */
void mc_atlas_add_event_slots(megcoreBackend_t* table);
void mc_atlas_probe_events(mc_atlas_device* device, megcoreBackendLimits_t* limits);
/* For a device with no queues left. */
void mc_atlas_drop_retired_events(mc_atlas_device* device);
/* Puts what `later` takes from now on behind what `earlier` has. Neither is capturing. */
megcoreStatus_t mc_atlas_order(mc_atlas_device* device, mc_atlas_queue* earlier,
                               mc_atlas_queue* later);
/* ACL has no query for a stream's context, but refuses an event from any other. With no event to
 * spare the answer is yes, and a wrong context shows at the first submission. */
bool mc_atlas_current_context_owns(mc_atlas_device* device, aclrtStream stream);

/* callback.c */
void mc_atlas_add_callback_slots(megcoreBackend_t* table);
megcoreStatus_t mc_atlas_enqueue_callback(void* device, void* queue,
                                          megcoreBackendCallback_t callback, void* user);
/* aclrtLaunchHostFunc, which must exist. The queue's context is current. */
aclError mc_atlas_launch_host_function(mc_atlas_device* device, mc_atlas_queue* queue,
                                       void (*function)(void* user), void* user);
/* Once started, ACL's thread for a context's host functions spins whenever it has no stream to
 * serve. This gives it an idle one for good. The device's context is current. */
void mc_atlas_keep_thread_asleep(mc_atlas_device* device);

/* reporter.c */
/* Sees to it that the stream has a subscriber. The queue's context is current. */
megcoreStatus_t mc_atlas_subscribe(mc_atlas_queue* queue);
/* For a drained queue. `bound` says that its context is alive and current. */
void mc_atlas_unsubscribe(mc_atlas_queue* queue, bool bound);
/* From CANN 9.1, anyone's work on managed memory is a report too, so a reporter never rests. */
bool mc_atlas_reports_come_unannounced(void);
/* The thread says that a callback has finished. It is then returning until it has left ACL, which
 * may be after the stream's waiters have gone on. Both take null. */
void mc_atlas_finish_report(mc_atlas_reporter* reporter);
bool mc_atlas_reporter_is_returning(const mc_atlas_reporter* reporter);
/* For the exit. Tells the thread to end, and is true once it has; do not call it again then. Takes
 * null. */
bool mc_atlas_stop_reporter(mc_atlas_reporter* reporter);
/* These count the reports that are due, and take null. */
void mc_atlas_expect_report(mc_atlas_reporter* reporter);
void mc_atlas_forget_report(mc_atlas_reporter* reporter);

#endif
