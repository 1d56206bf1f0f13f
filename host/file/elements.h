/* Turning the elements of files into the types that views have. */
#ifndef EMBQ_FILE_ELEMENTS_H
#define EMBQ_FILE_ELEMENTS_H

#include "host/file/tensor.h"

/* These two work in place, on `count` of the tensor's elements in a buffer that has room for them
 * before and after. They give the first element that is too large, which they leave at the start of
 * the buffer, or else -1. */
int64_t embq_elements_to_f32(const embq_tensor *tensor, void *elements, int64_t count);
int64_t embq_elements_to_i64(const embq_tensor *tensor, void *elements, int64_t count);

#endif
