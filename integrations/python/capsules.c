/* DLPack tensors in Python capsules. This is C because destructors and deleters run on any thread,
 * while exceptions are pending and during shutdown, where a ctypes callback cannot.
 *
 * Python calls these with the GIL held. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "integrations/python/python_abi.h"

/* DLTensor. */
typedef struct {
  void* data;
  int32_t device[2];
  int32_t rank;
  uint32_t type;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} description;

/* DLManagedTensorVersioned, which megcore speaks. */
typedef struct versioned {
  uint32_t version[2];
  void* manager;
  void (*deleter)(struct versioned* self);
  uint64_t flags;
  description tensor;
} versioned;

/* DLManagedTensor, which is all that older releases of NumPy and PyTorch speak. */
typedef struct legacy {
  description tensor;
  void* manager;
  void (*deleter)(struct legacy* self);
} legacy;

static const char VERSIONED[] = "dltensor_versioned";
static const char LEGACY[] = "dltensor";

EXPORT void mc_tensor_delete(versioned* tensor);
/* Null for a major version whose layout is not known. */
EXPORT const description* mc_tensor_describe(const versioned* tensor);
/* The same memory in other dimensions. Takes the tensor, also if it fails. */
EXPORT versioned* mc_tensor_reshape(versioned* tensor, int32_t rank, const int64_t* shape,
                                    const int64_t* strides);
/* Takes the tensor, also if it fails. */
EXPORT PyObject* mc_capsule_wrap(versioned* tensor, int as_legacy);
/* Takes the tensor out of a capsule of either kind. Null if it holds none. */
EXPORT versioned* mc_capsule_take(PyObject* capsule);

void mc_tensor_delete(versioned* tensor) {
  if (tensor->deleter != NULL) tensor->deleter(tensor);
}

const description* mc_tensor_describe(const versioned* tensor) {
  return tensor->version[0] == 1 ? &tensor->tensor : NULL;
}

static void delete_reshaped(versioned* wrapper) {
  mc_tensor_delete(wrapper->manager);
  free(wrapper);
}

versioned* mc_tensor_reshape(versioned* tensor, int32_t rank, const int64_t* shape,
                             const int64_t* strides) {
  const size_t bytes = (size_t)rank * sizeof *shape;
  versioned* wrapper = malloc(sizeof *wrapper + 2 * bytes);
  if (wrapper == NULL) {
    mc_tensor_delete(tensor);
    PyErr_NoMemory();
    return NULL;
  }
  int64_t* dimensions = (int64_t*)(wrapper + 1);
  *wrapper = *tensor;
  wrapper->manager = tensor;
  wrapper->deleter = delete_reshaped;
  wrapper->tensor.rank = rank;
  wrapper->tensor.shape = memcpy(dimensions, shape, bytes);
  wrapper->tensor.strides = memcpy(dimensions + rank, strides, bytes);
  return wrapper;
}

static void delete_legacy_wrapper(legacy* wrapper) {
  mc_tensor_delete(wrapper->manager);
  free(wrapper);
}

static void delete_versioned_wrapper(versioned* wrapper) {
  legacy* inner = wrapper->manager;
  if (inner->deleter != NULL) inner->deleter(inner);
  free(wrapper);
}

/* A consumer renames the capsule, so one that still has its name owns its tensor. */
static void destroy_capsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, VERSIONED)) {
    mc_tensor_delete(PyCapsule_GetPointer(capsule, VERSIONED));
  } else if (PyCapsule_IsValid(capsule, LEGACY)) {
    delete_legacy_wrapper(PyCapsule_GetPointer(capsule, LEGACY));
  }
}

static PyObject* wrap_as_legacy(versioned* tensor) {
  legacy* wrapper = malloc(sizeof *wrapper);
  if (wrapper == NULL) return PyErr_NoMemory();
  *wrapper = (legacy){tensor->tensor, tensor, delete_legacy_wrapper};
  PyObject* capsule = PyCapsule_New(wrapper, LEGACY, destroy_capsule);
  if (capsule == NULL) free(wrapper);
  return capsule;
}

PyObject* mc_capsule_wrap(versioned* tensor, int as_legacy) {
  PyObject* capsule =
      as_legacy ? wrap_as_legacy(tensor) : PyCapsule_New(tensor, VERSIONED, destroy_capsule);
  if (capsule == NULL) mc_tensor_delete(tensor);
  return capsule;
}

versioned* mc_capsule_take(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, VERSIONED)) {
    versioned* tensor = PyCapsule_GetPointer(capsule, VERSIONED);
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
    return tensor;
  }
  if (!PyCapsule_IsValid(capsule, LEGACY)) return NULL;
  versioned* wrapper = malloc(sizeof *wrapper);
  if (wrapper == NULL) {
    PyErr_NoMemory();
    return NULL;
  }
  legacy* inner = PyCapsule_GetPointer(capsule, LEGACY);
  *wrapper = (versioned){{1, 0}, inner, delete_versioned_wrapper, 0, inner->tensor};
  PyCapsule_SetName(capsule, "used_dltensor");
  return wrapper;
}
