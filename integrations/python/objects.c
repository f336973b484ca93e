/* What Python code cannot do with its own objects. */
#include <stddef.h>
#include <stdint.h>

#include "integrations/python/python_abi.h"

/* A base class that has the buffer protocol, which before Python 3.12 only C can give. It calls
 * self._fill_view(address of the Py_buffer, flags), whose result keeps the memory alive. */
EXPORT PyObject* mc_exporter_type(void);
/* A buffer's release callback. It drops a reference, on any thread and without the GIL. */
EXPORT void mc_object_release(void* object);

static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj =
      PyObject_CallMethod(self, "_fill_view", "Ki", (unsigned long long)(uintptr_t)view, flags);
  return view->obj != NULL ? 0 : -1;
}

PyObject* mc_exporter_type(void) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, __extension__(void*) get_buffer}, {0, NULL}};
  static PyType_Spec spec = {"megcore._host.Exporter", 0, 0, Py_TPFLAGS_BASETYPE, slots};
  return PyType_FromSpec(&spec);
}

void mc_object_release(void* object) {
  if (!Py_IsInitialized()) return;
  const int state = PyGILState_Ensure();
  Py_DecRef(object);
  PyGILState_Release(state);
}
