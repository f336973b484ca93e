/* From Python's stable ABI, declared here so that the build needs no Python headers. */
#pragma once

#define EXPORT __attribute__((visibility("default")))

typedef struct PyObject PyObject;

typedef struct {
  int slot;
  void* function;
} PyType_Slot;

typedef struct {
  const char* name;
  int basicsize;
  int itemsize;
  unsigned flags;
  PyType_Slot* slots;
} PyType_Spec;

enum { Py_bf_getbuffer = 1, PyBUF_FORMAT = 4, Py_TPFLAGS_BASETYPE = 1 << 10 };

/* How Py_buffer starts. */
typedef struct {
  void* buf;
  PyObject* obj;
} Py_buffer;

extern PyObject* PyExc_BufferError;

PyObject* PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*));
int PyCapsule_IsValid(PyObject* capsule, const char* name);
void* PyCapsule_GetPointer(PyObject* capsule, const char* name);
int PyCapsule_SetName(PyObject* capsule, const char* name);
PyObject* PyErr_NoMemory(void);
void PyErr_SetString(PyObject* type, const char* message);
int PyErr_WarnEx(PyObject* category, const char* message, long level);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
PyObject* PyObject_CallMethod(PyObject* object, const char* name, const char* format, ...);
PyObject* PyType_FromSpec(PyType_Spec* spec);
void Py_DecRef(PyObject* object);
int Py_IsInitialized(void);
