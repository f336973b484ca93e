/* What Python code cannot do with its own objects. */
#include <dlfcn.h>
#include <execinfo.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "integrations/python/python_abi.h"

/* A base class that has the buffer protocol, which before Python 3.12 only C can give. It calls
 * self._fill_view(address of the Py_buffer, flags), whose result keeps the memory alive. */
EXPORT PyObject* mc_exporter_type(void);
/* A buffer's release callback. It drops a reference, on any thread and without the GIL. */
EXPORT void mc_object_release(void* object);

/* torch.asarray takes any object with the buffer protocol for raw bytes, and so would lose the
 * shape and the type. It asks just as file.readinto does, so only the caller tells them apart. */
static int caller_is_pytorch(void) {
  void* frames[4]; /* this function, get_buffer, PyObject_GetBuffer and its caller */
  for (int i = backtrace(frames, 4); i-- > 0;) {
    Dl_info place;
    if (dladdr(frames[i], &place) && strstr(place.dli_fname, "libtorch_python.so")) return 1;
  }
  return 0;
}

static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  if (!(flags & PyBUF_FORMAT) && caller_is_pytorch()) {
    static const char reason[] =
        "PyTorch would read the megcore.Buffer as raw bytes; use torch.from_dlpack(buffer), or "
        "torch.frombuffer(memoryview(buffer), dtype=...)";
    view->obj = NULL;
    /* PyTorch replaces the error's text with its own. */
    if (PyErr_WarnEx(NULL, reason, 1) == 0) PyErr_SetString(PyExc_BufferError, reason);
    return -1;
  }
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
