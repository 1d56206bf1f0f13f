/* NumPy's .npy files: a magic number, a version, a Python dict as text, and then one array. */
#ifndef EMBQ_FILE_NPY_H
#define EMBQ_FILE_NPY_H

#include "host/file/tensor.h"

enum { EMBQ_MAX_NPY_HEADER_BYTES = 1 << 20 };

typedef struct embq_npy {
  embq_tensor tensor; /* it has no name, and its dtype is spelt as in safetensors */
  json_t *shape;      /* the tensor's, which the caller releases, also after a failure */
  bool is_column_major;
  bool is_big_endian;
} embq_npy;

/* The file begins with the magic number. An array that holds no plain numbers is refused. */
embq_status embq_npy_read(const embq_file *file, embq_npy *array);

#endif
