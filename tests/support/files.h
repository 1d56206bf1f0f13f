/* Files for tests. Texts and bytes that these return are temporaries. */
#ifndef EMBQ_TESTS_FILES_H
#define EMBQ_TESTS_FILES_H

#include "tests/support/expect.h"

/* Moves into a new, empty folder, which is deleted when the test ends. */
void enter_scratch_folder(void);

void write_file(const char *path, const void *data, int64_t bytes);

/* A NUL follows the bytes. `bytes` may be NULL. */
char *read_file(const char *path, int64_t *bytes);

/* Replaces the first occurrence of `old`, which must be there. */
void edit_file(const char *path, const char *old, const char *replacement);

/* A negative `bit` counts from the end. The file is changed where it lies. */
void flip_bit(const char *path, int64_t bit);

/* As one does who edits a checkpoint's manifest on purpose. */
void drop_manifest_checksum(const char *checkpoint);

/* Has the system seem to say which NUMA node and CPUs a simulated GPU is near. */
void place_simulated_gpu(int gpu, const char *numa_node, const char *cpus);

bool exists(const char *path);

/* The paths that match, in order, each followed by a space. */
char *listing(const char *pattern);

/* The one safetensors file of a checkpoint. */
char *data_file_of(const char *checkpoint);

/* A safetensors file with this very header, whose single quotes become double ones. */
void write_raw_tensors(const char *path, const char *header, const void *data, int64_t bytes);

typedef struct file_tensor {
  const char *name;
  const char *dtype;
  const char *shape; /* such as "3,4" */
  const void *data;
  int64_t bytes;
} file_tensor;

#define TENSOR(name, dtype, shape, ...)                                                            \
  { name, dtype, shape, __VA_ARGS__, sizeof(__VA_ARGS__) }
#define WRITE_TENSORS(path, ...) write_tensors(path, (const file_tensor[]){__VA_ARGS__, {0}})

/* `tensors` ends with a zeroed one. */
void write_tensors(const char *path, const file_tensor *tensors);

/* The bytes of a tensor, which must have the dtype and shape given, such as "F32 [3, 4]". */
void *read_tensor(const char *path, const char *name, const char *dtype_and_shape);

#endif
