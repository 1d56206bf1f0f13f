/* What the libFuzzer targets share. Beyond the sanitizers, each holds its reader to what it
 * promises of an input that it accepts. */
#ifndef EMBQ_TESTS_FUZZ_SUPPORT_H
#define EMBQ_TESTS_FUZZ_SUPPORT_H

#include "embq/embq.h"

#include <stdbool.h>
#include <stddef.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void require(bool holds, const char *promise);

/* Returns whether the call succeeded. A failure must have a message that is safe to print. */
bool accepts(embq_status status);

/* A folder of this process's own, which is removed at its end. */
const char *scratch_folder(void);

/* Writes both parts as a file there, and gives its path until the next call. */
const char *write_scratch(const char *name, const void *head, size_t head_bytes, const void *rest,
                          size_t rest_bytes);
void empty_scratch(void);

/* Reads a text and writes it anew, or gives NULL if it is refused. The caller frees the result. */
typedef char *text_rewriter(const char *text);

/* What is written must read the same. */
void rewrite_twice(text_rewriter *rewrite, const uint8_t *data, size_t size);

/* Opens a source, and reads all that the commands would. */
void read_source(const char *path);

#endif
